"""Works out which axis of a plain array is which. Where the evidence is short, it asks."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from data_gen.errors import FormatError
from data_gen.formats.layout.published import starts
from data_gen.formats.layout.views import View, Viewer, repeats
from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    SINGLE,
    SPACE_NAMES,
    TIME,
    Labels,
    is_space,
)
from data_gen.signature import Array

MAX_COMPONENTS = 4
"""An axis this short holds components, unless the user says otherwise."""
MAX_PARAMETERS = 64
"""An array this small that does not lie on the grid is a vector of parameters."""
_HOW = "Name its axes with --axes."

Shape = tuple[int, ...]


def label_arrays(viewer: Viewer, inputs: Sequence[str], outputs: Sequence[str]) -> dict[str, View]:
    """A view of each array. One that is both an input and an output is a trajectory."""
    names = list(dict.fromkeys([*inputs, *outputs]))
    views = {name: viewer(name, labels) for name in names if (labels := viewer.given(name))}
    for name in outputs:
        if name not in views and (name in inputs or not inputs):
            views[name] = _trajectory(viewer, name, next(iter(views.values()), None))
    space, grid = _grid(viewer, views, inputs, outputs)
    for name in inputs:
        if name not in views:
            views[name] = _only(viewer, name, list(_placements(viewer, name, space, grid)))
    for name in outputs:
        if name not in views:
            placements = list(_placements(viewer, name, space, grid))
            states = [views[other] for other in inputs if other in views]
            views[name] = _output(viewer, name, placements, states)
    for name, view in views.items():
        if not set(view.space) & set(space):
            view = views[name] = viewer(name, off_grid(view.labels))
        if view.space and (set(view.space) != set(space) or _on(view, space) != grid):
            raise FormatError(f"{view.describe()} does not lie on the grid {list(grid)}. {_HOW}")
    return {name: viewer(name, v.labels, space if v.space else None) for name, v in views.items()}


def off_grid(labels: Labels) -> Labels:
    """An axis with a name of its own, in an array that is no field, lists parameters."""
    return tuple(COMPONENT if is_space(label) else label for label in labels)


def _on(view: View, space: Labels) -> Shape:
    return tuple(view.grid[view.space.index(label)] for label in space)


def _extent(viewer: Viewer, name: str) -> Shape:
    """The sizes of one sample's axes that could be space or time."""
    shape = viewer.contents[name].shape
    sizes = () if _is_row(shape) else shape[1:]
    return tuple(size for size in sizes if size > MAX_COMPONENTS)


def _is_row(shape: Shape) -> bool:
    """MATLAB has no vectors, so one number per sample may come as 1 × N."""
    return len(shape) == 2 and shape[0] == 1


def _find(part: Shape, whole: Shape) -> list[int]:
    return [i for i in range(len(whole) - len(part) + 1) if whole[i : i + len(part)] == part]


def _grid(
    viewer: Viewer, views: dict[str, View], inputs: Sequence[str], outputs: Sequence[str]
) -> tuple[Labels, Shape]:
    fields = [view for view in views.values() if view.space]
    if fields:
        widest = max(fields, key=lambda view: (len(view.space), view.name in outputs))
        return widest.space, widest.grid
    extents = {name: _extent(viewer, name) for name in (*outputs, *inputs) if name not in views}
    if not extents:
        return (), ()
    cells = {name: math.prod(extent) for name, extent in extents.items()}
    # A few numbers per sample, such as drag and lift, say nothing about the grid.
    large = [name for name in outputs if cells.get(name, 0) >= 16]
    largest = max(large or cells, key=cells.__getitem__)
    whole = extents[largest]
    within = [extents[n] for n in inputs if extents.get(n) and _find(extents[n], whole)]
    grid = max(within, key=len, default=whole)
    if not within and len(whole) > 1 and _timed(viewer, whole[0]) != _timed(viewer, whole[-1]):
        grid = whole[1:] if _timed(viewer, whole[0]) else whole[:-1]
    if len(grid) > len(SPACE_NAMES):
        raise _ambiguous(viewer, largest, "has more than three long axes")
    return _space_names(viewer, grid), grid


def _space_names(viewer: Viewer, grid: Shape) -> Labels:
    """x, y, z, or the reverse where the lengths of the file's coordinates show that."""
    names = SPACE_NAMES[: len(grid)]
    lengths = tuple(len(viewer.contents.coordinates.get(name, ())) for name in names)
    return names[::-1] if lengths != grid and lengths[::-1] == grid else names


def _timed(viewer: Viewer, size: int) -> bool:
    """Whether the file lists this many times. Its list may also count the initial state."""
    return len(viewer.contents.coordinates.get(TIME, ())) in (size, size + 1)


def _placements(viewer: Viewer, name: str, space: Labels, grid: Shape) -> Iterator[Labels]:
    """Each way to lay the grid along an array's axes. The remaining ones are components."""
    shape = viewer.contents[name].shape
    if _is_row(shape):
        yield (SINGLE, SAMPLE)
        return
    plain = [SAMPLE, *(SINGLE if size == 1 else COMPONENT for size in shape[1:])][: len(shape)]
    axes = [axis for axis, label in enumerate(plain) if label == COMPONENT]
    offsets = _find(grid, tuple(shape[axis] for axis in axes)) if grid else []
    for offset in offsets:
        named = dict(zip(axes[offset:], space, strict=False))
        yield tuple(named.get(axis, label) for axis, label in enumerate(plain))
    if not offsets:
        if math.prod(shape[1:]) > MAX_PARAMETERS:
            raise FormatError(f"{name} {list(shape)} does not lie on the grid {list(grid)}. {_HOW}")
        yield tuple(plain)


def _only(viewer: Viewer, name: str, placements: list[Labels]) -> View:
    if len(placements) > 1:
        raise _ambiguous(viewer, name, "has axes of equal size, so any of them may be space")
    return viewer(name, placements[0])


def _output(viewer: Viewer, name: str, placements: list[Labels], inputs: list[View]) -> View:
    timed = [
        viewer(name, (*labels[:axis], TIME, *labels[axis + 1 :]))
        for labels in placements
        for axis, label in enumerate(labels)
        if label == COMPONENT
    ]
    tests = (
        lambda view: any(repeats(state, view) for state in inputs),
        lambda view: _timed(viewer, view.frames),
        lambda view: any(leads_to(state, view) for state in inputs),
    )
    for test in tests:
        passing = [view for view in timed if view.space and test(view)]
        if len(passing) == 1:
            return passing[0]
    view = _only(viewer, name, placements)
    if view.space and max(view.components, default=0) > MAX_COMPONENTS:
        size = max(view.components)
        raise _ambiguous(viewer, name, f"has an axis of {size} that may be time or components")
    return view


def leads_to(state: View, trajectory: View) -> bool:
    """Whether a trajectory goes on from this state, by its name or by its values."""
    if state.frames or state.frame_shape != trajectory.frame_shape:
        return False
    if starts(state.name, trajectory.name) or repeats(state, trajectory):
        return True
    if state.samples != trajectory.samples or (trajectory.frames or 0) < 2:
        return False
    before, first, second = state.peek(), trajectory.peek(), trajectory.peek(1)
    gap, step = np.linalg.norm(first - before), np.linalg.norm(second - first)
    # A source term also resembles the first frame, but lies many steps away from it.
    return bool(gap < 3 * step and gap < 0.8 * np.linalg.norm(np.roll(first, 1, 0) - before))


def _trajectory(viewer: Viewer, name: str, other: View | None) -> View:
    """An array of samples in time, with nothing else to show its grid. Time is first or last."""
    shape = viewer.contents[name].shape
    long = [axis for axis, size in enumerate(shape) if axis and size > MAX_COMPONENTS]
    options = []
    for time in dict.fromkeys([1, *long[:1], *long[-1:]]):
        axes = [axis for axis in long if axis != time]
        if 1 <= len(axes) <= len(SPACE_NAMES) and shape[time] > 1:
            space = _space_names(viewer, tuple(shape[axis] for axis in axes))
            named = {0: SAMPLE, time: TIME, **dict(zip(axes, space, strict=True))}
            rest = (SINGLE if size == 1 else COMPONENT for size in shape)
            options.append(viewer(name, tuple(named.get(i, la) for i, la in enumerate(rest))))
    if not options:
        raise FormatError(
            f"{name} {list(shape)} is no set of trajectories, and has no input to go with it."
            " Give --inputs and --outputs, or name its axes with --axes."
        )
    options = likeliest_in_time(viewer, options, other.grid if other else None)
    if len(options) > 1:
        raise _ambiguous(viewer, name, "has more than one axis that may be time")
    return options[0]


def likeliest_in_time(viewer: Viewer, options: list[View], grid: Shape | None) -> list[View]:
    """Narrow down readings of one array that differ in which axis is time."""
    tests = (
        lambda view: view.grid == grid,
        lambda view: _timed(viewer, view.frames),
        lambda view: all(wraps([view], axis) for axis in range(len(view.grid))),
        lambda view: len(view.grid) > 1 and len(set(view.grid)) == 1,
    )
    for test in tests:
        if len(options) > 1:
            options = [view for view in options if test(view)] or options
    return options


def wraps(fields: Sequence[View], axis: int) -> bool:
    """Whether every field runs across the ends of a space axis as smoothly as it does inside."""
    verdicts = [
        _seamless(view.peek((view.frames or 1) // 2), axis - len(view.grid)) for view in fields
    ]
    return any(verdicts) and False not in verdicts


def _seamless(values: Array, axis: int) -> bool | None:
    lines = np.moveaxis(values, axis, -1).reshape(-1, values.shape[axis])
    slopes = np.roll(lines, -1, 1) - lines
    slope, bend = np.abs(slopes).mean(0), np.abs(slopes - np.roll(slopes, 1, 1)).mean(0)
    if not slope.any():
        return None
    if len(slope) < 6:
        return False
    # Equal ends, such as walls or a repeated node, leave a gap across the seam that is too small.
    level = 0.4 * min(slope[0], slope[-2]) < slope[-1] <= 1.5 * slope[:-1].max()
    return bool(level and max(bend[0], bend[-1]) <= 1.5 * bend[1:-1].max())


def _ambiguous(viewer: Viewer, name: str, why: str) -> FormatError:
    shape = viewer.contents[name].shape
    space = SPACE_NAMES[: len(shape) - 2]
    words = [SAMPLE, TIME, *space, *[COMPONENT] * (len(shape) - 2 - len(space))]
    return FormatError(
        f"{name} {list(shape)} {why}. Name each axis as sample, time, component, x, y or z,"
        f" for example --axes {name}={','.join(words)}"
    )
