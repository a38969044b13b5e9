import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays

from data_gen.errors import InputError, LimitError
from data_gen.masks import decode_mask, encode_mask
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.validation import check_batch

X, STEPS = Axis(name="x", size=4), Axis(name="steps", kind="steps", size=3)
U = Variable(name="u", axes=("x",))
LAND = np.array([True, False, False, False])
DRIVEN = Signature(
    axes=(STEPS, X),
    inputs=(U.replace(name="u0", default=2.0), Variable(name="rate", axes=("steps",))),
    outputs=(U.replace(axes=("steps", "x")),),
    rollout=Rollout(state=(("u0", "u"),), forcing=("rate",)),
)
MESH = Signature(
    axes=(
        Axis(name="node", kind="set", size=3),
        Axis(name="edge", kind="set", size=2),
        Axis(name="end", kind="component", size=2),
    ),
    inputs=(
        Variable(name="x", axes=("node",), dtype="float64", locates="node"),
        Variable(name="edges", axes=("edge", "end"), dtype="int64", indexes="node"),
    ),
    outputs=(Variable(name="p", axes=("node",)),),
)


def taking(variable, axis=X):
    return Signature(axes=(axis,), inputs=(variable,), outputs=(U.replace(name="v"),))


@given(arrays(bool, array_shapes(max_dims=3, max_side=9)))
def test_a_mask_survives_as_text(absent):
    np.testing.assert_array_equal(decode_mask(encode_mask(absent), absent.shape), absent)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"axes": (STEPS,)}, "an axis named x"),
        ({"axes": (STEPS, X, X)}, "names that differ"),
        ({"rollout": None}, "a rollout to go with it"),
        ({"rollout": Rollout(state=(("u0", "u"),))}, "forcing"),
        ({"rollout": DRIVEN.rollout.replace(state=(("u0", "w"),))}, "an output w"),
        ({"rollout": DRIVEN.rollout.replace(history=2)}, "2 past frames"),
        ({"outputs": (U.replace(indexes="x"),)}, "int64"),
        ({"outputs": (U.replace(gaps=True, mask=encode_mask(np.ones(40, bool))),)}, "a mask of"),
    ],
)
def test_a_signature_checks_itself(change, message):
    with pytest.raises(InputError, match=message):
        DRIVEN.replace(**change)


def test_a_schedule_sets_the_steps_and_a_default_fills_the_grid():
    batch = check_batch(DRIVEN, {"rate": np.ones((2, 7))})
    assert batch.steps == 7
    np.testing.assert_array_equal(batch.inputs["u0"], np.full((2, 4), 2.0))
    assert check_batch(DRIVEN, {"rate": np.arange(7)}, 2).inputs["rate"].tolist() == [[0, 1]]
    with pytest.raises(InputError, match="at most 7, the length of rate"):
        check_batch(DRIVEN, {"rate": np.ones(7)}, 8)
    with pytest.raises(LimitError, match="rate: got 1001 steps"):
        check_batch(DRIVEN, {"rate": np.ones(1001)})


def test_a_fixed_mask_decides_where_values_are_needed():
    signature = taking(U.replace(gaps=True, mask=encode_mask(LAND)))
    np.testing.assert_equal(
        check_batch(signature, {"u": [9, 1, 2, 3]}).inputs["u"], [[np.nan, 1, 2, 3]]
    )
    with pytest.raises(InputError, match=r"nan in sample 1 at \[2\]; expected a value"):
        check_batch(signature, {"u": [[np.nan, 1, 2, 3], [np.nan, 1, np.nan, 3]]})


@pytest.mark.parametrize(
    ("values", "message"),
    [([np.nan, np.inf, 1, 1], "finite"), ([np.nan] * 4, "one node or more"), ([1] * 5, "trained")],
)
def test_gaps_excuse_nothing_else(values, message):
    with pytest.raises(InputError, match=message):
        check_batch(taking(U.replace(gaps=True)), {"u": values})


def test_a_stretched_grid_takes_only_its_own_size():
    with pytest.raises(InputError, match="the trained grid"):
        check_batch(taking(U, X.replace(positions=(0, 0.1, 0.3, 1))), {"u": np.ones(8)})


def test_a_set_has_any_size_and_keeps_its_types():
    x = 1e9 + np.arange(5) / 10
    inputs = check_batch(MESH, {"x": x, "edges": [[0.0, 4.0]]}).inputs
    np.testing.assert_array_equal(inputs["x"], [x])
    assert inputs["edges"].dtype == np.int64
    for edges, message in (([[0, 5]], "0 to 4"), ([[-1, 2]], "0 to 4"), ([[0, 1.5]], "whole")):
        with pytest.raises(InputError, match=message):
            check_batch(MESH, {"x": x, "edges": edges})
