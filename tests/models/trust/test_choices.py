"""A stand-in that is far less accurate for one metal than for the others."""

import numpy as np
import pytest

from benchmarks.own_problems import judge
from benchmarks.own_problems_parts import cells, described
from data_gen.datasets.dataset import MemoryDataset, Subset
from data_gen.signature import Variable
from data_gen.validation import check_batch
from models.inference.predictor import Predictor
from models.trust.calibration import calibrate
from tests.models.trust.test_own_problems import crossed, refusals, uncalibrated

PLAIN = described([cells("x", 16, 1.0)], "h", "T:x")
METAL = Variable(name="metal", dtype="int64", choices=("brass", "steel", "titanium"))
FIN = PLAIN.replace(inputs=(*PLAIN.inputs, METAL))


def fin(h, metal):
    m = np.sqrt(h / [110, 45, 7][int(metal)])
    return {"T": np.cosh(m * (1 - FIN.space[0].nodes())) / np.cosh(m)}


def stand_in(miss):
    return lambda h, metal: {"T": fin(h, metal)["T"] * (1 + miss * (metal == 2))}


def runs(counts, seed):
    metal, h = np.repeat(range(3), counts), np.random.default_rng(seed).uniform(20, 80, sum(counts))
    T = [fin(*run)["T"] for run in zip(h, metal, strict=True)]
    return MemoryDataset(FIN, {"h": h.astype("f4"), "metal": metal, "T": np.array(T, "f4")})


@pytest.mark.parametrize("miss", [0.004, 0.2])
def test_a_rare_word_is_covered_or_refused_and_the_others_are_kept(miss):
    predictor = crossed(runs([60, 60, 3], 0), stand_in(miss), 1e-4)
    errors, bounds, kept = judge(predictor, runs([0, 0, 200], 1))
    assert (errors <= bounds).all() and (kept == (miss < 0.1)).all()
    assert judge(predictor, runs([200, 200, 0], 1)).kept.mean() > 0.95
    answer = predictor.predict(check_batch(FIN, {"h": 50.0, "metal": "titanium"}))
    assert ("metal is titanium" in answer.reasons[0]) == (miss > 0.1)


def test_a_word_that_no_held_out_run_had_is_refused():
    data = runs([100, 100, 20], 0)
    held_out, training = Subset(data, np.arange(0, 200, 2)), Subset(data, np.r_[1:200:2, 200:220])
    bundle = calibrate(uncalibrated(data, fin, 1e-4), held_out, "cpu", training)
    batch = check_batch(FIN, {"h": 50.0, "metal": "titanium"})
    assert "never tested" in refusals(Predictor(bundle, "cpu"), batch)[0]
