"""From a user's files to records. The formats, folders and flags are those of every command."""

import itertools
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from data_gen.equations.terms.system import Control
from data_gen.errors import FormatError, InputError, LimitError
from data_gen.formats import Layout
from data_gen.formats.layout.axes import ambiguous
from data_gen.formats.layout.gathering import Gathered, gather
from data_gen.formats.layout.grids import new_axis, stored_axis
from data_gen.formats.layout.meaning import is_bookkeeping
from data_gen.formats.layout.options import Request, renames
from data_gen.formats.layout.preparing import prepare
from data_gen.formats.layout.views import View, Viewer
from data_gen.formats.readers.contents import COMPONENT, SAMPLE, SINGLE, SPACE_NAMES, is_space
from data_gen.formats.readers.contents import TIME as TIME_LABEL
from data_gen.formats.readers.csv_grids import axis_of
from data_gen.formats.readers.storage import reading
from data_gen.signature import Array, Axis
from data_gen.units import step_units
from models.workflows.discover.assembling import MIN_NODES, Table, assembled
from models.workflows.discover.boundaries import wrapping
from models.workflows.discover.records import TIME, Records, Scattered

MAX_VALUES = 2**25


@dataclass(frozen=True)
class Source:
    measurements: Records | Scattered
    title: str
    files: list[Path]
    arrays: list[str]
    """The names of all that the data holds."""
    lines: list[str]
    """How it was understood."""


def read(paths: Sequence[Path], layout: Layout, scattered: bool = False) -> Source:
    """`scattered` says that columns x and y are places, where they could also be unknowns."""
    with ExitStack() as resources:
        data = gather(paths, Request(layout, None, False), resources)
        with reading(data.title):
            for run, fault in data.faults.items():
                raise FormatError(f"{data.runs[run].name}: {fault}.")
            clock = _time_column(data, layout)
            viewer = prepare(data, Request(layout, None, False))
            views = _views(viewer, clock)
            table = _table(viewer, views, clock)
            lines = [view.describe() for view in views.values()]
            names = [*data.contents.arrays, *data.contents.attributes]
            found = assembled(table, scattered)
            if isinstance(found, Records) and layout.periodic is None:
                found = replace(found, guessed=tuple(sorted(found.nodes.keys() - found.closed)))
            return Source(found, data.title, list(data.files()), names, lines)


def _time_column(data: Gathered, layout: Layout) -> str | None:
    """The time's name, if the data is a log. Its columns x, y and z are then no grid's axes."""
    contents = data.contents
    named = renames(layout.inputs).get(TIME)
    timed = [name for name in contents.arrays if axis_of(name) == TIME_LABEL]
    clock = named or next(iter(timed), None)
    if clock is None:
        return None
    columns = [n for n, stored in contents.arrays.items() if stored.size == contents[clock].size]
    is_log = all(stored.size <= contents[clock].size for stored in contents.arrays.values())
    if not (is_log or named):
        return None
    contents.outputs = tuple(columns if is_log else [clock])
    contents.auxiliary -= set(contents.outputs)
    return clock


def _views(viewer: Viewer, clock: str | None) -> dict[str, View]:
    """Of the arrays that take part, by the names that they are to have."""
    contents, layout = viewer.contents, viewer.layout
    lengths = {label: len(nodes) for label, nodes in viewer.coordinates.nodes.items()}
    if clock:
        lengths[TIME_LABEL] = max(contents[clock].shape[bool(viewer.data.runs) :], default=1)
    if TIME_LABEL not in lengths and not (contents.signature and contents.signature.stepping):
        raise FormatError(
            f"No times were found among {contents.listing()}. Name them t or time, or say which"
            " they are with --inputs t=NAME."
        )
    asked = renames(layout.outputs) | renames(layout.inputs)
    rest = [n for n in contents.candidates() if n not in asked.values() and not is_bookkeeping(n)]
    if layout.outputs:
        rest = [name for name in rest if name == clock or (clock and name in SPACE_NAMES)]
    views = {}
    for name, array in (asked | {name: name for name in rest}).items():
        labels = viewer.given(array) or _labels(viewer, array, lengths)
        view = labels and viewer(array, labels)
        varies = view and (view.frames or (view.samples and not view.frame_shape))
        if view and (varies or name in asked):
            views[TIME if array == clock else name] = view
        elif name in asked:
            expected = (
                f"an axis of {lengths.get(TIME_LABEL)} times, and a coordinate for each in space"
            )
            raise InputError(array, f"shape {list(contents[array].shape)}", expected)
    if not any(view.frames for name, view in views.items() if name != TIME):
        raise FormatError(f"Nothing among {contents.listing()} has a value for each time.")
    return views


def _labels(viewer: Viewer, name: str, lengths: dict[str, int]) -> tuple[str, ...] | None:
    """Axes are told by their sizes. What is left over lists runs if it leads, or components."""
    shape, stacked = viewer.contents[name].shape, bool(viewer.data.runs)
    long = [axis for axis in range(stacked, len(shape)) if shape[axis] > 1]
    space = [
        la for la in dict.fromkeys([*viewer.coordinates.order, *sorted(lengths)]) if is_space(la)
    ]
    options: dict[int, tuple[str, ...]] = {}
    for wanted in ([TIME_LABEL, *space], [TIME_LABEL], space, []):
        for axes in itertools.permutations(long, len(wanted)):
            if all(shape[a] == lengths.get(la) for a, la in zip(axes, wanted, strict=True)):
                roles = dict(zip(axes, wanted, strict=True)) | ({0: SAMPLE} if stacked else {})
                left = [axis for axis in long if axis not in roles]
                if (
                    left
                    and left[0] == 0
                    and not stacked
                    and _lists_runs(viewer, shape, left, space)
                ):
                    roles[left.pop(0)] = SAMPLE
                if len(left) > 1 or (left and TIME_LABEL not in wanted):
                    continue
                roles |= dict.fromkeys(left, COMPONENT)
                labels = tuple(roles.get(axis, SINGLE) for axis in range(len(shape)))
                options.setdefault(labels.index(TIME_LABEL) if TIME_LABEL in labels else -1, labels)
        if len(options) > 1:
            views = [viewer(name, labels) for labels in options.values()]
            raise ambiguous("has several axes as long as the times", views)
        if options:
            return next(iter(options.values()))
    return None


def _lists_runs(viewer: Viewer, shape: Sequence[int], left: list[int], space: list[str]) -> bool:
    arrays = (viewer.contents[name] for name in viewer.contents.candidates())
    alike = sum(stored.shape[:1] == (shape[0],) for stored in arrays)
    return bool(space) or len(left) > 1 or alike > 1


def _table(viewer: Viewer, views: dict[str, View], clock: str | None) -> Table:
    layout, coordinates = viewer.layout, viewer.coordinates
    lead = max((view for view in views.values() if view.frames), key=lambda view: len(view.space))
    count = max(view.samples or 1 for view in views.values())
    first = min(layout.start or 0, (lead.frames or 1) - 1)
    frames = min((lead.frames or 1) - first, layout.steps + 1 if layout.steps else math.inf)
    span = (0, count, first, int(frames))
    size = sum(count * span[3] * math.prod(view.frame_shape) for view in views.values())
    if size > MAX_VALUES:
        remedy = "Give fewer runs, or fewer frames with --start and --steps."
        raise LimitError("DATA", f"{size:,} values", f"at most {MAX_VALUES:,}", remedy)
    given = renames(layout.inputs)
    values, units, controls = {}, {}, []
    groups: dict[str, tuple[str, ...]] = {}
    for name, view in views.items():
        if view.samples not in (None, count) or view.frames not in (None, lead.frames):
            raise InputError(name, view.describe(), f"the runs and times of {lead.describe()}")
        parts = dict(_parts(name, view, span, len(lead.space)))
        groups |= {name: tuple(parts)} if len(parts) > 1 else {}
        for part, array in parts.items():
            values[part], units[part] = array, view.stored.units
            if part != TIME and (name in given or not view.frames or view.space != lead.space):
                timed, spatial = bool(view.frames), bool(view.space)
                controls.append(Control(name=part, units=units[part], timed=timed, spatial=spatial))
    if clock:
        times = values.pop(TIME).reshape(count, -1)
    elif coordinates.times is not None:
        stored = coordinates.times
        times = View(TIME, stored, stored.labels or (), (), viewer.turned).read(*span)
        units[TIME] = coordinates.units.get(TIME_LABEL, "")
    else:
        assert viewer.contents.signature and viewer.contents.signature.rollout
        rollout = viewer.contents.signature.rollout
        times, units[TIME] = (
            np.tile(rollout.interval * np.arange(frames), (count, 1)),
            rollout.units,
        )
    units[TIME] = step_units(units[TIME])
    fields = [x for name, x in values.items() if name not in {c.name for c in controls}]
    axes, closed = _axes(viewer, lead, fields)
    return Table(times.astype(np.float64), values, units, tuple(controls), axes, closed, groups)


def _parts(
    name: str, view: View, span: tuple[int, int, int, int], dimensions: int
) -> Iterator[tuple[str, Array]]:
    """Each component, as [run, time, *grid]."""
    grid = view.grid or (1,) * dimensions
    values = view.read(*span).astype(np.float64).reshape(span[1], span[3], -1, *grid)
    names = [f"{name}_{i + 1}" for i in range(values.shape[2])]
    if view.stored.dtype.kind == "c":
        real, imaginary = values[:, :, ::2], values[:, :, 1::2]
        # A real field that went through a Fourier transform is often saved as complex.
        if np.nanmax(np.abs(imaginary)) < 1e-3 * np.nanmax(np.abs(real)):
            values, names = real, names[: real.shape[2]]
        elif len(names) == 2:
            names = [f"{name}_re", f"{name}_im"]
    return zip(names if len(names) > 1 else [name], np.moveaxis(values, 2, 0), strict=True)


def _axes(
    viewer: Viewer, lead: View, fields: list[Array]
) -> tuple[tuple[Axis, ...], tuple[str, ...]]:
    if len(lead.space) > 2:
        raise InputError(lead.name, "a field in 3D", "one in 1D or 2D")
    layout, signature = viewer.layout, viewer.contents.signature
    if signature and signature.grid == lead.grid:
        return signature.space, ()
    for name in set(layout.periodic or ()) - set(lead.space):
        raise InputError("--periodic", repr(name), f"one of {', '.join([*lead.space, 'none'])}")
    whole = [x[0][np.isfinite(x[0]).reshape(x.shape[1], -1).all(1)] for x in fields]
    axes, closed = [], []
    for index, (label, size) in enumerate(zip(lead.space, lead.grid, strict=True)):
        stored = stored_axis(viewer, label, label, size)
        if stored.nodes is None:
            raise FormatError(
                f"{lead.name}: has no coordinates along {label}. Add an array {label}."
            )
        axis = new_axis(_with_periodic(viewer, ()), stored, [lead], index)
        lines = [np.moveaxis(x, index + 1, -1) for x in whole if len(x)]
        kind = wrapping(axis.nodes(), lines) if lines and size >= MIN_NODES else "bounded"
        if layout.periodic is not None:
            kind = (
                "bounded"
                if label not in layout.periodic
                else "closed"
                if kind == "closed"
                else "periodic"
            )
        if kind == "periodic":
            axis = new_axis(_with_periodic(viewer, (label,)), stored, [lead], index)
        if kind != "bounded" and axis.positions:
            raise InputError("--periodic", f"{label}, whose nodes are uneven", "an even axis")
        axes.append(axis)
        closed += [label] * (kind == "closed")
    return tuple(axes), tuple(closed)


def _with_periodic(viewer: Viewer, names: tuple[str, ...]) -> Viewer:
    """The readers' own test for wrapping sees no seam in noise, so they are told."""
    return Viewer(
        viewer.data, viewer.coordinates, viewer.layout.replace(periodic=names), viewer.fill
    )
