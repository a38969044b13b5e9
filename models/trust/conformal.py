"""Split conformal prediction: from held-out scores to a level that fresh scores stay under."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from data_gen.signature import Array

COVERAGE = 0.95
CONFIDENCE = 0.9
"""How sure we are, over the draw of the calibration set, that the coverage is reached."""
MIN_SAMPLES = math.ceil(COVERAGE / (1 - COVERAGE) - 1e-9)
"""With fewer, even the largest score covers less than `COVERAGE` on average."""
MANY_RUNS = 100
"""From this many, the level is set by rank alone, with `CONFIDENCE`."""
MARGINS = 1.5, 2.2
"""Over the median error. Even a near-perfect estimate is raised by the first, for the sake of other
devices and neighbouring grids, and by more if the runs are few. Up to the second, a bound is cheap
enough to cover 99%."""
PRIOR_SPREAD, PRIOR_SAMPLES = 0.4, 3
"""The spread of log errors that is assumed until there are samples enough to measure it."""


class Parts(NamedTuple):
    """Indices into the held-out samples. Only cross-validation fits and judges on the same."""

    fitting: Array
    conformal: Array
    checking: Array

    @property
    def crossed(self) -> bool:
        return self.fitting is self.conformal


def split(runs: Array, taught: bool = False) -> Parts:
    """Parts the samples by their `runs`, which are numbered from 0.

    A small set keeps more for the conformal part if the estimate can be `taught` elsewhere.
    """
    count = int(runs.max()) + 1
    order = np.random.default_rng(0).permutation(count)
    checking = count // 5 if count >= 250 else 0
    fitting = 2 * count // 5 if count >= (250 if taught else 50) else 0
    fitted, checked, conformal = np.split(order, [fitting, fitting + checking])
    return Parts(*(np.flatnonzero(np.isin(runs, part)) for part in (fitted, conformal, checked)))


def rank(count: int) -> int | None:
    """Which of `count` sorted scores, from 1, covers enough with `CONFIDENCE`, if any does."""
    # The k-th score covers enough unless k or more scores fell under the true quantile.
    sure = scipy.special.bdtr(np.arange(count), count, COVERAGE) >= CONFIDENCE
    return int(sure.argmax()) + 1 if sure.any() else None


def upper_level(scores: Array, runs: Array) -> Array:
    """The level for each column of `scores` [samples, ...], which are logarithms of errors.

    The samples of one run count as one between them.
    """
    _, run, sizes = np.unique(runs, return_inverse=True, return_counts=True)
    count = len(sizes)

    def ranked(position: int) -> Array:
        share, weights = min(1, (position - 1e-6) / count), 1 / sizes[run]
        return np.quantile(scores, share, axis=0, method="inverted_cdf", weights=weights)

    if count < MIN_SAMPLES:
        return np.maximum(scores.max(0), _normal_level(scores, count, 0.98))
    needed = ranked(rank(count) or count)
    if count < MANY_RUNS:
        # The surest rank is then the one worst run or so. A normal fit is steadier, and the plain
        # conformal rank keeps the guarantee.
        fitted = _normal_level(scores, count, 0.97)
        plain = ranked(math.ceil(COVERAGE * (count + 1) - 1e-9))
        return np.maximum(plain, np.minimum(needed, fitted) if rank(count) else fitted)
    return needed


def estimated_level(scores: Array, runs: Array, coverage: float) -> Array:
    """The same for scores from cross-validation, which guarantee nothing.

    They come from models that are worse than the one that is saved, and that is their margin.
    """
    count = len(np.unique(runs))
    return np.maximum(_normal_level(scores, count, coverage), np.quantile(scores, COVERAGE, 0))


def levels(scores: Array, runs: Array, crossed: bool, aim: float) -> tuple[float, float]:
    """The level that the coverage needs, and one with the further margin that is worth having.

    That is within `MARGINS`, or what covers the share `aim` of scores from cross-validation.
    """
    needed = estimated_level(scores, runs, COVERAGE) if crossed else upper_level(scores, runs)
    median, rare = np.quantile(scores, [0.5, 0.99], method="higher")
    least, most = math.log(MARGINS[0] + 20 / len(np.unique(runs))), math.log(MARGINS[1])
    aimed = estimated_level(scores, runs, aim) if crossed else needed
    return float(needed), float(max(aimed, median + min(max(rare - median, least), most)))


def _normal_level(scores: Array, runs: int, coverage: float) -> Array:
    count = math.sqrt(runs * len(scores))
    freedom = count - 1 + PRIOR_SAMPLES
    spread = np.sqrt((count * scores.var(0) + PRIOR_SAMPLES * PRIOR_SPREAD**2) / freedom)
    reach = scipy.special.stdtrit(freedom, coverage) * math.sqrt(1 + 1 / count)
    return scores.mean(0) + reach * spread


def logarithm(errors: Array) -> Array:
    """Finite even for an exact answer, a zero truth or a prediction that failed."""
    return np.log(np.fmin(np.maximum(errors, 1e-8), 1e6))
