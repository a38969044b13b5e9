"""Delimited text: a grid of numbers, or a table whose header names its columns."""

import itertools
import re
from dataclasses import replace

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.readers import csv_grids
from data_gen.formats.readers.contents import TIME, Contents, Stored
from data_gen.formats.readers.csv_cells import number
from data_gen.formats.readers.csv_header import Header
from data_gen.formats.readers.csv_rows import Block, Rows
from data_gen.formats.readers.numpy_files import LONE
from data_gen.formats.readers.storage import Bytes, Opened, check_count, strided

_MAX_NAMES = 2**17
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_DATE_UNITS = "seconds since 1970-01-01"


def read_csv(opened: Opened, listed: bool = False) -> Contents:
    """Rows that lie on a grid become fields, unless they are wanted as `listed` points."""
    rows = Rows(opened)
    header, scratch = rows.header, opened.scratch()
    # pandas writes its row numbers in a column with no name.
    unnamed = [column for column, title in enumerate(header.titles) if not title]
    is_grid = not header.titles or _is_series(header.titles[_labels(header) :])
    columns = {} if is_grid else named_columns(header)
    # In a bare grid an empty row or last column would vanish, and move the others.
    rows.gaps_may_be_empty = not is_grid or bool(_labels(header))
    times = [i for i, (name, _) in columns.items() if csv_grids.axis_of(name) == TIME]
    dated: set[int] = set()
    named = bool(columns and header.titles[0] and _labels(header))
    names: list[str] = []
    for block in rows.blocks():
        # Past the limit there are too few names for the rows, and they are dropped.
        names += block.cells.get(0, ()) if named and len(names) < _MAX_NAMES else ()
        dated.update(column for column in times if _fill_dates(block, column))
        scratch.write(block.values.data)
    text = rows.text_columns(labels=[*unnamed, *dated]) - dated
    source, dtype, width = Bytes(scratch), np.dtype(np.float64), header.width
    count = scratch.tell() // (width * dtype.itemsize)

    def part(column: int, shape: list[int]) -> Stored:
        return strided(lambda: source, 8 * column, dtype, shape, [width, 1][: len(shape)])

    contents = Contents("CSV", attributes=rows.settings)
    if is_grid:
        labels = _labels(header)
        for column in sorted(text - set(range(labels))):
            raise rows.first_word(column)
        contents.add(LONE, part(labels, [count, width - labels]))
        if not header.titles and not listed:
            csv_grids.find_unnamed_coordinates(contents)
        return contents
    for column, (name, units) in columns.items():
        if column in text:
            contents.unreadable[name] = "text"
        else:
            units = _DATE_UNITS if column in dated else units
            contents.add(name, replace(part(column, [count]), units=units))
    if len(names) == count and 0 in text and len(set(names)) == count:
        contents.names = tuple(names)
    if not listed:
        csv_grids.pivot(contents)
    return contents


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
    """Put a column of ISO dates among a block's values, if that is what it holds."""
    cells = block.cells.get(column)
    if not cells or not _DATE.match(cells[0]):
        return False
    import pandas as pd

    dates = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    for row in np.flatnonzero(dates.isna()):
        place = f"line {block.lines[row][0]}, column {column + 1}"
        raise FormatError(f"{place}: got {cells[row][:40]!r}; expected a date like 2024-05-31.")
    block.values[:, column] = (dates - pd.Timestamp(0, tz="UTC")).total_seconds()
    return True
