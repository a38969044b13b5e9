"""A variable's values in JSON: numbers, dates, words, or a member for each sensor."""

from datetime import UTC, datetime
from typing import Any

import numpy as np

from app.http.codecs.json_arrays import GAPS, Words, as_array, describe, words_of
from data_gen.choices import MAX_LETTERS, one_of
from data_gen.errors import InputError
from data_gen.series import DATES
from data_gen.signature import Array, Signature, Variable

SHOWN_LABELS = 8


def read_variable(
    name: str, value: Any, variable: Variable | None, signature: Signature, zoned: bool | None
) -> Array:
    """`name` is for messages. `zoned` says whether the model's own dates had a time zone."""
    if variable is None:
        return as_array(name, value, GAPS)
    if variable.choices:
        return _read_words(name, value, variable)
    if type(value) is list and variable.units == DATES:
        return _read_dates(name, value, zoned)
    if type(value) is dict and variable.axes:
        axis = signature.axis(variable.axes[-1])
        if axis.labels:
            return _read_columns(name, value, axis.labels, words_of(variable))
    return as_array(name, value, words_of(variable))


def _read_words(name: str, value: Any, variable: Variable) -> Array:
    """A number is refused, as it would be the caller's own code and not a place in our list."""
    words = value if type(value) is list else [value]
    for word in (word for word in words if type(word) is not str):
        raise InputError(name, describe(word), one_of(variable))
    texts = np.array([word[: 2 * MAX_LETTERS] for word in words], str)
    return texts if words is value else texts[0, ...]


def _read_dates(name: str, texts: list[Any], zoned: bool | None) -> Array:
    rows = texts if all(type(row) is list for row in texts) else [texts]
    if len(set(map(len, rows))) > 1:
        raise InputError(name, "a ragged array", "rows of equal length")
    seconds = np.array([[_seconds(name, text, zoned) for text in row] for row in rows])
    return seconds if rows is texts else seconds[0]


def _seconds(name: str, text: Any, zoned: bool | None) -> float:
    got = repr(text[:40]) if type(text) is str else f"{describe(text)} among dates"
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        raise InputError(name, got, "dates such as 2024-05-31T12:00, or numbers") from None
    # A model of a daily cycle would otherwise answer for another hour.
    if zoned is not None and zoned != (moment.tzinfo is not None):
        expected = f"dates {'with a' if zoned else 'with no'} time zone, as in the training data"
        raise InputError(name, got, expected)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _read_columns(
    name: str, columns: dict[str, Any], labels: tuple[str, ...], words: Words
) -> Array:
    if unknown := columns.keys() - set(labels):
        known = ", ".join(labels[:SHOWN_LABELS]) + ", ..." * (len(labels) > SHOWN_LABELS)
        raise InputError(name, f"the unknown name {min(unknown)[:40]!r}", f"those of {known}")
    if missing := [label for label in labels if label not in columns]:
        remedy = "Give null for one that has no readings." if words is GAPS else ""
        raise InputError(name, f"nothing for {missing[0]}", "a member for each name", remedy)
    arrays = [as_array(f"{name}.{label}", columns[label], words) for label in labels]
    given = (
        array for array, label in zip(arrays, labels, strict=True) if columns[label] is not None
    )
    shapes = {array.shape for array in given} or {()}
    if len(shapes) > 1:
        raise InputError(name, "members of different lengths", "equally many values in each")
    [shape] = shapes
    return np.stack([np.broadcast_to(array, shape) for array in arrays], -1)
