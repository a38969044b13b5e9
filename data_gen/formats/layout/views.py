"""Stored arrays seen in one order and direction of axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from data_gen.errors import InputError, LimitError
from data_gen.formats.layout.coordinates import Coordinates
from data_gen.formats.layout.gathering import Gathered
from data_gen.formats.layout.options import Layout, NamedAxes
from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    SINGLE,
    TIME,
    Labels,
    Stored,
    is_space,
    on_mesh,
)
from data_gen.formats.readers.storage import by_sample
from data_gen.signature import Array
from data_gen.validation import MAX_CELLS

PEEKED_SAMPLES = 64
_PEEKED_CELLS = 2**17


@dataclass(frozen=True, eq=False)
class View:
    """An array as [sample, time, *components, *grid]. Complex numbers are two components."""

    name: str
    stored: Stored
    labels: Labels
    space: Labels
    """The space axes, in the order in which they are given out."""
    turned: frozenset[str] = frozenset()
    """The axes that are given out backwards."""
    fill: tuple[float, ...] = ()
    """Numbers that are given out as NaN."""
    scale: float = 1.0
    """The factor to the model's units."""

    def _size(self, label: str) -> int | None:
        return self.stored.shape[self.labels.index(label)] if label in self.labels else None

    @property
    def samples(self) -> int | None:
        return self._size(SAMPLE)

    @property
    def frames(self) -> int | None:
        return self._size(TIME)

    @property
    def components(self) -> tuple[int, ...]:
        pairs = zip(self.stored.shape, self.labels, strict=True)
        parts = (2,) if self.stored.dtype.kind == "c" else ()
        return (*(size for size, label in pairs if label == COMPONENT), *parts)

    @property
    def grid(self) -> tuple[int, ...]:
        return tuple(self.stored.shape[self.labels.index(label)] for label in self.space)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.components + self.grid

    def relabelled(self, old: str, new: str) -> "View":
        """With the first axis of one role in another."""
        labels = list(self.labels)
        if old in labels:
            labels[labels.index(old)] = new
        return replace(self, labels=tuple(labels))

    def read(self, start: int, stop: int, first: int = 0, count: int = 1) -> Array:
        """An array with no sample or time axis is repeated along it."""
        frame_shape, frames = self.frame_shape, self.frames
        cells = count * math.prod(frame_shape)
        if cells > MAX_CELLS:
            raise LimitError(self.name, f"{cells:,} numbers a sample", f"at most {MAX_CELLS:,}")
        if frames and TIME in self.turned:
            first = frames - first - count
        wanted = {SAMPLE: slice(start, stop), TIME: slice(first, first + count)}
        pairs = zip(self.labels, self.stored.everything, strict=True)
        values = self.stored.read(tuple(wanted.get(label, whole) for label, whole in pairs))
        if self.turned:
            turned = (axis for axis, label in enumerate(self.labels) if label in self.turned)
            values = np.flip(values, tuple(turned))
        rank = {label: i for i, label in enumerate((SINGLE, SAMPLE, TIME, COMPONENT, *self.space))}
        values = values.transpose(np.argsort([rank[label] for label in self.labels], kind="stable"))
        if self.stored.dtype.kind == "c":
            values = np.stack([values.real, values.imag], values.ndim - len(self.space))
        for fill in self.fill:
            # The number may have been rounded to float32 on its way into the file.
            values = np.where(values.astype(np.float32) == np.float32(fill), np.nan, values)
        if self.scale != 1:
            values = values * np.float64(self.scale)
        values = values.reshape(
            stop - start if self.samples else 1, count if frames else 1, *frame_shape
        )
        shape = (stop - start, count, *frame_shape)
        return values if values.shape == shape else np.broadcast_to(values, shape)

    def peek(self, frame: int = 0) -> Array:
        """One frame of the first few samples, from which to tell what the array is."""
        cells = math.prod(self.frame_shape)
        fitting = max(1, _PEEKED_CELLS // cells, min(4, 16 * _PEEKED_CELLS // cells))
        values = self.read(0, min(self.samples or 1, PEEKED_SAMPLES, fitting), frame)[:, 0]
        # Huge values are reported when the array is read in earnest.
        return np.where(np.abs(values) < 1e38, values.astype(np.float64), np.nan)

    def describe(self) -> str:
        return f"{self.name} {list(self.stored.shape)} as [{', '.join(self.labels)}]"


class Viewer:
    """Makes views of the data's arrays."""

    def __init__(
        self, data: Gathered, coordinates: Coordinates, layout: Layout, fill: tuple[float, ...]
    ) -> None:
        self.data, self.contents, self.coordinates = data, data.contents, coordinates
        self.layout, self.fill = layout, fill
        self.turned = frozenset(n for n, nodes in coordinates.nodes.items() if nodes[0] > nodes[-1])
        self._axes = NamedAxes(layout)
        self._rearranged: dict[tuple[str, int], Stored] = {}

    def given(self, name: str) -> Labels | None:
        """The labels that the user or the file gives to an array's axes."""
        stored = self.contents[name]
        # The flags were applied to each of several files before they were joined.
        flagged = self.data.opened and name in self.contents.arrays and name not in self.data.table
        labels = (self._axes.of(name, stored.shape) if flagged else None) or stored.labels
        if labels and on_mesh(labels) and not self.contents.has_mesh:
            # With no coordinates, values at nodes are a plain list.
            return tuple(COMPONENT if on_mesh((label,)) else label for label in labels)
        return labels

    def __call__(self, name: str, labels: Labels, space: Sequence[str] | None = None) -> View:
        stored = self.contents[name]
        if any(size > 1 for size, la in zip(stored.shape, labels, strict=True) if la == SINGLE):
            got = f"{SINGLE} for a longer axis of {name} {list(stored.shape)}"
            raise InputError("--axes", got, "sample, time, component, x, y or z")
        if SAMPLE in labels and self.data.opened:
            key = (name, labels.index(SAMPLE))
            if key not in self._rearranged:
                self._rearranged[key] = by_sample(stored, key[1], self.data.opened)
            stored = self._rearranged[key]
        space = tuple(space or filter(is_space, labels))
        fill = () if stored.choices else self.fill
        return View(name, stored, labels, space, self.turned & {*space, TIME}, fill)

    def is_ragged(self, view: View) -> bool:
        """Whether the runs differ in length along the axis that a view takes for time."""
        joined = self.data.joined.get(view.name)
        return bool(joined and joined.ragged_axis and view.labels[joined.ragged_axis] == TIME)

    def lengths(self, view: View, count: int) -> Array:
        """The frames that each sample has."""
        if self.is_ragged(view):
            return self.data.joined[view.name].lengths()
        lengths = np.full(count, view.frames or 1)
        times = self.coordinates.times
        if view.frames and self.data.opened and times and SAMPLE in (times.labels or ()):
            # Runs of different lengths share an array by padding it, and their times, with NaN.
            for start in range(0, min(count, times.shape[0]), 2**10):
                part = slice(start, min(start + 2**10, count, times.shape[0]))
                rows = times.read((part, *times.everything[1:]))
                lengths[part] -= np.isnan(rows).reshape(len(rows), -1).sum(1)
        return lengths


@dataclass(frozen=True)
class Timeline:
    """Frames in turn: those of an initial state that is stored apart, and then the rest."""

    later: View
    initial: View | None = None
    skip: int = 0
    """The leading frames of `later` that are passed over."""

    @property
    def apart(self) -> int:
        """How many frames come from `initial`."""
        return (self.initial.frames or 1) if self.initial else 0

    @property
    def lead(self) -> int:
        """Where the first frame of `later` falls."""
        return self.apart - self.skip

    def __len__(self) -> int:
        return self.lead + (self.later.frames or 1)

    def read(self, start: int, stop: int, first: int, count: int) -> Array:
        early = min(count, max(0, self.apart - first))
        parts = [self.initial.read(start, stop, first, early)] if self.initial and early else []
        if early < count:
            parts.append(self.later.read(start, stop, first + early - self.lead, count - early))
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)


def sample_count(views: Sequence[View], outputs: Sequence[View]) -> int | None:
    """None where no array has a sample axis. Inputs that have none are shared by the samples."""
    counted = [view for view in views if view.samples and (view.stored.size > 1 or view.space)]
    if not counted:
        return 1 if any(view.samples for view in views) else None
    for view in [*counted, *outputs]:
        if (view.samples or 1) != counted[0].samples:
            expected = f"{counted[0].samples}, as in {counted[0].describe()}"
            got = f"{view.samples or 1} samples, reading {view.describe()}"
            raise InputError(view.name, got, expected, "Name the axes with --axes.")
    return counted[0].samples


def shared(view: View) -> View:
    """A lone number belongs to every sample."""
    return view if view.stored.size > 1 or view.space else view.relabelled(SAMPLE, SINGLE)
