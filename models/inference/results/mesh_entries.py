"""What a result keeps of the meshes in the data: their own nodes and cells, in their own order."""

from collections.abc import Iterator, Sequence

import numpy as np

from data_gen.formats import FileDataset
from data_gen.mesh_files.kinds import TYPES
from data_gen.numerics.mesh_geometry.cells import signed_sizes
from data_gen.numerics.mesh_geometry.description import (
    CELL,
    CELLS,
    COORDINATE,
    CORNER,
    NODE,
    POINTS,
)
from data_gen.signature import Array, Axis

AXES = {POINTS: (NODE, COORDINATE), CELLS: (CELL, CORNER), TYPES: (CELL,)}
DTYPES = {POINTS: "<f8", CELLS: "<i8", TYPES: "<i2"}


class MeshEntries:
    def __init__(self, dataset: FileDataset) -> None:
        assert dataset.meshes is not None
        self.dataset, self.meshes = dataset, dataset.meshes
        every = [self.sizes(index) for index in range(1 if self.meshes.shared else len(dataset))]
        self.names = list(AXES) if all(CELL in sizes for sizes in every) else [POINTS]
        used = [axis for name in self.names for axis in AXES[name]]
        self.largest = {axis: max(sizes[axis] for sizes in every) for axis in used}

    @property
    def axes(self) -> Iterator[Axis]:
        for name, size in self.largest.items():
            yield Axis(name=name, kind="set" if name in (NODE, CELL) else "component", size=size)

    def sizes(self, index: int) -> dict[str, int]:
        return self.meshes.own_sizes(self.dataset.group(index))

    def rows(self, name: str, samples: range) -> Array:
        meshes = [self.meshes.own(self.dataset.group(index)) for index in samples]
        if name == POINTS:
            return self._stacked([mesh.points for mesh in meshes], AXES[name], np.nan)
        dimensions = self.meshes.dimensions
        tables = [m.cell_types(dimensions) if name == TYPES else m.cells for m in meshes]
        return self._stacked([table for table in tables if table is not None], AXES[name], -1)

    def on_own_cells(self, values: Array, start: int) -> Array:
        """Each cell's mean over its pieces. A boundary's cells have none, and get NaN."""
        rows = np.full((*values.shape[:-1], self.largest[CELL]), np.nan, values.dtype)
        dimensions = self.meshes.dimensions
        for index, (sample, row) in enumerate(zip(values, rows, strict=True), start):
            mesh = self.meshes.own(self.dataset.group(index))
            parents = mesh.modelled(dimensions, self.meshes.corners)[1]
            if parents is None:
                row[..., : sample.shape[-1]] = sample
                continue
            sizes = abs(signed_sizes(mesh.points[:, :dimensions], mesh.split(dimensions)[0]))
            sizes += np.finfo(float).tiny
            shares = sizes / np.bincount(parents, sizes)[parents]
            row[..., parents] = 0
            np.add.at(row.T, parents, (sample * shares).T)
        return rows

    def _stacked(self, tables: Sequence[Array], axes: tuple[str, ...], absent: float) -> Array:
        rows = np.full((len(tables), *(self.largest[axis] for axis in axes)), absent)
        for row, table in zip(rows, tables, strict=True):
            row[tuple(map(slice, table.shape))] = table
        return rows
