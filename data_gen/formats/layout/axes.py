"""Works out which axis of an array is which, for training and for a trained model alike.

Every reading of an array's shape is listed. What is expected of the array rules some out, and the
evidence in the file narrows the rest. Where several remain, the user is asked.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence

from data_gen.errors import FormatError
from data_gen.formats.layout.coordinates import Coordinates
from data_gen.formats.layout.evidence import wraps
from data_gen.formats.layout.views import View, Viewer
from data_gen.formats.readers.contents import (
    COMPONENT,
    COORDINATES,
    SAMPLE,
    SINGLE,
    SPACE_NAMES,
    TIME,
    Labels,
    is_space,
)
from data_gen.formats.readers.csv_grids import in_order

Shape = tuple[int, ...]
Test = Callable[[View], bool]


def readings(viewer: Viewer, name: str, dimensions: int, names: Labels = ()) -> Iterator[View]:
    """Each way to see an array with this many space axes, for which `names` are preferred.

    Readings with a sample axis come first, then those that keep axes of 1, and among these the
    order of a signature: time, components, space.
    """
    shape = viewer.contents[name].shape
    everything = tuple(range(len(shape)))
    longer = tuple(axis for axis in everything if shape[axis] > 1)
    inner = everything[:1] + tuple(axis for axis in longer if axis)
    # MATLAB has no vectors, so samples may lie along a row.
    sampled = [everything, inner] + ([] if viewer.data.runs else [longer])
    # Dropping axes of 1 must not turn a batch of lines into one plane.
    alone = [] if viewer.data.runs else [everything] + ([longer] if len(shape) <= 2 else [])
    seen = set()
    for lead, axes in [*((1, axes) for axes in sampled if axes), *((0, axes) for axes in alone)]:
        rest = axes[lead:]
        for offset in range(len(rest) - dimensions, -1, -1) if dimensions else [0]:
            space = rest[offset : offset + dimensions]
            grid = tuple(shape[axis] for axis in space)
            roles = dict.fromkeys(rest, COMPONENT) | dict.fromkeys(axes[:lead], SAMPLE)
            roles |= zip(space, space_names(viewer.coordinates, grid, names), strict=True)
            for time in (-1, *(axis for axis in rest if axis not in space)):
                labels = tuple(TIME if a == time else roles.get(a, SINGLE) for a in everything)
                if labels not in seen:
                    seen.add(labels)
                    yield viewer(name, labels)


def space_names(coordinates: Coordinates, grid: Shape, names: Labels = ()) -> Labels:
    """Names for axes of these sizes: in the usual order, unless the coordinates show another."""
    listed = [label for label in COORDINATES if is_space(label) and label in coordinates.nodes]
    others = [label for label in listed if label not in "xyz"]
    usual = in_order({*SPACE_NAMES, *(coordinates.nodes.keys() - COORDINATES.keys())})
    pool = dict.fromkeys([*coordinates.order, *names, *others, *usual])

    def fit(labels: Labels) -> float:
        # Edges are one more than their cells.
        excess = (coordinates.length(la) - size for la, size in zip(labels, grid, strict=True))
        return sum({0: 1.0, 1: 0.75}.get(extra, 0.0) for extra in excess)

    return max(itertools.permutations(pool, len(grid)), key=fit)


def off_grid(labels: Labels) -> Labels:
    """An axis with a name of its own, in an array that is no field, lists parameters."""
    return tuple(COMPONENT if is_space(label) else label for label in labels)


def narrowed(options: list[View], tests: Sequence[Test]) -> list[View]:
    """The options that pass each test in turn, passing over a test that none does."""
    for test in tests:
        if len(options) > 1:
            options = [view for view in options if test(view)] or options
    return options


def is_listed_time(viewer: Viewer, size: int | None) -> bool:
    """Whether the file lists this many times. Its list may also count the initial state."""
    return bool(size) and viewer.coordinates.length(TIME) - (size or 0) in (0, 1)


def on_coordinates(viewer: Viewer, view: View) -> bool:
    sizes = zip(view.space, view.grid, strict=True)
    return all(viewer.coordinates.length(label) - size in (0, 1) for label, size in sizes)


def time_tests(viewer: Viewer, grid: Shape | None) -> list[Test]:
    """For readings of one array that differ in which axis is time."""
    return [
        viewer.is_ragged,
        lambda view: on_coordinates(viewer, view),
        lambda view: view.grid == grid,
        lambda view: view.frames == viewer.coordinates.length(TIME),
        lambda view: is_listed_time(viewer, view.frames),
        lambda view: all(wraps([view], axis) for axis in range(len(view.grid))),
        lambda view: len(view.grid) > 1 and len(set(view.grid)) == 1,
    ]


def ambiguous(why: str, options: Sequence[View]) -> FormatError:
    view = options[0]
    flags = (f"--axes {view.name}={','.join(option.labels)}" for option in options[:4])
    return FormatError(
        f"{view.name} {list(view.stored.shape)} {why}. Say which, as in {' or '.join(flags)}"
    )
