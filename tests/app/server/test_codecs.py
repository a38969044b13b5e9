import io
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from app.http.codecs import json_arrays, json_numbers
from app.http.codecs.json_arrays import (
    BOOLEANS,
    GAPS,
    NO_WORDS,
    Numbers,
    as_array,
    read_json,
    write_json,
)
from app.http.codecs.numpy_files import read_npy, read_npz, write_npy, write_npz
from data_gen.errors import FieldcastError, FormatError, InputError, LimitError

SHAPES = npst.array_shapes(min_dims=0, max_dims=4, max_side=4)
FIELDS = npst.arrays(np.float32, SHAPES, elements={"allow_nan": False, "allow_infinity": False})
NESTED = st.recursive(st.integers(-9, 9), lambda inner: st.lists(inner, max_size=3), max_leaves=12)
DOCUMENTS = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text('[]{}":,\\ a1', max_size=6),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('[]":\\a'), inner),
    max_leaves=10,
)


@pytest.fixture(scope="module", params=["simdjson", "orjson"])
def parser(request):
    """Python 3.14 has only the second."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "orjson":
            patch.setattr(json_numbers, "simdjson", None)
        yield


BOTH_PARSERS = pytest.mark.usefixtures("parser")


def decode(text, words=NO_WORDS):
    return as_array("a", read_json(b'{"a": %s}' % text.encode())["a"], words)


def damaged(data, content):
    content = bytearray(content)
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(content)))
        content[start : start + data.draw(st.integers(0, 4))] = data.draw(
            st.binary(max_size=4)
            | st.sampled_from([b"[", b"]", b",", b'"', b"{", b"-", b"\xff" * 4])
        )
    return content


@given(FIELDS, st.sampled_from([None, 1]))
@BOTH_PARSERS
def test_json_arrays_survive_both_directions_in_pieces(field, indent):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_arrays, "PIECE_BYTES", 80)
        patch.setattr(json_arrays, "PIECE_NUMBERS", 6)
        assert np.array_equal(decode(json.dumps(field.tolist(), indent=indent)), field)
        written = json.loads(b"".join(write_json({"a": field, "b": [None, field.T]})))
    assert np.array_equal(np.float32(written["a"]), field)
    assert written["b"][0] is None and np.array_equal(np.float32(written["b"][1]), field.T)


@given(npst.arrays(np.float32, SHAPES, elements=st.sampled_from([np.nan, 0.0, -1.5, 2.0**100])))
@BOTH_PARSERS
def test_gaps_are_null_in_both_directions(field):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_arrays, "PIECE_BYTES", 40)
        text = b"".join(write_json(field)).decode()
        assert text.count("null") == np.isnan(field).sum()
        for spelling in (text, text.replace("null", "NaN")):
            np.testing.assert_array_equal(np.float32(decode(spelling, GAPS)), field)


@BOTH_PARSERS
def test_words_are_read_only_whole_and_where_they_are_allowed():
    assert decode("[[true, false], [0, 1]]", BOOLEANS).tolist() == [[1, 0], [0, 1]]
    for text in ("[nul]", "[0.null]", "[-null]", "[null null]", "[null, 1e308]", "[true]"):
        with pytest.raises(InputError):
            decode(text, GAPS)
    with pytest.raises(InputError, match="null"):
        decode("[true, null]", BOOLEANS)


@settings(max_examples=400)
@given(NESTED)
def test_nested_lists_are_ragged_exactly_when_numpy_says_so(value):
    try:
        expected = np.array(value, float)
    except ValueError:
        expected = None
    try:
        decoded = decode(json.dumps(value))
    except InputError as error:
        assert error.field == "a" and (expected is None or expected.ndim > 8)
    else:
        assert decoded.size == 0 or np.array_equal(decoded, expected)


@settings(max_examples=300)
@given(st.dictionaries(st.text('[]":\\a'), DOCUMENTS))
def test_lifting_arrays_out_leaves_the_rest_of_a_document_alone(document):
    def same(ours, theirs):
        if isinstance(ours, Numbers):
            return isinstance(theirs, list) and not set('"{') & set(json.dumps(theirs))
        if isinstance(ours, dict):
            return ours.keys() == theirs.keys() and all(same(ours[k], theirs[k]) for k in ours)
        if isinstance(ours, list):
            return len(ours) == len(theirs) and all(map(same, ours, theirs))
        return ours == theirs

    assert same(read_json(json.dumps(document).encode()), document)


@settings(max_examples=500)
@given(st.data())
@BOTH_PARSERS
def test_damaged_json_is_refused_or_read_as_the_standard_parser_reads_it(data):
    body = damaged(data, b'{"a": [[1.5, -2e3], [3, 4]], "b": [[5], [6]]}')
    with suppress(FieldcastError):
        arrays = {name: as_array(name, value) for name, value in read_json(body).items()}
        for ours, theirs in zip(arrays.values(), json.loads(body).values(), strict=True):
            assert ours.size == 0 or np.array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("text", "got"),
    [
        ("[1, NaN]", "NaN"),
        ("[1, -Infinity]", "Infinity"),
        ("[1, true]", "true"),
        ("[1, null]", "null"),
        ('[1, "2"]', "text"),
        ('[[1], {"x": 2}]', "objects"),
        ("[1, 1e999]", "out of range"),
        ("[1, [2]]", "ragged"),
        ("[[1, 2], [3], [4, 5, 6]]", "ragged"),
        ("[[1], []]", "ragged"),
        ("[" * 9 + "1" + "]" * 9, "nesting"),
        ("[" * 100_000 + "]" * 100_000, "nesting"),
        ("[" + '"1",' * 100_000 + '"1"]', "not complete, named arrays of numbers"),
        ("false", "false"),
    ],
    ids=lambda value: value[:20],
)
@BOTH_PARSERS
def test_what_is_not_an_array_of_numbers_is_refused_by_name(text, got):
    with pytest.raises(InputError) as raised:
        decode(text)
    assert raised.value.field == "a" and got in raised.value.got


def test_deeply_nested_objects_and_repeated_names_are_refused():
    assert read_json(b'{"a":' * 32 + b"[1]" + b"}" * 32)
    for depth in (33, 5000):
        with pytest.raises(LimitError):
            read_json(b'{"a":' * depth + b"1" + b"}" * depth)
    with pytest.raises(InputError, match="twice"):
        read_json(b'{"a": [1], "a": [2]}')


def test_a_syntax_error_shows_its_place():
    with pytest.raises(FormatError, match=r"near .*\[…\],}"):
        read_json(b'{"a": [1, 2, 3],}')
    with pytest.raises(FormatError, match="ends too soon"):
        read_json(b'{"a": [1, 2')


@BOTH_PARSERS
def test_rows_may_differ_in_length():
    rows = read_json(b'{"a": [[1, 2, 3], [4]]}')["a"].rows("a", 2)
    assert [row.tolist() for row in rows] == [[1, 2, 3], [4]]
    rows = read_json(b'{"a": [1, [2, 3], 4]}')["a"].rows("a", 3)
    assert [row.tolist() for row in rows] == [[1], [2, 3], [4]]
    for text in (b"[[1, 2], []]", b"[[1]]", b"[[1], [2], [3]]", b"[1, ]", b"[[[1]], [2]]"):
        with pytest.raises(InputError):
            read_json(b'{"a": %s}' % text)["a"].rows("a", 2)


@given(npst.arrays(npst.floating_dtypes() | npst.integer_dtypes(), SHAPES), st.sampled_from("CF"))
def test_npy_and_npz_agree_with_numpy(array, order):
    array = np.asarray(array, order=order)
    np.save(single := io.BytesIO(), array)
    np.savez_compressed(archive := io.BytesIO(), a=array)
    for copy in (
        read_npy(single.getvalue(), "a"),
        read_npz(archive.getvalue(), lambda size: None)["a"],
        np.load(io.BytesIO(b"".join(write_npy(array)))),
        np.load(io.BytesIO(b"".join(write_npz({"a": array}))))["a"],
    ):
        np.testing.assert_array_equal(copy, array, strict=True)


def test_npy_numbers_are_not_copied():
    body = bytearray(b"".join(write_npy(np.ones(100, np.float32))))
    assert np.shares_memory(read_npy(body, "a"), np.frombuffer(body, np.uint8))


@settings(max_examples=600)
@given(st.data(), st.sampled_from([np.save, np.savez, np.savez_compressed]))
def test_damaged_binary_bodies_raise_only_our_errors(data, save):
    save(file := io.BytesIO(), np.ones((2, 3)))
    body = damaged(data, file.getvalue())
    with suppress(FieldcastError):
        arrays = (
            {"a": read_npy(body, "a")} if save is np.save else read_npz(body, lambda size: None)
        )
        assert all(array.dtype.kind in "fiub" for array in arrays.values())


@pytest.mark.parametrize("array", [np.array([{}], object), np.ones(2, complex), np.array(["1"])])
def test_objects_complex_numbers_and_text_are_refused(array):
    np.save(file := io.BytesIO(), array)
    with pytest.raises(InputError, match="real numbers"):
        read_npy(file.getvalue(), "a")


def test_a_header_cannot_claim_more_than_came():
    header, _ = write_npy(np.ones(1000))
    with pytest.raises(FormatError, match="promises 8,000 bytes"):
        read_npy(header + bytes(8), "a")


def test_an_archive_of_very_many_members_is_refused():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for index in range(6000):
            archive.writestr(f"{index}.npy", b"")
    with pytest.raises(LimitError):
        read_npz(file.getvalue(), lambda size: None)
