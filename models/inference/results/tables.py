"""Results as CSV: one output's numbers, or a table with a row for each sample."""

import csv
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import orjson

from data_gen.errors import InputError
from data_gen.signature import Array
from models.inference.results.description import MARKS, RUN, Description, Dimension, Entry
from models.inference.results.numpy_files import check_one_array
from models.inference.results.stored import Result

_RUN = Entry(name=RUN, role="run")
_FORMULA = tuple("=+-@\t\r")


def check_csv(description: Description) -> None:
    if _is_table(description):
        return
    check_one_array(description)
    if max(map(len, description.output_shapes.values())) > 2:
        raise InputError("--output", ".csv, which has two axes", ".h5, .nc, .npz or .npy for more")


def write_csv(path: Path, result: Result) -> None:
    description = result.description
    if _is_table(description):
        write_table(path, result)
        return
    (output,) = description.having("output")
    with path.open("wb") as file:
        for block in result.blocks(output):
            values = result.rows(output.name, block)
            values = values if description.samples else values[0]
            file.write(_lines(values.reshape(len(values), -1)))


def is_earlier_csv(path: Path, description: Description) -> bool:
    if _is_table(description):
        return is_earlier_table(path, description)
    (shape,) = description.output_shapes.values()
    with path.open("rb") as file:
        head = list(itertools.islice(file, 16))
        rows = len(head) + sum(1 for _ in file)
    try:
        values = np.array([line.split(b",") for line in head], np.float32)
    except ValueError:
        return False
    # Bare numbers have no room for a mark, but other programs spell them differently.
    ours = _lines(values) == b"".join(head)
    return ours and (rows, values.shape[1]) == (shape[0], math.prod(shape[1:]))


def write_table(path: Path, result: Result) -> None:
    """A row for each sample or, where outputs vary in time, for each frame of each sample."""
    description, time = result.description, _time(result.description)
    further = [_RUN] if time or description.having("run") else []
    further += description.having("coordinate", "input")
    along = ((), (time.name,)) if time else ((),)
    entries = _answer_columns(description) + [entry for entry in further if entry.axes in along]
    _write_table(path, result, entries)


def is_earlier_table(path: Path, description: Description) -> bool:
    names = [entry.name for entry in _answer_columns(description)]
    return _matches(path, description, names, _time(description))


def write_summary(path: Path, result: Result) -> None:
    """A row for each run of a folder: its marks, then its scalar inputs and outputs."""
    description = result.description
    entries = [e for e in description.having("mark", "input", "output") if not e.axes]
    _write_table(path, result, [_RUN, *entries])


def is_earlier_summary(path: Path, description: Description) -> bool:
    return _matches(path, description, [RUN, *MARKS])


def summarised_runs(path: Path) -> list[str]:
    """The runs that a summary lists; none if there is no such file, or it is another table."""
    rows = _read(path) if path.is_file() else iter([])
    if next(rows, [])[:4] != [RUN, *MARKS]:
        return []
    return [row[0][1:] if _as_text(row[0][1:]) == row[0] else row[0] for row in rows if row]


def _time(description: Description) -> Dimension | None:
    """The time along which any output lies."""
    used = {name for entry in description.having("output") for name in entry.axes}
    return next((d for d in description.dimensions if d.kind == "time" and d.name in used), None)


def is_tabular(description: Description) -> bool:
    """Whether each output is a number, or a number for each frame."""
    time = _time(description)
    return all(e.axes in ((), time and (time.name,)) for e in description.having("output"))


def _is_table(description: Description) -> bool:
    """A lone output that has an axis is written as bare numbers instead."""
    first, *others = description.having("output")
    return is_tabular(description) and bool(others or not first.axes)


def _answer_columns(description: Description) -> list[Entry]:
    return [entry for entry in description.having("output", "mark") if entry.name != "reason"]


def _lines(values: Array) -> bytes:
    # JSON's numbers are the shortest that read back exactly, and ten times faster to write.
    rows = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    return rows[2:-2].replace(b"],[", b"\n").replace(b"null", b"nan") + b"\n"


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.startswith(_FORMULA) else text


def _write_table(path: Path, result: Result, entries: Sequence[Entry]) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow(_as_text(entry.name) for entry in entries)
        for block in result.blocks(*entries):
            columns = _columns(result, entries, block)
            cells = (map(_as_text, x) if x.dtype.kind == "U" else x.astype(str) for x in columns)
            table.writerows(zip(*cells, strict=True))


def _columns(result: Result, entries: Sequence[Entry], block: slice) -> Iterator[Array]:
    """Each entry's cells. Where some vary in time, the others are repeated for every frame."""
    time = next((result.description.dimension(e.axes[0]) for e in entries if e.axes), None)
    present = np.ones((block.stop - block.start, time.size if time else 1), bool)
    if time and time.count:
        present = np.arange(time.size) < result.rows(time.count, block)[:, None]
    for entry in entries:
        if entry.role == "run":
            values = np.array(result.run_names(block))
        else:
            values = (
                result.file[entry.name][...] if entry.shared else result.rows(entry.name, block)
            )
        yield np.broadcast_to(values if entry.axes else values[:, None], present.shape)[present]


def _read(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        try:
            yield from csv.reader(file)
        except csv.Error:
            return


def _matches(
    path: Path, description: Description, names: list[str], time: Dimension | None = None
) -> bool:
    rows = _read(path)
    header, count = next(rows, []), sum(1 for _ in rows)
    most = (description.samples or 1) * (time.size if time else 1)
    as_long = count <= most if time and time.count else count == most
    return as_long and header[: len(names)] == list(map(_as_text, names))
