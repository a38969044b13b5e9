"""Derives a signature from a file alone, for training a new model on it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data_gen.errors import FormatError, InputError
from data_gen.formats.layout.axes import label_arrays, leads_to, wraps
from data_gen.formats.layout.meaning import constants, frame_interval
from data_gen.formats.layout.options import Layout, renames
from data_gen.formats.layout.published import starts
from data_gen.formats.layout.views import (
    FileDataset,
    Source,
    Timeline,
    View,
    Viewer,
    sample_count,
    shared,
)
from data_gen.formats.readers.contents import COMPONENT, SAMPLE, TIME, Contents, spacing
from data_gen.signature import Axis, Convention, Rollout, Signature, Variable
from data_gen.validation import MAX_STEPS, MIN_AXIS

FEW_TRAJECTORIES = 16
ENOUGH_SAMPLES = 32
WINDOW_CELLS = 2**23
"""Trajectories that are too few to hold some out, or larger than this, are cut into windows."""
_RESERVED = ("source", "error_bound", "reason")


class Unnamed(FormatError):
    """Nothing shows which arrays are the inputs and which the outputs."""

    def __init__(self, contents: Contents) -> None:
        super().__init__(
            "Say which arrays to use with --inputs and --outputs."
            f" The file holds {contents.listing()}."
        )
        self.contents = contents


def infer(viewer: Viewer) -> FileDataset:
    contents, layout = viewer.contents, viewer.layout
    inputs, outputs = _chosen(contents, layout)
    views = _timed(label_arrays(viewer, [*inputs.values()], [*outputs.values()]), inputs, outputs)
    count = sample_count([*views.values()], [views[array] for array in outputs.values()])
    given = {name: shared(views[a]) for name, a in inputs.items() if a not in outputs.values()}
    wanted = {name: views[array] for name, array in outputs.items()}
    builder = _Builder(viewer, [view for view in views.values() if view.space])
    stepping = all(view.frames for view in wanted.values())
    windows = builder.add_trajectories(given, wanted, count or 1) if stepping else 1
    if not stepping and (layout.start or layout.steps):
        raise InputError("--start, --steps", "data with no time axis", "trajectories")
    for name, view in given.items():
        builder.add(builder.inputs, name, view, view.source())
    for name, view in ({} if stepping else wanted).items():
        builder.add(builder.outputs, name, view, view.source())
    dataset = FileDataset(viewer, builder.signature(), builder.sources, count)
    dataset.windows, dataset.origins, dataset.equation = windows, builder.origins, None
    dataset.provenance |= {
        "samples": len(dataset),
        "constants": constants(contents, set(views)),
        "unused": [name for name in contents.candidates() if name not in views][:100],
        "named_axes": any(viewer.given(name) for name, view in views.items() if view.space),
    }
    return dataset


def _chosen(contents: Contents, layout: Layout) -> tuple[dict[str, str], dict[str, str]]:
    if layout.values:
        raise InputError("--value", "a number for every sample", "one only for a trained model")
    inputs, outputs = renames(layout.inputs), renames(layout.outputs)
    if outputs:
        return inputs, outputs
    # A lone number is a setting of the whole file.
    names = [name for name in contents.candidates() if contents[name].size > 1]
    known = [n for n in contents.inputs if n in names], [n for n in contents.outputs if n in names]
    if not known[1]:
        pairs = [(a, b) for a in names[:8] for b in names[:8] if starts(a, b) or a + b == "au"]
        known = ([pairs[0][0]], [pairs[0][1]]) if len(pairs) == 1 else ([], names[:1])
    others = [name for name in names if name not in (*known[0], *known[1], *inputs.values())]
    count = contents[known[1][0]].shape[0] if known[1] else 0
    # Leaving out an array that has one entry per sample could leave out an input.
    if not known[1] or any(count in contents[name].shape[:2] for name in others):
        raise Unnamed(contents)
    return inputs or renames(known[0]), renames(known[1])


def _timed(
    views: dict[str, View], inputs: dict[str, str], outputs: dict[str, str]
) -> dict[str, View]:
    """Keep time axes only if a model can step along them, from one state to the next."""
    forced = any(views[a].frames for a in inputs.values() if a not in outputs.values())
    if all(views[array].frames for array in outputs.values()) and not forced:
        return views
    both = set(inputs.values()) & set(outputs.values())
    if both:
        raise FormatError(
            f"{min(both)} is an input and an output, so every output needs a time axis and no other"
            " input may have one. List each array that changes in time under --outputs."
        )
    # Snapshots with no sample axis are themselves the samples.
    role = COMPONENT if any(view.samples for view in views.values()) else SAMPLE
    return {
        name: replace(view, labels=tuple(role if la == TIME else la for la in view.labels))
        for name, view in views.items()
    }


class _Builder:
    def __init__(self, viewer: Viewer, fields: Sequence[View]) -> None:
        self.viewer = viewer
        self.axes = _space_axes(viewer, fields)
        self.inputs: list[Variable] = []
        self.outputs: list[Variable] = []
        self.sources: dict[str, Source] = {}
        self.origins: dict[str, str] = {}
        self.rollout: Rollout | None = None

    def add(
        self, group: list[Variable], name: str, view: View, source: Source, like: str = ""
    ) -> None:
        """`like` names the trajectory whose component axes an initial state shares."""
        reserved = group is self.outputs and name in _RESERVED
        if name in self.sources or reserved or not name or "/" in name or name[0] in ".~":
            remedy = f"Rename it, as in NAME={view.name}."
            raise InputError(name, "a name that is taken", "another", remedy)
        names = [f"{like or name}_component{i or ''}" for i in range(len(view.components))]
        for axis, size in zip(names, view.components, strict=True):
            if all(axis != known.name for known in self.axes):
                self.axes.append(Axis(name=axis, kind="component", size=size))
        steps = ("steps",) if self.rollout and group is self.outputs else ()
        axes = (*steps, *names, *view.space)
        group.append(Variable(name=name, axes=axes, units=view.stored.units[:40]))
        self.sources[name], self.origins[name] = source, view.describe()

    def add_trajectories(self, given: dict[str, View], wanted: dict[str, View], count: int) -> int:
        """Takes the initial states out of `given`. Returns the number of windows per trajectory."""
        layout, state, timelines = self.viewer.layout, {}, {}
        for name, view in wanted.items():
            stated = self.viewer.contents.initial.get(view.name)
            leading = [n for n, v in given.items() if v.name == stated or leads_to(v, view)]
            leading.sort(key=lambda other: not starts(other, name))
            state[name] = leading[0] if leading else f"{name}0"
            timelines[name] = Timeline.joining(view, given.pop(state[name], None))
        if len({len(timeline) for timeline in timelines.values()}) > 1:
            found = ", ".join(f"{len(timeline)} of {name}" for name, timeline in timelines.items())
            raise InputError("--outputs", f"states in time: {found}", "the same number of each")
        start = layout.start or 0
        total = next(iter(timelines.values())).steps(start, layout.steps)
        cells = sum(math.prod(view.frame_shape) for view in wanted.values())
        steps = _window(total, count, cells)
        self.axes.insert(0, Axis(name="steps", kind="steps", size=steps))
        pairs = tuple((initial, name) for name, initial in state.items())
        self.rollout = Rollout(state=pairs, interval=frame_interval(self.viewer.contents) or 1.0)
        for name, timeline in timelines.items():
            first = timeline.initial or timeline.later
            self.add(self.inputs, state[name], first, timeline.state(start), like=name)
            self.add(self.outputs, name, timeline.later, timeline.span(start + 1, steps))
            if timeline.initial is None or start:
                frame = start - (timeline.initial is not None)
                self.origins[state[name]] = f"frame {frame} of {timeline.later.name}"
        return total // steps

    def signature(self) -> Signature:
        return Signature(
            axes=tuple(self.axes),
            inputs=tuple(self.inputs),
            outputs=tuple(self.outputs),
            rollout=self.rollout,
        )


def _window(frames: int, count: int, cells: int) -> int:
    longest = min(frames, MAX_STEPS, WINDOW_CELLS // cells)
    if count < FEW_TRAJECTORIES:
        longest = min(longest, count * frames // ENOUGH_SAMPLES)
    if longest >= frames:
        return frames
    # Frames after the last whole window are left out, so take the length that leaves fewest.
    return max(range(max(1, longest // 2), max(1, longest) + 1), key=lambda n: (-(frames % n), n))


def _space_axes(viewer: Viewer, fields: Sequence[View]) -> list[Axis]:
    contents, periodic = viewer.contents, viewer.layout.periodic
    space, grid = (fields[0].space, fields[0].grid) if fields else ((), ())
    if len(space) > 3 or min(grid, default=MIN_AXIS) < MIN_AXIS:
        expected = f"1 to 3 space axes of at least {MIN_AXIS} nodes"
        raise InputError(fields[0].name, fields[0].describe(), expected, "Name them with --axes.")
    for name in set(periodic or ()) - set(space):
        raise InputError("--periodic", repr(name), f"none, or some of {', '.join(space)}")
    axes = []
    for index, (name, size) in enumerate(zip(space, grid, strict=True)):
        stated = contents.conventions.get(name)
        if periodic is not None:
            wrapping = name in periodic
        else:
            wrapping = stated == "periodic" or (stated != "endpoints" and wraps(fields, index))
        nodes = contents.coordinates.get(name, np.empty(0))
        step = spacing(nodes) if len(nodes) == size else None
        # Nodes at odd multiples of half a cell, the first of them next to zero, are cell centres.
        centred = stated == "centres" or (step is not None and abs(nodes[0] / step - 0.5) < 0.01)
        convention: Convention = "periodic" if wrapping else "centres" if centred else "endpoints"
        axis = Axis(name=name, size=size, convention=convention)
        if step is not None:
            start = nodes[0] - (step / 2 if convention == "centres" else 0)
            stop = start + step * (size - (convention == "endpoints"))
            start, stop = (round(end / (step * size), 6) * step * size for end in (start, stop))
            axis = axis.replace(start=float(f"{start:.7g}"), stop=float(f"{stop:.7g}"))
        axes.append(axis)
    return axes
