"""Delimited text: a grid of numbers, or a table whose header names its columns."""

import itertools
import re
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.readers import csv_grids
from data_gen.formats.readers.contents import TIME, Contents, Stored, in_memory
from data_gen.formats.readers.csv_cells import number
from data_gen.formats.readers.csv_grids import Wanted
from data_gen.formats.readers.csv_header import Header
from data_gen.formats.readers.csv_rows import Block, Rows
from data_gen.formats.readers.numpy_files import LONE
from data_gen.formats.readers.storage import Bytes, Opened, check_count, strided
from data_gen.formats.readers.words import Words
from data_gen.series import DATES
from data_gen.signature import Array

_FLOAT = np.dtype(np.float64)
_MAX_NAMES = 2**17
DATE = re.compile(r"\d{1,4}[-/. ](\d\d?|[A-Za-z]{3,9})[-/. ]\d{1,4}|[A-Za-z]{3,9} \d\d?,? \d{4}")


def read_csv(opened: Opened, wanted: Wanted = csv_grids.ANY) -> Contents:
    rows, scratch = Rows(opened), opened.scratch()
    titles, labels = rows.header.titles, _labels(rows.header)
    contents = Contents("CSV", attributes=rows.settings)
    for name, word in rows.stated_words.items():
        contents.add_words(name, in_memory(word))
    if titles and not _is_series(titles[labels:]):
        _add_columns(contents, rows, scratch)
        if wanted.named is not None:
            csv_grids.name_coordinates(contents, {*wanted.named, *wanted.ignored})
        if not wanted.listed:
            csv_grids.pivot(contents, wanted)
    else:
        _add_grid(contents, rows, scratch, labels)
        if not titles and not wanted.listed:
            csv_grids.find_unnamed_coordinates(contents)
    return contents


def _add_grid(contents: Contents, rows: Rows, scratch: IO[bytes], labels: int) -> None:
    # With no label to hold its place, an empty row would vanish and move the others.
    rows.gaps_may_be_empty = labels > 0
    for block in rows.blocks():
        scratch.write(block.values.data)
    for column in sorted(rows.text_columns(range(labels)) - set(range(labels))):
        raise rows.first_word(column)
    width = rows.header.width
    shape = [scratch.tell() // (width * _FLOAT.itemsize), width - labels]
    source = Bytes(scratch)
    contents.add(LONE, strided(lambda: source, labels * _FLOAT.itemsize, _FLOAT, shape, [width, 1]))


def _add_columns(contents: Contents, rows: Rows, scratch: IO[bytes]) -> None:
    header, columns = rows.header, named_columns(rows.header)
    times = [i for i, (name, _) in columns.items() if csv_grids.axis_of(name) == TIME]
    count, dated, names = 0, set[int](), list[str]()
    worded: list[tuple[slice, dict[int, Words]]] = []
    for block in rows.blocks():
        with_words = (i for i in block.cells.keys() & columns if np.isnan(block.values[:, i]).any())
        part = slice(count, count + len(block.lines))
        worded.append((part, {i: Words.of(block.cells[i], columns[i][0]) for i in with_words}))
        count += len(block.lines)
        names += block.cells.get(0, ()) if count <= _MAX_NAMES else ()
        dated.update(column for column in times if _fill_dates(block, column))
        scratch.write(block.values.data)
    # pandas writes its row numbers in a column with no name.
    unnamed = set(range(header.width)) - set(columns)
    text, source = rows.text_columns(unnamed | dated) - dated, Bytes(scratch)
    for column, (name, units) in columns.items():
        stored = strided(lambda: source, column * _FLOAT.itemsize, _FLOAT, [count], [header.width])
        if column in text:
            contents.unreadable[name] = "text"
            contents.words[name] = partial(_words, worded, column, stored)
        else:
            contents.add(name, replace(stored, units=DATES if column in dated else units))
    contents.auxiliary.update(columns[column][0] for column in dated)
    if 0 in text and len(set(names)) == count:
        contents.names = tuple(names)


def _words(blocks: list[tuple[slice, dict[int, Words]]], column: int, numbers: Stored) -> Words:
    """A block in which each cell is a number or empty has kept no text."""
    words = Words()
    for part, columns in blocks:
        if column in columns:
            words.extend(columns[column], np.arange(part.stop - part.start))
        elif part.stop > part.start:
            words.add(map("{:.15g}".format, numbers.read((part,))))
    return words


def named_columns(header: Header) -> dict[int, tuple[str, str]]:
    """The name and units of each column that has a name."""
    check_count(header.width)
    columns = {i: column for i, column in enumerate(header.columns()) if column[0]}
    seen = set()
    for name, _ in columns.values():
        if name in seen:
            raise FormatError(f"{name[:80]}: two columns have this name.")
        seen.add(name)
    return columns


def _labels(header: Header) -> int:
    """How many of the first columns only label the rows."""
    pairs = zip(header.titles, header.first_row, strict=False)
    labels = (not title or (cell and number(cell) is None) for title, cell in pairs)
    return sum(1 for _ in itertools.takewhile(bool, labels))


def _is_series(names: list[str]) -> bool:
    """Whether the columns are only numbered, as in 0, 1, 2 or u1, u2, ..., u64."""
    stems = {name.rstrip("0123456789") for name in names}
    if len(stems) != 1 or (stems != {""} and len(names) < 16):
        return False
    stem = stems.pop()
    return any(names == [f"{stem}{i + n}" for i in range(len(names))] for n in (0, 1))


def _fill_dates(block: Block, column: int) -> bool:
    """Put a column of dates among a block's values, if that is what it holds."""
    cells = block.cells.get(column)
    if not cells or not DATE.match(cells[0]) or number(cells[0]) is not None:
        return False
    times = epoch_seconds(cells)
    for row in np.flatnonzero(np.isnan(times)):
        place = f"line {block.lines[row][0]}, column {column + 1}"
        raise FormatError(
            f"{place}: got {cells[row][:40]!r}; expected a date like 2024-05-31 or"
            " 2024-05-31 12:00. If this column is not the time of each row, rename it."
        )
    block.values[:, column] = times
    return True


def epoch_seconds(dates: Any, form: str | None = "ISO8601", day_first: bool = False) -> Array:
    """Of whatever `pandas.to_datetime` takes, with NaN for what is no date. No zone means UTC."""
    import pandas as pd

    found = pd.to_datetime(dates, format=form, dayfirst=day_first, utc=True, errors="coerce")
    epoch = pd.Timestamp(0, tz="UTC").as_unit("s")  # In nanoseconds, early years would overflow.
    return np.array((pd.DatetimeIndex(found) - epoch).total_seconds())
