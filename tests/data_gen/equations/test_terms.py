import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from data_gen.equations.terms.equation import TermsEquation
from data_gen.equations.terms.frames import Frames
from data_gen.equations.terms.integrator import Given, Integrator
from data_gen.equations.terms.stencils import local_fit
from data_gen.equations.terms.system import Control, Side, System, Unknown
from data_gen.equations.terms.vocabulary import Factor, Term
from data_gen.errors import InputError, SolverError
from data_gen.signature import Axis


def term(*names):
    parts = (name.partition("_") for name in names)
    return Term.of(*(Factor(variable=name, derivative=tuple(along)) for name, _, along in parts))


def unknown(name, terms, **more):
    return Unknown(name=name, terms=[(term(*k.split()), v) for k, v in terms.items()], **more)


def sides(low, high, axis="x"):
    return [Side(axis=axis, end="low", **low), Side(axis=axis, end="high", **high)]


def solve(system, steps, **inputs):
    tensors = {name: torch.tensor(np.array([value], float)) for name, value in inputs.items()}
    frames = TermsEquation(system=system).solve(tensors, steps)
    return {name: value[0].numpy() for name, value in frames.items()}


def test_equal_products_are_one_term_with_one_name():
    assert term("u_x", "u", "u") == term("u", "u_x", "u")
    assert [str(term("u_x", "u", "u")), str(term())] == ["u^2*u_x", "1"]


def test_a_stored_system_holds_only_the_vocabulary_and_its_own_names():
    with pytest.raises(InputError):
        Factor.parse({"variable": "u", "function": "eval"})
    with pytest.raises(InputError, match="own variables"):
        System.parse({"unknowns": [unknown("u", {"v": 1})]})


@given(st.integers(0, 4), st.integers(7, 15), st.integers(0, 99))
def test_local_fits_differentiate_polynomials_on_any_nodes(order, width, seed):
    rng = np.random.default_rng(seed)
    nodes, curve = (
        np.cumsum(rng.uniform(0.02, 0.1, 30)),
        np.polynomial.Polynomial(rng.normal(size=7)),
    )
    found = local_fit(nodes, nodes, order, width, 6) @ curve(nodes)
    assert found == pytest.approx(curve.deriv(order)(nodes), rel=1e-5, abs=1e-4)


def test_the_method_is_of_fourth_order():
    system = System(unknowns=[unknown("u", {"u": 1, "u u": -1})], tolerance=1.0)
    integrator, errors = Integrator(system, (), torch.device("cpu")), []
    for steps in (8, 16):
        state = torch.tensor([[0.1]], dtype=torch.float64)
        for _ in range(steps):
            state = integrator.advance(state, 2 / steps, Given({}, {}))
        errors.append(abs(state.item() - 1 / (1 + 9 * np.exp(-2))))
    assert 12 < errors[0] / errors[1] < 20


def test_a_soliton_keeps_its_shape_and_speed():
    axis = Axis(name="x", size=128, start=-20, stop=20, convention="periodic")
    system = System(unknowns=[unknown("u", {"u u_x": -6, "u_xxx": -1})], axes=[axis])
    exact = 0.5 / np.cosh((axis.nodes() - np.arange(4)[:, None]) / 2) ** 2
    assert solve(system, 3, u0=exact[0])["u"] == pytest.approx(exact[1:], abs=2e-5)


@pytest.mark.parametrize(
    ("low", "high", "shape", "k"),
    [
        ({"kind": "held"}, {"kind": "fixed", "offset": 300}, np.sin, np.pi),
        ({"kind": "flux"}, {"kind": "flux"}, np.cos, np.pi),
        # k tan k = 1, for a surface that loses heat to surroundings at 300.
        ({"kind": "flux"}, {"kind": "flux", "gain": -1, "offset": 300}, np.cos, 0.8603336),
    ],
)
def test_stiff_diffusion_between_walls_on_a_stretched_grid(low, high, shape, k):
    x = np.linspace(0, 1, 60) * np.linspace(0.6, 1, 60)
    heat = unknown("T", {"T_xx": 1}, centre=300, sides=sides(low, high))
    system = System(unknowns=[heat], axes=[Axis(name="x", size=60, positions=x)], interval=0.1)
    found = solve(system, 2, T0=300 + shape(k * x))["T"][-1]
    assert found == pytest.approx(300 + shape(k * x) * np.exp(-0.2 * k**2), abs=1e-4)


def test_a_plane_that_is_closed_along_one_axis_and_driven_along_the_other():
    axes = [Axis(name="x", size=17, stop=2 * np.pi), Axis(name="y", size=21)]
    walls = sides({"kind": "flux"}, {"kind": "driven"}, "y")
    heat = unknown("u", {"u_xx": 1, "u_yy": 1}, sides=walls)
    system = System(unknowns=[heat], axes=axes, closed=["x"], interval=0.02)
    start = np.sin(axes[0].nodes())[:, None] * np.cos(axes[1].nodes())
    exact = start * np.exp(-0.04 * np.arange(1, 4))[:, None, None]
    found = solve(system, 3, u0=start, u_y_high=exact[..., -1])["u"]
    assert found == pytest.approx(exact, abs=2e-4)


def test_robertsons_stiff_kinetics_agree_with_an_implicit_solver():
    def rate(_, y):
        first, second = 1e4 * y[1] * y[2] - 0.04 * y[0], 3e7 * y[1] ** 2
        return [first, -first - second, second]

    unknowns = [
        unknown("a", {"a": -0.04, "b c": 1e4}),
        unknown("b", {"a": 0.04, "b c": -1e4, "b b": -3e7}, spread=1e-4),
        unknown("c", {"b b": 3e7}),
    ]
    found = solve(System(unknowns=unknowns, interval=20), 2, a0=1, b0=0, c0=0)
    exact = solve_ivp(rate, (0, 40), [1, 0, 0], "Radau", rtol=1e-9, atol=1e-13).y[:, -1]
    assert [found[name][-1] for name in "abc"] == pytest.approx(exact, rel=1e-3)


def test_a_schedule_holds_its_value_over_each_step_and_can_be_differentiated():
    system = System(unknowns=[unknown("u", {"u": -1, "f": 1})], controls=[Control(name="f")])
    decay = np.exp(-1)
    assert solve(system, 2, u0=0, f=[1, 0])["u"] == pytest.approx([1 - decay, decay - decay**2])
    force = torch.ones(1, requires_grad=True)
    Frames(system)({"u0": torch.zeros(1), "f": force})["u"].backward()
    assert force.grad.item() == pytest.approx(1 - decay)


def test_a_blow_up_is_refused_with_its_time_and_spares_the_other_samples():
    system = System(unknowns=[unknown("u", {"u u": 1})], interval=0.3, time_units="s")
    with pytest.raises(SolverError, match=r"blows up after t = 0\.9 s"):
        solve(system, 5, u0=1)
    both = Frames(system)({"u0": torch.tensor([10.0, 1.0])})["u"]
    assert both[0].isnan() and both[1].item() == pytest.approx(1 / 0.7, rel=1e-5)


def test_backward_diffusion_is_refused():
    axis = Axis(name="x", size=16, convention="periodic")
    system = System(unknowns=[unknown("u", {"u_xx": -1e-3})], axes=[axis])
    with pytest.raises(SolverError, match="ill-posed"):
        solve(system, 1, u0=np.zeros(16))
