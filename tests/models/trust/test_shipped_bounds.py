"""The shipped models keep ordinary inputs, bound their errors and pass the rest on."""

import functools

import numpy as np
import pytest
import torch

from data_gen.validation import check_batch
from models.bundles.bundle import SHIPPED, Bundle, bundle_folders
from models.inference.predictor import Policy, Predictor
from models.inference.solving import solve_batch
from models.training.metrics import relative_errors

MODELS = list(bundle_folders(SHIPPED))


@functools.cache
def shipped(name):
    return Predictor(Bundle.load(SHIPPED / name), "cpu")


def named(*prefixes):
    return [name for name in MODELS if name.startswith(prefixes)]


def assert_kept_and_bounded(name, inputs, truth):
    predictor = shipped(name)
    estimate = predictor.estimate(check_batch(predictor.signature, inputs))
    assert not predictor.doubted(estimate, Policy()).any(), estimate.reasons
    # One sample in a few dozen may pass its bound.
    assert np.sum(relative_errors(estimate.outputs, truth) > estimate.error_bound) <= 1


@pytest.mark.parametrize("name", MODELS)
def test_the_example_is_kept_and_other_units_are_not(name):
    predictor = shipped(name)
    example = predictor.example()
    first = predictor.signature.inputs[0].name
    inputs = example | {first: np.stack([example[first] * factor for factor in (1, 1e3, 1e-3)])}
    steps = 1 if predictor.signature.stepping else None
    estimate = predictor.estimate(check_batch(predictor.signature, inputs, steps))
    assert predictor.doubted(estimate, Policy()).tolist() == [False, True, True]
    assert all(reason.startswith(first) for reason in estimate.reasons[1:])
    card = predictor.card()["calibration"]
    assert card["coverage"] >= 0.95
    assert card["tightness"] <= 3


@pytest.mark.parametrize("name", named("burgers-fno", "burgers-xd"))
@pytest.mark.parametrize("stride", [1, 2, 4])
def test_burgers_references(test_data, name, stride):
    with np.load(test_data / "reference" / "burgers.npz") as data:
        assert_kept_and_bounded(
            name, {"u0": data["u0"][:, ::stride]}, {"u": data["u"][:, ::stride]}
        )


@pytest.mark.parametrize("name", named("burgers-fno"))
@pytest.mark.parametrize("size", [8, 64, 1024, 8192])
def test_a_typed_sine_wave_gets_an_accurate_answer(name, size):
    predictor = shipped(name)
    batch = check_batch(
        predictor.signature, {"u0": 0.5 * np.sin(np.arange(size) / size * 2 * np.pi)}
    )
    answer = predictor.predict(batch)
    [error] = relative_errors(answer.outputs, solve_batch(predictor.equation, batch).outputs)
    assert error <= answer.error_bound[0] <= predictor.tolerance < 0.02


@pytest.mark.parametrize("name", named("darcy-fno"))
def test_darcy_references(test_data, name):
    with np.load(test_data / "reference" / "darcy.npz") as data:
        assert_kept_and_bounded(name, {"a": data["a"]}, {"u": data["u"]})
        for stride in (1, 2, 3):
            a, u = (data[key][None, ::stride, ::stride] for key in ("a421", "u421"))
            assert_kept_and_bounded(name, {"a": a}, {"u": u})


@pytest.mark.parametrize("name", named("navier-stokes-fno", "navier-stokes-hybrid"))
def test_navier_stokes_references(test_data, name):
    with np.load(test_data / "reference" / "navier_stokes.npz") as data:
        assert_kept_and_bounded(name, {"w0": data["w"][:2, 9]}, {"w": data["w"][:2, 10:]})


@pytest.mark.cuda
@pytest.mark.parametrize("name", named("burgers-fno", "darcy-fno", "cdr"))
def test_a_gpu_gives_nearly_the_cpus_bound(name):
    on_cpu = shipped(name)
    on_gpu = Predictor(on_cpu.bundle, torch.device("cuda"))
    batch = check_batch(on_cpu.signature, on_cpu.example())
    expected = on_cpu.estimate(batch).error_bound
    for _ in range(3):
        assert on_gpu.estimate(batch).error_bound == pytest.approx(expected, rel=0.15)
