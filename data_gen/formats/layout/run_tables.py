"""Pairs the rows of a table with runs, by name and never by position."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.layout.folders import Folder, stem
from data_gen.formats.readers.tables import Table, read_table
from data_gen.signature import Array

_NUMBER = re.compile(r"\D*(\d{1,18})\D*")


def find_table(folder: Folder, untrusted: bool) -> tuple[Path, Table] | None:
    """The folder's only CSV file whose first column names its runs."""
    found, faults = [], []
    for path in folder.tables:
        names = [run.name for run in folder.runs if run.entry != path.name]
        try:
            table = read_table(path, untrusted)
        except FormatError as error:
            faults.append(error)
            continue
        if (rows_of(table, names) >= 0).any():
            found.append((path, table))
        elif len(folder.tables) < len(names) <= len(table.names) <= 2 * len(names):
            faults.append(unmatched(path, table, names))
    if len(found) > 1:
        listed = " and ".join(path.name for path, _ in found[:2])
        raise FormatError(f"{listed} both name the runs. Choose one with --table.")
    # Beside runs of another format, a lone CSV file that cannot serve was meant as their table.
    if faults and not found and len(folder.tables) == 1 < len(folder.runs):
        raise faults[0]
    return found[0] if found else None


def unmatched(path: Path, table: Table, names: Sequence[str]) -> FormatError:
    return FormatError(
        f"{path.name}: its first column, {table.key[:40]!r}, names none of the runs:"
        f" it has {some(table.names)}, and they are {some(names)}."
    )


def check_unique(path: Path, table: Table) -> None:
    for name, count in Counter(map(_key, table.names)).most_common(1):
        if count > 1:
            lines = [
                n for n, row in zip(table.lines, table.names, strict=True) if _key(row) == name
            ]
            raise FormatError(
                f"{path.name}: lines {lines[0]} and {lines[1]} both name {name[:80]!r}."
            )


def rows_of(table: Table, names: Sequence[str]) -> Array:
    """Each run's row, or -1. Bare numbers serve if they and the runs' numbers span one range."""
    rows = {_key(name): row for row, name in enumerate(table.names)}
    found = np.array([rows.get(_key(name), -1) for name in names], np.int64)
    if (found < 0).all() and all(name.isdecimal() and len(name) < 19 for name in table.names):
        numbered = {int(name): row for row, name in enumerate(table.names)}
        numbers = [int(match[1]) for name in names if (match := _NUMBER.fullmatch(name))]
        # Failed runs may have left no data. Equal ends rule out a count that is off by one.
        listed = len({*numbers} & numbered.keys()) == len(names) > 0
        if listed and (min(numbers), max(numbers)) == (min(numbered), max(numbered)):
            return np.array([numbered[number] for number in numbers], np.int64)
    return found


def lists_runs(table: Table, names: Sequence[str]) -> bool:
    """Whether its first column names some, or another, wrongly placed, names them all."""
    others = (rows_of(replace(table, names=cells), names) for cells in table.text.values())
    return bool((rows_of(table, names) >= 0).any()) or any((rows >= 0).all() for rows in others)


def _key(name: str) -> str:
    """A row may give a run's path or its file's suffix. macOS stores accents decomposed."""
    name = unicodedata.normalize("NFC", name)
    return stem(name.replace("\\", "/").rstrip("/").rpartition("/")[2])


def some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(name[:80] for name in names[:most]) + more
