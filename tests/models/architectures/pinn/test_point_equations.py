import math

import numpy as np
import pytest
import scipy.integrate
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_gen.equations import EQUATIONS
from data_gen.equations.point import Field
from data_gen.errors import InputError, SolverError
from data_gen.validation import check_batch


def solve(name, x, t, **values):
    points = torch.tensor(np.stack(np.broadcast_arrays(x, t), -1).reshape(1, -1, 2))
    inputs = {key: torch.tensor([value], dtype=torch.float64) for key, value in values.items()}
    return EQUATIONS[name]().solve(inputs | {"points": points.double()})["u"][0].numpy()


def error(found, truth):
    return np.linalg.norm(found - truth) / np.linalg.norm(truth)


@pytest.mark.parametrize("name", ["burgers-shock", "allen-cahn", "schrodinger"])
def test_solver_matches_the_public_file(name, public):
    points, truth = public(name)
    equation = EQUATIONS[name]()
    nu = torch.tensor([0.01 / math.pi], dtype=torch.float64)
    found = equation.solve({"points": torch.tensor(points), "nu": nu})
    both = found["u"][0].numpy() + 1j * found.get("v", torch.zeros(1, 1))[0].numpy()
    assert error(both, truth) < equation.accuracy


def test_the_solution_leaves_no_residual_and_another_field_does(equation, scattered):
    inputs = scattered(equation, inset=0.05)
    x, t = inputs["points"].split(1, dim=-1)
    step = 1e-4

    def at(dx, dt):
        moved = inputs["points"] + step * torch.tensor([dx, dt])
        return torch.stack(list(equation.solve(inputs | {"points": moved}).values()), dim=-1)

    u, right, left, later, earlier = at(0, 0), at(1, 0), at(-1, 0), at(0, 1), at(0, -1)
    laplacian = (right + left - 2 * u + equation.steady * (later + earlier - 2 * u)) / step**2
    field = Field(u, (right - left) / (2 * step), (later - earlier) / (2 * step), laplacian)
    values = {name: inputs[name][:, None, None] for name in equation.ranges}
    wrong = field._replace(u_t=1.1 * field.u_t, laplacian=0.9 * laplacian)
    size = equation.residual(field, x, t, values).norm()
    # Schrödinger's initial value has a slight kink, and dispersion keeps its curvature rough.
    share = 0.2 if equation.name == "schrodinger" else 0.02
    assert size < share * equation.residual(wrong, x, t, values).norm()


def test_the_solution_starts_from_the_prescribed_values(equation, scattered):
    inputs = scattered(equation, inset=0.05)
    inputs["points"][..., 1] = equation.domain[1].start
    values = {name: inputs[name][:, None, None] for name in equation.ranges}
    found = torch.stack(list(equation.solve(inputs).values()), dim=-1)
    given = equation.prescribed(*inputs["points"].split(1, dim=-1), values)
    assert torch.allclose(found, given, atol=1e-5)


@pytest.mark.parametrize(
    ("beta", "nu", "rho"), [(10, 1, 10), (1, 10, 1), (-15, 0.05, 20), (3, 50, 0)]
)
def test_cdr_matches_finite_differences_inside_and_outside_its_ranges(beta, nu, rho):
    count = 200
    x = np.arange(count) * math.tau / count
    shifts = [np.roll(np.eye(count), k, axis=1) for k in (-2, -1, 0, 1, 2)]
    first = np.tensordot([1, -8, 0, 8, -1], shifts, 1) / (12 * x[1])
    second = np.tensordot([-1, 16, -30, 16, -1], shifts, 1) / (12 * x[1] ** 2)
    linear = nu * second - beta * first
    times = np.array([0.0007, 0.013, 0.11, 0.37, 1.0])
    truth = scipy.integrate.solve_ivp(
        lambda _, u: linear @ u + rho * u * (1 - u),
        (0, 1),
        np.exp(-((x - math.pi) ** 2) / (2 * (math.pi / 4) ** 2)),
        "LSODA",
        times,
        jac=lambda _, u: linear + np.diag(rho * (1 - 2 * u)),
        rtol=1e-7,
        atol=1e-10,
    ).y
    found = solve("cdr", x[:, None], times, beta=beta, nu=nu, rho=rho)
    assert error(found, truth.ravel()) < EQUATIONS["cdr"].accuracy


def test_cdr_resolves_a_reaction_that_ends_within_its_first_step():
    x, t = np.linspace(0, math.tau, 50)[:, None], np.linspace(0, 0.03, 40)
    start = np.exp(-8 * (x / math.pi - 1) ** 2)
    truth = start / (start + (1 - start) * np.exp(-400 * t))
    assert error(solve("cdr", x, t, beta=0, nu=1e-9, rho=400), truth.ravel()) < 1e-4


@pytest.mark.parametrize("nu", [0.1, 1.0, 30.0])
def test_burgers_matches_the_bessel_series(nu):
    x, t = np.linspace(-1, 1, 21)[:, None], np.array([0, 0.003, 0.05, 0.4, 1])
    n = np.arange(1, 60)[:, None, None]
    terms = (-1.0) ** n * scipy.special.ive(n, 1 / (math.tau * nu))
    terms = terms * np.exp(-nu * (n * math.pi) ** 2 * t)
    below = scipy.special.ive(0, 1 / (math.tau * nu)) + 2 * (terms * np.cos(n * math.pi * x)).sum(0)
    truth = 4 * math.pi * nu * (n * terms * np.sin(n * math.pi * x)).sum(0) / below
    assert error(solve("burgers-shock", x, t, nu=nu), truth.ravel()) < 1e-6


@given(st.floats(0.02, 1), st.floats(0, 1))
def test_burgers_tends_to_the_inviscid_solution(x, t):
    (u,) = solve("burgers-shock", x, t, nu=1e-6)
    assert u == pytest.approx(-math.sin(math.pi * (x - u * t)), abs=1e-3)


def test_convection_keeps_its_shape_at_any_speed():
    x = np.arange(64) * math.tau / 64
    assert np.allclose(solve("convection", x, 0.25, beta=math.tau), 1 - np.cos(x))
    assert solve("convection", x, 0.3, beta=1e30).std() == pytest.approx(0.5**0.5)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("burgers-shock", {"nu": 1e-30}),
        ("burgers-shock", {"nu": 1e30}),
        ("cdr", {"beta": 1, "nu": 1, "rho": 1e30}),
    ],
)
def test_a_solve_past_the_cap_on_work_is_refused(name, values):
    with pytest.raises(SolverError, match=r"too much work|did not settle"):
        solve(name, 0.5, 0.5, **values)


def test_samples_are_valid_and_inside_the_ranges(equation):
    samples = equation.samples(3, range(20))
    assert len(check_batch(equation.signature, samples)) == 20
    for name, (low, high) in equation.ranges.items():
        assert low <= samples[name].min() < samples[name].max() <= high


def test_one_value_is_a_range_and_becomes_the_default():
    equation = EQUATIONS["cdr"].parse({"beta": "40", "nu": ["2", "3"]})
    assert equation.ranges == {"beta": (40, 40), "nu": (2, 3), "rho": (1, 10)}
    assert check_batch(equation.signature, {"nu": 2, "rho": 1}).inputs["beta"] == [40]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"nu": "0"}, "nu: got 0; expected values above 0"),
        ({"beta": ["3", "1"]}, "the lower end first"),
        ({"beta": ["1", "2", "3"]}, "LOW,HIGH"),
        ({"beta": "fast"}, "beta: got 'fast'"),
        ({"beta": "nan"}, "finite"),
        ({"gamma": "1"}, "one of beta, nu, rho"),
    ],
)
def test_a_wrong_range_names_its_cause(values, message):
    with pytest.raises(InputError, match=message):
        EQUATIONS["cdr"].parse(values)
