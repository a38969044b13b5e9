import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from data_gen.equations.burgers import Burgers
from data_gen.equations.darcy import Darcy
from data_gen.numerics.misfits import elliptic_misfit, hopf_misfit
from models.trust.observers.grid import columns, summarise

CPU = torch.device("cpu")


def summary(field, periodic):
    return torch.cat(summarise(torch.tensor(field).float()[None, None], periodic), 2)[0, 0].numpy()


@given(st.lists(st.tuples(st.integers(2, 40), st.booleans()), min_size=1, max_size=3))
def test_a_summary_accounts_for_the_whole_field(axes):
    grid, periodic = zip(*axes, strict=True)
    field = np.random.default_rng(0).standard_normal(grid) + 0.5
    found, where = summary(field, periodic), columns(periodic)
    assert len(found) == where.size
    assert found[0] == pytest.approx(field.mean(), abs=1e-5)
    assert found[where.extremes] == pytest.approx([field.min(), field.max()])
    assert found[where.bands].sum() == pytest.approx(field.var(), abs=1e-4)
    assert found[where.bands].min() > -1e-5
    assert found[where.total] == pytest.approx((field**2).mean(), rel=1e-5)


@pytest.mark.parametrize("size", [96, 255, 1024])
@pytest.mark.parametrize(("k", "band"), [(1, 0), (3, 2), (20, 5), (40, 6)])
def test_a_wave_lands_in_its_octave_on_any_grid(size, k, band):
    found = summary(np.sin(2 * np.pi * k * np.arange(size) / size + 1), (True,))
    assert found[columns((True,)).bands] == pytest.approx(np.eye(7)[band] / 2, abs=1e-5)


@pytest.mark.parametrize("settings", [{}, {"grid": 333, "solver_grid": 333, "horizon": 2.0}])
@pytest.mark.parametrize("error", [0, 1e-4, 0.05])
def test_hopfs_misfit_is_the_error(settings, error):
    equation = Burgers(**settings)
    data = equation.generate(0, range(4), CPU)
    wrong = data["u"] * (1 + error)
    misfit = hopf_misfit(data["u0"], wrong, equation.viscosity, equation.horizon)
    assert misfit.numpy() == pytest.approx(error, rel=0.06, abs=5e-6)


def test_hopfs_misfit_allows_for_detail_that_it_cannot_see():
    equation = Burgers()
    data = equation.generate(0, [0], CPU)
    x = torch.tensor(equation.signature.axis("x").nodes()).float()
    u0 = data["u0"] + 5 * torch.exp(-8 * (x - 3) ** 2) * torch.sin(70 * x)
    truth = equation.solve({"u0": u0})["u"]
    error = (data["u"] - truth).norm() / truth.norm()
    assert 1e-3 < error < hopf_misfit(u0, data["u"], 0.1, 1.0)


def test_hopfs_misfit_declines_a_thin_shock():
    assert hopf_misfit(torch.ones(1, 64), torch.ones(1, 64), 0.001, 1.0) is None


@pytest.mark.parametrize("rows", [9, 33])
def test_the_elliptic_misfit_follows_the_error(rows):
    equation = Darcy(grid=33, solver_grid=33, forcing=2.0)
    a = equation.generate(0, range(4), CPU)["a"][:, :rows]
    u = equation.solve({"a": a})["u"]
    assert elliptic_misfit(a, u, 2.0).max() < 1e-4
    assert elliptic_misfit(a, 1.03 * u, 2.0).numpy() == pytest.approx(0.03, rel=0.01)
    errors = (u.flip(2) - u).norm(dim=(1, 2)) / u.norm(dim=(1, 2))
    ratios = elliptic_misfit(a, u.flip(2), 2.0) / errors
    assert ratios.min() > 1 / 3
    assert ratios.max() < 3
