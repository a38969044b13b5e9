"""Where a result's values lie, in VTK's terms: three coordinates, of which x varies fastest."""

import itertools
from collections.abc import Sequence

import numpy as np

from data_gen.errors import InputError
from data_gen.signature import Array
from models.inference.results.description import Description, Dimension, Entry
from models.inference.results.stored import Result

_SLOTS = {"x": 0, "lon": 0, "longitude": 0, "y": 1, "lat": 1, "latitude": 1, "z": 2}
_CELLS: dict[int, tuple[int, Sequence[tuple[int, ...]]]] = {
    0: (1, [()]),
    1: (3, [(0,), (1,)]),
    2: (9, [(0, 0), (1, 0), (1, 1), (0, 1)]),
    3: (12, [(x, y, z) for z in (0, 1) for x, y in [(0, 0), (1, 0), (1, 1), (0, 1)]]),
}
"""By dimension: VTK's number for a vertex, line, quadrilateral or hexahedron, and its corners."""


def places(description: Description) -> list[Dimension]:
    """The dimensions that say where a value lies: a grid's, or a list of points."""
    return [d for d in description.dimensions if d.kind in ("space", "points", "set")]


def coordinates(description: Description, dimension: Dimension) -> list[Entry]:
    return [e for e in description.having("coordinate") if e.axes == (dimension.name,)]


def is_grid(description: Description) -> bool:
    return all(dimension.kind == "space" for dimension in places(description))


def check_mesh(description: Description) -> None:
    found = places(description)
    count = len(found) if is_grid(description) else len(coordinates(description, found[0]))
    if not 1 <= count <= 3 or not (is_grid(description) or len(found) == 1):
        got = f"VTK, for outputs with {count} coordinates"
        raise InputError("--output", got, ".nc, .h5 or .npz, as VTK holds fields in 1 to 3")


class Mesh:
    """The nodes of one sample. A grid's are put in ascending order."""

    def __init__(self, result: Result, index: int) -> None:
        description = result.description
        self.is_grid = is_grid(description)
        self._turned: list[str] = []
        named: dict[str, Array] = {}
        for dimension in places(description):
            entries = coordinates(description, dimension)
            named |= {entry.name: result.sample(entry, index) for entry in entries}
            if not entries:
                named[dimension.name] = np.arange(dimension.size, dtype=np.float64)
            elif self.is_grid and named[dimension.name][0] > named[dimension.name][-1]:
                named[dimension.name] = named[dimension.name][::-1]
                self._turned.append(dimension.name)
        self.names = _slotted(list(named))
        """What lies along x, y and z; empty where nothing does."""
        absent = np.zeros(1 if self.is_grid else len(next(iter(named.values()))))
        self.nodes = [named.get(name, absent) for name in self.names]
        slowest_first = [name for name in reversed(self.names) if name]
        self.axes = slowest_first if self.is_grid else [places(description)[0].name]

    def holds(self, entry: Entry) -> bool:
        return entry.role == "output" and set(self.axes) <= set(entry.axes)

    def point_data(self, values: Array, axes: Sequence[str]) -> Array:
        """Values along these axes, as [nodes, components]."""
        values = np.flip(values, tuple(map(axes.index, self._turned)))
        values = np.moveaxis(
            values, [axes.index(name) for name in self.axes], range(len(self.axes))
        )
        return values.reshape(np.prod(values.shape[: len(self.axes)]), -1)

    def points(self) -> Array:
        if not self.is_grid:
            return np.stack(self.nodes, -1)
        return np.stack(np.meshgrid(*self.nodes[::-1], indexing="ij")[::-1], -1).reshape(-1, 3)

    def cells(self) -> tuple[int, Array]:
        """Their type, and the nodes of each."""
        sizes = [len(nodes) for nodes in self.nodes if len(nodes) > 1]
        if not self.is_grid or not sizes:
            return _CELLS[0][0], np.arange(len(self.nodes[0]))[:, None]
        kind, corners = _CELLS[len(sizes)]
        numbers = np.arange(np.prod(sizes)).reshape(sizes, order="F")
        ends = (slice(None, -1), slice(1, None))
        columns = [numbers[tuple(ends[end] for end in corner)].ravel("F") for corner in corners]
        return kind, np.stack(columns, -1)


def _slotted(names: Sequence[str]) -> list[str]:
    """An axis whose name tells its direction takes that one. The others fill in from x on."""
    slots: dict[int, str] = {}
    for name in (name for name in names if name.lower() in _SLOTS):
        slots.setdefault(_SLOTS[name.lower()], name)
    for name in (name for name in names if name not in slots.values()):
        slots[next(slot for slot in itertools.count() if slot not in slots)] = name
    return [slots.get(slot, "") for slot in range(3)]
