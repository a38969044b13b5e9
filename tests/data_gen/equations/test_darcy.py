import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import spsolve

from data_gen.datasets.generation import generate_dataset
from data_gen.equations.darcy import Darcy
from data_gen.errors import SolverError
from data_gen.numerics import elliptic
from data_gen.numerics.dissection import Dissection
from data_gen.numerics.random_fields import cosine_field, generators
from data_gen.tensors import to_tensors


def speckled(shape, contrast):
    chosen = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0)) > 0.6
    return torch.where(chosen, contrast, 1.0).double()


def test_a_manufactured_problem_converges_at_the_declared_order(error):
    """u = sin πx sin 2πy with a = 1 + x + 2y², through the sparse matrix and the flux form."""
    errors = []
    for rows, columns in ((17, 25), (33, 49)):
        x, y = np.meshgrid(np.linspace(0, 1, rows), np.linspace(0, 1, columns), indexing="ij")
        a, u = 1 + x + 2 * y**2, np.sin(np.pi * x) * np.sin(2 * np.pi * y)
        u_x = np.pi * np.cos(np.pi * x) * np.sin(2 * np.pi * y)
        u_y = 2 * np.pi * np.sin(np.pi * x) * np.cos(2 * np.pi * y)
        source = (5 * np.pi**2 * a * u - u_x - 4 * y * u_y)[1:-1, 1:-1]
        solved = spsolve(elliptic.sparse_matrix(torch.from_numpy(a)), source.ravel())
        errors.append(error(solved[None], u[None, 1:-1, 1:-1]))
        fields = to_tensors({"a": a[None], "u": np.pad(solved.reshape(source.shape), 1)[None]})
        assert error(-Darcy(forcing=0).residual(fields, fields)[:, 1:-1, 1:-1], source[None]) < 1e-9
    assert math.log2(errors[0] / errors[1]) == pytest.approx(elliptic.ORDER, abs=0.1)


def test_a_constant_coefficient_gives_the_series_solution():
    k = np.arange(1, 400, 2)
    signs = np.sin(np.pi * k / 2)
    centre = (16 / np.pi**4 * np.outer(signs / k, signs / k) / (k[:, None] ** 2 + k**2)).sum()
    u = Darcy(forcing=3).solve({"a": torch.full((1, 101, 151), 2.0)})["u"]
    assert u[0, 50, 75].item() == pytest.approx(1.5 * centre, rel=2e-4)


def test_the_reference_solution(error, test_data):
    data = np.load(test_data / "reference/darcy.npz")
    u = Darcy().solve({"a": torch.from_numpy(data["a421"])[None].float()})["u"]
    assert error(u, data["u421"][None]) < 2e-6


@pytest.mark.parametrize("shape", [(3, 3), (4, 9), (40, 31)])
@pytest.mark.parametrize(("contrast", "unit"), [(4, 1), (4, 1e-13), (1e3, 1e5), (1e7, 1)])
def test_any_grid_contrast_and_unit_agree_with_a_direct_solve(error, shape, contrast, unit):
    a = speckled(shape, contrast) * unit
    matrix = elliptic.sparse_matrix(a[0])
    u = Darcy().solve({"a": a.float()})["u"]
    assert error(u[:, 1:-1, 1:-1], spsolve(matrix, np.ones(matrix.shape[0]))[None]) < Darcy.accuracy


@settings(max_examples=20)
@given(st.integers(3, 40), st.integers(3, 40))
def test_nested_dissection_agrees_with_the_library(rows, columns):
    a = speckled((rows, columns), 1e5)
    source = torch.arange((rows - 2) * (columns - 2)).double().sin()
    faces = (face[0] for face in elliptic.face_coefficients(a))
    u = Dissection(*faces).solve(source.view(rows - 2, columns - 2))
    expected = spsolve(elliptic.sparse_matrix(a[0]), source.numpy())
    np.testing.assert_allclose(u.flatten(), expected, atol=1e-8 * abs(expected).max())


def test_a_large_system_is_factorised_in_pieces(error, monkeypatch):
    inputs = {"a": speckled((40, 31), 1e7)}
    whole = Darcy().solve(inputs)["u"]
    monkeypatch.setattr(elliptic, "MAX_LIBRARY_NODES", 0)
    monkeypatch.setattr("data_gen.numerics.dissection.PIECE_ENTRIES", 2000)
    monkeypatch.delattr(elliptic, "_matrix")
    assert error(Darcy().solve(inputs)["u"], whole) < 1e-8


def test_what_cannot_be_solved_raises():
    with pytest.raises(SolverError, match="contrast"):
        Darcy().solve({"a": speckled((40, 40), 1e30)})
    with pytest.raises(SolverError, match="overflows"):
        Darcy().solve({"a": torch.full((1, 5, 5), 1e-44)})
    with pytest.raises(SolverError, match="at most"):
        Darcy().solve({"a": torch.ones(1).expand(1, 3000, 3000)})


def test_coarser_grids_are_strides_of_the_same_solve():
    fine, coarse = (generate_dataset(Darcy(grid=n, solver_grid=41), 0, [4]) for n in (41, 11))
    for name, array in coarse.arrays.items():
        np.testing.assert_array_equal(fine.arrays[name][:, ::4, ::4], array)
    assert set(np.unique(fine.arrays["a"])) == {3, 12}


def test_the_random_field_has_the_stated_variance():
    g = cosine_field(generators(0, range(3000)), 8, 5, 3, 2, torch.device("cpu"))
    k = np.arange(8)
    basis = np.cos(np.pi * np.linspace(0, 1, 5)[:, None] * k) ** 2 * np.where(k, 2, 1)
    variance = (np.pi**2 * (k[:, None] ** 2 + k**2) + 9) ** -2.0
    variance[0, 0] = 0
    np.testing.assert_allclose(g.var(0), basis @ variance @ basis.T, rtol=0.1)
