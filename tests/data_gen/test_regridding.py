import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from data_gen.datasets.dataset import MemoryDataset
from data_gen.datasets.regridding import Regridding, on_model_nodes
from data_gen.masks import encode_mask
from data_gen.numerics.interpolation import Interpolation
from data_gen.signature import Axis, Signature, Variable


def line(axis, **marks):
    a, u = (Variable(name=name, axes=("x",), **marks) for name in "au")
    return Signature(axes=(axis,), inputs=(a,), outputs=(u,))


@given(st.integers(0, 2**32), st.integers(4, 30), st.integers(2, 30))
def test_cubics_are_exact_on_any_nodes(seed, count, other):
    rng = np.random.default_rng(seed)
    source, target = (np.cumsum(rng.uniform(0.2, 1, n)) / n for n in (count, other))
    cubic = np.polynomial.Polynomial(rng.normal(size=4))
    moved = Interpolation(source, target)(cubic(source)[None], -1)
    np.testing.assert_allclose(moved[0], cubic(target), atol=1e-7)


@pytest.mark.parametrize("shape", [np.sin, lambda x: np.abs(np.sin(x - 0.3))])
def test_the_second_reading_shows_the_size_of_the_error(shape):
    source, target = 2 * np.pi * (np.arange(40) + 0.3) / 40, 2 * np.pi * np.arange(37) / 37
    move = Interpolation(source, target, 2 * np.pi)
    first, second = move(shape(source), 0), move.rough(shape(source), 0)
    error, estimate = np.linalg.norm(first - shape(target)), np.linalg.norm(first - second)
    assert error / 2 < estimate < 30 * error


def test_detail_between_the_target_s_nodes_is_not_lost_on_the_second_reading():
    move, spike = Interpolation(np.linspace(0, 1, 81), np.linspace(0, 1, 11)), np.eye(81)[44]
    assert not move(spike, 0).any()
    assert move.rough(spike, 0).sum() / 10 == pytest.approx(1 / 80)


def test_a_repeated_end_point_costs_nothing():
    model = line(Axis(name="x", size=64, stop=7, convention="periodic"))
    regridding = Regridding(model, line(Axis(name="x", size=17, stop=7)))
    a = np.random.default_rng(0).normal(size=(2, 16)).astype(np.float32)
    closed = np.hstack([a, a[:, :1]])
    for rough in (False, True):
        np.testing.assert_allclose(regridding.to_model({"a": closed}, rough)["a"], a, atol=1e-6)
        np.testing.assert_allclose(regridding.to_data({"u": a}, rough)["u"], closed, atol=1e-6)


def test_a_jump_between_materials_makes_no_new_extremes():
    regridding = Regridding(
        line(Axis(name="x", size=9)), line(Axis(name="x", size=20, convention="centres"))
    )
    moved = regridding.to_model({"a": np.repeat([[3.0, 12.0]], 10, 1)})["a"]
    assert (moved.min(), moved.max()) == (3, 12)


def test_a_finer_file_gets_the_model_s_own_coast():
    ours, theirs = Axis(name="x", size=11), Axis(name="x", size=24)
    model = line(ours, gaps=True, mask=encode_mask(ours.nodes() < 0.29))
    values = np.where(theirs.nodes() < 0.29, np.nan, theirs.nodes())[None]
    data = MemoryDataset(line(theirs, gaps=True), {"a": values, "u": values})
    expected = np.where(ours.nodes() < 0.29, np.nan, ours.nodes())[None]
    np.testing.assert_allclose(on_model_nodes(data, model).read(0, 1)["a"], expected, atol=0.02)
