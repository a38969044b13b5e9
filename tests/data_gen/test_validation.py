import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from data_gen.errors import InputError, LimitError
from data_gen.signature import Axis, Signature, Variable
from data_gen.validation import check_batch

SIGNATURE = Signature(
    axes=(Axis(name="x", size=4), Axis(name="y", size=5)),
    inputs=(
        Variable(name="a", axes=("x", "y"), positive=True),
        Variable(name="f", axes=("x", "y")),
        Variable(name="rate", default=2.0, maximum=10),
    ),
    outputs=(Variable(name="u", axes=("x", "y")),),
)
GOOD = {"a": np.ones((4, 5)), "f": np.zeros((4, 5))}


def test_one_sample_gains_a_sample_axis_and_defaults():
    batch = check_batch(SIGNATURE, GOOD)
    assert not batch.batched
    assert batch.inputs["a"].shape == (1, 4, 5)
    assert batch.inputs["rate"].tolist() == [2.0]


def test_unbatched_inputs_are_shared_by_a_batch():
    batch = check_batch(SIGNATURE, GOOD | {"rate": np.array([1, 2, 3])})
    assert batch.batched
    assert batch.inputs["a"].shape == (3, 4, 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"b": np.ones(3)}, "b: got an input that this model does not take"),
        ({"a": np.ones(4)}, r"a: got shape \[4\]; expected an array of shape \[x, y\]"),
        ({"a": np.ones((0, 4, 5))}, "a: got an empty array"),
        ({"f": np.ones((4, 6))}, "f: .* 5 along y, as in a"),
        ({"a": np.ones((2, 4, 5)), "rate": np.ones(3)}, "rate: got 3 samples"),
        ({"a": np.zeros((4, 5))}, "a: got 0 at .* above 0"),
        ({"f": np.full((4, 5), 1e39)}, r"f: got 1e\+39"),
        ({"rate": np.array([1, np.nan])}, "rate: got nan in sample 1"),
        ({"rate": np.array(11)}, "rate: got 11; expected at most 10"),
        ({"f": np.ones((4, 5), complex)}, "f: got values of type complex128"),
    ],
)
def test_a_fault_names_its_field(change, message):
    with pytest.raises(InputError, match=message):
        check_batch(SIGNATURE, GOOD | change)


def test_a_small_request_cannot_ask_for_a_huge_answer():
    wide = {"a": np.ones((512, 512)), "f": np.ones((512, 512)), "rate": np.ones(10_000)}
    with pytest.raises(LimitError):
        check_batch(SIGNATURE, wide)


@given(
    arrays.arrays(
        st.sampled_from(["<f8", ">f4", "f2", "i8", "?", "c8", "U2"]),
        arrays.array_shapes(min_dims=0, max_dims=4, min_side=0, max_side=3),
    )
)
def test_any_array_is_refused_briefly_or_kept_faithfully(array):
    try:
        batch = check_batch(SIGNATURE, {"a": np.ones(array.shape), "f": array})
    except InputError as error:
        assert len(str(error)) < 300
    else:
        assert np.isfinite(batch.inputs["f"]).all()
        assert np.array_equal(batch.inputs["f"].reshape(array.shape), array.astype(np.float32))
