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
from models.inference.results.description import MARKS, RUN, Description, Entry
from models.inference.results.numpy_files import check_one_array
from models.inference.results.stored import Result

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
        _write_table(
            path, result, _answer_columns(description) + _numbers(description, "run", "input")
        )
        return
    (output,) = description.having("output")
    with path.open("wb") as file:
        for block in result.blocks(output):
            values = result.rows(output.name, block)
            values = values if description.samples else values[0]
            file.write(_lines(values.reshape(len(values), -1)))


def is_earlier_csv(path: Path, description: Description) -> bool:
    if _is_table(description):
        return _is_earlier_table(path, description, [e.name for e in _answer_columns(description)])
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


def write_summary(path: Path, result: Result) -> None:
    """A row for each run of a folder: its marks, then its scalar inputs and outputs."""
    _write_table(path, result, _numbers(result.description, "mark", "input", "output"), named=True)


def is_earlier_summary(path: Path, description: Description) -> bool:
    return _is_earlier_table(path, description, [RUN, *MARKS])


def summarised_runs(path: Path) -> list[str]:
    """The runs that a summary lists; none if there is no such file, or it is another table."""
    rows = _read(path) if path.is_file() else iter([])
    if next(rows, [])[:4] != [RUN, *MARKS]:
        return []
    return [row[0][1:] if _as_text(row[0][1:]) == row[0] else row[0] for row in rows if row]


def _is_table(description: Description) -> bool:
    return not any(entry.axes for entry in description.having("output"))


def _numbers(description: Description, *roles: str) -> list[Entry]:
    return [entry for entry in description.having(*roles) if not entry.axes]


def _answer_columns(description: Description) -> list[Entry]:
    return [entry for entry in description.having("output", "mark") if entry.name != "reason"]


def _lines(values: Array) -> bytes:
    # JSON's numbers are the shortest that read back exactly, and ten times faster to write.
    rows = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    return rows[2:-2].replace(b"],[", b"\n").replace(b"null", b"nan") + b"\n"


def _as_text(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.startswith(_FORMULA) else text


def _write_table(path: Path, result: Result, entries: Sequence[Entry], named: bool = False) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file)
        table.writerow([RUN] * named + [_as_text(entry.name) for entry in entries])
        for block in result.blocks(*entries):
            columns = [np.array(result.run_names(block))] if named else []
            columns += [result.rows(entry.name, block) for entry in entries]
            cells = (map(_as_text, x) if x.dtype.kind == "U" else x.astype(str) for x in columns)
            table.writerows(zip(*cells, strict=True))


def _read(path: Path) -> Iterator[list[str]]:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        try:
            yield from csv.reader(file)
        except csv.Error:
            return


def _is_earlier_table(path: Path, description: Description, names: list[str]) -> bool:
    rows = _read(path)
    header, count = next(rows, []), sum(1 for _ in rows)
    return header[: len(names)] == list(map(_as_text, names)) and count == (
        description.samples or 1
    )
