import numpy as np
import pytest
import torch

from data_gen.arrays import join
from data_gen.equations import EQUATIONS
from data_gen.errors import InputError, LimitError, SolverError
from data_gen.masks import encode_mask
from data_gen.numerics import elliptic
from data_gen.numerics.interruption import Stopped, supervised
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch, check_batch
from models.inference.derivatives import (
    Solver,
    check_directions,
    differentiate,
    differentiate_solver,
)
from models.inference.quantities.selection import Selection
from models.surrogates.base import Surrogate
from models.surrogates.grid import GridSurrogate

MEMORY = 2**30
RNG = np.random.default_rng
POINTS = np.array([[[0.3, 0.0], [0.05, 0.4], [0.9, 0.95]]] * 2)
ROCK = np.where(RNG(0).random((2, 9, 12)) > 0.5, 1.0, 0.2)
WAVES = np.sin(np.arange(16) * np.pi / 8 + np.array([[0.0], [1.0]]))
EDDIES = WAVES[:1, ::2, None] * WAVES[1, ::2] + WAVES[1, ::2, None]
CASES = {
    "burgers": ("burgers", {"u0": WAVES + 0.3, "nu": [0.1, 0.2]}, None),
    "thin shocks": ("burgers", {"u0": 3 * WAVES, "nu": [0.01, 0.005]}, None),
    "darcy": ("darcy", {"a": ROCK}, None),
    "darcy, refined": ("darcy", {"a": ROCK}, 0.01),
    "darcy, factorised": ("darcy", {"a": np.exp(3 * RNG(1).normal(size=(1, 17, 17)))}, 0.01),
    "navier-stokes": ("navier-stokes", {"w0": EDDIES / 2, "nu": [5e-3]}, None),
    "convection": ("convection", {"beta": [3.0, 50.0], "points": POINTS}, None),
    "helmholtz": ("helmholtz", {"a": [2.0, 4.5], "points": POINTS}, None),
    "burgers-shock": ("burgers-shock", {"nu": [0.01, 0.3], "points": POINTS}, None),
    "cdr": ("cdr", {"beta": [3.0], "nu": [1.5], "rho": [2.0], "points": POINTS[:1]}, None),
}


def assert_close(found, expected, tolerance):
    for name, value in expected.items():
        assert np.linalg.norm(found[name] - value) <= tolerance * np.linalg.norm(value), name


def dot(left, right):
    return sum((left[name] * value).sum() for name, value in right.items())


def assert_products_match(answer, product, inputs, tangents, cotangents):
    def slope(function, step=1e-5):
        ahead, behind = (
            function(inputs | {name: inputs[name] + h * tangents[name] for name in tangents})
            for h in (step, -step)
        )
        return {name: (ahead[name] - behind[name]) / (2 * step) for name in ahead}

    change = slope(answer)
    assert_close(product(inputs, tangents=tangents), change, 1e-5)
    gradient = product(inputs, cotangents=cotangents)
    assert dot(gradient, tangents) == pytest.approx(dot(cotangents, change), rel=1e-4)
    curvature = slope(lambda at: product(at, cotangents=cotangents))
    assert_close(product(inputs, cotangents=cotangents, tangents=tangents), curvature, 1e-4)


@pytest.mark.parametrize("case", CASES)
def test_the_solvers_products_match_finite_differences(case, monkeypatch):
    monkeypatch.setattr(elliptic, "TOLERANCE", 1e-10)
    name, given, tolerance = CASES[case]
    solver, rng = Solver(EQUATIONS[name](), "cpu", tolerance), RNG(2)
    inputs = {name: np.array(value) for name, value in given.items()}
    names, steps = solver.equation.differentiable_inputs, 2 if "w0" in inputs else None
    tangents = {name: inputs[name] * rng.normal(size=inputs[name].shape) for name in names}

    def product(at, **directions):
        return join(
            differentiate_solver(solver, Batch(at, steps), MEMORY, wanted=names, **directions)
        )

    def answer(at):
        return to_arrays(solver(to_tensors(at), steps))

    cotangents = {name: rng.normal(size=value.shape) for name, value in answer(inputs).items()}
    assert_products_match(answer, product, inputs, tangents, cotangents)


@pytest.mark.parametrize(
    ("name", "field", "wave"), [("burgers", "u0", 90), ("navier-stokes", "w0", 30)]
)
def test_at_rest_a_wave_that_the_input_lacks_decays_as_it_should(name, field, wave):
    equation = EQUATIONS[name](viscosity=2e-5, **({"forcing": 0} if field == "w0" else {}))
    size = 2 * wave + 4
    ripple = np.cos(2 * np.pi * wave * np.arange(size) / size).astype(np.float32)
    ripple = ripple[None] if field == "u0" else np.tile(ripple, (1, 4, 1))
    batch = Batch({field: 0 * ripple}, 1 if field == "w0" else None)
    [change] = join(
        differentiate_solver(Solver(equation), batch, MEMORY, tangents={field: ripple})
    ).values()
    rate = 2e-5 * (wave * (2 * np.pi if field == "w0" else 1)) ** 2
    np.testing.assert_allclose(change.ravel(), np.exp(-rate) * ripple.ravel(), atol=1e-4)


def test_a_cotangent_of_zero_gives_zero():
    batch, zero = Batch({"a": ROCK}), {"u": 0 * ROCK}
    pieces = differentiate_solver(Solver(EQUATIONS["darcy"]()), batch, MEMORY, cotangents=zero)
    assert not join(pieces)["a"].any()


def test_a_solve_keeps_a_small_share_of_its_tape_and_obeys_the_limit():
    solver, batch = Solver(EQUATIONS["navier-stokes"](viscosity=5e-3)), Batch({"w0": EDDIES}, 1)
    weights = {"w": EDDIES[:, None]}
    assert join(differentiate_solver(solver, batch, 2**23, cotangents=weights))["w0"].any()
    with pytest.raises(LimitError, match="fewer steps"):
        join(differentiate_solver(solver, batch, 2**16, cotangents=weights))


@pytest.mark.parametrize(
    ("name", "cause"), [("allen-cahn", "cannot be differentiated"), ("cdr", "but not in points")]
)
def test_a_refusal_names_the_cause(name, cause):
    equation = EQUATIONS[name]()
    batch = Batch(equation.samples(0, [0]))
    with pytest.raises(SolverError, match=cause):
        differentiate_solver(Solver(equation), batch, MEMORY, tangents=batch.inputs)


class Tank(Surrogate):
    """Each step squares the level and adds the flux at the open nodes. One node is dry."""

    def __init__(self):
        super().__init__(
            Signature(
                axes=(Axis(name="steps", kind="steps", size=2), Axis(name="x", size=3)),
                inputs=(
                    Variable(name="h0", axes=("x",), gaps=True),
                    Variable(name="open", axes=("x",), dtype="bool"),
                    Variable(name="flux", axes=("steps",)),
                ),
                outputs=(Variable(name="h", axes=("steps", "x"), gaps=True),),
                rollout=Rollout(state=(("h0", "h"),), forcing=("flux",)),
            )
        )

    def step(self, inputs):
        dry = inputs["h0"].isnan()
        level = inputs["h0"].where(~dry, 0) ** 2 + inputs["open"] * inputs["flux"][:, None]
        return {"h": level.where(~dry, torch.nan)}


@pytest.fixture
def tank():
    model = Tank()
    given = {"h0": [2, np.nan, 1], "open": [1, 0, 0], "flux": [1, 5]}
    batch = check_batch(model.signature, to_arrays({k: torch.tensor(v) for k, v in given.items()}))

    def product(selection=Selection(), wanted=(), **given):  # noqa: B008
        arrays = {kind: {k: np.array(v) for k, v in x.items()} for kind, x in given.items()}
        directions = check_directions(model.signature, batch, arrays, selection)
        pieces = differentiate(
            model, batch, MEMORY, selection=selection, wanted=wanted, **directions
        )
        return {name: value[0].tolist() for name, value in join(pieces).items()}

    return product


def test_gaps_count_as_absent_and_only_floats_are_differentiated(tank):
    last, along = {"h": [[0, np.nan, 0], [1, 7, 1]]}, {"h0": [1, np.nan, 1]}
    assert tank(cotangents=last) == {"h0": [40, 0, 4], "flux": [10, 1]}
    assert tank(tangents=along) == {"h": [[4, 0, 2], [40, 0, 4]]}
    assert tank(cotangents=last, tangents=along) == {"h0": [52, 0, 12], "flux": [8, 0]}
    with pytest.raises(InputError, match="whole numbers"):
        tank(tangents={"open": [1, 0, 0]})
    with pytest.raises(InputError, match="finite"):
        tank(tangents={"flux": [1, np.nan]})


def test_an_input_that_is_not_wanted_is_left_off_the_tape_and_changes_nothing(tank):
    last, along = {"h": [[0, np.nan, 0], [1, 7, 1]]}, {"h0": [1, np.nan, 1]}
    assert tank(wanted=["flux"], cotangents=last) == {"flux": [10, 1]}
    assert tank(wanted=["h0"], cotangents=last, tangents=along) == {"h0": [52, 0, 12]}
    assert tank(wanted=["flux"], cotangents=last, tangents=along)["flux"] == [8, 0]


def test_quantities_have_derivatives(tank):
    peak = Selection.parse(Tank().signature, ["peak:max(h)"])
    assert tank(peak, cotangents={"peak": [0, 1]}) == {"h0": [40, 0, 0], "flux": [10, 1]}
    assert tank(peak, tangents={"flux": [1, 0]}) == {"peak": [1, 10]}
    with pytest.raises(InputError, match="one of peak"):
        tank(peak, cotangents={"peak_bound": [0, 1]})


@pytest.mark.parametrize("fixed", [False, True])
def test_a_grid_surrogate_with_gaps_and_a_schedule_matches_finite_differences(fixed):
    dry = np.arange(8) == 2
    gaps = {"gaps": True, "mask": encode_mask(dry) if fixed else None}
    signature = Signature(
        axes=(Axis(name="steps", kind="steps", size=3), Axis(name="x", size=8)),
        inputs=(Variable(name="h0", axes=("x",), **gaps), Variable(name="flux", axes=("steps",))),
        outputs=(Variable(name="h", axes=("steps", "x"), **gaps),),
        rollout=Rollout(state=(("h0", "h"),), forcing=("flux",)),
    )
    rng = RNG(0)
    h = np.where(dry, np.nan, rng.normal(size=(2, 6, 8)))
    torch.manual_seed(0)
    model = GridSurrogate(signature)
    model.network = torch.nn.Sequential(
        torch.nn.Linear(model.in_channels, model.out_channels), torch.nn.Tanh()
    )
    model.double().fit_scaling([to_tensors({"h0": h[0], "flux": rng.normal(size=6), "h": h[1]})])
    inputs = {"h0": h[0, :1], "flux": rng.normal(size=(1, 3))}
    tangents = {name: rng.normal(size=value.shape) for name, value in inputs.items()}
    cotangents = {"h": rng.normal(size=(1, 3, 8))}

    def product(at, **directions):
        return join(differentiate(model, Batch(at, 3), MEMORY, **directions))

    def answer(at):
        return {"h": np.nan_to_num(to_arrays(model(to_tensors(at), 3))["h"])}

    assert_products_match(answer, product, inputs, tangents, cotangents)
    gradient = product(inputs, cotangents=cotangents)["h0"][0]
    assert ((gradient == 0) == dry).all()


def test_the_backward_pass_can_be_stopped_too(tank):
    def stop_in_backward():
        if not torch.is_grad_enabled():
            raise Stopped

    with supervised(stop_in_backward), pytest.raises(Stopped):
        tank(cotangents={"h": np.ones((2, 3))})
