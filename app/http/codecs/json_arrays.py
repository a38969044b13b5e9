"""JSON whose arrays of numbers go straight to and from NumPy.

An array of numbers holds no quote or brace, so `memchr` finds its extent. It is lifted out, and
the small remainder goes to the ordinary parser. The array's punctuation gives its shape, and
a parser reads its numbers. Both directions work in pieces, because the parsers hold the GIL and
need over ten times their input in memory.
"""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import orjson

from app.http.codecs import Body, Parts, Reserve
from app.http.codecs.json_numbers import parse_numbers
from data_gen.errors import FormatError, InputError, LimitError
from data_gen.signature import Array, Variable

MAX_NUMBERS = 2**24
MAX_DEPTH = 8
MAX_OBJECT_DEPTH = 32
MAX_OTHER_BYTES = 2**16
"""How much of a body may be other than arrays of numbers."""
PIECE_BYTES = 2**18
PIECE_NUMBERS = 2**15

_STRING = re.compile(rb'"(?:[^"\\]|\\.)*+"', re.DOTALL)
_ARRAY_VALUE = re.compile(rb"\s*+:\s*+\[")
_ROW = re.compile(rb"(\[,*+\]|)[,\]]")
_NOT_PUNCTUATION = b"0123456789.eE+- \t\r\n"
_WORDS = {b"N": "NaN", b"I": "Infinity", b"n": "null", b"t": "true", b"f": "false"}
_SMALLER = "Send npy or npz, which may be larger and are faster."
_ABSENT = 1e308
"""Stands in for null while a parser of numbers reads the text."""

Words = Mapping[bytes, bytes]
"""What an array may hold besides numbers, and the number that is read in place of each."""
NO_WORDS: Words = {}
GAPS: Words = {b"null": b" 1e308 ", b"NaN": b" 1e308 "}
BOOLEANS: Words = {b"true": b" 1 ", b"false": b" 0 "}


def words_of(variable: Variable | None) -> Words:
    if variable is None:
        return NO_WORDS
    return GAPS if variable.gaps else BOOLEANS if variable.dtype == "bool" else NO_WORDS


class Numbers:
    """The text of an array that holds no string or object, not yet parsed."""

    def __init__(self, body: Body, start: int, stop: int, reserve: Reserve) -> None:
        self._body = body
        self._reserve = reserve
        self._pieces: list[tuple[int, int, int]] = []
        """Where each piece starts and stops, and how many brackets are open after it."""
        self.depth = 0
        marks = []
        while start < stop:
            comma = body.find(b",", start + PIECE_BYTES, stop)
            end = stop if comma < 0 else comma
            if end - start > 2 * PIECE_BYTES:
                raise LimitError("body", f"{PIECE_BYTES:,} bytes with no comma", "numbers")
            marks.append(bytes(body[start:end].translate(None, _NOT_PUNCTUATION)))
            self.depth += marks[-1].count(b"[") - marks[-1].count(b"]")
            self._pieces.append((start, end, self.depth))
            start = end + 1
        self._marks = b",".join(marks)

    def array(self, name: str, words: Words = NO_WORDS) -> Array:
        """The numbers as a rectangular float64 array."""
        marks = self._punctuation(name, words)
        depth = len(marks[: MAX_DEPTH + 1]) - len(marks[: MAX_DEPTH + 1].lstrip(b"["))
        if depth > MAX_DEPTH:
            raise LimitError(name, "deeper nesting", f"at most {MAX_DEPTH} levels")
        # The first row at each level sets that axis's size; every other row must look the same.
        shape: list[int] = []
        row = b""
        for level in range(1, depth + 1):
            length = marks.find(b"]" * level) + level - (depth - level)
            shape.insert(0, max(1, (length - 1) // (len(row) + 1)))
            row = b"[" + (row + b",") * (shape[0] - 1) + row + b"]"
        values = self._values(name, math.prod(shape), words) if row == marks else None
        if values is not None and values.size == 0:
            return values
        if values is None or values.size != math.prod(shape):
            raise InputError(name, "a ragged array", "rows of equal length")
        return values.reshape(shape)

    def rows(self, name: str, count: int, words: Words = NO_WORDS) -> list[Array]:
        """`count` flat arrays that may differ in length. A bare number is a row of one."""
        marks = self._punctuation(name, words)
        lengths, position = list[int](), 1
        while len(lengths) < count and (row := _ROW.match(marks, position)):
            lengths.append(max(1, len(row[1]) - 1))
            position = row.end()
        flat = len(lengths) == count and position == len(marks)
        values = self._values(name, sum(lengths), words) if flat else None
        if values is None or values.size != sum(lengths):
            raise InputError(name, "another layout", f"a list of {count} lists of numbers")
        return np.split(values, np.cumsum(lengths)[:-1])

    def _punctuation(self, name: str, words: Words) -> bytes:
        marks = self._marks
        # Only now are letters known to be allowed. The parser will see if they spell the words.
        marks = marks.translate(None, b"".join(words)) if words else marks
        if len(marks) > 2 * MAX_NUMBERS or marks.count(b",") >= MAX_NUMBERS:
            raise LimitError(name, "more", f"at most {MAX_NUMBERS:,} numbers in JSON", _SMALLER)
        if stray := marks.translate(None, b"[],")[:1]:
            raise InputError(name, _WORDS.get(stray, "something else"), "finite numbers")
        return marks

    def _values(self, name: str, most: int, words: Words) -> Array:
        self._reserve(8 * most)
        values = np.empty(most)
        count = opened = 0
        for start, stop, depth in self._pieces:
            text = b"".join((b"[" * opened, memoryview(self._body)[start:stop], b"]" * depth))
            try:
                piece = _parse_with_words(text, words) if words else parse_numbers(text)
            except ValueError:
                got = "a misplaced comma, or a number that is malformed or out of range"
                raise InputError(name, got, "finite numbers under 3.4e38 in size") from None
            values[count : count + piece.size] = piece
            count, opened = count + piece.size, depth
        return values[:count]


def _parse_with_words(text: bytes, words: Words) -> Array:
    gaps = sum(map(text.count, GAPS))
    for word, number in words.items():
        text = text.replace(word, number)
    values = parse_numbers(text)
    absent = values == _ABSENT
    if np.count_nonzero(absent) != gaps:
        raise ValueError("a number that was sent would be taken for a gap")
    return np.where(absent, np.nan, values)


def read_json(body: Body, reserve: Reserve = lambda size: None) -> dict[str, Any]:
    """A JSON object in which each member that is an array of numbers is a `Numbers`."""
    rest, lifted = _lift_arrays(body, reserve)

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = {}
        for key, value in pairs:
            if key in found:
                raise InputError(_printable(key), "it twice", "each name once")
            placeholder = type(value) is list and len(value) == 1 and type(value[0]) is int
            found[_printable(key)] = lifted[value[0]] if placeholder else value
        return found

    try:
        document = json.loads(rest.decode("utf-8-sig"), object_pairs_hook=members)
        if rest.count(b"{") + rest.count(b"[") > MAX_OBJECT_DEPTH:
            _check_depth(document)
    except RecursionError:
        raise _too_deep() from None
    except json.JSONDecodeError as error:
        # The position is in the remainder, so the text around it says more than its number would.
        near = re.sub(r"\[\d+\]", "[…]", error.doc[max(0, error.pos - 12) : error.pos + 12])
        place = f"near {near!r}" if error.pos < len(error.doc) else "where it ends too soon"
        raise FormatError(f"body: not valid JSON {place}: {error.msg}.") from None
    except (ValueError, IndexError):
        raise FormatError("body: not JSON in UTF-8, and not npy or npz.") from None
    if not isinstance(document, dict):
        raise InputError("body", describe(document), "a JSON object")
    return document


def _check_depth(document: Any) -> None:
    """How deep the standard parser goes before it gives up depends on the version of Python."""
    level = [document]
    for _ in range(MAX_OBJECT_DEPTH):
        inner = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        level = [value for values in inner for value in values]
    if any(type(value) in (dict, list) for value in level):
        raise _too_deep()


def _too_deep() -> LimitError:
    return LimitError("body", "deeper nesting", f"at most {MAX_OBJECT_DEPTH} levels of objects")


def as_array(name: str, value: Any, words: Words = NO_WORDS) -> Array:
    """A member of a document from `read_json` as an array; a number has no axes."""
    if isinstance(value, Numbers):
        return value.array(name, words)
    if value is None and words is GAPS:
        return np.asarray(np.nan)
    if type(value) is bool and words is BOOLEANS:
        return np.asarray(value)
    if type(value) is float or (type(value) is int and abs(value) < 1e300):
        return np.asarray(float(value))
    got = "an array with text or objects in it" if type(value) is list else describe(value)
    raise InputError(name, got, "a number or an array of numbers")


def as_integers(name: str, value: Any) -> tuple[int, ...]:
    """A short list of sizes, such as a shape."""
    sizes = as_array(name, value)
    if sizes.ndim != 1 or len(sizes) > MAX_DEPTH or ((sizes < 0) | (sizes % 1 != 0)).any():
        raise InputError(name, "something else", f"a list of up to {MAX_DEPTH} whole numbers")
    return tuple(map(int, sizes))


def member(parent: Any, key: str, kind: type, default: Any = ...) -> Any:
    """An object's member of this type. Without a default it must be there."""
    if not isinstance(parent, dict):
        raise InputError(key, describe(parent), f"an object with a {key}")
    value = parent.get(key)
    # An empty list was taken for an array of numbers, and some clients send one for no object.
    empty = isinstance(value, Numbers) and kind in (list, dict) and value.array(key).size == 0
    if (value is None or empty) and default is not ...:
        return default
    if type(value) is not kind:
        expected = {int: "a whole number", bool: "true or false", list: "a list of objects"}
        got = describe(value) if key in parent else "nothing"
        raise InputError(key, got, expected.get(kind) or describe(kind()))
    return _printable(value) if isinstance(value, str) else value


def describe(value: Any) -> str:
    """A JSON value's kind, for messages that must not repeat the value."""
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    kinds = {str: "text", dict: "an object", list: "an array", Numbers: "an array"}
    return kinds.get(type(value), "a number")


def write_json(document: Any) -> Parts:
    return list(_write(document))


def _write(value: Any) -> Iterator[bytes]:
    if not _is_large(value):
        yield orjson.dumps(value, np.ndarray.tolist, orjson.OPT_SERIALIZE_NUMPY)
    elif isinstance(value, dict):
        for index, (key, member) in enumerate(value.items()):
            yield (b"," if index else b"{") + orjson.dumps(key) + b":"
            yield from _write(member)
        yield b"}"
    else:
        size = value.size // len(value) if isinstance(value, np.ndarray) else PIECE_NUMBERS
        count = PIECE_NUMBERS // size
        for start in range(0, len(value), max(count, 1)):
            yield b"," if start else b"["
            if count > 1:
                yield next(_write(value[start : start + count]))[1:-1]
            else:
                yield from _write(value[start])
        yield b"]"


def _is_large(value: Any) -> bool:
    return _count(value) > PIECE_NUMBERS


def _count(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.size
    if isinstance(value, dict | list):
        return sum(map(_count, value.values() if isinstance(value, dict) else value))
    return 0


def _lift_arrays(body: Body, reserve: Reserve) -> tuple[bytearray, list[Numbers]]:
    """The body with `[i]` in place of its i-th array of numbers, and those arrays."""
    rest = bytearray()
    lifted: list[Numbers] = []
    copied = position = 0
    culprit = "body"
    while True:
        horizon = copied + MAX_OTHER_BYTES - len(rest)
        quote = body.find(b'"', position, horizon)
        key = _STRING.match(body, quote, horizon) if quote >= 0 else None
        if key is None:
            break
        position = key.end()
        opening = _ARRAY_VALUE.match(body, position, horizon)
        if opening is None:
            continue
        start, stop = opening.end() - 1, len(body)
        for mark in (b'"', b"}", b"{"):
            found = body.find(mark, start, stop)
            stop = stop if found < 0 else found
        stop = body.rfind(b"]", start, stop) + 1
        numbers = Numbers(body, start, stop, reserve)
        if stop == 0 or numbers.depth != 0:
            culprit = key[0][1:-1].decode(errors="replace")
            continue
        rest += body[copied:start] + b"[%d]" % len(lifted)
        lifted.append(numbers)
        copied = position = stop
    if len(body) > horizon:
        got = f"over {MAX_OTHER_BYTES:,} bytes that are not complete, named arrays of numbers"
        expected = "a JSON object whose long arrays hold only numbers"
        raise InputError(culprit, got, expected, "Send many words or dates as npz.")
    return rest + body[copied:], lifted


def _printable(key: str) -> str:
    # JSON can spell half of a surrogate pair, which no answer could then quote.
    return key.encode(errors="replace").decode()
