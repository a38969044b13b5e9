"""Each run's mesh, as its file has it and as a model takes it."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from data_gen.datasets.generated import SIZE
from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.plan import UsableRuns
from data_gen.formats.layout.views import View
from data_gen.formats.readers.contents import GEOMETRY, PIECE, SAMPLE
from data_gen.mesh_files.kinds import PIECES, TYPES
from data_gen.numerics.mesh_geometry.cells import check_corners, simplices
from data_gen.numerics.mesh_geometry.description import (
    CELL,
    CELLS,
    COORDINATE,
    CORNER,
    NODE,
    POINTS,
    MeshParts,
    has_graph,
    has_mesh,
    mesh_parts,
)
from data_gen.signature import Array, Arrays, Signature
from data_gen.units import conversion

T = TypeVar("T")

OTHER_UNITS = 8.0
"""A mesh that is this many times larger or smaller than all in training is in other units."""
_FLAT = 1e-9
# VTK's types by (coordinates, corners). A model takes the second lot whole, so that a morphed mesh
# keeps its cells; how they would be split depends on where their nodes lie.
_SIMPLE = {(1, 2): 3, (2, 2): 3, (3, 2): 3, (2, 3): 5, (3, 3): 5, (3, 4): 10, (2, 6): 22}
_WHOLE = {(2, 4): 9, (3, 6): 13, (3, 8): 12, (3, 10): 24}
_COLLAPSED = {(2, 4): [0, 1, 2, 2], (3, 6): [0, 1, 2, 3, 3, 3], (3, 8): [0, 1, 2, 2, 3, 3, 3, 3]}
"""A simplex as a cell with more corners."""


@dataclass(frozen=True)
class RunMesh:
    """As the file has it; see `data_gen.mesh_files.kinds`."""

    points: Array
    cells: Array | None = None
    types: Array | None = None
    pieces: Array | None = None

    @functools.cached_property
    def dimensions(self) -> int:
        """Less the last coordinates, if they are the same at every node. A graph may have none."""
        spans = np.ptp(self.points, axis=0)
        if self.cells is not None and self.cells.shape[1] == 2 and not spans.any():
            return 0
        return 1 + int(np.flatnonzero(spans >= _FLAT * spans.max())[-1])

    def cell_types(self, dimensions: int) -> Array:
        assert self.cells is not None
        if self.types is not None:
            return self.types
        check_corners(dimensions, self.cells.shape[1])
        return np.full(len(self.cells), (_SIMPLE | _WHOLE)[dimensions, self.cells.shape[1]])

    def is_whole(self, dimensions: int) -> bool:
        """Whether a model can take the cells as they are."""
        assert self.cells is not None
        kind = _WHOLE.get((dimensions, self.cells.shape[1]))
        return self.pieces is None or bool(np.all(self.types == kind))

    def split(self, dimensions: int) -> tuple[Array, Array]:
        """Simplices, and the cell that each is a piece of."""
        assert self.cells is not None
        if self.pieces is not None:
            return self.pieces[:, :-1], self.pieces[:, -1]
        return simplices(self.points[:, :dimensions], self.cells)

    def modelled(self, dimensions: int, corners: int) -> tuple[Array, Array | None]:
        """Cells with this many corners and, unless they are the file's own, the parent of each."""
        assert self.cells is not None
        if self.cells.shape[1] == corners and self.is_whole(dimensions):
            return self.cells, None
        cells, parents = self.split(dimensions)
        if cells.shape[1] == corners:
            return cells, parents
        if cells.shape[1] == dimensions + 1 and (dimensions, corners) in _COLLAPSED:
            return cells[:, _COLLAPSED[dimensions, corners]], parents
        got = f"cells that split into pieces with {cells.shape[1]} corners"
        raise InputError(CELLS, got, f"cells with {corners} corners, like the model's")


class Meshes:
    """Reads and checks the mesh of every run that is kept. With a `model`, they must suit it."""

    def __init__(self, usable: UsableRuns, model: Signature | None = None) -> None:
        self._viewer, self._called = usable.viewer, usable.called
        contents, joined = self._viewer.contents, self._viewer.data.joined
        self._views = {name: self._view(name) for name in GEOMETRY if name in contents.arrays}
        self._sizes = {name: joined[name].mesh_sizes() for name in self._views if name in joined}
        for name, axis in ((POINTS, NODE), (CELLS, CELL)):
            if SIZE + axis in contents.arrays:
                counts = np.nan_to_num(contents[SIZE + axis].whole()).astype(np.int64)
                self._sizes[name] = self._sizes.get(name, {}) | {axis: counts}
        self.shared = len(usable.kept) == 1 or all(
            self._is_shared(name, view) for name, view in self._views.items()
        )
        """Whether one mesh serves every run."""
        self._first = int(usable.kept[0])
        self._runs = [self._first] if self.shared else usable.kept.tolist()
        self._read = functools.lru_cache(2)(self._load)
        self.units = contents[POINTS].units
        self.scale = 1.0
        self.dimensions, self.corners = self._form(model)
        self._shapes = dict(zip(self._runs, self._each(self._measure), strict=True))

    def own(self, run: int) -> RunMesh:
        return self._read(self._first if self.shared else run)

    def sizes(self, run: int) -> dict[str, int]:
        """Of the model's node and cell axes."""
        return self._shapes[self._first if self.shared else run][0]

    def own_sizes(self, run: int) -> dict[str, int]:
        """Of the axes of the file's own points and cells."""
        return self._shapes[self._first if self.shared else run][1]

    def is_split(self, run: int) -> bool:
        """Whether the model's cells are not the file's own."""
        mesh = self.own(run)
        return bool(self.corners) and mesh.modelled(self.dimensions, self.corners)[1] is not None

    @functools.cached_property
    def largest(self) -> dict[str, int]:
        sizes = [self.sizes(run) for run in self._runs]
        return {axis: max(each[axis] for each in sizes) for axis in sizes[0]}

    @property
    def ragged(self) -> bool:
        return any(self.sizes(run) != self.largest for run in self._runs)

    @property
    def extents(self) -> list[float]:
        """The diagonals of the smallest and the largest mesh."""
        extents = [extent for _, _, extent in self._shapes.values()]
        return [min(extents), max(extents)]

    def parts(self) -> MeshParts:
        nodes, cells = self.largest[NODE], self.largest.get(CELL, 0)
        return mesh_parts(nodes, self.dimensions, cells, self.corners, self.units)

    def check_extents(self, low: float, high: float) -> None:
        for run, (_, _, extent) in self._shapes.items():
            if not low / OTHER_UNITS <= extent <= high * OTHER_UNITS:
                got = f"a mesh {extent:.4g} across{self._where(run)}"
                expected = f"about {low:.4g} to {high:.4g}, as in training"
                raise InputError(POINTS, got, expected, "Is it in other units? Convert it.")

    def modelled(self, run: int, data: dict[str, tuple[str, Array]]) -> Arrays:
        """One sample's geometry, and its `data` along the node or the cell axis cut to fit."""
        mesh, parents = self.own(run), None
        arrays = {POINTS: mesh.points[None, :, : self.dimensions] * self.scale}
        if self.corners:
            cells, parents = mesh.modelled(self.dimensions, self.corners)
            arrays[CELLS] = cells[None]
        for name, (axis, values) in data.items():
            values = values[..., : self.own_sizes(run)[axis]]
            arrays[name] = values if axis == NODE or parents is None else values[..., parents]
        return arrays

    def _where(self, run: int) -> str:
        return f" in {self._called(run)}" if self._views[POINTS].samples else ""

    def _view(self, name: str) -> View:
        stored = self._viewer.contents[name]
        space = [label for label in GEOMETRY[name] if label in (NODE, CELL, CORNER, PIECE)]
        return replace(self._viewer(name, stored.labels or GEOMETRY[name], space), fill=())

    def _is_shared(self, name: str, view: View) -> bool:
        joined = self._viewer.data.joined.get(name)
        if joined is None:
            return not view.samples
        return joined.column.uniform and SAMPLE not in (joined.usual.form.labels or ())

    def _each(self, work: Callable[[RunMesh], T]) -> list[T]:
        found = []
        for run in self._runs:
            try:
                found.append(work(self.own(run)))
            except InputError as error:
                got = error.got + self._where(run)
                raise InputError(error.field, got, error.expected, error.remedy) from None
        return found

    def _load(self, run: int) -> RunMesh:
        arrays = {}
        for name, view in self._views.items():
            values = view.read(run, run + 1)[0, 0]
            sizes = self._sizes.get(name, {})
            ends = (slice(sizes[label][run] if label in sizes else None) for label in view.space)
            values = values[(..., *ends)]
            if values.size:
                arrays[name] = values
        if POINTS not in arrays:
            raise FormatError(f"{self._called(run)}: its points are unlike the other runs'.")
        points = np.ascontiguousarray(arrays[POINTS].T, np.float64)
        for node in np.flatnonzero(~np.isfinite(points).all(1))[:1]:
            raise InputError(POINTS, f"{points[node].tolist()} at node {node}", "finite numbers")
        cells = arrays.get(CELLS)
        if cells is not None and PIECES not in arrays:
            cells = _indices(cells, len(points))
        tables = (cells, arrays.get(TYPES), arrays.get(PIECES))
        return RunMesh(points, *(None if x is None else x.astype(np.int64) for x in tables))

    def _form(self, model: Signature | None) -> tuple[int, int]:
        """The coordinates of a point and the corners of a cell, for the model."""
        if model and not has_mesh(model):
            return 0, model.axis(CORNER).size
        if model:
            units = next(v.units for v in model.inputs if v.name == POINTS)
            if (scale := conversion(self.units, units)) is None:
                raise InputError(POINTS, f"units of {self.units}", units)
            self.scale = scale
            return model.axis(COORDINATE).size, model.axis(CORNER).size if has_graph(model) else 0
        dimensions = max(self._each(lambda mesh: mesh.dimensions))
        if CELLS not in self._views:
            return dimensions, 0

        def corners(mesh: RunMesh) -> int:
            cells = _cells_of(mesh)
            return (cells if mesh.is_whole(dimensions) else mesh.split(dimensions)[0]).shape[1]

        if len(found := set(self._each(corners))) == 1:
            return dimensions, found.pop()
        return dimensions, self.own(self._first).split(dimensions)[0].shape[1]

    def _measure(self, mesh: RunMesh) -> tuple[dict[str, int], dict[str, int], float]:
        count, columns = mesh.points.shape
        if self.dimensions and not mesh.dimensions <= self.dimensions <= columns:
            got = f"a mesh in {mesh.dimensions} dimensions"
            raise InputError(POINTS, got, f"{self.dimensions}, like the model's")
        sizes, own = {NODE: count}, {NODE: count, COORDINATE: columns}
        if self.corners:
            check_corners(self.dimensions, self.corners)
            _cells_of(mesh)
            sizes[CELL] = len(mesh.modelled(self.dimensions, self.corners)[0])
        if mesh.cells is not None:
            own[CELL], own[CORNER] = mesh.cells.shape
        spans = np.ptp(mesh.points, axis=0)[: self.dimensions]
        return sizes, own, float(np.linalg.norm(spans)) * self.scale


def _cells_of(mesh: RunMesh) -> Array:
    if mesh.cells is None:
        raise InputError(CELLS, "points alone", "a mesh with cells", "Name them with --cells.")
    return mesh.cells


def _indices(cells: Array, nodes: int) -> Array:
    """Counted from 0. Those that run from 1 to the number of nodes can only be counted from 1."""
    if cells.min() == 1 and cells.max() == nodes:
        cells = cells - 1
    for cell, corner in np.argwhere((cells < 0) | (cells >= nodes) | (cells % 1 != 0))[:1]:
        got = f"node {cells[cell, corner]:g} in cell {cell}"
        raise InputError(CELLS, got, f"indices from 0 to {nodes - 1}")
    return cells
