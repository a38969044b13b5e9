import json

import numpy as np
import pytest
import torch

from benchmarks.shifts import TUNED
from data_gen.errors import InputError
from data_gen.signature import Axis, Signature, Variable
from data_gen.validation import Batch
from models.bundles.card import model_card
from models.inference.predictor import Policy, Predictor
from models.inference.solving import solve_batch
from models.surrogates.base import Surrogate
from models.training.metrics import relative_errors
from models.trust.calibration import calibrate
from models.workflows.cost import with_cost


def assert_keeps_its_promises(predictor, batch, truth):
    estimate = predictor.estimate(batch)
    errors = predictor.guard.measure.errors(estimate.outputs, truth)
    assert np.mean(errors <= estimate.error_bound) >= 0.95
    assert np.median(estimate.error_bound) <= 3 * np.median(errors)
    assert predictor.doubted(estimate, Policy()).mean() <= 0.02


@pytest.mark.parametrize("steps", [None, 5])
def test_fresh_samples_are_covered_tightly_and_kept(toy, steps):
    assert_keeps_its_promises(toy.predictor(steps=steps), *toy.fresh(1000, steps=steps))


@pytest.mark.parametrize("shift", TUNED, ids=lambda shift: shift.__name__)
def test_wrong_answers_to_shifted_inputs_are_caught(toy, shift):
    predictor, rng = toy.predictor(solver=False), np.random.default_rng(0)
    inputs = toy.fresh(1000)[0][:200].inputs
    fields = [shift(u0, 1, i / 200, rng) for i, u0 in enumerate(inputs["u0"])]
    batch = Batch(inputs | {"u0": np.array(fields, np.float32)})
    estimate = predictor.estimate(batch)
    errors = relative_errors(estimate.outputs, solve_batch(toy.equation(), batch).outputs)
    kept = ~predictor.doubted(estimate, Policy())
    assert errors[kept].max(initial=0) <= 2 * predictor.tolerance
    assert np.mean(errors <= estimate.error_bound) >= 0.95


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda u0: 1000 * u0, "u0 ranges from"),
        (lambda u0: u0 / 1000, "u0 ranges from"),
        (lambda u0: u0 + 0.2, "u0 has a mean of 0.2"),
        (lambda u0: u0 + 0.05 * (-1) ** np.arange(64), "u0 is rougher"),
    ],
)
def test_a_reason_names_the_field_and_the_fault(toy, change, words):
    inputs = toy.fresh(1000)[0][:1].inputs
    estimate = toy.predictor().estimate(Batch(inputs | {"u0": change(inputs["u0"]).astype("f4")}))
    assert words in estimate.reasons[0]
    assert estimate.error_bound[0] > 0.5


def test_a_parameter_is_held_to_its_range(toy):
    inputs = toy.fresh(1000)[0][:4].inputs | {"rate": np.array([0.01, 0.03, 0.032, -1], "f4")}
    estimate = toy.predictor().estimate(Batch(inputs))
    assert (estimate.error_bound > 1).tolist() == [False, False, True, True]
    assert estimate.reasons[2].startswith("rate is 0.032; the model was trained on 0.01")


def test_a_bound_does_not_depend_on_the_rest_of_the_batch(toy):
    predictor, batch = toy.predictor(), toy.fresh(1000)[0][np.arange(6)]
    batch.inputs["u0"][2] *= 1e30
    batch.inputs["u0"][4] *= 4
    together = predictor.estimate(batch)
    alone = [predictor.estimate(batch[i : i + 1]) for i in range(6)]
    # A bound far past 100% magnifies the rounding of the features.
    expected = [min(p.error_bound[0], 10) for p in alone]
    assert np.minimum(together.error_bound, 10) == pytest.approx(expected, rel=0.01)
    assert together.reasons == [p.reasons[0] for p in alone]


def test_the_bound_grows_along_a_rollout_and_past_the_calibrated_horizon(toy):
    predictor = toy.predictor(steps=5)
    inputs, truth = toy.fresh(200, steps=20)
    run = predictor.begin(inputs)
    run.advance()
    results, bounds = run.results, run.verdict().bounds
    assert (np.diff(bounds) > 0).all()
    assert (predictor.guard.measure.running({"u": results["u"]}, truth, 20)[..., 0] <= bounds).mean(
        0
    ).min() >= 0.95


@pytest.mark.parametrize("grid", [12, 33, 48, 200])
def test_an_uncalibrated_grid_is_checked_against_the_calibrated_one(toy, grid):
    class TiedToItsGrid(toy.surrogate):
        def step(self, inputs):
            return {"u": super().step(inputs)["u"] * (inputs["u0"].shape[1] / 64) ** 0.5}

    data, (batch, truth) = toy.data(0, 600), toy.fresh(100, grid=grid)
    tied = Predictor(calibrate(toy.bundle_of(TiedToItsGrid(data.signature), data), data), "cpu")
    for predictor in (tied, toy.predictor()):
        estimate = predictor.estimate(batch)
        assert np.mean(relative_errors(estimate.outputs, truth) <= estimate.error_bound) >= 0.95
    assert tied.predict(batch).source.tolist() == ["refused"] * 100
    assert f"grid of 64, not {grid}" in tied.predict(batch).reasons[0]
    assert np.mean(toy.predictor().predict(batch).source == "surrogate") > 0.95 or grid == 12


def test_each_calibrated_grid_has_its_own_bound(toy):
    data, finer = toy.data(0, 600), toy.data(2, 300, grid=96)
    bundle = toy.bundle_of(toy.surrogate(data.signature), data)
    predictor = Predictor(calibrate(bundle, data, "cpu", other_grids=[finer]), "cpu")
    assert_keeps_its_promises(predictor, *toy.fresh(500, grid=96))
    assert predictor.card()["grids"]["calibrated"] == [[64], [96]]
    with pytest.raises(InputError, match="two sets on the grid 64"):
        calibrate(bundle, data, "cpu", other_grids=[data])


@pytest.mark.parametrize("count", [1, 12, 40])
def test_few_samples_give_a_wide_bound_and_the_card_says_so(toy, count):
    training = toy.data(3, 100)
    bundle = toy.bundle_of(toy.surrogate(training.signature), training)
    predictor = Predictor(calibrate(bundle, toy.data(4, count), "cpu", training), "cpu")
    batch, truth = toy.fresh(1000)
    estimate = predictor.estimate(batch)
    assert np.mean(relative_errors(estimate.outputs, truth) <= estimate.error_bound) >= 0.95
    assert predictor.doubted(estimate, Policy()).mean() <= {1: 0.2, 12: 0.04, 40: 0.03}[count]
    assert predictor.card()["calibration"]["guaranteed"] == (count >= 19)


def test_the_card_states_the_tolerance_errors_coverage_and_cost(toy):
    predictor = toy.predictor()
    card = json.loads(json.dumps(predictor.card(), allow_nan=False))
    batch, truth = toy.split(toy.data(0, 600))
    estimate = predictor.estimate(batch)
    assert 1.5 < card["tolerance"] / np.quantile(estimate.error_bound, 0.99) < 3.2
    median = np.median(relative_errors(estimate.outputs, truth))
    assert card["errors"]["calibration"]["median"] == pytest.approx(median, rel=1e-3)
    assert card["calibration"]["coverage_method"] == "held out"
    assert card["calibration"]["coverage"] >= 0.95
    costed = with_cost(predictor.bundle, toy.data(0, 2), "cpu")
    assert model_card(costed)["cost"]["solver_seconds"] > 0
    assert "toy-heat solver" in card["reference"]


SPACE = (Axis(name="x", size=12), Axis(name="y", size=9, convention="centres"))
XY = ("x", "y")
RAMP = torch.linspace(0, 1, 12)[:, None] + torch.linspace(0, 2, 9)
PROBLEMS = {
    "fields of any size, a history and a scalar": (
        Signature(
            axes=(Axis(name="past", kind="component", size=6), *SPACE),
            inputs=(
                Variable(name="pressure", axes=("past", *XY)),
                Variable(name="permeability", axes=XY),
                Variable(name="rate"),
            ),
            outputs=(Variable(name="flux", axes=XY), Variable(name="total")),
        ),
        lambda rng, n: {
            "pressure": 1e5 + rng.standard_normal((n, 6, 12, 9)),
            "permeability": 1e-13 * np.exp(rng.standard_normal((n, 12, 9))),
            "rate": 10 ** rng.uniform(-3, 0, n),
        },
        lambda x: {
            "flux": (x["pressure"][:, -1] - 1e5) * x["permeability"],
            "total": 0.5 + 5 * x["rate"],
        },
    ),
    "scalars only": (
        Signature(
            axes=SPACE,
            inputs=(Variable(name="height"), Variable(name="waves")),
            outputs=(Variable(name="u", axes=XY),),
        ),
        lambda rng, n: {"height": rng.uniform(1, 2, n), "waves": rng.uniform(1, 4, n)},
        lambda x: {"u": x["height"][:, None, None] * (x["waves"][:, None, None] * RAMP).sin()},
    ),
}


@pytest.mark.parametrize("problem", PROBLEMS)
def test_any_signature_is_bounded_and_every_input_is_watched(toy, problem):
    signature, draw, truth = PROBLEMS[problem]

    class Nearly(Surrogate):
        def step(self, inputs):
            return {n: x * (1.01 + 0.005 * (99 * x).sin()) for n, x in truth(inputs).items()}

    data, fresh = (toy.synthetic(signature, truth, draw, 500, seed) for seed in (0, 1))
    predictor = Predictor(calibrate(toy.bundle_of(Nearly(signature), data), data, "cpu"), "cpu")
    batch, answers = toy.split(fresh)
    assert_keeps_its_promises(predictor, batch, answers)
    for name, value in batch[:5].inputs.items():
        answer = predictor.predict(Batch(batch[:5].inputs | {name: value * 2000}))
        assert answer.source.tolist() == ["refused"] * 5
        assert all(reason.startswith(name) for reason in answer.reasons)


@pytest.mark.cuda
@pytest.mark.parametrize("steps", [None, 5])
def test_a_gpu_gives_the_same_bounds(toy, steps):
    batch, on_gpu = toy.fresh(1000, steps=steps)[0][:8], toy.predictor("cuda", steps=steps)
    expected = toy.predictor(steps=steps).estimate(batch).error_bound
    for _ in range(3):
        assert on_gpu.estimate(batch).error_bound == pytest.approx(expected, rel=0.02)
