"""Finds a trained model's variables in the data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout import evidence
from data_gen.formats.layout.arrangement import FileArrangement, StoredAxis
from data_gen.formats.layout.axes import narrowed, off_grid, on_coordinates, readings, time_tests
from data_gen.formats.layout.clock import Clock
from data_gen.formats.layout.dataset import PlannedDataset
from data_gen.formats.layout.grids import file_axis, stored_axis
from data_gen.formats.layout.meaning import (
    UNITS,
    ModelNeeds,
    answered_times,
    check_spacing,
    check_times,
    unused_arrays,
)
from data_gen.formats.layout.meshes import Meshes
from data_gen.formats.layout.pairing import paired_arrays
from data_gen.formats.layout.plan import Course, Plan, UsableRuns
from data_gen.formats.layout.views import Timeline, View, Viewer, shared
from data_gen.formats.readers.contents import COMPONENT, SAMPLE, TIME, Labels, in_memory, is_space
from data_gen.numerics.mesh_geometry.description import (
    CELL,
    CELLS,
    NODE,
    POINTS,
    has_mesh,
    has_nodes,
)
from data_gen.signature import Axis, Signature, Variable
from data_gen.units import conversion
from data_gen.validation import MAX_CELLS, MAX_STEPS, MIN_AXIS

_SHORT_NAMES = {"latitude": "lat", "longitude": "lon"}


def match(viewer: Viewer, model: ModelNeeds, with_outputs: bool) -> PlannedDataset:
    meshed = has_nodes(model.signature)
    if meshed != viewer.contents.has_mesh:
        got = f"a file with {viewer.contents.listing()}"
        if has_mesh(model.signature):
            raise InputError(POINTS, got, "a mesh", "Name its coordinates with --points.")
        if meshed:
            raise InputError(CELLS, got, "a graph", "Name its edges with --cells.")
        del viewer.contents.arrays[POINTS]
    rest = model.signature.without((POINTS, CELLS) if meshed else ())
    matcher = _Matcher(viewer, replace(model, signature=rest), with_outputs)
    plan = matcher.find()
    usable = UsableRuns(
        plan, sound=viewer.contents.signature is not None and not viewer.data.faults
    )
    if plan.clock and model.signature.rollout:
        last = plan.steps and plan.start + plan.history + plan.steps - 1
        check_spacing(model, plan.clock.spacing(usable.kept, plan.start, last), plan.clock.units)
    stored, axes = matcher.space()
    meshes = Meshes(usable, model.signature) if meshed else None
    if meshes and "extents" in model.trained_on and UNITS not in viewer.layout.ignore:
        meshes.check_extents(*model.trained_on["extents"])
    sizes = matcher.sizes | (meshes.largest if meshes else {})
    signature = model.signature.resized(sizes | _steps(usable, model.signature))
    signature = model.signature.on_axes([*signature.axes, *axes])
    used = set(matcher.arrays.values())
    check_times(usable, model)
    unused = unused_arrays(viewer, usable.kept, usable.count, model, used, matcher.defaults)
    if not with_outputs:
        signature = signature.replace(outputs=())
    units = plan.clock.units if plan.clock else ""
    arrangement = FileArrangement(stored, units, answered_times(viewer, model))
    return PlannedDataset(usable, signature, arrangement, unused, meshes)


def _steps(usable: UsableRuns, signature: Signature) -> dict[str, int]:
    """The steps of the longest run, or as many of them as one batch can hold."""
    plan = usable.plan
    scheduled = any(timeline.later.frames for timeline in plan.schedules.values())
    if not (plan.steps or scheduled or (plan.courses and plan.with_outputs)):
        return {}
    steps = int(usable.steps[usable.kept].max())
    if plan.with_outputs:
        steps = min(steps, MAX_STEPS, max(1, MAX_CELLS // 4 // plan.step_cells))
    return {axis.name: steps for axis in signature.axes if axis.kind == "steps"}


class _Matcher:
    def __init__(self, viewer: Viewer, model: ModelNeeds, with_outputs: bool) -> None:
        self.viewer, self.contents, self.layout = viewer, viewer.contents, viewer.layout
        self.model, self.signature = model, model.signature
        self.arrays = paired_arrays(viewer, self.signature)
        self.sizes: dict[str, int] = {}
        for name, along in ((POINTS, NODE), (CELLS, CELL)) if self.contents.has_mesh else ():
            if (stored := self.contents.arrays.get(name)) and (size := stored.along(along)):
                self.sizes[along] = size
        self.defaults: list[str] = []
        self.field: View | None = None
        """The first that is found, which shows how the file's space axes lie."""
        self.names = tuple(self._label(axis) for axis in self.signature.space)
        for axis, label in zip(self.signature.space, self.names, strict=True):
            if axis.start > axis.stop and label in viewer.coordinates.nodes:
                viewer.turned ^= {label}  # Format 1 kept a descending axis as it was.
        outputs = {variable.name for variable in self.signature.outputs}
        self.plan = Plan(viewer, with_outputs, outputs=outputs, steps=self.layout.steps)
        self.plan.with_gaps = {v.name for v in self.signature.variables if v.gaps and not v.mask}

    def _label(self, axis: Axis) -> str:
        """The file's name for one of the model's space axes."""
        short = _SHORT_NAMES.get(axis.name, axis.name)
        listed = self.viewer.coordinates.nodes
        return next((la for la in listed if _SHORT_NAMES.get(la, la) == short), axis.name)

    def find(self) -> Plan:
        signature, plan, rollout = self.signature, self.plan, self.signature.rollout
        if self.layout.steps and not signature.stepping:
            expected = "none, as this model does not step in time"
            raise InputError("--steps", str(self.layout.steps), expected)
        variables = {variable.name: variable for variable in signature.variables}
        plan.history = rollout.history if rollout else 1
        for state, output in rollout.state if rollout else ():
            self._course(variables[state], variables[output])
        durations = rollout.durations if rollout else None
        for name in signature.forcing:
            if name != durations:
                self._schedule(variables[name])
        if rollout:
            self._clock(variables[durations] if durations else None)
        if plan.start and not plan.courses:
            raise InputError("--start", str(plan.start), "none, as no trajectory is read")
        found = {*plan.schedules, *(n for c in plan.courses for n in (c.state, c.output))}
        rest = signature.variables if plan.with_outputs else signature.inputs
        # A default takes the size that the others set.
        for variable in sorted(rest, key=lambda variable: variable.name not in self.arrays):
            if variable.name not in found:
                plan.steady[variable.name] = self._steady(variable)
        return plan

    def _course(self, state: Variable, output: Variable) -> None:
        """Cut a state and what follows from a trajectory, unless each is an array of its own."""
        plan, signature = self.plan, self.signature
        given = state.name in self.arrays
        if given and not (signature.stepping and (plan.with_outputs or plan.start)):
            return
        if output.name not in self.arrays and not (plan.with_outputs or plan.start):
            return
        initial = None
        if given:
            initial = self._view(state, timed=False)
            initial = initial.relabelled(COMPONENT, TIME) if plan.history > 1 else initial
        if not signature.stepping:
            plan.steps = signature.axis(output.axes[0]).size
            output = output.replace(axes=output.axes[1:])
        if plan.history > 1 and not given:
            # The trajectory's own initial state comes before every frame that is used.
            self.contents.auxiliary.update(
                (f"{self.arrays.get(output.name)}0", *self.contents.initial.values())
            )
        if not (given or plan.with_outputs or plan.start) and self._is_state(state, output):
            name = self.arrays[output.name]
            got = f"shape {list(self.contents[name].shape)}, with no axis for time"
            remedy = f"If it is the initial state, give --inputs {state.name}={name}."
            raise InputError(name, got, f"a trajectory, or an array {state.name}", remedy)
        later = self._view(output, timed=True)
        repeated = initial is not None and evidence.repeats(initial, later)
        timeline = Timeline(later, initial, skip=plan.history if repeated else 0)
        plan.courses.append(Course(state.name, output.name, timeline))

    def _is_state(self, state: Variable, output: Variable) -> bool:
        """Whether the array that is named as a trajectory can only be its initial state."""
        try:
            alone = self._reading(state.replace(name=output.name), timed=False)
        except (InputError, FormatError):
            return False
        try:
            later = self._reading(output, timed=True)
        except InputError:
            return True
        # As one run's frames, it would not go with a number for each of several samples.
        numbers = (self.arrays.get(v.name) for v in self.signature.inputs if not v.axes)
        counts = {self.contents[name].size for name in numbers if name} - {1}
        return not later.samples and alone.samples in counts

    def _schedule(self, variable: Variable) -> None:
        plan, name = self.plan, self.arrays.get(variable.name, "")
        if name in self.contents.supplied or (not name and not variable.required):
            plan.schedules[variable.name] = Timeline(self._steady(variable))
            return
        view, skip = self._view(variable, timed=True), 0
        if plan.courses:
            timeline = plan.courses[0].timeline
            spare = (view.frames or 0) - (len(timeline) - plan.history)
            delay = self.model.trained_on.get("delays", {}).get(variable.name, 0)
            # A schedule beside a whole trajectory also covers the steps within its history.
            skip = min(max(0, spare), delay + (0 if timeline.initial else plan.history - 1))
        plan.schedules[variable.name] = Timeline(view, skip=skip)

    def _clock(self, durations: Variable | None) -> None:
        plan = self.plan
        if plan.courses:
            timeline = plan.courses[0].timeline
            plan.clock = Clock.of(self.viewer, timeline.later.frames, len(timeline))
        else:
            steps = max(
                (timeline.later.frames or 0 for timeline in plan.schedules.values()), default=0
            )
            plan.clock = Clock.of(self.viewer, None, self._stored_frames() or steps + 1)
        if durations is None:
            return
        if durations.name in self.arrays or plan.clock is None or len(plan.clock) < 2:
            self._schedule(durations)
            return
        view = plan.clock.durations(conversion(plan.clock.units, durations.units) or 1.0)
        plan.schedules[durations.name] = Timeline(view, skip=plan.history - 1)

    def _stored_frames(self) -> int | None:
        """The states of a trajectory that lies, unread, beside its initial state."""
        variables = {variable.name: variable for variable in self.signature.variables}
        for state, output in self.signature.state.items():
            with suppress(InputError, FormatError):
                later = self._reading(variables[output], timed=True)
                repeated = evidence.repeats(self._reading(variables[state], timed=False), later)
                return (later.frames or 0) + (not repeated)
        return None

    def _steady(self, variable: Variable) -> View:
        name = self.arrays.get(variable.name)
        if name is None and not variable.required:
            self.defaults.append(variable.name)
            name = self.arrays[variable.name] = f"the default {variable.name}"
            self.contents.supplied[name] = in_memory(variable.default_value())
        if name in self.contents.supplied and variable.axes and not variable.domain:
            # One number stands for every node, component and step.
            self.space()
            axes = [
                axis for axis in map(self.signature.axis, variable.axes) if axis.kind != "steps"
            ]
            shape = [self.sizes.get(axis.name, axis.size) for axis in axes]
            labels = tuple(axis.name if _is_place(axis) else COMPONENT for axis in axes)
            stored = in_memory(np.broadcast_to(self.contents[name].whole(), shape))
            return View(name, stored, labels, tuple(filter(is_space, labels)))
        return self._view(variable, timed=False)

    def _view(self, variable: Variable, timed: bool) -> View:
        view = self._reading(variable, timed)
        axes = [axis for axis in map(self.signature.axis, variable.axes) if axis.kind != "steps"]
        for axis, size in zip(axes, view.frame_shape, strict=True):
            if self.sizes.setdefault(axis.name, size) != size:
                expected = f"{self.sizes[axis.name]} along {axis.name}, like the other arrays"
                raise InputError(variable.name, f"shape {list(view.stored.shape)}", expected)
        if view.space and self.signature.space and self.field is None:
            self.field = view
        scale = (
            1.0 if UNITS in self.layout.ignore else conversion(view.stored.units, variable.units)
        )
        if scale is None:
            remedy = f"Convert it or, if these are the same, give --ignore {UNITS}."
            raise InputError(variable.name, f"units of {view.stored.units}", variable.units, remedy)
        return replace(shared(view), scale=scale)

    def _reading(self, variable: Variable, timed: bool) -> View:
        if variable.name not in self.arrays:
            raise self._missing(variable)
        viewer, name = self.viewer, self.arrays[variable.name]
        stored, given = self.contents[name], viewer.given(name)
        axes = [axis for axis in map(self.signature.axis, variable.axes) if axis.kind != "steps"]
        space = [axis for axis in axes if _is_place(axis)]
        if stored.dtype.kind == "c" and not any(axis.kind == "component" for axis in axes):
            raise InputError(variable.name, "complex numbers", "real numbers")
        line = len(space) == 1 and space[0].kind == "space" and not space[0].located
        if given and line and "times" in self.model.trained_on and not any(map(is_space, given)):
            # The model's line is a history.
            given = tuple(self.names[0] if label == TIME else label for label in given)
        if given:
            options = [self._given(name, given if space else off_grid(given), timed)]
        else:
            plain = readings(viewer, name, len(space), self.names)
            options = [self._oriented(name, view.labels) for view in plain]
        options = [view for view in options if _fits(view, axes, timed)]
        if not options:
            wanted = [str(axis.size) if axis.kind == "component" else axis.name for axis in axes]
            expected = f"[{', '.join(['samples', *['steps'] * timed, *wanted])}], or one sample"
            got = f"shape {list(stored.shape)}" + (f" as [{', '.join(given)}]" if given else "")
            raise InputError(variable.name, got, expected, "--axes names a file's axes.")
        options = [view for view in options if bool(view.samples) == bool(options[0].samples)]
        grid = tuple(self.sizes.get(axis.name, axis.size) for axis in space)
        tests = time_tests(viewer, grid) if timed else [lambda view: on_coordinates(viewer, view)]
        # Short of other evidence, an array lies as the model's signature does.
        return narrowed(options, tests)[0]

    def _given(self, name: str, labels: Labels, timed: bool) -> View:
        view = self._oriented(name, labels)
        if timed or not view.frames:
            return view
        # Frames are a stack of channels to a model that does not step, or else its samples.
        past = self.plan.history > 1 and view.frames == self.plan.history
        return view.relabelled(TIME, COMPONENT if view.samples or past else SAMPLE)

    def _oriented(self, name: str, labels: Labels) -> View:
        # Plain arrays' axes were only called x, y, z in turn, which says nothing of which is which.
        located = any(axis.located for axis in self.signature.space)
        named = located or self.model.trained_on.get("named_axes") or self.layout.axes
        matching = named and set(filter(is_space, labels)) == set(self.names)
        return self.viewer(name, labels, self.names if matching else None)

    def _missing(self, variable: Variable) -> InputError:
        flag = "--inputs" if variable in self.signature.inputs else "--outputs"
        remedy = f"Name it with {flag} {variable.name}=ARRAY."
        if not variable.axes and flag == "--inputs":
            value = variable.choices[0] if variable.choices else "NUMBER"
            remedy = f"Name it with --inputs, or give --value {variable.name}={value}."
        got = f"a file with {self.contents.listing()}"
        return InputError(variable.name, got, "an array of that name", remedy)

    def space(self) -> tuple[tuple[StoredAxis, ...], list[Axis]]:
        """The file's space axes in its own order, and the model's with the file's nodes."""
        viewer, field = self.viewer, self.field
        if field is None and any(label in viewer.coordinates.nodes for label in self.names):
            # With numbers alone for inputs, only an output shows how the file's grid lies.
            for output in filter(self.signature.is_field, self.signature.outputs):
                with suppress(InputError, FormatError):
                    field = field or self._reading(output, self.signature.stepping)
        labels = field.space if field else self.names
        stored, axes = [], []
        for index, (axis, label) in enumerate(zip(self.signature.space, labels, strict=True)):
            size = field.grid[index] if field else viewer.coordinates.length(label) or axis.size
            self.sizes[axis.name] = size
            stored.append(stored_axis(viewer, axis.name, label, size))
            axes.append(file_axis(axis, stored[-1], size))
            if self.field:
                self._check_direction(axis, stored[-1])
        if field:
            stored.sort(key=lambda axis: field.labels.index(axis.label))
        return tuple(stored), axes

    def _check_direction(self, axis: Axis, stored: StoredAxis) -> None:
        label = stored.label
        if label in self.layout.ignore:
            return
        if stored.descending and not axis.located:
            expected = "rising ones, as the model was trained with none to show its direction"
            remedy = f"Turn the arrays round, or give --ignore {label} to take them as they lie."
            raise InputError(label, "coordinates that fall", expected, remedy)
        if stored.nodes is None and axis.name in self.model.trained_on.get("descending", ()):
            expected = "some to show its direction, as it fell in the training data"
            remedy = f"Add them as {label} or, if it rises in these arrays, give --ignore {label}."
            raise InputError(label, "no coordinates", expected, remedy)


def _is_place(axis: Axis) -> bool:
    return axis.kind == "space" or (axis.kind == "set" and axis.name in (NODE, CELL))


def _fits(view: View, axes: Sequence[Axis], timed: bool) -> bool:
    dimensions = sum(map(_is_place, axes))
    if any(_is_place(a) and a.kind == "set" and a.name not in view.space for a in axes):
        return False
    if (len(view.frame_shape), len(view.grid), bool(view.frames)) != (len(axes), dimensions, timed):
        return False
    sizes = zip(axes, view.frame_shape, strict=True)
    fixed = all(size == axis.size for axis, size in sizes if axis.kind == "component")
    return fixed and min(view.grid, default=MIN_AXIS) >= MIN_AXIS
