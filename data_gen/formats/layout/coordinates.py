"""Finds the arrays that only say where and when the others' values lie."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from data_gen.errors import InputError
from data_gen.formats.layout.gathering import Gathered
from data_gen.formats.layout.published import starts
from data_gen.formats.readers.contents import (
    AXIS_NAMES,
    COORDINATES,
    MAX_COMPONENTS,
    MESH_AXES,
    SAMPLE,
    SINGLE,
    SPACE_NAMES,
    TIME,
    Labels,
    Stored,
    coordinate_label,
    in_memory,
    is_space,
    label_of,
)
from data_gen.formats.readers.csv_grids import is_monotonic
from data_gen.signature import Array

MAX_NODES = 2**20
_CHUNK = 2**15
OWN_NODES = "If each run has nodes or times of its own, name their arrays with --points."


@dataclass
class Coordinates:
    nodes: dict[str, Array] = field(default_factory=dict)
    """By axis label, in float64, as the file has them. For time, those of the longest run."""
    units: dict[str, str] = field(default_factory=dict)
    times: Stored | None = None
    """Labelled as [time], or [sample, time] with NaN after the end of a shorter run."""
    order: Labels = ()
    """The order of the space axes, if arrays such as meshgrid's show it."""

    def length(self, label: str) -> int:
        return len(self.nodes.get(label, ()))


def find_coordinates(
    data: Gathered, taken: Collection[str], ignored: Collection[str], more: Collection[str] | None
) -> Coordinates:
    """`taken` arrays are inputs or outputs. `more` are a model's own names for its axes, if any."""
    contents = data.contents
    more = _other_axes(data, {*taken, *ignored}) if more is None else more
    found = Coordinates(dict(contents.coordinates), dict(contents.units))
    places = {}
    for name, stored in contents.arrays.items():
        label = name if name in data.axes else coordinate_label(name)
        plausible = label in COORDINATES or label in more or name in data.axes
        if not plausible or stored.dtype.kind == "c" or (name in taken and name not in data.axes):
            continue
        # Beside a vector x, meshgrid's X still shows along which axis x runs.
        plane = sum(size > 1 for size in stored.shape[bool(data.runs) :]) > 1
        listed = plane and label in SPACE_NAMES and label in found.nodes and label not in ignored
        if listed and (along := _axis_of(stored, found.nodes[label])) is not None:
            places[label] = along
            contents.auxiliary.add(name)
        if label in found.nodes or label in ignored:
            contents.auxiliary.update([name] if label in ignored or data.runs else [])
            continue
        if line := _line(data, name, label):
            axis, found.nodes[label], shared = line
            found.units[label] = stored.units
            contents.auxiliary.add(name)
            places[label] = axis if sum(size > 1 for size in stored.shape) > 1 else 0
            if not shared:
                found.times = replace(stored, labels=_per_sample(stored, axis))
        elif name in data.axes:
            contents.auxiliary.add(name)
    for label in ignored:
        found.nodes.pop(label, None)
    if TIME in found.nodes and found.times is None:
        found.times = in_memory(found.nodes[TIME], (TIME,))
    places.pop(TIME, None)
    if len(set(places.values())) == len(places) > 1:
        found.order = tuple(sorted(places, key=places.__getitem__))
    return found


def _other_axes(data: Gathered, taken: Collection[str]) -> list[str]:
    """Arrays such as `r` or `frequency`, which list the nodes of an axis that x, y and z do not.

    Their values do not tell them from a profile that all runs share, so it takes a name that is
    usual for an axis, or the first column of each run's CSV file.
    """
    contents = data.contents
    if contents.has_mesh or contents.tracks:
        return []
    arrays = {name: contents[name] for name in contents.candidates()}
    shapes = [stored.shape for stored in arrays.values() if len(stored.shape) > 1]
    known = (x for name, x in arrays.items() if coordinate_label(name) in COORDINATES)
    free = Counter(max(shapes, key=len, default=())[1:])
    free -= Counter({stored.shape[-1] for stored in known if 0 < len(stored.shape) < 3})
    # A vector as long as the samples may be a parameter that was swept in order.
    free -= Counter({shape[0]: len(shape) for shape in shapes if not data.runs})
    first = next(iter(arrays), "") if data.runs and contents.kind == "CSV" else ""
    named = arrays.keys() & taken
    if not named or any(starts(first, name) for name in named):
        first = ""  # It may be an input or the output.
    found = []
    for name, stored in arrays.items():
        usual = bool(AXIS_NAMES.fullmatch(name))
        leads = name == first and is_space(label_of(name)) and name not in MESH_AXES
        lined = len(stored.shape) == 1 + bool(data.runs) and stored.dtype.kind != "c"
        if name in taken or not (usual or leads) or not lined:
            continue
        size = stored.shape[-1]
        placed = any(size in other.shape[1:] for other in arrays.values() if other is not stored)
        line = size > MAX_COMPONENTS and free[size] and placed and _line(data, name, name)
        if line and (usual or (np.diff(line[1]) != 1).any()):  # Or else it only numbers the rows.
            found.append(name)
            free[size] -= 1
    return found


def _axis_of(stored: Stored, nodes: Array) -> int | None:
    """The axis along which an array only repeats these nodes."""
    axes = (axis for axis, size in enumerate(stored.shape) if size == len(nodes))
    return next((axis for axis in axes if _first_odd(stored, axis, nodes, False) is None), None)


def _per_sample(stored: Stored, axis: int) -> Labels:
    return (SAMPLE, *(TIME if other == axis else SINGLE for other in range(1, len(stored.shape))))


def _line(data: Gathered, name: str, label: str) -> tuple[int, Array, bool] | None:
    """The one axis along which an array runs, its nodes, and whether all samples share them."""
    stored = data.contents[name]
    declared = name in data.axes or stored.labels == (SAMPLE, TIME)
    first = int(bool(data.runs))
    long = [axis for axis in range(first, len(stored.shape)) if stored.shape[axis] > 1]
    # A lone time is when the run starts.
    axes = long or (list(range(first, len(stored.shape)))[-1:] if declared else [])
    for axis in reversed(axes):
        nodes = _longest(stored, axis) if stored.shape[axis] <= MAX_NODES else None
        if nodes is None or not (declared or (len(nodes) > 1 and is_monotonic(nodes))):
            continue
        by_sample = axis > 0 and stored.size == stored.shape[0] * stored.shape[axis]
        odd = _first_odd(stored, axis, nodes, ragged=label == TIME)
        if odd is None:
            return axis, nodes, True
        if by_sample and label == TIME:
            return axis, nodes, False
        # A bare pair of arrays x and y is a model's input and output.
        placing = name in SPACE_NAMES and (data.runs or len(data.contents.arrays) > 2)
        placing = placing or (data.runs and label not in COORDINATES)
        if by_sample and (declared or (placing and _rows_are_monotonic(stored))):
            got = f"other nodes in {data.name(odd) or f'sample {odd}'}"
            remedy = f"To take the values node by node wherever they lie, give --ignore {name}."
            remedy += f" {OWN_NODES}"
            row = stored.read((slice(odd, odd + 1), *stored.everything[1:])).ravel()
            if np.allclose(row[::-1], nodes):
                got = f"nodes that run the other way in {data.name(odd) or f'sample {odd}'}"
                remedy = "Name each array's axes with --axes, and those runs are turned round."
            raise InputError(name, got, "the same in every run", remedy)
    return None


def _longest(stored: Stored, axis: int) -> Array | None:
    """The values along an axis, in the first sample that has them all."""
    index = [slice(0, 1)] * len(stored.shape)
    index[axis] = slice(0, stored.shape[axis])
    step = max(1, _CHUNK // stored.shape[axis])
    for start in range(0, stored.shape[0], step) if axis else [0]:
        if axis:
            index[0] = slice(start, min(start + step, stored.shape[0]))
        rows = stored.read(tuple(index)).astype(np.float64).reshape(-1, stored.shape[axis])
        whole = np.isfinite(rows).all(1)
        if whole.any():
            return rows[whole.argmax()].copy()
    return None


def _first_odd(stored: Stored, axis: int, nodes: Array, ragged: bool) -> int | None:
    """Where along the first axis the array first differs from these nodes."""
    shape = [-1 if other == axis else 1 for other in range(len(stored.shape))]
    expected = nodes.reshape(shape)
    slack = 1e-3 * np.abs(np.diff(nodes)).min() if len(nodes) > 1 else 0.0
    step = max(1, _CHUNK // math.prod(stored.shape[1:]))
    for start in range(0, stored.shape[0], step):
        part = slice(start, min(start + step, stored.shape[0]))
        values = stored.read((part, *stored.everything[1:])).astype(np.float64)
        wrong = np.abs(values - (expected if axis else expected[part])) > slack
        wrong |= ragged and np.isnan(values)
        if wrong.any():
            return start + int(wrong.reshape(len(wrong), -1).any(1).argmax())
    return None


def _rows_are_monotonic(stored: Stored) -> bool:
    count = min(stored.shape[0], 8)
    rows = stored.read((slice(0, count), *stored.everything[1:])).reshape(count, -1)
    return all(is_monotonic(row[np.isfinite(row)]) for row in rows)
