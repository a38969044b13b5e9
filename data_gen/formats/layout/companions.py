"""The files of one run are read as one, so their arrays must lie at the same places and times."""

from collections.abc import Iterator

import numpy as np

from data_gen.formats.readers.contents import COORDINATES, TIME, Contents, coordinate_label, on_mesh
from data_gen.numerics.mesh_geometry.description import CELLS, POINTS
from data_gen.signature import Array
from data_gen.units import conversion, epoch_shift

Lines = dict[str, tuple[Array, str]]
"""The nodes along each axis, with their units."""


def lines_of(contents: Contents) -> Lines:
    if contents.has_mesh:
        return {}
    lines = {
        coordinate_label(name): (stored.whole().ravel().astype(np.float64), stored.units)
        for name, stored in contents.arrays.items()
        if coordinate_label(name) in COORDINATES
        and stored.dtype.kind != "c"
        and stored.size == max(stored.shape, default=1)
    }
    for label, nodes in contents.coordinates.items():
        lines[label] = nodes, contents.units.get(label, "")
    return {label: line for label, line in lines.items() if len(line[0]) > 1}


def misplaced(contents: Contents, leading: Lines) -> Iterator[tuple[str, str]]:
    """Each array that lies elsewhere than on the `leading` lines, and the axis that shows it."""
    for label, (nodes, units) in lines_of(contents).items():
        if label in leading and not _agree(label, nodes, units, *leading[label]):
            for name in contents.candidates():
                stored = contents.arrays[name]
                along = label in stored.labels if stored.labels else len(nodes) in stored.shape
                if along and coordinate_label(name) not in COORDINATES:
                    yield name, label


def on_other_mesh(contents: Contents, leading: Contents) -> list[str]:
    """The arrays of a file whose mesh is not the leading one, or is numbered otherwise."""
    if not contents.has_mesh:
        return []
    ours, theirs = (
        [each[name].whole() for name in (POINTS, CELLS) if name in each.arrays]
        for each in (contents, leading)
    )
    same = len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
    return [] if same else [n for n, stored in contents.arrays.items() if on_mesh(stored.labels)]


def _agree(label: str, nodes: Array, units: str, leading: Array, wanted: str) -> bool:
    """A grid may be staggered by half a cell, and a schedule dated by either end of its steps."""
    factor = conversion(units, wanted)
    if factor is None:
        return False
    nodes = nodes * factor + epoch_shift(units, wanted)
    if label == TIME and nodes.max() <= leading.min():
        return True  # These are past frames.
    if label != TIME and abs(len(nodes) - len(leading)) > 1:
        return True  # Its size already shows that it is not on the grid.
    count = min(len(nodes), len(leading))
    steps = np.abs(np.diff(leading))
    cells = np.maximum(np.append(steps, steps[-1]), np.append(steps[0], steps))[:count]
    slack = (1.01 if label == TIME else 0.51) * cells
    return bool((np.abs(nodes[:count] - leading[:count]) <= slack).all())
