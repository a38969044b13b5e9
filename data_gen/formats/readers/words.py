"""Text that has few different words, as a column of materials does and one of names does not."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Self

import numpy as np

from data_gen.choices import MAX_LETTERS, meaning
from data_gen.formats.readers.csv_cells import MISSING
from data_gen.formats.readers.remarks import VERDICT
from data_gen.signature import Array

MAX_WORDS = 1024
MAX_ENTRIES = 2**24
VERDICT_LETTERS = 40
PIECE = 256
"""Text of no fixed length is read this many entries at a time, as each may be of any size."""
NONE = "none"
"""What an empty cell says, as for a part with no coating."""
ABSENT = -1
_AMOUNT = re.compile(r"(?!\d+[-/.:]\w+[-/.:]\d|\d+:\d\d)[(\[<>~ ]*[-+−]?\.?\d(?!\w*[_.][a-z])")
"""Dates, times of day and files' names begin with a number too."""


class Words:
    """Gathered a piece at a time. It gives up on too many words, or on one that is too long."""

    def __init__(self) -> None:
        self.distinct: list[str] = []
        """Each as it was first spelled."""
        self.usable = True
        self.shape: tuple[int, ...] = (0,)
        self._places: dict[str, int] = {}
        self._pieces = [np.empty(0, np.int16)]

    @classmethod
    def of(cls, cells: Iterable[object], name: str = "") -> Self:
        """Only the beginning of a verdict matters, which may go on to a long message."""
        words = cls()
        words.add((str(x)[:VERDICT_LETTERS] for x in cells) if VERDICT.fullmatch(name) else cells)
        return words

    @classmethod
    def read(cls, shape: tuple[int, ...], read: Callable[[tuple[slice, ...]], Array]) -> Self:
        """From a stored word, or a line of them."""
        words, size = cls(), math.prod(shape)
        words.usable = size <= MAX_ENTRIES and len(shape) < 2
        for start in range(0, size, PIECE):
            if not words.usable:
                break
            index = (slice(start, min(start + PIECE, size)),) if shape else ()
            words.add(read(index).ravel().tolist())
        words.shape = shape
        return words

    @property
    def places(self) -> Array:
        """Each entry's among `distinct`, or `ABSENT`."""
        self._pieces = [np.concatenate(self._pieces)]
        return self._pieces[0].reshape(self.shape)

    @property
    def repeat(self) -> bool:
        """Whether they sort their entries into a few kinds."""
        return self.usable and 1 < len(self.distinct) <= 0.75 * sum(self.shape)

    @property
    def are_amounts(self) -> bool:
        """Whether they differ, and are numbers in some form that is not read, such as `30 psi`."""
        return len(self.distinct) > 1 and all(map(_AMOUNT.match, self.distinct))

    def add(self, cells: Iterable[object]) -> None:
        cells = list(cells)
        places = {cell: self._place(cell) for cell in dict.fromkeys(cells if self.usable else ())}
        self._append(np.array([places.get(cell, ABSENT) for cell in cells]))

    def extend(self, other: "Words", entries: Array) -> None:
        """By these of another's entries, among which `ABSENT` stays so."""
        ours = np.array([*map(self._place, other.distinct), ABSENT])
        self.usable &= other.usable
        self._append(
            ours[np.append(other.places, [ABSENT])[entries]] if self.usable else 0 * entries
        )

    def _append(self, places: Array) -> None:
        self._pieces.append(places.astype(np.int16))
        self.shape = (self.shape[0] + len(places),)

    def _place(self, cell: object) -> int:
        if not self.usable:
            return ABSENT
        word = (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()
        self.usable &= len(word) <= MAX_LETTERS and len(self.distinct) < MAX_WORDS
        if not self.usable:
            return ABSENT
        word = "".join(letter if letter.isprintable() else " " for letter in word)
        word = word if word and word not in MISSING else NONE
        place = self._places.setdefault(meaning(word), len(self.distinct))
        self.distinct += [word] * (place == len(self.distinct))
        return place
