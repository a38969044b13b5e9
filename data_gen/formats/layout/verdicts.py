"""Finds the runs that a column such as `status` or `converged` marks as failed."""

import re
from collections.abc import Iterator

import numpy as np

from data_gen.formats.layout.views import Viewer
from data_gen.formats.readers.remarks import VERDICT
from data_gen.signature import Array

_WRONG = (
    r"fail|error|diverge|abort|crash|kill|cancel|timed?.?out|(not?n?|un).?converged|max.*iter"
    r"|incomplete|unfinished|running|pending|queued"
)
_WORDS = {
    "status": re.compile(_WRONG, re.IGNORECASE),
    "good": re.compile(rf"(no?|false)$|{_WRONG}", re.IGNORECASE),
    "bad": re.compile(r"(y|yes|true)$", re.IGNORECASE),
}
"""What marks a failure in each kind of `VERDICT`."""


def reported_failures(viewer: Viewer, count: int) -> dict[int, str]:
    """What is said of each of the `count` samples that went wrong."""
    data, found = viewer.data, dict[int, str]()
    for name, failed, values in _verdicts(viewer):
        if failed.shape == (count,):
            where = " in the table" * (name in data.table or name in data.table_words)
            runs = np.flatnonzero(failed).tolist()
            found |= {run: f"its {name}{where} is {_shown(values[run])}" for run in runs}
    return found


def _verdicts(viewer: Viewer) -> Iterator[tuple[str, Array, Array]]:
    """Each one's name, where it marks a failure, and its values."""
    for name, words in viewer.data.verdicts.items():
        wrong, texts = _WORDS[_kind(name)].match, [*words.distinct, ""]
        if words.usable:
            failed = np.array([bool(wrong(text)) for text in texts])
            yield name, failed[words.places], np.array(texts, object)[words.places]
    for name, stored in viewer.contents.arrays.items():
        # Programs differ in what the number of a status means.
        coded = _kind(name) in ("good", "bad") and name not in viewer.layout.named
        if coded and len(stored.shape) == 1 and not stored.choices:
            values = stored.whole().real.astype(float)
            yield name, values == 0 if _kind(name) == "good" else np.abs(values) > 0, values


def _shown(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:g}"


def _kind(name: str) -> str:
    match = VERDICT.fullmatch(name)
    return (match and match.lastgroup) or ""
