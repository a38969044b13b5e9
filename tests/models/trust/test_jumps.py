"""Stand-ins that put a jump a little off its true place, as a model of few runs does."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.jumps_problems import ARCH, BOILER, SPAN, arch, boiler
from benchmarks.own_problems import judge
from benchmarks.own_problems_parts import Problem, described
from models.bundles.card import calibration_summary
from models.inference.predictor import Predictor
from tests.models.trust.test_own_problems import batch_of, crossed


def early_arch(load, **others):
    """Snaps under 3% less load, and is right on either side of that."""
    snapped = arch(1.03 * load, **others)["w"].max() > others["rise"]
    exact = arch(load, **others)
    return arch(1.03 * load, **others) if snapped and exact["w"].max() < others["rise"] else exact


def late_boiler(flux, **others):
    """Stays wet until 2% more heat would have dried it."""
    wet = boiler(flux / 1.02, **others)
    return (
        wet if wet["T"].max() < 700 < boiler(flux, **others)["T"].max() else boiler(flux, **others)
    )


@pytest.mark.parametrize(
    ("problem", "stand_in", "miss"), [(ARCH, early_arch, 2e-5), (BOILER, late_boiler, 0.1)]
)
def test_no_answer_from_the_wrong_branch_is_kept(problem, stand_in, miss):
    predictor, data = crossed(problem.dataset(80, 0), stand_in, miss), problem.dataset(1000, 1)
    errors, _, kept = judge(predictor, data)
    assert errors[kept].max() < 0.1 and kept.mean() > 0.7
    assert predictor.bundle.manifest.calibration.kept == pytest.approx(kept.mean(), abs=0.1)
    assert "The answer jumps" in calibration_summary(predictor.bundle)
    guard = {key: x for key, x in predictor.bundle.guard.items() if not key.startswith("jumps.")}
    errors, _, kept = judge(Predictor(replace(predictor.bundle, guard=guard), "cpu"), data)
    assert errors[kept].max() > 0.5


def switch(seen):
    def solve(pressure, mode):
        return {"w": np.sin(SPAN.nodes()) * (2 + mode + pressure / 1e6 + 3 * (pressure > seen))}

    def draw(rng):
        return {"pressure": rng.uniform(1e5, 2e5), "mode": rng.choice([0, 4])}

    return Problem(60, described([SPAN], "pressure mode", "w:x"), draw, solve)


def test_the_doubted_band_lies_about_the_jump_for_each_swept_value_and_names_it():
    problem = switch(1.4e5)
    predictor = crossed(problem.dataset(60, 0), problem.solve, 0.01)
    pressures = [1.3e5, 1.37e5, 1.43e5, 1.5e5] * 2
    batch = batch_of(problem.dataset(8, 1), pressure=pressures, mode=[0] * 4 + [4] * 4)
    answer = predictor.predict(batch)
    assert (answer.source == "refused").tolist() == [False, True, True, False] * 2
    assert answer.reasons[1].startswith("The answer changes abruptly near pressure = 1.37e+05,")


@pytest.mark.parametrize(
    "response",
    [
        lambda x: x - 0.45,
        lambda x: np.exp(8 * x),
        lambda x: np.sin(9 * x),
        lambda x: (x - 0.5) ** 3,
        lambda x: (x - 0.5) ** 4,
    ],
)
def test_a_smooth_answer_has_no_jump_though_it_is_steep_flat_or_passes_zero(response):
    def solve(x, gain):
        return {"y": np.asarray(gain * response(x))}

    def draw(rng):
        return {"x": rng.uniform(0, 1), "gain": rng.uniform(1, 2)}

    data = Problem(60, described([], "x gain", "y"), draw, solve).dataset(60, 0)
    assert "jumps.places" not in crossed(data, solve, 1e-9).bundle.guard


def heap(kindling):
    """Smoulders, unless it is fed more than `kindling`."""

    def solve(T0, feed):
        rise = np.sin(SPAN.nodes()) * (2 + feed + 40 * (feed > kindling))
        return {"T": T0 + rise * np.arange(1, 7)[:, None]}

    return solve


@pytest.mark.parametrize("start", ["shared", "drawn"])
def test_a_rollout_has_jumps_if_its_runs_share_their_start(start):
    def draw(rng):
        return {
            "T0": np.full(48, 300 + rng.normal() * (start == "drawn")),
            "feed": rng.uniform(1, 2),
        }

    problem = Problem(40, described([SPAN], "T0:x feed", "T:t,x", steps=6), draw, heap(1.5))
    predictor = crossed(problem.dataset(40, 0), heap(1.52), 0.01)
    assert ("jumps.places" in predictor.bundle.guard) == (start == "shared")
    if start == "shared":
        answer = predictor.predict(batch_of(problem.dataset(3, 1), feed=[1.3, 1.51, 1.7]))
        assert answer.source.tolist() == ["surrogate", "refused", "surrogate"]
