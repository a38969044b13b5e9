"""A table of numbers for each run, with the run's name in its first column."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from data_gen.errors import FormatError, LimitError
from data_gen.formats.readers.contents import SAMPLE, label_of
from data_gen.formats.readers.csv_cells import number
from data_gen.formats.readers.csv_files import named_columns
from data_gen.formats.readers.csv_rows import Block, Rows
from data_gen.formats.readers.settings_files import NESTED, parsed
from data_gen.formats.readers.settings_values import flattened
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
            return (
                _records(parsed(opened)) if path.suffix.lower() in NESTED else _table(Rows(opened))
            )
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
        named = _is_key(titles[1])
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


def _is_key(title: str) -> bool:
    of_runs = label_of(re.sub(r"[_ ](name|id)$", "", title)) == SAMPLE
    return of_runs or title.lower() in ("name", "id")


def _records(tree: Any) -> Table:
    """From a mapping for each run, under its name or holding it. Entries count as lines."""
    members = tree if isinstance(tree, dict) else {}
    groups = [key for key, member in members.items() if _are_records(member)]
    inner = None if _are_records(tree) else max(groups, key=lambda k: len(tree[k]), default=None)
    if not _are_records(records := tree if inner is None else tree[inner]):
        raise FormatError("Expected a list of runs, or each run's values under its name.")
    key = "name"
    if isinstance(records, list):
        key = next(filter(_is_key, records[0]), next(iter(records[0]), key))
    pairs = records.items() if isinstance(records, dict) else ((x.get(key, ""), x) for x in records)
    names, rows = zip(*((str(name), flattened(record)) for name, record in pairs), strict=True)
    titles = dict.fromkeys(name for row in rows for name in row if name != key)
    _check_cells(len(titles) * len(rows))
    table = Table(key, names, tuple(range(1, len(rows) + 1)), {}, {}, {})
    for name in titles:
        cells = [row[name].value if name in row else np.nan for row in rows]
        if len(units := {row[name].units for row in rows if name in row}) > 1:
            raise FormatError(f"{name}: has several units, {sorted(units)[:3]}. Give it one.")
        if all(isinstance(cell, float) for cell in cells):
            table.numbers[name], table.units[name] = np.array(cells), units.pop()
        elif not any(isinstance(cell, np.ndarray) for cell in cells):
            table.text[name] = tuple("" if cell is np.nan else str(cell) for cell in cells)
    return table


def _are_records(node: Any) -> bool:
    items = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return bool(items) and all(isinstance(item, dict) for item in items)


def _all_blocks(rows: Rows) -> list[Block]:
    blocks, size = [], 0
    for block in rows.blocks(as_text=True):
        blocks.append(block)
        size += block.values.size
        _check_cells(size)
    return blocks


def _check_cells(count: int) -> None:
    if count > MAX_TABLE_CELLS:
        raise LimitError("--table", "more cells", f"at most {MAX_TABLE_CELLS:,}")
