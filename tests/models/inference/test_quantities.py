import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RegularGridInterpolator

from data_gen.errors import InputError
from data_gen.signature import Axis, Signature, Variable
from models.inference.quantities.expressions import Quantity
from models.inference.quantities.selection import Selection

STRETCHED = Axis(name="x", size=30, stop=2, positions=tuple(2 * np.linspace(0, 1, 30) ** 2))
CELLS = Axis(name="y", size=20, start=1, stop=4, convention="centres", units="m")
RING = Axis(name="y", size=20, start=1, stop=4, convention="periodic")


def plane(y=CELLS, **marks):
    output = Variable(name="T", axes=("x", "y"), **marks)
    return Signature(
        axes=(STRETCHED, y), inputs=(Variable(name="k"),), outputs=(output, Variable(name="drag"))
    )


def value(expression, signature, field):
    quantity = Quantity.parse(f"q:{expression}", signature)
    return quantity(signature, torch.tensor(field)[None]).item()


@pytest.mark.parametrize(
    ("expression", "exact"),
    [
        ("integral(T)", 15),
        ("mean(T)", 2.5),
        ("rms(T)", (28 / 3) ** 0.5),
        ("min(T)", 0),
        ("max(T)", 7.85),
    ],
)
def test_reductions_use_the_true_cells(expression, exact):
    field = np.outer(STRETCHED.nodes(), CELLS.nodes())
    assert value(expression, plane(), field) == pytest.approx(exact, rel=1e-3)


def test_gaps_are_skipped():
    field = np.where(CELLS.nodes() < 2.5, np.nan, np.full((30, 1), -3.0))
    found = [
        value(e, plane(gaps=True), field) for e in ("integral(T)", "mean(T)", "rms(T)", "max(T)")
    ]
    np.testing.assert_allclose(found, [-9, -3, 3, -3])
    assert value("at(T,x=1,y=2.52)", plane(gaps=True), field) == -3
    assert np.isnan(value("at(T,x=1,y=2.48)", plane(gaps=True), field))


@given(st.floats(0, 2), st.floats(1, 4))
def test_a_probe_is_linear_between_nodes_and_wraps(x, y):
    field = np.random.default_rng(0).normal(size=(30, 20))
    closed = RegularGridInterpolator(
        (STRETCHED.nodes(), np.linspace(1, 4, 21)), np.hstack([field, field[:, :1]])
    )
    assert value(f"at(T, y={y!r}, x={x!r})", plane(RING), field) == pytest.approx(
        closed([x, y])[0], abs=1e-9
    )


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ({"quantities": ["max(T)"]}, "expected NAME:max"),
        ({"quantities": ["p:abs(T)"]}, "expected NAME:max"),
        ({"quantities": ["p:max(T)+1"]}, "expected NAME:max"),
        ({"quantities": ["=p:max(T)"]}, "expected NAME:max"),
        ({"quantities": ["p:max(U)"]}, "one of T, drag"),
        ({"quantities": ["p:at(T,x=1)"]}, "a coordinate on each axis"),
        ({"quantities": ["p:at(T,x=1,y=nan)"]}, "finite coordinates"),
        ({"quantities": ["p:at(T,x=1,y=5)"]}, "y from 1 to 4 m"),
        ({"quantities": ["p:integral(drag)"]}, "an output on a grid"),
        ({"quantities": ["k:max(T)"]}, "taken"),
        ({"quantities": ["p:max(T)", "p_bound:drag"]}, "taken"),
        ({"quantities": ["p:drag"] * 300}, "at most 256"),
        ({"quantities": ["p:drag"], "within": ["q:1"]}, "one of p"),
        ({"quantities": ["p:drag"], "within": ["p:-1"]}, "the quantity's units"),
        ({"fields": False}, "something to answer with"),
    ],
)
def test_a_request_that_makes_no_sense_is_refused(asked, message):
    with pytest.raises(InputError, match=message):
        Selection.parse(plane(), **asked)
