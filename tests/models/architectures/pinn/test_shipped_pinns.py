"""The shipped Hyper-LR-PINNs, with no fine-tuning, against their targets."""

import math

import numpy as np
import pytest
import torch

from benchmarks.pinns import sweep
from data_gen.errors import InputError
from data_gen.validation import check_batch
from models.bundles.bundle import Bundle, find_bundle
from models.inference.predictor import Policy, Predictor
from models.training.trainer import Budget
from models.workflows.finetune import specialise
from models.workflows.fit import fit


def shipped(name):
    return Bundle.load(find_bundle(f"{name}-hyper-lr-pinn"))


def predict(name, fallback="solver", **inputs):
    bundle = shipped(name)
    batch = check_batch(bundle.signature, inputs)
    return Predictor(bundle, "cpu").predict(batch, Policy(fallback=fallback))


def test_convection_is_within_a_hundredth_at_every_speed():
    assert sweep(shipped("convection"), 79).max() <= 0.01


def test_cdr_is_within_a_hundredth_on_average():
    assert sweep(shipped("cdr"), 3).mean() <= 0.01


def test_burgers_is_within_two_hundredths_over_its_range():
    assert sweep(shipped("burgers"), 9).max() <= 0.02


def test_burgers_matches_the_public_file(public):
    points, truth = public("burgers-shock")
    answer = predict("burgers", nu=0.01 / math.pi, points=points)
    assert answer.source == ["surrogate"]
    assert np.linalg.norm(answer.outputs["u"][0] - truth) <= 0.02 * np.linalg.norm(truth)


def test_helmholtz_meets_its_absolute_and_relative_targets():
    x, y = np.random.default_rng(0).uniform(-1, 1, (2, 5000))
    answer = predict("helmholtz", a=2.5, points=np.stack([x, y], axis=-1))
    assert answer.source == ["surrogate"]
    truth = np.sin(2.5 * math.pi * x) * np.sin(2.5 * math.pi * y)
    assert np.abs(answer.outputs["u"][0] - truth).mean() <= 5e-4
    assert sweep(shipped("helmholtz"), 21).max() <= 0.005


def test_the_ends_of_the_range_are_served_and_nothing_beyond():
    beta = np.array([1, 40, 0.9, 40.5, -3, 400])
    assert predict("convection", beta=beta).source.tolist() == 2 * ["surrogate"] + 4 * ["solver"]
    assert set(predict("convection", "refuse", beta=beta).source[2:]) == {"refused"}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"points": [[1.0, 1.5]]}, r"points: got 1\.5 .* t in \[0, 1\]"),
        ({"points": [[7.0, 0.5]]}, r"points: got 7 .* x in \[0, 6\.28"),
        ({"u0": np.ones(8)}, "u0: got an input that this model does not take"),
        ({"nu": 1.0}, "nu: got an input that this model does not take"),
    ],
)
def test_other_points_and_other_inputs_are_errors(inputs, message):
    with pytest.raises(InputError, match=message):
        predict("convection", beta=10, **inputs)


def test_phase_2_improves_on_the_shipped_model():
    parent = shipped("helmholtz")
    tuned = fit(specialise(parent, {"a": 3}, Budget(200), torch.device("cpu")))
    assert sweep(tuned, 1)[0] < sweep(parent, 2)[1]
