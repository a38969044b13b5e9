"""The HDF5 file of a solver's runs: plain arrays, as the solver took and gave them.

It has no signature, so it is read as the user's own files are. Its `header` spares them the flags.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from data_gen.arrays import join
from data_gen.datasets.writer import Column, SampleWriter, lay_out
from data_gen.files import rename
from data_gen.formats.readers.contents import COORDINATES, coordinate_label
from data_gen.formats.readers.csv_grids import is_monotonic
from data_gen.numerics.mesh_geometry.description import CELLS, POINTS
from data_gen.settings import Settings
from data_gen.signature import Array, Arrays

FORMAT = "fieldcast-runs"
INDEX = "~index"
"""Each row's place in the design, in a file whose runs are still coming in."""
BLOCK_BYTES = 2**24


class Header(Settings):
    solver: str
    design: str
    """Digests. The file never says how to run the solver."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...] = ()
    coordinates: tuple[str, ...] = ()
    """The arrays that are stored once, for all runs."""
    units: dict[str, str] = {}  # noqa: RUF012 - pydantic copies defaults
    names: tuple[str, ...] = ()
    failed: dict[str, str] = {}  # noqa: RUF012
    """Why each of the design's other runs is not here."""


class RunFile:
    def __init__(self, path: Path) -> None:
        self._file = h5py.File(path, locking=False)
        self.header = Header.model_validate_json(self._file.attrs["header"])
        self.unsorted = INDEX in self._file
        self._arrays = {name: data for name, data in self._file.items() if name != INDEX}
        self.shapes = {
            name: data.shape[name not in self.header.coordinates :]
            for name, data in self._arrays.items()
        }

    def __len__(self) -> int:
        return int(self._file.attrs["written"])

    def column(self, name: str) -> Array:
        return self._file[name][: len(self)]

    def read(self, name: str, row: int) -> Array:
        data = self._arrays[name]
        return np.asarray(data[() if name in self.header.coordinates else row], data.dtype)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()


Rows = Sequence[tuple[RunFile, int]]


def begin(
    path: Path,
    header: Header,
    run: Arrays,
    samples: int,
    coordinates: Mapping[str, Array] | None = None,
) -> None:
    """An empty file for runs like this one."""

    def describe(file: h5py.File) -> None:
        file.attrs.update(format=FORMAT, header=header.model_dump_json())
        file.update(coordinates or {})
        for name in file.keys() & header.units.keys():
            file[name].attrs["units"] = header.units[name]
        _label(file, header)

    columns = {
        name: Column(values.shape, _stored_type(name, values)) for name, values in run.items()
    }
    lay_out(path, columns, samples, describe)


def write_runs(path: Path, header: Header, rows: Rows, release: Callable[[], None]) -> Header:
    """Put these rows in `path`, which some may come from: `release` closes their files."""
    file, row = rows[0]
    first = {name: file.read(name, row) for name in file.shapes}
    returned = {name: values for name, values in first.items() if name not in header.inputs}
    coordinates = {n: x for n, x in returned.items() if _is_coordinate(n, returned, rows)}
    outputs = [name for name in returned if name not in (*coordinates, POINTS, CELLS)]
    header = header.replace(outputs=outputs, coordinates=tuple(coordinates))
    run = {name: values for name, values in first.items() if name not in coordinates}
    size = max(1, BLOCK_BYTES // sum(values.nbytes for values in run.values()))
    draft = path.with_name(f".{path.name}.sorted")
    try:
        begin(draft, header, run, len(rows), coordinates)
        with SampleWriter(draft) as writer:
            for start in range(0, len(rows), size):
                block = rows[start : start + size]
                writer.append(
                    join({n: file.read(n, row)[None] for n in run} for file, row in block)
                )
        release()
        rename(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    return header


def _stored_type(name: str, values: Array) -> np.dtype:
    """Doubles, as an output that is a whole number in one run need not be in the next."""
    if name in (INDEX, CELLS) and values.dtype.kind in "iu":
        return np.dtype("<i8")
    if values.dtype.kind == "S":
        return values.dtype
    return np.dtype("<c16" if values.dtype.kind == "c" else "<f8")


def _is_coordinate(name: str, returned: Arrays, rows: Rows) -> bool:
    """It is the same in every run, and is a mesh, has an axis's name or lies along one."""
    values = returned[name]
    along = any(values.size in other.shape for key, other in returned.items() if key != name)
    line = values.ndim == 1 and values.size > 1 and along and len(rows) > 1 and is_monotonic(values)
    named = coordinate_label(name) in COORDINATES and values.ndim and len(returned) > 1
    if not (line or named or name in (POINTS, CELLS)):
        return False
    return all(np.array_equal(file.read(name, row), values) for file, row in rows)


def _label(file: h5py.File, header: Header) -> None:
    """The reader finds x, y, z and t by itself. Others, such as r, must be an array's scales."""
    lines = [name for name in header.coordinates if file[name].ndim == 1]
    by_size = {len(file[name]): name for name in lines}
    if len(by_size) < len(lines) or all(coordinate_label(name) in COORDINATES for name in lines):
        return
    for name in lines:
        file[name].make_scale(name)
    for data in (file[name] for name in header.outputs):
        sizes = data.shape[1:]
        if len(set(sizes)) == len(sizes) and set(sizes) <= by_size.keys():
            for dimension, label in zip(
                data.dims, ["sample", *map(by_size.get, sizes)], strict=True
            ):
                dimension.label = label
