"""The runs that `generate` asks of the user's solver: drawn by `--vary`, or listed in a table."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from data_gen.arrays import sample_count
from data_gen.choices import MAX_LETTERS
from data_gen.datasets.study_designs import MAX_TABLE_CELLS, design, parse_vary, read_columns
from data_gen.errors import InputError, LimitError
from data_gen.formats.layout.meaning import is_bookkeeping
from data_gen.formats.readers.csv_cells import number
from data_gen.formats.readers.tables import read_table
from data_gen.signature import Arrays

WORD = np.dtype(f"S{4 * MAX_LETTERS}")
"""UTF-8 of one length, so that a run is stored and known again by its bytes."""


@dataclass(frozen=True)
class Design:
    inputs: Arrays
    """In float64, or as words in `WORD`."""
    names: Sequence[str]
    units: dict[str, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    def run(self, index: int) -> Arrays:
        return {name: values[index, ...] for name, values in self.inputs.items()}

    @classmethod
    def drawn(cls, vary: Sequence[str], count: int, seed: int) -> Self:
        if count * len(vary) > MAX_TABLE_CELLS:
            raise LimitError("-n", f"{count:,}", f"at most {MAX_TABLE_CELLS // len(vary):,}")
        inputs = _stored(design(parse_vary(vary), count, seed))
        return cls(inputs, [f"run-{i}" for i in range(count)])

    @classmethod
    def listed(cls, path: Path, vary: Sequence[str], seed: int, taken: Collection[str]) -> Self:
        """`vary` adds inputs that the table lacks. Names that are `taken` are surely inputs."""
        columns, units = read_columns(path, taken)
        # Run numbers, seeds and dates are no physics, unless the solver asks for them.
        columns = {n: x for n, x in columns.items() if n in taken or not is_bookkeeping(n)}
        if not columns:
            raise InputError(path.name, "no column of numbers", "one for each input")
        count = sample_count(columns)
        names = _run_names(path, count)
        for name, values in ((n, x) for n, x in columns.items() if x.dtype.kind != "U"):
            for row in np.flatnonzero(~np.isfinite(values).reshape(count, -1).all(1))[:1]:
                raise InputError(name, f"no number for {names[row]}", "one in every row")
        added = cls.drawn(vary, count, seed).inputs if vary else {}
        for name in added.keys() & columns.keys():
            raise InputError("--vary", f"{name}, which the table has", "each input once")
        return cls(_stored(columns) | added, names, units)


def _stored(inputs: Arrays) -> Arrays:
    return {
        name: np.char.encode(x).astype(WORD) if x.dtype.kind == "U" else x.astype(np.float64)
        for name, x in inputs.items()
    }


def _run_names(path: Path, count: int) -> list[str]:
    """Those in the first column, unless that holds an input."""
    table = read_table(path)
    naming = is_bookkeeping(table.key) or all(number(name) is None for name in table.names)
    if naming and len(set(table.names) - {""}) == count:
        return list(table.names)
    return [f"row-{row + 1}" for row in range(count)]
