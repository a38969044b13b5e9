"""Gives a role to each axis of the arrays that a new model is to learn from."""

import math
from collections.abc import Sequence

from data_gen.errors import FormatError
from data_gen.formats.layout.axes import (
    Shape,
    Test,
    ambiguous,
    is_listed_time,
    narrowed,
    off_grid,
    readings,
    space_names,
    time_tests,
)
from data_gen.formats.layout.evidence import precedes, repeats
from data_gen.formats.layout.published import starts
from data_gen.formats.layout.views import View, Viewer
from data_gen.formats.readers.contents import (
    COMPONENT,
    MAX_COMPONENTS,
    SINGLE,
    SPACE_NAMES,
    TIME,
    Labels,
    on_mesh,
)

MAX_PARAMETERS = 64
"""An array this small that does not lie on the grid is a vector of parameters."""
_HOW = "Name its axes with --axes."


def label_arrays(viewer: Viewer, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, View]:
    """A view of each array. One that is both an input and an output is a trajectory."""
    return _Roles(viewer, inputs, outputs).views()


def is_initial(viewer: Viewer, state: View, trajectory: View) -> bool:
    """Whether a trajectory goes on from this state, by its name or by its values."""
    if state.frames or state.frame_shape != trajectory.frame_shape:
        return False
    stated = viewer.contents.initial.get(trajectory.name) == state.name
    if stated or starts(state.name, trajectory.name) or repeats(state, trajectory):
        return True
    times = viewer.coordinates.nodes.get(TIME)
    from_zero = times is not None and len(times) == trajectory.frames and times.min() == 0
    return not from_zero and precedes(state, trajectory)


class _Roles:
    def __init__(self, viewer: Viewer, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        self.viewer, self.outputs = viewer, outputs
        self.inputs = [name for name in inputs if name not in outputs]
        driven = inputs or viewer.contents.has_mesh
        self.trajectories = [name for name in outputs if name in inputs or not driven]
        names = (*self.inputs, *outputs)
        self.found = {n: viewer(n, labels) for n in names if (labels := viewer.given(n))}
        self.space: Labels = ()
        self.grid: Shape = ()

    def views(self) -> dict[str, View]:
        found = self.found
        for name in self.trajectories:
            if name not in found:
                found[name] = self._trajectory(name)
        self.space, self.grid = self._grid()
        for name in self.outputs:
            if name not in found:
                found[name] = self._output(name)
        for name in self.inputs:
            if name not in found:
                found[name] = self._input(name)
        for name, view in found.items():
            if on_mesh(view.labels):
                continue
            if not set(view.space) & set(self.space):
                found[name] = self.viewer(name, off_grid(view.labels))
            elif self._lies_on_grid(view):
                found[name] = self.viewer(name, view.labels, self.space)
            elif view.frames and len(view.space) < len(self.space) and name in self.inputs:
                # Values along a boundary that vary in time.
                found[name] = self.viewer(name, off_grid(view.labels))
            else:
                grid = list(self.grid)
                raise FormatError(f"{view.describe()} does not lie on the grid {grid}. {_HOW}")
        return found

    def _lies_on_grid(self, view: View) -> bool:
        sizes = dict(zip(view.space, view.grid, strict=True))
        return sizes == dict(zip(self.space, self.grid, strict=True))

    def _readings(self, name: str, dimensions: int, sampled: bool = True) -> list[View]:
        """Those that drop every axis of 1 but a sample axis, which is first unless in a row."""
        shape = self.viewer.contents[name].shape
        row = len(shape) == 2 and shape[0] == 1 and not self.viewer.data.runs
        first = int(row and shape[1] > 1)
        return [
            view
            for view in readings(self.viewer, name, dimensions, self.space)
            if (view.samples == shape[first] if sampled and shape else not view.samples)
            and all(
                (size == 1) == (label == SINGLE) or (sampled and axis == first)
                for axis, (size, label) in enumerate(zip(shape, view.labels, strict=True))
            )
        ]

    def _on_grid(self, name: str, sampled: bool = True) -> list[View]:
        options = self._readings(name, len(self.grid), sampled) if self.grid else []
        return [view for view in options if self._lies_on_grid(view)]

    def _is_long(self, size: int) -> bool:
        lengths = (len(n) for label, n in self.viewer.coordinates.nodes.items() if label != TIME)
        return size > MAX_COMPONENTS or (size > 1 and size in lengths)

    def _extent(self, name: str) -> Shape:
        """The sizes of one sample's axes that could be space or time."""
        view = self._readings(name, 0)[0]
        sizes = zip(view.stored.shape, view.labels, strict=True)
        return tuple(size for size, label in sizes if label == COMPONENT and self._is_long(size))

    def _trajectory(self, name: str) -> View:
        """An array of samples in time, with nothing else to show its grid."""
        options = [
            view
            for dimensions in range(1, len(SPACE_NAMES) + 1)
            for view in self._readings(name, dimensions)
            if view.frames
            and all(map(self._is_long, view.grid))
            and not any(map(self._is_long, view.components))
            and (view.frames > MAX_COMPONENTS or view.labels[1] == TIME or self._shows_time(view))
        ]
        known = next((view.grid for view in self.found.values() if view.space), None)
        if self._has_coordinates(self._extent(name)):
            # With coordinates for all of its long axes, a field has none of them left for time.
            options = [view for view in options if view.grid == self._extent(name)]
        if not options:
            raise FormatError(
                f"{name} {list(self.viewer.contents[name].shape)} is no set of trajectories, and"
                " has no input to go with it. Give --inputs and --outputs, a --table of"
                " parameters, or name its axes with --axes."
            )
        options = narrowed(options, time_tests(self.viewer, known))
        if len(options) > 1:
            raise ambiguous("has more than one axis that may be time", options)
        return options[0]

    def _grid(self) -> tuple[Labels, Shape]:
        fields = [view for view in self.found.values() if view.space]
        if self.viewer.contents.has_mesh:
            return (), ()  # What lies on the mesh has its labels already.
        if fields:
            widest = max(fields, key=lambda view: (len(view.space), view.name in self.outputs))
            return widest.space, widest.grid
        names = [name for name in (*self.outputs, *self.inputs) if name not in self.found]
        cells = {name: math.prod(self._extent(name)) for name in names}
        if not cells:
            return (), ()
        # A few numbers per sample, such as drag and lift, say nothing about the grid.
        large = [name for name in self.outputs if cells.get(name, 0) >= 16]
        largest = max(large or cells, key=cells.__getitem__)
        grid = self._grid_of(largest, [self._extent(n) for n in self.inputs if n in cells])
        if len(grid) > len(SPACE_NAMES):
            options = [view for view in self._readings(largest, len(SPACE_NAMES)) if view.frames]
            raise ambiguous("has more than three long axes", options or self._readings(largest, 0))
        return space_names(self.viewer.coordinates, grid), grid

    def _grid_of(self, name: str, inputs: Sequence[Shape]) -> Shape:
        """The long axes of the largest array, less the first or the last if that may be time."""
        whole, coordinates = self._extent(name), self.viewer.coordinates
        within = [extent for extent in inputs if extent and _is_within(extent, whole)]
        shorter = [
            view
            for view in self._readings(name, len(whole) - 1 if 1 < len(whole) <= 4 else 0)
            if view.frames and view.grid in (whole[1:], whole[:-1]) and self._is_long(view.frames)
        ]
        if len(whole) < 2 or not shorter or self._has_coordinates(whole):
            return whole
        timed = [view for view in shorter if self._shows_time(view)]
        placed = [view for view in shorter if self._has_coordinates(view.grid)]
        if timed or (placed and whole not in within):
            tests: list[Test] = [placed.__contains__, lambda view: view.grid in within]
            grids = {view.grid for view in narrowed(timed or placed, tests)}
            return grids.pop() if len(grids) == 1 else max(within, key=len, default=whole)
        if not within and (whole[0] - 1,) in inputs and not coordinates.nodes:
            plain = self._readings(name, len(whole))[:1] if len(whole) <= 3 else []
            why = f"may be frames in time, as an input has {whole[0] - 1} values, or one field"
            raise ambiguous(why, [shorter[0], *plain])
        return max(within, key=len, default=whole)

    def _has_coordinates(self, grid: Shape) -> bool:
        """A file that lists only y has an x as well."""
        coordinates = self.viewer.coordinates
        names = space_names(coordinates, grid) if len(grid) <= len(SPACE_NAMES) else ()
        fitting = (
            coordinates.length(la) - size in (0, 1) for la, size in zip(names, grid, strict=False)
        )
        implied = "x" if "y" in names and "x" not in coordinates.nodes else ""
        return bool(names) and all(fitting) and not implied

    def _shows_time(self, view: View) -> bool:
        if is_listed_time(self.viewer, view.frames):
            return True
        if not self.viewer.is_ragged(view):
            return False
        # One run that was cut short shows nothing.
        lengths = self.viewer.lengths(view, view.samples or 1)
        return bool((lengths != view.frames).sum() > max(1, len(lengths) // 10))

    def _output(self, name: str) -> View:
        options = self._on_grid(name)
        if not options:
            return self._parameters(name)
        states = [self.found[other] for other in self.inputs if other in self.found]
        plain = [other for other in self.inputs if other not in self.found]
        states += [view for other in plain for view in self._on_grid(other) if not view.frames]
        schedules = {view.frames for view in states if view.frames}
        for other in plain:
            schedules |= set(self._extent(other)[:1]) - set(self.grid)
        tests: list[Test] = [
            lambda view: any(not state.frames and repeats(state, view) for state in states),
            self._shows_time,
            lambda view: any(is_initial(self.viewer, state, view) for state in states),
            lambda view: (view.frames or 0) - 1 in schedules,
        ]
        timed = [view for view in options if view.frames and any(test(view) for test in tests)]
        if timed:
            timed = narrowed(timed, [*tests, *time_tests(self.viewer, self.grid)[:5]])
            if len(timed) > 1:
                raise ambiguous("has more than one axis that may be time", timed)
            return timed[0]
        view = self._only([view for view in options if not view.frames], options)
        size = max(view.components, default=0)
        if size > MAX_COMPONENTS:
            in_time = [option for option in options if option.frames == size]
            wider = self._readings(name, len(self.grid) + 1)[:1] if len(self.grid) < 3 else []
            why = f"has an axis of {size} that may be time or components"
            raise ambiguous(why, [*in_time, view, *wider])
        return view

    def _only(self, steady: list[View], options: list[View]) -> View:
        if len(steady) > 1:
            timed = [view for view in options if view.frames]
            raise ambiguous("has axes of equal size, so any of them may be space", timed + steady)
        return steady[0]

    def _parameters(self, name: str) -> View:
        view = self._readings(name, 0)[0]
        if math.prod(view.components) > MAX_PARAMETERS:
            shape = list(view.stored.shape)
            meshed = self.viewer.contents.has_mesh
            place = "the mesh's nodes or cells" if meshed else f"the grid {list(self.grid)}"
            raise FormatError(f"{name} {shape} does not lie on {place}. {_HOW}")
        return view

    def _input(self, name: str) -> View:
        """A field or parameters, unless an axis has a value for each step or each frame."""
        outputs = [self.found[output] for output in self.outputs]
        frames = min(view.frames or 0 for view in outputs)
        shape, count = self.viewer.contents[name].shape, outputs[0].samples
        # An input whose first axis is not the samples' may be one that they share.
        shares = count not in shape[:1] and shape[:2] != (1, count)
        for sampled in (False, True) if shares else (True,):
            on_grid = self._on_grid(name, sampled)
            steady = [view for view in on_grid if not view.frames]
            elsewhere = self._readings(name, 0, sampled)
            timed = [
                view
                for view in on_grid + [v for v in elsewhere if not on_grid or _is_short(v)]
                if frames and view.frames and self._is_schedule(view, frames)
            ]
            timed = narrowed(timed, [lambda view: bool(view.space), self.viewer.is_ragged])
            if timed:
                return self._schedule(timed, steady or elsewhere[:1], outputs)
            if steady:
                return self._only(steady, [])
        return self._parameters(name)

    def _is_schedule(self, view: View, frames: int) -> bool:
        return abs((view.frames or 0) - frames) <= 1 or self.viewer.is_ragged(view)

    def _schedule(self, timed: list[View], steady: list[View], outputs: list[View]) -> View:
        view = timed[0]
        if any(is_initial(self.viewer, state, output) for state in steady for output in outputs):
            return steady[0]
        rivals = [] if self.viewer.is_ragged(view) else [v for v in steady if _is_short(v)]
        if view.space and any(precedes(view, output) for output in outputs):
            rivals = [view.relabelled(TIME, COMPONENT)]  # It may hold past frames.
        if len(timed) > 1 or rivals:
            raise ambiguous(
                "may have a value for each step, or hold for the whole run", timed + rivals
            )
        return view


def _is_short(view: View) -> bool:
    return max(view.components, default=0) <= MAX_COMPONENTS


def _is_within(part: Shape, whole: Shape) -> bool:
    return any(whole[i : i + len(part)] == part for i in range(len(whole)))
