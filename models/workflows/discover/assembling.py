"""Makes records of arrays as they were logged: with gaps, repeats and rounded times."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from data_gen.equations.terms.system import Control
from data_gen.errors import InputError
from data_gen.formats.layout.grids import EVEN
from data_gen.formats.readers.contents import SPACE_NAMES
from data_gen.signature import Array, Arrays, Axis
from models.workflows.discover.records import TIME, Records, Run, Scattered

MIN_FRAMES, MIN_NODES = 12, 12
PAUSE = 12
"""A run is cut where it goes unrecorded for this many of its usual steps."""


@dataclass(frozen=True)
class Table:
    times: Array
    """[run, time]"""
    values: Arrays
    """[run, time, *grid], with NaN where there is none."""
    units: Mapping[str, str]
    controls: tuple[Control, ...]
    axes: tuple[Axis, ...]
    closed: tuple[str, ...]
    groups: Mapping[str, tuple[str, ...]]


def assembled(table: Table, scattered: bool) -> Records | Scattered:
    for name, array in table.values.items():
        if np.isinf(array).any() or np.isnan(array).all():
            raise InputError(name, "infinite values, or none at all", "numbers, with NaN for gaps")
    if _are_readings(table, scattered):
        return _readings(table)
    controls = {control.name: control for control in table.controls}
    values = {}
    for name, array in table.values.items():
        steady = not np.any(np.fmax.reduce(array, 1) > np.fmin.reduce(array, 1))
        # What never changes at all cannot be told from a coefficient.
        if np.nanmax(array) == np.nanmin(array):
            controls.pop(name, None)
            continue
        if steady:
            units, spatial = table.units[name], array[0, 0].size > 1
            controls[name] = Control(name=name, units=units, timed=False, spatial=spatial)
        elif name not in controls and len(table.values) > 1 and _is_switched(array):
            controls[name] = Control(name=name, units=table.units[name], spatial=bool(table.axes))
        for index in (i for i, axis in enumerate(table.axes) if axis.name in table.closed):
            array = array.take(range(max(array.shape[index + 2] - 1, 1)), index + 2)
        values[name] = array
    unknowns = tuple(name for name in values if name not in controls)
    if not unknowns:
        raise InputError("DATA", "only inputs, or values that never change", "something to explain")
    runs = [
        piece
        for index, times in enumerate(table.times)
        for piece in _pieces(times, {name: x[index] for name, x in values.items()}, index)
    ]
    if not runs:
        expected = f"a run of at least {MIN_FRAMES} whole frames at different times"
        raise InputError("DATA", "only shorter runs", expected)
    return Records(
        runs,
        unknowns,
        tuple(controls.values()),
        table.axes,
        table.closed,
        table.units,
        table.units[TIME],
        groups=table.groups,
    )


def _is_switched(values: Array) -> bool:
    """Flat but for large jumps, as no solution is. A coarse sensor's steps are small."""
    jumps = np.abs(np.diff(values, axis=1))
    jumps, span = jumps[np.isfinite(jumps)], np.nanmax(values) - np.nanmin(values)
    return bool(0.5 < (jumps == 0).mean() < 1 and np.median(jumps[jumps > 0]) > 0.1 * span)


def _are_readings(table: Table, scattered: bool) -> bool:
    if table.axes:
        gaps = [np.isnan(x).reshape(*x.shape[:2], -1) for x in table.values.values()]
        holed = max((gap.any(2) & ~gap.all(2)).mean() for gap in gaps) > 0.1
        return scattered or holed or min(axis.size for axis in table.axes) < MIN_NODES
    if "x" not in table.values or table.values.keys() <= set(SPACE_NAMES):
        return False
    steps, places = np.diff(table.times[0]), table.values["x"][0]
    # A state that evolves does not jump about, and has one value at a time.
    jumps = np.nanmean(np.diff(places) ** 2) > np.nanvar(places)
    return scattered or bool(jumps) or bool((steps <= 0).mean() > 0.2)


def _readings(table: Table) -> Scattered:
    values, units = dict(table.values), dict(table.units)
    if table.axes and len(table.times) > 1:
        raise InputError("DATA", f"{len(table.times)} runs of scattered readings", "one run")
    for control in table.controls:
        if control.name not in SPACE_NAMES:
            raise InputError("--inputs", control.name, "no inputs beside scattered readings")
    if table.axes:
        mesh = np.meshgrid(table.times[0], *(axis.nodes() for axis in table.axes), indexing="ij")
        places = dict(zip([TIME, *(axis.name for axis in table.axes)], mesh, strict=True))
        units |= {axis.name: axis.units for axis in table.axes}
    else:
        places = {TIME: table.times} | {n: values.pop(n) for n in SPACE_NAMES if n in values}
    whole = np.all([np.isfinite(x).ravel() for x in (places | values).values()], 0)
    places, values = ({n: x.ravel()[whole] for n, x in group.items()} for group in (places, values))
    return Scattered(_varying(places), _varying(values), units)


def _varying(arrays: Arrays) -> Arrays:
    return {name: x for name, x in arrays.items() if x.size and np.ptp(x)}


def _pieces(times: Array, values: Arrays, origin: int) -> Iterator[Run]:
    """A time that is logged twice counts once. Where the clock starts again, so does a run."""
    flat = (np.isfinite(x).reshape(len(x), -1).all(1) for x in values.values())
    kept = np.flatnonzero(np.all([np.isfinite(times), *flat], 0))
    if (np.diff(times[kept]) < 0).mean(dtype=float) > 0.1 if len(kept) > 1 else False:
        kept = kept[np.argsort(times[kept], kind="stable")]
    kept = kept[np.diff(times[kept], prepend=np.nan) != 0]
    if len(kept) < MIN_FRAMES:
        return
    steps = np.diff(times[kept])
    # Steps that grow steadily, as an adaptive solver's do, are no pause.
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(np.abs(steps), 5, "reflect"), 11)
    cuts = np.flatnonzero((steps < 0) | (steps > PAUSE * np.quantile(nearby, 0.7, axis=1))) + 1
    for frames in np.split(kept, cuts):
        if len(frames) >= MIN_FRAMES:
            elapsed = times[frames] - times[frames[0]]
            even = np.linspace(0, elapsed[-1], len(frames))
            rounded = np.abs(elapsed - even).max() <= EVEN * even[1]
            yield Run(
                even if rounded else elapsed, {n: x[frames] for n, x in values.items()}, origin
            )
