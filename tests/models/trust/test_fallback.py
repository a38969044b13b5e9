import numpy as np
import pytest

from data_gen.errors import InputError
from data_gen.validation import Batch
from models.inference.predictor import Policy, Predictor
from models.inference.solving import solve_batch
from models.training.metrics import relative_errors


@pytest.fixture
def mixed(toy):
    """An ordinary sample, an unfamiliar one, one past the solver's cap and one that overflows."""

    def build(steps=None):
        batch = toy.fresh(1000, steps=steps)[0][np.arange(4)]
        batch.inputs["u0"] *= np.array([1, 1e3, 1e9, 1e30], np.float32)[:, None]
        return batch

    return build


def test_each_sample_is_kept_solved_or_refused_on_its_own(toy, mixed):
    predictor, batch = toy.predictor(), mixed()
    estimate = predictor.estimate(batch)
    before = estimate.outputs["u"].copy()
    answer = predictor.settle(batch, estimate, Policy())
    assert answer.source.tolist() == ["surrogate", "solver", "refused", "refused"]
    assert answer.outputs["u"][1] == pytest.approx(1e3 * toy.fresh(1000)[1]["u"][1], abs=1e-3)
    assert np.isnan(answer.outputs["u"][2:]).all()
    assert np.isnan(answer.error_bound[2:]).all()
    assert answer.error_bound[1] == np.float32(toy.equation.accuracy)
    assert answer.reasons[0] == ""
    assert "past the cap" in answer.reasons[2]
    np.testing.assert_array_equal(estimate.outputs["u"], before)


@pytest.mark.parametrize(("solver", "fallback"), [(False, "solver"), (True, "refuse")])
def test_with_no_solver_doubted_samples_are_refused(toy, mixed, solver, fallback):
    answer = toy.predictor(solver=solver).predict(mixed(), Policy(fallback=fallback))
    assert answer.source.tolist() == ["surrogate", "refused", "refused", "refused"]
    assert answer.reasons[1].startswith("u0 ranges from")


def test_no_fallback_shows_the_bound_but_never_a_nan(toy, mixed):
    answer = toy.predictor().predict(mixed(), Policy(fallback="none"))
    assert answer.source.tolist() == ["surrogate"] * 3 + ["refused"]
    assert np.isfinite(answer.outputs["u"][:3]).all()
    assert np.isfinite(answer.error_bound[:3]).all()
    assert answer.error_bound[1] > 100
    assert "not finite" in answer.reasons[3]


def test_a_loose_tolerance_lets_no_nonsense_through(toy, mixed):
    answer = toy.predictor().predict(mixed(), Policy(1e30, "refuse"))
    assert answer.source.tolist() == ["surrogate", "refused", "refused", "refused"]


def test_a_tight_tolerance_sends_an_ordinary_sample_to_the_solver(toy):
    batch, truth = toy.fresh(3)
    answer = toy.predictor().predict(batch, Policy(1e-5))
    assert answer.source.tolist() == ["solver"] * 3
    assert relative_errors(answer.outputs, truth).max() < 1e-5
    assert "over the tolerance, 1e-05" in answer.reasons[0]


@pytest.mark.parametrize("tolerance", [-1, float("nan"), float("inf")])
def test_a_meaningless_tolerance_is_an_error(tolerance):
    with pytest.raises(InputError, match="tolerance"):
        Policy(tolerance)


def test_one_failure_in_a_large_batch_loses_no_other_sample(toy):
    batch, truth = toy.fresh(1000)
    batch = batch[np.arange(100)]
    batch.inputs["u0"][37] *= 1e9
    answer = solve_batch(toy.equation(), batch)
    assert np.flatnonzero(answer.source == "refused").tolist() == [37]
    assert [bool(reason) for reason in answer.reasons] == (answer.source == "refused").tolist()
    assert answer.outputs["u"][38:] == pytest.approx(truth["u"][38:100], abs=1e-5)


def test_the_solver_fills_in_a_default_that_the_model_dropped(toy):
    u0 = toy.fresh(3)[0].inputs["u0"]
    given = solve_batch(toy.equation(), Batch({"u0": u0, "rate": np.full(3, 0.02, np.float32)}))
    filled = solve_batch(toy.equation(), Batch({"u0": u0}))
    np.testing.assert_array_equal(filled.outputs["u"], given.outputs["u"])


@pytest.mark.parametrize("grid", [64, 80])
def test_frames_are_the_rollout_with_the_bound_so_far(toy, grid):
    predictor, batch = toy.predictor(steps=5), toy.fresh(3, steps=8, grid=grid)[0]
    frames = list(predictor.frames(batch, Policy(fallback="none")))
    whole = predictor.estimate(batch).outputs["u"]
    assert np.hstack([frame.outputs["u"] for frame in frames]) == pytest.approx(whole, abs=1e-6)
    for steps, frame in enumerate(frames, 1):
        expected = predictor.estimate(Batch(batch.inputs, steps)).error_bound
        assert frame.error_bound == pytest.approx(expected, rel=1e-3)


def test_a_stream_turns_to_the_solver_when_its_bound_passes_the_tolerance(toy, mixed):
    predictor, batch = toy.predictor(steps=5), mixed(steps=5)
    tolerance = float(predictor.estimate(Batch(batch.inputs, 2)).error_bound[0]) * 1.001
    frames = list(predictor.frames(batch, Policy(tolerance)))
    sources = np.array([frame.source for frame in frames]).T.tolist()
    assert sources == [["surrogate"] * 2 + ["solver"] * 3, ["solver"] * 5, *[["refused"] * 5] * 2]
    truth = toy.fresh(1000, steps=5)[1]["u"]
    assert frames[3].outputs["u"][0, 0] == pytest.approx(truth[0, 3], abs=1e-5)


def test_an_uncalibrated_model_has_no_bound_to_hold_to_a_tolerance(toy, mixed):
    data = toy.data(0, 600)
    predictor = Predictor(toy.bundle_of(toy.surrogate(data.signature), data), "cpu")
    batch = mixed()[np.array([0, 3])]
    answer = predictor.predict(batch)
    assert answer.source.tolist() == ["surrogate", "refused"]
    assert np.isnan(answer.error_bound).all()
    assert predictor.card()["tolerance"] is None
    assert "fieldcast calibrate" in predictor.predict(batch, Policy(0.1)).reasons[0]
