import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from models.trust import conformal
from models.trust.alarms import UNBOUNDED, raised


@pytest.mark.parametrize("count", [45, 100, 400, 2000])
def test_the_rank_is_the_least_that_is_sure_enough(count):
    # The coverage of the k-th of n scores follows Beta(k, n + 1 - k).
    k = conformal.rank(count)
    sure = [stats.beta(r, count + 1 - r).sf(conformal.COVERAGE) for r in (k - 1, k)]
    assert sure[0] < conformal.CONFIDENCE <= sure[1]


@pytest.mark.parametrize("count", [2, 12, 19, 40, 60, 300])
@pytest.mark.parametrize("law", [stats.norm(0, 0.7), stats.gumbel_r(0, 0.4)])
def test_levels_cover_fresh_scores(count, law):
    levels = conformal.upper_level(law.rvs((count, 2000), random_state=0), np.arange(count))
    assert law.cdf(levels).mean() >= (0.95 if count >= 12 else 0.9)


@pytest.mark.parametrize("count", [40, 60, 99])
def test_one_wild_run_does_not_set_the_level(count):
    scores = stats.norm(0, 0.4).ppf((np.arange(count) + 0.5) / count)
    scores[-1] = 3.0
    assert scores[-2] <= conformal.upper_level(scores, np.arange(count)) < 1.4


@given(st.integers(1, 3000), st.booleans())
def test_parts_are_disjoint_and_serve_the_guarantee_first(count, taught):
    parts = conformal.split(np.arange(count), taught)
    assert sorted(np.concatenate(parts)) == list(range(count))
    assert len(parts.conformal) >= min(count, 100 if taught else conformal.MIN_SAMPLES)


@given(st.floats(1e-8, 10), st.floats(0, 1e9), st.floats(0, 1e9))
def test_novelty_only_raises_a_bound(bound, first, second):
    low, high = raised(np.array(bound), np.sort([first, second]))
    assert bound <= low <= high <= UNBOUNDED
    assert raised(np.array(bound), np.array(1.0)) == bound


def test_an_unknown_bound_or_novelty_is_unbounded():
    assert (raised(np.array([np.nan, 0.1]), np.array([0.5, np.inf])) == UNBOUNDED).all()
