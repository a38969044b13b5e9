"""Derives a signature from the data alone, for training a new model on it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout import evidence
from data_gen.formats.layout.arrangement import FileArrangement, StoredAxis
from data_gen.formats.layout.axes import ambiguous, off_grid
from data_gen.formats.layout.choice import check_no_results, chosen_arrays
from data_gen.formats.layout.clock import Clock, Spacing
from data_gen.formats.layout.dataset import PlannedDataset
from data_gen.formats.layout.grids import new_axis, pass_over, stored_axis
from data_gen.formats.layout.meaning import constant_units, constants, fixed_times
from data_gen.formats.layout.meshes import Meshes
from data_gen.formats.layout.own_solver_habits import habits_of
from data_gen.formats.layout.plan import Course, Plan, UsableRuns
from data_gen.formats.layout.published import starts
from data_gen.formats.layout.roles import is_initial, label_arrays
from data_gen.formats.layout.run_tables import some
from data_gen.formats.layout.views import Timeline, View, Viewer, shared
from data_gen.formats.layout.words import among_kept, unused_words
from data_gen.formats.readers.contents import (
    COMPONENT,
    COORDINATES,
    MAX_COMPONENTS,
    SAMPLE,
    TIME,
    coordinate_label,
    on_mesh,
)
from data_gen.masks import encode_mask
from data_gen.numerics.mesh_geometry.description import CELL
from data_gen.signature import Axis, Rollout, Signature, Variable
from data_gen.units import MAX_LENGTH, step_units
from data_gen.validation import MAX_STEPS, MIN_AXIS

FEW_TRAJECTORIES = 16
ENOUGH_SAMPLES = 32
WINDOW_CELLS = 2**23
"""Trajectories that are too few to hold some out, or larger than this, are cut into windows."""
_RESERVED = ("source", "error_bound", "reason")


def infer(viewer: Viewer) -> PlannedDataset:
    inputs, outputs = chosen_arrays(viewer)
    for name in (name for name in outputs.values() if viewer.contents[name].choices):
        raise FormatError(f"{name}: holds text; expected numbers, as it is an output.")
    views = label_arrays(viewer, [*inputs.values()], [*outputs.values()])
    views = _timed(_histories(viewer, views, {*outputs.values()}), inputs, outputs)
    views = _on_grid_or_listed(viewer, views, {*outputs.values()})
    views = _without_repeated_ends(viewer, views)
    given = {name: shared(views[a]) for name, a in inputs.items() if a not in outputs.values()}
    plan = _plan(viewer, given, {name: views[array] for name, array in outputs.items()})
    usable = UsableRuns(plan)
    for name, view in plan.steady.items():
        if view.stored.choices:
            plan.steady[name] = among_kept(view, usable.kept, viewer.data)
    worded = {name: view for name, view in plan.steady.items() if name in given}
    check_no_results(viewer, given | worded, usable.kept)
    meshes = Meshes(usable) if viewer.contents.has_mesh else None
    fields = _grid_fields(views)
    sizes = zip(fields[0].space, fields[0].grid, strict=True) if fields else ()
    stored = tuple(stored_axis(viewer, label, label, size) for label, size in sizes)
    space = [new_axis(viewer, axis, fields, index) for index, axis in enumerate(stored)]
    times = fixed_times(usable)
    builder = _Builder(usable, _on_times(viewer, space, fields, times), meshes)
    signature = builder.signature([*given], [*outputs])
    arrangement = FileArrangement(stored, plan.clock.units if plan.clock else "")
    unused = [name for name in viewer.contents.candidates() if name not in views]
    spare = viewer.coordinates.nodes.keys() - {*COORDINATES, *(axis.name for axis in space)}
    unused += sorted(spare & viewer.contents.arrays.keys())
    if meshes and meshes.shared and len(usable.kept) > 1 and not plan.courses:
        _check_driven(viewer, given, unused)
    dataset = PlannedDataset(usable, signature, arrangement, unused, meshes)
    dataset.equation = None
    dataset.provenance |= {
        "constants": constants(viewer.contents, unused, usable.kept),
        "constant_units": constant_units(viewer.contents, unused),
        "words": unused_words(viewer.data, views, usable.kept),
        "named_axes": any(viewer.given(view.name) for view in fields),
        "habits": habits_of(plan),
        **times,
        **_conventions(plan, stored, builder.spacing),
    }
    return dataset


def _grid_fields(views: dict[str, View]) -> list[View]:
    return [view for view in views.values() if view.space and not on_mesh(view.labels)]


def _on_times(
    viewer: Viewer, space: list[Axis], fields: list[View], fixed: dict[str, Any]
) -> list[Axis]:
    """A history's line has its times for nodes, so that a mean or an integral is over time.

    It stays unlocated, as later files are held to those times and not to any x.
    """
    times = np.array(fixed.get("times", ())) + fixed.get("first_time", 0.0)
    if [(a.size, a.located) for a in space] != [(len(times), False)] or times[0] > times[-1]:
        return space
    line = StoredAxis(space[0].name, TIME, times, fixed["time_units"])
    return [new_axis(viewer, line, fields, 0).replace(located=False)]


def _check_driven(viewer: Viewer, given: dict[str, View], unused: list[str]) -> None:
    if all(view.name in viewer.contents.tags for view in given.values()):
        others = f" They also hold {some(unused)}." if unused else ""
        raise FormatError(
            "Every run has the same mesh, and no input tells them apart. Give --inputs, or a"
            f" --table of parameters.{others}"
        )


def _conventions(plan: Plan, axes: Sequence[StoredAxis], spacing: Spacing | None) -> dict[str, Any]:
    """What later data for the model is read by, beside its signature."""
    noted = {
        "fill": list(plan.viewer.fill),
        "points": list(plan.viewer.layout.points),
        "cells": plan.viewer.layout.cells,
        "descending": [axis.name for axis in axes if axis.descending],
        "delays": {
            name: timeline.skip for name, timeline in plan.schedules.items() if timeline.skip
        },
        "durations": [spacing.shortest, spacing.longest] if spacing and not spacing.even else [],
    }
    found = {key: value for key, value in noted.items() if value}
    return found | ({"fill": []} if plan.viewer.layout.fill == () else {})


def _histories(viewer: Viewer, views: dict[str, View], outputs: set[str]) -> dict[str, View]:
    """Outputs with no space, such as a probe's, are answered for all of their times at once."""
    probes = all(views[n].samples and views[n].frames and not views[n].space for n in outputs)
    if not probes or views.keys() == outputs:
        return views
    count, fields = viewer.coordinates.length(TIME), any(view.space for view in views.values())
    # The times stand in for a line's nodes, as they do in a table of histories.
    line = count > MAX_COMPONENTS and not fields and "x" not in viewer.coordinates.nodes
    line &= all(views[name].frames == count for name in outputs)
    return {
        name: viewer(name, view.relabelled(TIME, "x").labels)
        if line and view.frames == count
        else view.relabelled(TIME, COMPONENT)
        for name, view in views.items()
    }


def _timed(
    views: dict[str, View], inputs: dict[str, str], outputs: dict[str, str]
) -> dict[str, View]:
    """Keep time axes only if a model can step along them, from one state to the next."""
    frames = min(views[array].frames or 0 for array in outputs.values())
    given = [views[array] for array in inputs.values() if array not in outputs.values()]
    # An input with fewer frames than there are steps is no schedule. It may hold past frames.
    if frames and all((view.frames or frames) >= frames - 1 for view in given):
        return views
    both = set(inputs.values()) & set(outputs.values())
    if both:
        raise FormatError(
            f"{min(both)} is an input and an output, so every output needs a time axis, and any"
            " other input that has one needs a value for each step."
        )
    # Snapshots with no sample axis are themselves the samples.
    role = COMPONENT if any(view.samples for view in views.values()) else SAMPLE
    return {name: view.relabelled(TIME, role) for name, view in views.items()}


def _on_grid_or_listed(
    viewer: Viewer, views: dict[str, View], outputs: set[str]
) -> dict[str, View]:
    """Outputs at nodes in no order are a plain list, if numbers alone drive them."""
    fields = _grid_fields(views)
    space, grid = (fields[0].space, fields[0].grid) if fields else ((), ())
    if len(space) > 3 or min(grid, default=MIN_AXIS) < MIN_AXIS:
        expected = f"1 to 3 space axes of at least {MIN_AXIS} nodes"
        raise InputError(fields[0].name, fields[0].describe(), expected, "Name them with --axes.")
    for name in set(viewer.layout.periodic or ()) - set(space):
        raise InputError("--periodic", repr(name), f"none, or some of {', '.join(space)}")
    if len(space) != 1 or space[0] in viewer.coordinates.nodes:
        return views
    if any(viewer.layout.axes and viewer.given(view.name) for view in fields):
        return views
    others = (name for name in viewer.contents.candidates() if name not in views)
    usual = ("x", "y", "points", "nodes", "coords")
    places = [n for n in others if coordinate_label(n) in usual or (viewer.data.runs and n == "r")]
    placed = any(grid[0] in viewer.contents[name].shape for name in places)
    for view in fields:
        if not placed and not evidence.scattered(view):
            continue
        if not placed and all(field.name in outputs and not field.frames for field in fields):
            return {name: viewer(name, off_grid(each.labels)) for name, each in views.items()}
        why = (
            "seems to hold values at nodes in no order, such as a mesh's. Name their coordinates"
            " with --points. With none, they may be learned as a plain list of values, or as a line"
        )
        raise ambiguous(why, [replace(view, labels=off_grid(view.labels)), view])
    return views


def _without_repeated_ends(viewer: Viewer, views: dict[str, View]) -> dict[str, View]:
    """Along an axis that is said to be periodic, drop a last node that is the first again."""
    fields, nodes = [view for view in views.values() if view.space], viewer.coordinates.nodes
    for label in viewer.layout.periodic or ():
        index = fields[0].space.index(label)
        if len(nodes.get(label, ())) == fields[0].grid[index] and evidence.ends_coincide(
            fields, index
        ):
            nodes[label] = nodes[label][:-1]
            for name, view in views.items():
                sizes = zip(view.stored.shape, view.labels, strict=True)
                shape = tuple(size - (other == label) for size, other in sizes)
                views[name] = replace(view, stored=replace(view.stored, shape=shape))
    return views


def _plan(viewer: Viewer, given: dict[str, View], wanted: dict[str, View]) -> Plan:
    layout = viewer.layout
    for name, view in (*given.items(), *wanted.items()):
        taken = (name in given and name in wanted) or (name in wanted and name in _RESERVED)
        if taken or not name or "/" in name or name[0] in ".~":
            remedy = f"Rename it, as in NAME={view.name}."
            raise InputError(name, "a name that is taken", "another", remedy)
    declared = {name for name, view in (given | wanted).items() if view.name in layout.gaps}
    plan = Plan(viewer, outputs=set(wanted), steps=layout.steps, with_gaps=declared)
    if not all(view.frames for view in wanted.values()):
        if layout.start or layout.steps:
            raise InputError("--start, --steps", "data with no time axis", "trajectories")
        plan.steady = given | wanted
        return plan
    plan.courses = _courses(viewer, given, wanted)
    timeline = plan.courses[0].timeline
    if any(len(course.timeline) != len(timeline) for course in plan.courses):
        found = ", ".join(f"{len(course.timeline)} of {course.output}" for course in plan.courses)
        raise InputError("--outputs", f"states in time: {found}", "the same number of each")
    for name, view in given.items():
        if view.frames:
            spare = view.frames - len(timeline) + 1
            if spare > 2:
                # It may have been logged more often than the frames were saved.
                expected = f"one for each of {len(timeline) - 1} steps"
                remedy = "Average it over each step, or cut it to the runs' length."
                raise InputError(view.name, f"{view.frames} values in time", expected, remedy)
            delay = evidence.schedule_delay(view, timeline, spare) if spare > 0 else 0
            plan.schedules[name] = Timeline(view, skip=delay)
        elif all(name != course.state for course in plan.courses):
            plan.steady[name] = view
    plan.clock = Clock.of(viewer, timeline.later.frames, len(timeline))
    unused = set(viewer.contents.candidates()) - {view.name for view in plan.views}
    for name in unused if plan.clock is None else ():
        if coordinate_label(name) == TIME and timeline.later.frames in viewer.contents[name].shape:
            expected = "each to be later than the last"
            raise InputError(name, "times that repeat or go back", expected, pass_over(name))
    return plan


def _courses(viewer: Viewer, given: dict[str, View], wanted: dict[str, View]) -> list[Course]:
    """Each output starts from the input that is its initial state, or else from its frame 0."""
    courses, free = [], dict(given)
    for name, view in wanted.items():
        spoken_for = [n for n in free for other in wanted if other != name and starts(n, other)]
        leading = [
            n for n, v in free.items() if n not in spoken_for and is_initial(viewer, v, view)
        ]
        leading.sort(key=lambda other: not starts(other, name))
        if leading:
            initial = free.pop(leading[0])
            timeline = Timeline(view, initial, skip=int(evidence.repeats(initial, view)))
            courses.append(Course(leading[0], name, timeline))
        else:
            state = f"{name}_initial" if f"{name}0" in given | wanted else f"{name}0"
            courses.append(Course(state, name, Timeline(view)))
    return courses


class _Builder:
    def __init__(self, usable: UsableRuns, space: list[Axis], meshes: Meshes | None) -> None:
        self.meshes = meshes
        self.usable, self.plan, self.axes = usable, usable.plan, space
        plan = self.plan
        last = plan.steps and plan.start + plan.steps
        self.spacing = plan.clock.spacing(usable.kept, plan.start, last) if plan.clock else None

    def signature(self, given: list[str], wanted: list[str]) -> Signature:
        plan = self.plan
        rollout = self._rollout({*given, *wanted}) if plan.courses else None
        inputs, outputs = list[Variable](), list[Variable]()
        if self.meshes:
            axes, geometry = self.meshes.parts()
            self.axes += axes
            inputs += geometry
        for course in plan.courses:
            first = course.timeline.initial or course.timeline.later
            inputs.append(self._variable(course.state, first, like=course.output))
            outputs.append(self._variable(course.output, course.timeline.later, timed=True))
        for name in dict.fromkeys([*given, *plan.schedules, *wanted]):
            if name in plan.schedules:
                inputs.append(self._variable(name, plan.schedules[name].later, timed=True))
            elif name in plan.steady:
                (outputs if name in wanted else inputs).append(
                    self._variable(name, plan.steady[name])
                )
        return Signature(
            axes=tuple(self.axes), inputs=tuple(inputs), outputs=tuple(outputs), rollout=rollout
        )

    def _rollout(self, taken: set[str]) -> Rollout:
        plan, spacing, durations = self.plan, self.spacing, None
        steps = self.usable.steps[self.usable.kept]
        self.axes.insert(0, Axis(name="steps", kind="steps", size=_window(steps, plan.step_cells)))
        units = step_units(plan.clock.units) if plan.clock else ""
        if plan.clock and spacing and not spacing.even:
            durations = next(
                name for name in ("dt", "duration", "step_length") if name not in taken
            )
            view = plan.clock.durations(1.0)
            plan.schedules[durations] = Timeline(
                replace(view, stored=replace(view.stored, units=units))
            )
        return Rollout(
            state=tuple((course.state, course.output) for course in plan.courses),
            forcing=tuple(plan.schedules),
            interval=spacing.mean if spacing else 1.0,
            units=units,
            timed=spacing is not None,
            durations=durations,
        )

    def _variable(self, name: str, view: View, timed: bool = False, like: str = "") -> Variable:
        """`like` names the trajectory whose component axes an initial state shares."""
        if view.stored.choices:
            return Variable(name=name, dtype="int64", choices=view.stored.choices)
        names = [f"{like or name}_component{i or ''}" for i in range(len(view.components))]
        for axis, size in zip(names, view.components, strict=True):
            if all(axis != known.name for known in self.axes):
                self.axes.append(Axis(name=axis, kind="component", size=size))
        gaps = self.usable.gaps.get(name)
        # A mask is of the file's own values, which on such a mesh are not the model's.
        recut = self.meshes and (self.meshes.ragged or view.space == (CELL,))
        mask = gaps.mask if gaps and not recut else None
        # A uniform state cannot say where gaps that vary are.
        level = self.usable.levels.get(name) if not gaps or mask is not None else None
        return Variable(
            name=name,
            axes=(*("steps",) * timed, *names, *view.space),
            units=view.stored.units[:MAX_LENGTH],
            default=level,
            gaps=gaps is not None,
            mask=None if mask is None else encode_mask(mask),
        )


def _window(steps: np.ndarray, cells: int) -> int:
    """The most steps in one sample."""
    frames = int(steps.max())
    longest = min(frames, MAX_STEPS, WINDOW_CELLS // cells)
    if len(steps) < FEW_TRAJECTORIES:
        longest = min(longest, int(steps.sum()) // ENOUGH_SAMPLES)
    if longest >= frames:
        return frames
    # Frames after the last whole window make a shorter one, so prefer a length that leaves none.
    return max(range(max(1, longest // 2), max(1, longest) + 1), key=lambda n: (not frames % n, n))
