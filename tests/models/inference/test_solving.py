import numpy as np
import pytest
import scipy
import torch

from data_gen.datasets.generation import generate_dataset
from data_gen.equations import EQUATIONS
from data_gen.equations.base import Equation
from data_gen.equations.burgers import Burgers
from data_gen.equations.darcy import Darcy
from data_gen.equations.navier_stokes import NavierStokes
from data_gen.numerics import etdrk4, vorticity_plan
from data_gen.numerics.interruption import Stopped, supervised
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.tensors import to_tensors
from data_gen.validation import Batch
from models.inference.solving import forecast, solve_batch
from models.training.metrics import ErrorMeasure, relative_errors


def margins(answer, truth):
    """Each sample's bound over its error."""
    assert (answer.source == "solver").all()
    return answer.error_bound / relative_errors(answer.outputs, truth)


def finite_volumes(a):
    """The pressure by harmonic means and a direct solve, sharing no code with the solver."""
    size = len(a)
    step = scipy.sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(size - 1, size))
    eye = scipy.sparse.eye_array(size)
    gradient = scipy.sparse.vstack([scipy.sparse.kron(step, eye), scipy.sparse.kron(eye, step)])
    faces = 2 / (abs(gradient) @ (1 / a.ravel()))
    inner = np.pad(np.ones((size - 2, size - 2), bool), 1).ravel()
    matrix = (gradient.T @ scipy.sparse.diags_array(faces) @ gradient).tocsr()[inner][:, inner]
    u = np.zeros(size * size)
    u[inner] = scipy.sparse.linalg.spsolve(matrix, np.full(inner.sum(), (size - 1.0) ** -2))
    return u.reshape(a.shape)


@pytest.mark.parametrize("tolerance", [None, 0.01])
@pytest.mark.parametrize("stride", [1, 2, 4])
def test_darcy_is_bounded_against_the_fine_truth(test_data, stride, tolerance):
    data = np.load(test_data / "reference/darcy.npz")
    a, u = (data[name][:, ::stride, ::stride] for name in "au")
    found = margins(solve_batch(Darcy(), Batch({"a": a}), "cpu", tolerance), {"u": u})
    assert found.min() > 1
    assert np.median(found) < 5


def test_darcy_is_bounded_on_other_kinds_of_media():
    x, y = np.meshgrid(*[np.linspace(0, 1, 161)] * 2, indexing="ij")
    media = np.stack(
        [
            np.ones_like(x),
            np.exp(2 * np.sin(5 * x) * np.cos(3 * y)),
            np.where((x - 0.4) ** 2 + (y - 0.55) ** 2 < 0.07, 1.0, 100.0),
            np.where((2 * x + 0.21) % 1 < 0.45, 3e-13, 2e-12),
        ]
    )
    truth = np.stack([finite_volumes(a) for a in media])[:, ::5, ::5]
    batch = Batch({"a": media[:, ::5, ::5].astype(np.float32)})
    for tolerance in (None, 0.01):
        found = margins(solve_batch(Darcy(), batch, "cpu", tolerance), {"u": truth})
        assert found.min() > 1
        assert found.max() < 10


@pytest.mark.parametrize("tolerance", [None, 0.01])
def test_a_barrier_one_node_thick_holds_and_the_bound_says_how_little_is_known(tolerance):
    distance = abs(np.arange(33) - 16)
    a = np.where(np.maximum(distance[:, None], distance) == 8, 1e-3, 12).astype(np.float32)
    nearest = np.round(np.arange(161) / 5).astype(int)
    truth = finite_volumes(a[np.ix_(nearest, nearest)].astype(float))[None, ::5, ::5]
    answer = solve_batch(Darcy(), Batch({"a": a[None]}), "cpu", tolerance)
    assert relative_errors(answer.outputs, {"u": truth}) < 0.05
    assert answer.error_bound > 0.5


def test_a_grid_too_large_to_refine_does_not_open_a_barrier_either(monkeypatch):
    monkeypatch.setattr("data_gen.numerics.media.MAX_REFINED_NODES", 0)
    test_a_barrier_one_node_thick_holds_and_the_bound_says_how_little_is_known(None)


def test_darcy_gives_the_five_point_answer_unless_a_tolerance_asks_for_better():
    inputs = {"a": np.ones((1, 9, 9), np.float32)}
    plain, loose, tight = (
        solve_batch(Darcy(), Batch(inputs), "cpu", tolerance) for tolerance in (None, 0.05, 3e-4)
    )
    np.testing.assert_array_equal(plain.outputs["u"], Darcy().solve(to_tensors(inputs))["u"])
    assert tight.error_bound < 3e-4 < loose.error_bound < plain.error_bound
    assert tight.outputs["u"][0, 4, 4] == pytest.approx(0.0736713533, rel=3e-4)


@pytest.mark.parametrize("stride", [1, 4, 16])
def test_burgers_is_bounded_against_the_field_that_was_sampled(test_data, stride):
    data = np.load(test_data / "reference/burgers.npz")
    answer = solve_batch(Burgers(), Batch({"u0": data["u0"][:, ::stride]}))
    found = margins(answer, {"u": data["u"][:, ::stride]})
    assert (found > 1).mean() > 0.9
    assert np.median(found) < 6 or answer.error_bound.max() < 4e-6


def test_a_smooth_input_on_a_coarse_grid_leaves_nothing_unknown():
    u0 = np.sin(np.arange(32, dtype=np.float32) * np.pi / 16)[None]
    assert solve_batch(Burgers(), Batch({"u0": u0})).error_bound < 5e-6


@pytest.mark.parametrize("stride", [1, 2])
def test_navier_stokes_is_bounded_against_the_field_that_was_sampled(test_data, stride):
    w = np.load(test_data / "reference/navier_stokes.npz")["w"][:2, :3, ::stride, ::stride]
    found = margins(solve_batch(NavierStokes(), Batch({"w0": w[:, 0]}, 2)), {"w": w[:, 1:]})
    assert found.min() > 1
    assert found.max() < 8


def test_a_flow_that_cannot_afford_the_next_grid_is_answered_with_a_rougher_bound(monkeypatch):
    equation = NavierStokes(viscosity=1e-4, grid=16, solver_grid=16, field_amplitude=150)
    batch = Batch(equation.samples(0, [0]), 2)
    truth = solve_batch(equation, batch)
    monkeypatch.setattr(vorticity_plan, "MAX_WORK", 7e6)
    rough = solve_batch(equation, batch)
    assert truth.error_bound < rough.error_bound < 0.1
    assert margins(rough, truth.outputs) > 1


def test_a_point_equation_is_bounded_at_the_points_that_are_asked_for():
    """Between the nodes beside the initial value's kink, and then well away from it."""
    x = np.float32([[0.9993, 0.9985], [0.3, 0.8]])
    answer = solve_batch(EQUATIONS["allen-cahn"](), Batch({"points": np.stack([x, 0 * x], -1)}))
    errors = relative_errors(answer.outputs, {"u": x**2 * np.cos(np.pi * x)})
    assert 1e-4 < errors[0] < answer.error_bound[0] < 10 * errors[0]
    assert errors[1] < answer.error_bound[1] < 1.1e-4


@pytest.mark.parametrize(("scale", "steps"), [(30, 10), (1, 100), (1e30, 1)])
def test_a_flow_that_can_only_be_refused_is_refused_before_any_fine_step(monkeypatch, scale, steps):
    monkeypatch.delattr(NavierStokes, "_from_nodes")
    batch = Batch({"w0": np.float32(scale) * NavierStokes().samples(0, [0])["w0"]}, steps)
    [cause] = forecast(NavierStokes(), batch).refusals
    assert "take fewer steps" in cause
    assert solve_batch(NavierStokes(), batch).reasons == [cause]


@pytest.mark.parametrize(("name", "field"), [("burgers", "u0"), ("navier-stokes", "w0")])
def test_the_forecast_tells_samples_apart_as_the_solver_does(name, field):
    equation = EQUATIONS[name](grid=16, solver_grid=16, viscosity=0.01)
    inputs = equation.samples(0, range(3))
    inputs[field][1] *= 1e20
    batch = Batch(inputs, 1 if equation.signature.stepping else None)
    refusals = forecast(equation, batch).refusals
    assert [bool(cause) for cause in refusals] == [False, True, False]
    assert solve_batch(equation, batch).reasons == refusals


class Tank(Equation):
    """h' = flux − leak h, where the flux is a schedule. The level is far from zero."""

    name = "tank"
    accuracy = 1e-5

    @property
    def signature(self):
        return Signature(
            axes=(Axis(name="steps", kind="steps", size=2), Axis(name="x", size=2)),
            inputs=(
                Variable(name="h0", axes=("x",), gaps=True),
                Variable(name="leak", axes=("x",), default=1e-3),
                Variable(name="flux", axes=("steps",), default=0.0),
            ),
            outputs=(Variable(name="h", axes=("steps", "x"), gaps=True),),
            rollout=Rollout(state=(("h0", "h"),), forcing=("flux",)),
        )

    def sample(self, rng):
        return {"h0": 300 + rng.random(2), "leak": np.full(2, 1e-3), "flux": rng.random(2)}

    def solve(self, inputs, steps=None):
        frames = [inputs["h0"]]
        for flux in inputs["flux"].T:
            gain = flux[:, None].expand_as(frames[0])
            frames.append(etdrk4.integrate(frames[-1], -inputs["leak"], lambda _, g=gain: g, 1, 1))
        return {"h": torch.stack(frames[1:], 1)}


def test_schedules_gaps_and_defaults_reach_the_solver_on_the_posted_grid():
    h0 = np.array([[1, np.nan, 2]], np.float32)
    drained = solve_batch(Tank(), Batch({"h0": h0}, 3))
    decay = np.exp(-1e-3 * np.arange(1, 4))[:, None]
    np.testing.assert_allclose(drained.outputs["h"][0], h0 * decay, rtol=1e-6)
    assert drained.error_bound == np.float32(Tank.accuracy)
    filled = solve_batch(Tank(), Batch({"h0": h0, "flux": np.float32([[0, 0, 1]])}, 3))
    np.testing.assert_allclose((filled.outputs["h"] - h0 * decay)[0, :, 0], [0, 0, 1], atol=1e-3)


def test_the_bound_is_in_the_models_measure():
    data = generate_dataset(Tank(), 0, range(20))
    measure = ErrorMeasure.fit(Tank().signature, data.chunks())
    answer = solve_batch(Tank(), Batch(Tank().samples(0, range(3)), 2), measure=measure)
    off = {"h": answer.outputs["h"].astype(float) * (1 + Tank.accuracy)}
    assert answer.error_bound == pytest.approx(measure.errors(off, answer.outputs), rel=1e-3)
    assert answer.error_bound.min() > 100 * Tank.accuracy


def test_a_subclass_with_its_own_solver_is_answered_by_that():
    class Still(Darcy):
        def solve(self, inputs, steps=None):
            return {"u": inputs["a"]}

    assert (
        solve_batch(Still(), Batch({"a": np.ones((1, 5, 5))}), "cpu", 0.1).outputs["u"] == 1
    ).all()
    assert not Still.differentiable_inputs


@pytest.mark.parametrize("name", ["burgers", "darcy", "navier-stokes", "cdr", "burgers-shock", ""])
def test_a_stop_ends_a_solve_midway_and_is_not_retried(name):
    equation = EQUATIONS[name]() if name else Tank()
    batch, checks = Batch(equation.samples(0, range(2)), equation.signature.default_steps), []

    def check():
        checks.append(None)
        if len(checks) >= 5:
            raise Stopped

    with supervised(check), pytest.raises(Stopped):
        solve_batch(equation, batch)
    assert len(checks) == 5
