"""Sensors' readings, and the number in a sample's row that each is to be compared with."""

from dataclasses import dataclass

import numpy as np
import torch

from data_gen.errors import InputError, LimitError
from data_gen.formats.readers.contents import COMPONENT, TIME, label_of
from data_gen.numerics.mesh_geometry.description import DIRECTIONS, POINTS, has_cells
from data_gen.signature import Array, Arrays, Axis, Variable
from models.inference.quantities.expressions import Quantity
from models.workflows.studies.fields import frame_times
from models.workflows.studies.session import Session

MAX_READINGS = 2**13
MAX_SENSORS = 1024
OFF_FRAME = 0.02
"""The share of a step by which a reading's time may miss a frame's."""
FLAG = "--observed"


@dataclass(frozen=True)
class Readings:
    values: Array
    columns: Array
    outputs: Array
    """The name of the output that each one reads."""

    @classmethod
    def placed(cls, session: Session) -> "Readings":
        """From the columns that were given. Adds a target for each sensor."""
        signature, table = session.signature, session.given.observed
        outputs = [variable for variable in signature.outputs if variable.name in table]
        if not outputs:
            got = "the columns " + ", ".join(table) if table else "nothing"
            names = " or ".join(variable.name for variable in signature.outputs)
            raise InputError(FLAG, got, f"a CSV file with coordinates and a column {names}")
        if len({values.shape for values in table.values()}) > 1 or table[outputs[0].name].ndim != 1:
            raise InputError(FLAG, "columns of other shapes", "lists of one length")
        if (count := len(outputs) * len(table[outputs[0].name])) > MAX_READINGS:
            raise LimitError(FLAG, f"{count:,} readings", f"at most {MAX_READINGS:,}")
        for points in (variable for variable in signature.inputs if variable.domain):
            rows = np.arange(len(table[outputs[0].name]))
            places = [_coordinate(session, axis, rows) for axis in points.domain]
            session.fix(points.name, np.stack(places, 1))
        found = []
        for output in outputs:
            _check_units(session, output.name, output.units)
            rows = np.flatnonzero(~np.isnan(table[output.name]))
            if not len(rows) or np.isinf(table[output.name]).any():
                raise InputError(FLAG, f"no usable column {output.name}", "finite readings")
            columns = _columns(session, output, rows)
            found.append((table[output.name][rows], columns, [output.name] * len(rows)))
        return cls(*map(np.concatenate, zip(*found, strict=True)))


def between_nodes(session: Session, fields: Arrays) -> Array:
    """For each column of one sample: how far a line between nodes may be from the field."""
    signature, misses = session.signature, np.zeros(session.targets.width)
    bends: dict[tuple[str, int], torch.Tensor] = {}
    for target in session.targets.all.values():
        quantity = target.quantity
        if quantity is None or not signature.space:
            continue
        values = fields[quantity.output]
        for at, place in enumerate(quantity.position, -len(signature.space)):
            nodes = signature.space[at].nodes(values.shape[at])
            if (quantity.output, at) not in bends:
                bends[quantity.output, at] = torch.from_numpy(_bends(values, at))
            # Past the outer nodes a probe holds their value, which is off by the slope.
            width = np.diff(nodes)[0 if place < nodes[0] else -1]
            beyond = max(nodes[0] - place, place - nodes[-1], 0) / width
            share = np.interp(place, nodes, range(len(nodes))) % 1
            bend, slope = quantity(signature, bends[quantity.output, at]).numpy()
            misses[target.columns] += np.nan_to_num(share * (1 - share) * bend + beyond * slope)
    return misses


def _bends(values: Array, axis: int) -> Array:
    """One sample's second and first differences along an axis, in size, as two samples."""
    slopes = np.gradient(values, axis=axis)
    ends = [(0, 0)] * values.ndim
    ends[axis] = (1, 1)
    inner = values.shape[axis] > 2
    bends = np.pad(np.diff(values, 2, axis), ends, "edge") if inner else np.zeros_like(values)
    return np.abs(np.concatenate([bends, slopes]))


def _columns(session: Session, output: Variable, rows: Array) -> Array:
    signature, targets = session.signature, session.targets
    axes = [signature.axis(name) for name in output.axes]
    on_set = any(axis.kind == "set" for axis in axes)
    if on_set and not has_cells(signature):
        expected = "one on a grid, a mesh or query points, or one whose outputs are numbers"
        raise InputError("model", "one on a set with no cells", f"{expected}, for infer")
    if any(axis.kind == "points" for axis in axes):
        entries = [rows if axis.kind == "points" else _entry(session, axis, rows) for axis in axes]
        return targets.add_whole(output).columns[tuple(entries)]
    space = _mesh_box(session) if on_set else [axis for axis in axes if axis.kind == "space"]
    places = np.array([_coordinate(session, axis, rows) for axis in space]).reshape(-1, len(rows))
    sensors, sensor = np.unique(places.T, axis=0, return_inverse=True)
    if len(sensors) > MAX_SENSORS:
        raise LimitError(FLAG, f"{len(sensors):,} places", f"at most {MAX_SENSORS:,}")
    columns = []
    for place in sensors.tolist():
        where = ", ".join(f"{a.name} = {x:.9g}" for a, x in zip(space, place, strict=True))
        quantity = Quantity("", "at" if space else "mean", output.name, tuple(place))
        label = f"{output.name} at {where}" if space else output.name
        columns.append((targets.all.get(label) or targets.add(label, quantity)).columns)
    entries = [_entry(session, axis, rows) for axis in axes if axis.kind not in ("space", "set")]
    return np.stack(columns)[(sensor.ravel(), *entries)]


def _mesh_box(session: Session) -> list[Axis]:
    units = next(v.units for v in session.signature.inputs if v.name == POINTS)
    columns = zip(DIRECTIONS, session.middle.inputs[POINTS][0].T, strict=False)
    return [Axis(name=n, size=2, start=x.min(), stop=x.max(), units=units) for n, x in columns]


def _column(session: Session, axis: Axis, rows: Array, role: str = "") -> tuple[str, Array]:
    table = session.given.observed
    alike = (n for n in table if n.lower() == axis.name.lower() or label_of(n) == role)
    taken = {variable.name for variable in session.signature.outputs}
    name = axis.name if axis.name in table else next((n for n in alike if n not in taken), None)
    if name is None:
        wanted = "t" if role == TIME else axis.name
        raise InputError(FLAG, "the columns " + ", ".join(table), f"a column {wanted} as well")
    if not np.isfinite(table[name][rows]).all():
        raise InputError(FLAG, f"a reading with no {name}", "a number in each row")
    return name, table[name][rows]


def _coordinate(session: Session, axis: Axis, rows: Array) -> Array:
    name, places = _column(session, axis, rows, TIME if label_of(axis.name) == TIME else "")
    _check_units(session, name, axis.units)
    slack = 1e-6 * (axis.stop - axis.start)
    for place in places[(places < axis.start - slack) | (places > axis.stop + slack)]:
        domain = f"{axis.name} from {axis.start:g} to {axis.stop:g} {axis.units}".rstrip()
        raise InputError(FLAG, f"{name} = {place:g}", domain)
    return places.clip(axis.start, axis.stop)


def _entry(session: Session, axis: Axis, rows: Array) -> Array:
    """Which frame or component each row reads."""
    timed = axis.kind == "steps"
    name, given = _column(session, axis, rows, TIME if timed else COMPONENT)
    known, step = np.arange(session.sizes[axis.name]), 1.0
    if timed and session.signature.rollout:
        known = frame_times(session.signature, session.middle)
        step = np.diff(known, prepend=0).min()
        _check_units(session, name, session.signature.rollout.units)
    nearest = np.abs(given[:, None] - known).argmin(1)
    for value in given[np.abs(given - known[nearest]) > OFF_FRAME * step]:
        some = ", ".join(f"{x:g}" for x in known[:3]) + f" up to {known[-1]:g}" * (len(known) > 3)
        remedy = "Times count from the initial state, and --steps adds frames." if timed else ""
        raise InputError(FLAG, f"{name} = {value:g}", f"one of {some}", remedy)
    return nearest


def _check_units(session: Session, column: str, units: str) -> None:
    stated = session.given.observed_units.get(column)
    if stated and units and stated != units:
        raise InputError(FLAG, f"{column} in {stated}", f"it in {units}, as the model has it")
