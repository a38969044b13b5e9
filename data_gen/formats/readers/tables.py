"""A table of numbers for each run, with the run's name in its first column."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers.contents import SAMPLE, label_of
from data_gen.formats.readers.csv_cells import number
from data_gen.formats.readers.csv_files import named_columns
from data_gen.formats.readers.csv_rows import Block, Rows
from data_gen.formats.readers.storage import Opened, reading
from data_gen.signature import Array

MAX_TABLE_CELLS = 2**23


@dataclass(frozen=True)
class Table:
    key: str
    """The title of the column of names."""
    names: tuple[str, ...]
    """As they are written, so that 007 stays 007. They may repeat, or be empty."""
    lines: tuple[int, ...]
    """Each row's line in the file."""
    numbers: dict[str, Array]
    """In float64, with NaN where a cell is empty or says that it has no value."""
    units: dict[str, str]
    text: dict[str, tuple[str, ...]]
    """The columns that hold words."""


def read_table(path: Path, untrusted: bool = False) -> Table:
    with Opened(path, untrusted) as opened, reading(path.name):
        try:
            return _table(Rows(opened))
        except FormatError as error:
            raise FormatError(f"{path.name}: {error}") from None


def _table(rows: Rows) -> Table:
    titles = rows.header.titles
    if not titles:
        raise FormatError("No header. Name the columns in a first line, such as run,radius,inflow.")
    blocks = _all_blocks(rows)
    values = np.concatenate([block.values for block in blocks])

    def cells(column: int) -> tuple[str, ...]:
        return tuple(cell for block in blocks for cell in block.cells.get(column, ()))

    key = 0
    if not titles[0] and len(titles) > 1:
        # Left of the names may be an empty margin, or the row numbers that pandas and R write.
        counted = all(cell.isdecimal() for cell in cells(0))
        named = label_of(titles[1]) == SAMPLE or titles[1].lower() in ("name", "id")
        worded = all(cell and number(cell) is None for cell in cells(1))
        key = int(not any(cells(0)) or (counted and (named or worded)))
    text = rows.text_columns(labels=range(key + 1))
    lines = tuple(line for block in blocks for line, _ in block.lines)
    table = Table(titles[key], cells(key), lines, {}, {}, {})
    for column, (name, units) in named_columns(rows.header).items():
        if column > key and column in text:
            table.text[name] = cells(column)
        elif column > key and any(cells(column)):
            table.numbers[name], table.units[name] = values[:, column].copy(), units
    for column in range(key + 1, len(titles)):
        if not titles[column] and column not in text and any(cells(column)):
            raise FormatError(f"column {column + 1}: holds numbers, but has no name in the header.")
    return table


def _all_blocks(rows: Rows) -> list[Block]:
    blocks, size = [], 0
    for block in rows.blocks(as_text=True):
        blocks.append(block)
        size += block.values.size
        if size > MAX_TABLE_CELLS:
            raise LimitError("--table", "more cells", f"at most {MAX_TABLE_CELLS:,}")
    return blocks
