"""The shipped models keep ordinary inputs, bound their errors and pass the rest on."""

import functools
import itertools

import numpy as np
import pytest
import torch

from data_gen.equations import EQUATIONS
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


@pytest.mark.parametrize("name", named("darcy-fno", "darcy-small-fno"))
def test_darcy_references(test_data, name):
    with np.load(test_data / "reference" / "darcy.npz") as data:
        assert_kept_and_bounded(name, {"a": data["a"]}, {"u": data["u"]})
        for stride in (1, 2, 3):
            a, u = (data[key][None, ::stride, ::stride] for key in ("a421", "u421"))
            assert_kept_and_bounded(name, {"a": a}, {"u": u})


@pytest.mark.parametrize(
    "name", named("navier-stokes-fno", "navier-stokes-hybrid", "navier-stokes-transport")
)
def test_navier_stokes_references(test_data, name):
    with np.load(test_data / "reference" / "navier_stokes.npz") as data:
        assert_kept_and_bounded(name, {"w0": data["w"][:2, 9]}, {"w": data["w"][:2, 10:]})


def test_a_mirrored_or_turned_flow_is_not_taken_for_an_ordinary_one(test_data):
    predictor = shipped("navier-stokes-fno")
    with np.load(test_data / "reference" / "navier_stokes.npz") as data:
        early, late = data["w"][0, [4, 9]]
    flows = np.stack([early, early[::-1], np.rot90(late)])
    estimate = predictor.estimate(check_batch(predictor.signature, {"w0": flows}, 2))
    ordinary, mirrored, turned = estimate.error_bound
    # The hybrid is a solver with a small correction, so mirroring barely troubles it.
    inputs = {"w0": flows[1:2], "nu": np.array([1e-5], "f4")}
    truth = shipped("navier-stokes-hybrid").engine.predict(inputs, 2)
    [error] = relative_errors({"w": estimate.outputs["w"][1:2]}, truth)
    assert ordinary < error < mirrored and turned > predictor.tolerance
    assert estimate.reasons[2].startswith("w0")


def test_the_corners_of_a_pinns_ranges_are_within_their_bounds():
    predictor = shipped("cdr-hyper-lr-pinn")
    beta, nu, rho = np.array(list(itertools.product([1.0, 10.0], repeat=3))).T
    points = np.column_stack([np.linspace(0, 2 * np.pi, 101), np.ones(101)])
    batch = check_batch(predictor.signature, {"beta": beta, "nu": nu, "rho": rho, "points": points})
    estimate, truth = predictor.estimate(batch), solve_batch(predictor.equation, batch).outputs
    assert (predictor.guard.measure.errors(estimate.outputs, truth) <= estimate.error_bound).all()


@pytest.mark.parametrize(
    ("name", "inputs", "reason"),
    [
        (
            "darcy-fno",
            {"a": np.full((85, 85), 7.0)},
            "a is 7 everywhere, unlike the training data.",
        ),
        ("burgers-fno", {"u0": np.zeros(1024)}, "u0 is 0 everywhere, unlike the training data."),
    ],
)
def test_a_constant_field_is_called_constant(name, inputs, reason):
    predictor = shipped(name)
    assert predictor.estimate(check_batch(predictor.signature, inputs)).reasons == [reason]


def test_a_reason_quotes_the_posted_values_and_not_resampled_ones():
    predictor = shipped("darcy-fno")
    medium = np.where(np.random.default_rng(0).random((20, 20)) < 0.5, 3.0, 12.0)
    [reason] = predictor.estimate(check_batch(predictor.signature, {"a": medium})).reasons
    assert reason.startswith("The bound was calibrated on a grid of 85×85, not 20×20. ")
    assert "outside the training data" not in reason


@pytest.mark.parametrize("name", named("burgers-fno", "darcy-fno"))
def test_a_model_whose_equation_is_not_installed_still_bounds_its_answers(name, monkeypatch):
    original = shipped(name)
    given = original.signature.inputs[0].name
    batch = check_batch(original.signature, {given: original.equation.samples(0, range(4))[given]})
    known = original.estimate(batch).error_bound
    monkeypatch.delitem(EQUATIONS.rows, original.equation.name)
    predictor = Predictor(Bundle.load(SHIPPED / name), "cpu")
    example = check_batch(predictor.signature, predictor.example())
    assert predictor.predict(example).source.tolist() == ["surrogate"]
    assert (predictor.predict(batch).error_bound >= known).all()


def test_only_a_stated_tolerance_is_over_a_tenth():
    loose = {name: shipped(name).tolerance for name in MODELS if shipped(name).tolerance > 0.1}
    assert loose == {"navier-stokes-xd": 0.15, "particles-gns": 0.3}


@pytest.mark.cuda
@pytest.mark.parametrize("name", named("burgers-fno", "darcy-fno", "cdr"))
def test_a_gpu_gives_nearly_the_cpus_bound(name):
    on_cpu = shipped(name)
    on_gpu = Predictor(on_cpu.bundle, torch.device("cuda"))
    batch = check_batch(on_cpu.signature, on_cpu.example())
    expected = on_cpu.estimate(batch).error_bound
    for _ in range(3):
        assert on_gpu.estimate(batch).error_bound == pytest.approx(expected, rel=0.15)
