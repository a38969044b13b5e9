"""The values that are stated once for a log: in its file, beside it, or in a table of runs."""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.layout.folders import Folder
from data_gen.formats.layout.run_settings import RunSettings
from data_gen.formats.layout.run_tables import check_unique, lists_runs, rows_of, unmatched
from data_gen.formats.readers.contents import Contents
from data_gen.formats.readers.settings_files import NESTED, surely_settings
from data_gen.formats.readers.tables import read_table

Stated = dict[str, tuple[float | str, str]]
"""Each number or word, with its units."""
ROW_BYTES = 2**16
"""A table that has more than this for each run is a log itself, and is not read twice."""


def stated_in(contents: Contents) -> Stated:
    stated: Stated = {name: (value, "") for name, value in contents.attributes.items()}
    for name, stored in contents.arrays.items():
        if stored.size == 1 and stored.dtype.kind != "c" and name not in contents.auxiliary:
            stated[name] = float(stored.whole().item()), stored.units
    for name, read in contents.words.items():
        if name not in contents.others or contents.others[name].size == 1:
            for word in read().distinct[:1]:
                stated[name] = word, ""
    return stated


def logs_in(folder: Folder, settings: RunSettings) -> Iterator[tuple[Path, Stated]]:
    """The folder's files of readings, each with what is stated beside it."""
    settings.attach(folder)
    rows: dict[str, Stated] = {run.name: {} for run in folder.runs}
    for path in [*folder.tables]:
        columns = _add_rows(path, rows, settings.request.untrusted)
        # Any other stays, as it may yet place the sensors of a network.
        if columns & settings.request.arrays or path.suffix.lower() in NESTED:
            folder.tables.remove(path)
            settings.shared_files.append(path)
            folder.runs = [run for run in folder.runs if run.entry != path.name]
    for run in folder.runs:
        found, paths = settings.read(run)
        settings.add(contents := Contents(""), run, found)
        yield from ((path, stated_in(contents) | rows[run.name]) for path in paths)


def _add_rows(path: Path, rows: dict[str, Stated], untrusted: bool) -> set[str]:
    """Returns the columns, if this is a table of the runs rather than a log."""
    table, names = None, [name for name in rows if name != path.stem]
    if names and path.stat().st_size <= ROW_BYTES * len(names):
        with nullcontext() if surely_settings(path.name) else suppress(FormatError):
            table = read_table(path, untrusted)
    if table is None or not lists_runs(table, names):
        return set()
    if ((found := rows_of(table, names)) < 0).all():
        raise unmatched(path, table, names)
    check_unique(path, table)
    for name, row in ((name, row) for name, row in zip(names, found, strict=True) if row >= 0):
        numbers = {column: x[row] for column, x in table.numbers.items() if np.isfinite(x[row])}
        rows[name] |= {column: (float(x), table.units[column]) for column, x in numbers.items()}
        rows[name] |= {column: (x[row], "") for column, x in table.text.items() if x[row]}
    return {*table.numbers, *table.text}
