"""A stand-in that puts the effect of the viscosity on the temperature, which always gave it."""

import numpy as np
import pytest

from benchmarks.own_problems import judge
from benchmarks.own_problems_parts import cells, described
from data_gen.datasets.dataset import MemoryDataset
from data_gen.validation import check_batch
from models.inference.predictor import Predictor
from models.inference.quantities.fitting import with_levels
from tests.models.trust.test_own_problems import crossed, refusals
from tests.models.workflows.studies.exact import study

CHANNEL = described([cells("y", 16, 1.0)], "T dp mu", "u:y")


def oil(T):
    return 0.1 * np.exp((300 - T) / 40)


def flow(T, dp, mu):
    y = CHANNEL.space[0].nodes()
    return {"u": dp * y * (1 - y) / (2 * mu)}


def runs(count, seed, off=0.0):
    rng = np.random.default_rng(seed)
    T, dp, other = rng.uniform([300, 1, -off], [360, 3, off], (count, 3)).T
    arrays = {"T": T, "dp": dp, "mu": oil(T) * np.exp(other)}
    arrays["u"] = np.array([flow(*run)["u"] for run in zip(*arrays.values(), strict=True)])
    return MemoryDataset(CHANNEL, {name: x.astype("f4") for name, x in arrays.items()})


@pytest.fixture(scope="module")
def predictor():
    data = runs(80, 0)
    bundle = crossed(data, lambda T, dp, mu: flow(T, dp, oil(T)), 1e-3).bundle
    return Predictor(with_levels(bundle, [(bundle.surrogate, data)], "cpu"), "cpu")


@pytest.mark.parametrize("off", [0.003, 0.03, 0.3])
def test_another_oil_is_covered_or_refused(predictor, off):
    errors, bounds, _ = judge(predictor, runs(300, 1, off))
    assert np.mean(errors <= bounds) >= 0.95


def test_the_trained_oil_is_kept_and_the_reason_names_the_tie(predictor):
    assert judge(predictor, runs(300, 1)).kept.mean() > 0.95
    (reason,) = refusals(predictor, check_batch(CHANNEL, {"T": 340.0, "dp": 2.0, "mu": 0.04}))
    assert (
        f"mu is 0.04; in every training run it followed from T, and here that gives {oil(340):.5g}"
        in reason
    )


def test_a_study_keeps_to_the_tie(predictor):
    found = study(predictor, "optimise", vary=["T=310:340", "dp=1:2"], maximise="max(u)", n=512)
    assert found["varied"]["mu"] == "follows T"
    assert found["results"]["inputs"] == pytest.approx({"T": 340, "dp": 2, "mu": oil(340)}, 1e-3)


def test_a_number_that_repeats_a_field_may_not_contradict_it():
    signature = described([cells("x", 16, 1.0)], "T0:x T_start h", "T:x")

    def cooled(T0, T_start, h):
        return {"T": 300 + (T0 - 300) * np.exp(-h * signature.space[0].nodes())}

    start, h = np.random.default_rng(0).uniform([900, 1], [1100, 2], (60, 2)).T
    arrays = {"T0": np.repeat(start[:, None], 16, 1), "T_start": start, "h": h}
    arrays["T"] = np.array([cooled(*run)["T"] for run in zip(*arrays.values(), strict=True)])
    data = MemoryDataset(signature, {name: x.astype("f4") for name, x in arrays.items()})
    predictor, given = crossed(data, cooled, 0.1), {"T0": np.full(16, 1000.0), "h": 1.5}
    answer = predictor.predict(check_batch(signature, given | {"T_start": 1000.0}))
    assert answer.source == ["surrogate"]
    (reason,) = refusals(predictor, check_batch(signature, given | {"T_start": 980.0}))
    assert (
        "T_start is 980; in every training run it followed from T0, and here that gives 1000"
        in reason
    )
