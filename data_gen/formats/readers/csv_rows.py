"""Streams the rows of a CSV file as numbers, a block at a time."""

import contextlib
import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers.csv_cells import (
    MISSING,
    DecimalMarks,
    has_unit,
    not_a_number,
    number,
)
from data_gen.formats.readers.csv_header import find_header, settings, split, trimmed
from data_gen.formats.readers.storage import Opened
from data_gen.formats.readers.text_lines import COMMENT, Line, read_lines
from data_gen.signature import Array

if TYPE_CHECKING:
    import pandas as pd

MAX_MIXED_COLUMNS = 2**14
"""The most columns where the cells are not all plain numbers. pandas pays for each column."""
_HEAD_LINES = 64
_SUMMARIES = ("total", "totals", "grand total", "sum", "average", "mean")
_NO_ROW = ('""', "EOF")
"""An empty row as pandas writes it, and the mark with which some loggers end a file."""


@dataclass(frozen=True)
class Block:
    lines: list[Line]
    values: Array
    """[rows, columns] in float64, with NaN for gaps and words."""
    cells: dict[int, list[str]]
    """The text of the columns that were not read as plain numbers."""


class Rows:
    """The data below a file's header."""

    def __init__(self, opened: Opened) -> None:
        blocks, first = read_lines(opened), list[Line]()
        while len(first) < _HEAD_LINES and (block := next(blocks, None)) is not None:
            first += block
        self.header = find_header(first[:_HEAD_LINES])
        above = list(itertools.takewhile(lambda line: line[0] < self.header.start, first))
        data = first[len(above) :]
        self.settings, self.stated_words = settings(above)
        self._blocks: Iterator[list[Line]] = filter(None, itertools.chain([data], blocks))
        if self.header.width == 1:
            self._blocks = _gapless(self._blocks, above[-1][0] if self.header.titles else 0)
        self.gaps_may_be_empty = bool(self.header.titles)
        self._marks = DecimalMarks(self.header.delimiter)
        self._numbers = np.zeros(self.header.width, np.int64)
        self._words: Counter[int] = Counter()
        self._first_word: dict[int, tuple[int, str]] = {}
        self._note_marks(data)

    def _note_marks(self, lines: list[Line]) -> None:
        """The first decimal usually settles the mark, and lets a library parse all the rest."""
        for line, text in lines[:8]:
            cells = [] if COMMENT.match(text) else split(text, self.header.delimiter)
            for column, cell in enumerate(cells):
                if number(cell) is not None:
                    self._marks.note(line, column, cell)
                if self._marks.certain:
                    return

    def blocks(self, as_text: bool = False) -> Iterator[Block]:
        """`as_text` keeps every column's text, beside its numbers."""
        last: list[Line] = []
        for lines in self._blocks:
            mark = None if as_text else self._marks.settled(text for _, text in lines)
            block = (mark == "." and self._plain(lines)) or self._mixed(lines, mark)
            self._numbers += np.count_nonzero(~np.isnan(block.values), axis=0)
            last = block.lines[-1:] or last
            yield block
        self._marks.check()
        for line, text in last:
            label = next(filter(None, split(text, self.header.delimiter)), "")
            if label.lower().rstrip(":") in _SUMMARIES:
                raise FormatError(f"line {line}: {label} looks like a summary. Remove that row.")

    def text_columns(self, labels: Iterable[int] = ()) -> set[int]:
        """The columns of words, once all is read. A word among numbers is refused.

        The columns that are known to be `labels` may hold anything.
        """
        labels = set(labels)
        for column, (_, cell) in self._first_word.items():
            damaged = self._numbers[column] >= self._words[column] or has_unit(cell)
            if damaged and column not in labels:
                raise self.first_word(column)
        return {*labels, *self._first_word}

    def first_word(self, column: int) -> FormatError:
        line, cell = self._first_word[column]
        return not_a_number(line, column, cell)

    def _plain(self, lines: list[Line]) -> Block | None:
        """Full rows of ordinary numbers. NumPy parses these faster, above all in wide grids."""
        delimiter = None if self.header.delimiter == " " else self.header.delimiter
        with contextlib.suppress(ValueError):
            texts = [text for _, text in lines]
            values = np.loadtxt(texts, delimiter=delimiter, comments=None, ndmin=2)
            if values.shape == (len(lines), self.header.width):
                return Block(lines, values, {})
        return None

    def _mixed(self, lines: list[Line], mark: str | None) -> Block:
        lines = [line for line in lines if self._is_data(*line)]
        values, cells = np.empty((len(lines), self.header.width)), {}
        if lines:
            frame = self._frame(lines, mark)
            numeric = np.array([dtype.kind in "fiu" for dtype in frame.dtypes])
            values[:, numeric] = frame.loc[:, numeric].to_numpy(np.float64)
            for column in map(int, np.flatnonzero(~numeric)):
                cells[column] = [str(cell).strip() for cell in frame[column].tolist()]
                values[:, column] = self._parsed(lines, column, cells[column])
        return Block(lines, values, cells)

    def _is_data(self, line: int, text: str) -> bool:
        """False for a comment or a repeated header. A row of the wrong length is refused."""
        delimiter, width, titles = self.header.delimiter, self.header.width, self.header.titles
        if COMMENT.match(text) or (width > 1 and text.strip() in _NO_ROW):
            return False
        count = len(text.split()) if delimiter == " " else text.count(delimiter) + 1
        if count == width and '"' not in text and not (titles and titles[-1] in text):
            return True
        cells = split(text, delimiter)
        if trimmed(cells) == titles and number(titles[-1]) is None:
            return False
        if not len(trimmed(cells)) <= width <= len(cells):
            raise FormatError(f"line {line}: got {len(trimmed(cells))} values; expected {width}.")
        return True

    def _frame(self, lines: list[Line], mark: str | None) -> "pd.DataFrame":
        """Columns of numbers with this decimal mark come parsed, and the rest as text."""
        import pandas as pd

        width = self.header.width
        if width > MAX_MIXED_COLUMNS:
            got = f"{width:,} columns that are not all plain numbers"
            raise LimitError(f"line {lines[0][0]}", got, f"at most {MAX_MIXED_COLUMNS:,}")
        frame = pd.read_csv(
            io.StringIO("\n".join(text for _, text in lines)),
            sep=r"\s+" if self.header.delimiter == " " else self.header.delimiter,
            header=None,
            usecols=range(width),
            skipinitialspace=True,
            dtype=None if mark else object,
            decimal=mark or ".",
            na_filter=bool(mark),
            na_values=[*MISSING, ""] if self.gaps_may_be_empty else list(MISSING),
            keep_default_na=False,
            low_memory=False,
        )
        if len(frame) != len(lines):
            raise FormatError(f"lines {lines[0][0]} to {lines[-1][0]}: a quote is not closed.")
        return frame

    def _parsed(self, lines: list[Line], column: int, cells: list[str]) -> list[float]:
        values = []
        for (line, _), cell in zip(lines, cells, strict=True):
            value = number(cell)
            if value is not None:
                self._marks.note(line, column, cell)
            elif cell:
                self._words[column] += 1
                self._first_word.setdefault(column, (line, cell))
            elif not self.gaps_may_be_empty:
                raise not_a_number(line, column, cell)
            values.append(np.nan if value is None else value)
        return values


def _gapless(blocks: Iterable[list[Line]], before: int) -> Iterator[list[Line]]:
    """In a single column a missing value leaves a blank line, and would shift every later one."""
    usual = 0
    for lines in blocks:
        for line, text in lines:
            if COMMENT.match(text):
                before = 0
                continue
            gap = line - before if before else usual
            if usual and gap != usual:
                blank = line - 1 if gap > usual else before - 1
                raise FormatError(f"line {blank}: is blank. Fill in its value, or remove the line.")
            usual, before = usual or gap, line
        yield lines
