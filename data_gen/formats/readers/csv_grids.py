"""Finds the grid on which a table's rows lie."""

import math
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.readers.contents import (
    AXIS_NAMES,
    SPACE_NAMES,
    TIME,
    Contents,
    Stored,
    coordinate_label,
    in_memory,
    spacing,
)
from data_gen.formats.readers.numpy_files import LONE
from data_gen.formats.readers.storage import PIECE_BYTES
from data_gen.signature import Array

_AXES = (TIME, *SPACE_NAMES, "lat", "latitude", "lon", "longitude")
_MAX_BYTES = 8 * PIECE_BYTES
_MIN_COVER = 0.1
"""The share of a grid's nodes that rows must fill. Scattered points fill far less."""
_MIN_REPEATS = 1.5
"""The rows that share a position along an axis, on average."""
_MIN_ROWS = 6
"""Fewer rows than this ascend, or cover a grid, by chance."""
_PLACE = r"(?:location|position|pos|coord(?:inate)?s?)"
_TITLES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<axis>[xyz])[ _.-]?{_PLACE}",
        rf"{_PLACE}[ _.:-]?(?P<axis>[xyz])",
        rf"(?:points|{_PLACE})[:_](?P<place>[012])",
        r"(?P<axis>[xyz])_(?P<units>[kcmu]?m)",
        r"(?P<axis>time|(?-i:t))_(?P<units>m?s|min|h)",
        r"(?:flow|physical|solution)?[ _-]?(?P<axis>time)",
    )
]
"""How solvers' exports and people title a coordinate: `X Location`, `Points:0`, `x_mm`, `Time`."""


class Wanted(NamedTuple):
    """What is known of a table before it is read."""

    listed: bool = False
    """Its rows are points, even if they happen to lie on a grid."""
    named: Collection[str] | None = ()
    """The columns that are inputs or outputs, and so are no coordinates. None is all."""
    further: bool = False
    """It holds one run, so a column such as `r` may be an axis and is no parameter."""
    ignored: Collection[str] = ()


ANY = Wanted()


def name_coordinates(contents: Contents, kept: Collection[str]) -> None:
    """Call each column that gives a coordinate x, y, z or t, unless another is called so."""
    arrays: dict[str, Stored] = {}
    for title, stored in contents.arrays.items():
        matches = (pattern.fullmatch(title[:40]) for pattern in _TITLES if title not in kept)
        if (match := next(filter(None, matches), None)) and coordinate_label(title) not in _AXES:
            parts = match.groupdict()
            axis = axis_of(parts.get("axis") or SPACE_NAMES[int(parts["place"])])
            others = (name for name in (*contents.arrays, *arrays) if name != title)
            if axis not in map(axis_of, others):
                contents.auxiliary |= {axis} if title in contents.auxiliary else set()
                title, stored = axis, replace(stored, units=stored.units or parts.get("units", ""))
        arrays[title] = stored
    contents.arrays = arrays


def axis_of(name: str) -> str:
    # T is a temperature.
    return coordinate_label(name if name == "T" else name.lower())


def pivot(contents: Contents, wanted: Wanted = ANY) -> None:
    """Turn rows of coordinates and values into fields, with NaN at the nodes that have no row."""
    free = [name for name in sorted(contents.arrays) if name not in (wanted.named or ())]
    by_axis = {axis_of(name): name for name in free}
    names = {axis: by_axis[axis] for axis in _AXES if axis in by_axis}
    if not _pivoted(contents, names) and wanted.further:
        further = list(filter(AXIS_NAMES.fullmatch, free))
        every = [*names, *further]
        order = [axis for axis in every if axis == TIME] + in_order({*every} - {TIME})
        if further:
            _pivoted(contents, {axis: names.get(axis, axis) for axis in order})


def in_order(axes: Collection[str]) -> list[str]:
    """Space axes as they usually come: a radius before x, y and z, and a depth after them."""
    return sorted(axes, key=lambda axis: (axis[0] not in "rR", axis[0] not in "xyz", axis))


def _pivoted(contents: Contents, names: dict[str, str]) -> bool:
    """`names` has each axis's column."""
    size = sum(stored.nbytes for stored in contents.arrays.values())
    if not 1 < len(names) < len(contents.arrays) <= 64 or size > _MAX_BYTES:
        return False
    columns = {axis: contents[name].whole() for axis, name in names.items()}
    placed = np.isfinite(list(columns.values())).all(axis=0)
    # A slice of a larger domain repeats one z or t in every row.
    varying = {a: c[placed] for a, c in columns.items() if placed.any() and np.ptp(c[placed])}
    grid = _grid(list(varying.values())) if len(varying) > 1 else None
    if grid is None:
        return False
    if not placed.all():
        wanted = " and ".join(names.values())
        raise FormatError(f"row {placed.argmin() + 1} of the data: needs a number for {wanted}.")
    nodes, places = grid
    contents.names = ()
    for name in [name for name in contents.arrays if name not in names.values()]:
        field = np.full([len(line) for line in nodes], np.nan)
        field.flat[places] = contents[name].whole()
        stored = in_memory(field, tuple(varying))
        contents.arrays[name] = replace(stored, units=contents[name].units)
    lines = dict(zip(varying, nodes, strict=True))
    for axis, name in names.items():
        units = contents[name].units
        contents.arrays[name] = in_memory(lines.get(axis, columns[axis][0]), units=units)
        contents.auxiliary.add(name)
        if axis in lines:
            contents.coordinates[axis], contents.units[axis] = lines[axis], units
    return True


def _grid(columns: list[Array]) -> tuple[list[Array], Array] | None:
    """The nodes along each axis and each row's flat index, if no two rows share a node."""
    if not all(np.isfinite(column).all() for column in columns):
        return None
    nodes, indices = zip(*map(_nodes, columns), strict=True)
    shape, rows = [len(line) for line in nodes], len(columns[0])
    if min(shape) < 2 or rows < max(_MIN_REPEATS * max(shape), _MIN_COVER * math.prod(shape)):
        return None
    places = np.ravel_multi_index(indices, shape)
    return (list(nodes), places) if np.bincount(places).max() == 1 else None


def _nodes(column: Array) -> tuple[Array, Array]:
    """The distinct positions, and each row's among them. Rounding does not make a new one."""
    distinct, index = np.unique(column, return_inverse=True)
    span = distinct[-1] - distinct[0]
    rounding = 1e-6 * np.minimum(np.abs(distinct[1:]), span) + 1e-14 * span
    new = np.concatenate([[True], np.diff(distinct) > rounding])
    return distinct[new], (np.cumsum(new) - 1)[index]


def find_unnamed_coordinates(contents: Contents) -> None:
    """With no header, read `x, value` or `x, y, value` as such, and refuse what is in doubt."""
    table = contents[LONE]
    count, width = table.shape
    if width < 2 or count < 2:
        return
    # The first rows are enough to raise a doubt in a table too large to hold.
    rows = slice(0, min(count, _MAX_BYTES // 32))
    first = table.read((rows, slice(0, min(width, 3)))).T
    leading = _leading_coordinates(first) if count >= _MIN_ROWS else 0
    if leading and width == leading + 1 and table.nbytes <= _MAX_BYTES:
        columns = zip((*SPACE_NAMES[:leading], LONE), table.whole().T, strict=True)
        contents.arrays = {name: in_memory(column) for name, column in columns}
        pivot(contents)
    elif 0 < leading < width and (leading > 1 or _stands_apart(first)):
        names = ",".join(SPACE_NAMES[:leading])
        raise _doubt(f"column{'s' * (leading > 1)}", f"name the columns, as in {names},u,v")
    elif _stands_apart(table.read((slice(0, min(count, 3)), slice(0, width)))):
        raise _doubt("row", "remove that line")


def _leading_coordinates(columns: Array) -> int:
    """How many of the first columns ascend, or together cover a grid."""
    if is_monotonic(columns[0]):
        return 1
    if _MIN_REPEATS * len(np.unique(columns[0])) > columns.shape[1]:
        return 0
    return next((n for n in range(2, len(columns) + 1) if _grid(list(columns[:n]))), 0)


def is_monotonic(line: Array) -> bool:
    return bool((line[1:] > line[:-1]).all() or (line[1:] < line[:-1]).all())


def _stands_apart(lines: Array) -> bool:
    """Whether the first line ascends, and is unlike its neighbours in a way that values are not."""
    if lines.shape[1] < _MIN_ROWS or not is_monotonic(lines[0]):
        return False
    even = spacing(lines[0]) is not None
    if len(lines) < 3:
        return even and spacing(lines[1]) is None
    jump, usual = np.abs(np.diff(lines, axis=0)).mean(axis=1)
    # Stretched nodes are told from a chance ascent only by their number.
    likely = even or lines.shape[1] >= 2 * _MIN_ROWS
    return likely and bool(jump > 4 * usual or not is_monotonic(lines[1]))


def _doubt(part: str, remedy: str) -> FormatError:
    return FormatError(
        f"The table has no header, and its first {part} may hold coordinates or values. For"
        f" coordinates, {remedy}. For values, number the columns 0,1,2,... in a new first line."
    )
