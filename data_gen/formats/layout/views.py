"""Stored arrays seen in one order of axes, and the dataset that is assembled from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from data_gen.arrays import join
from data_gen.datasets.dataset import Dataset
from data_gen.errors import InputError, LimitError
from data_gen.formats.layout.arrangement import Arrangement, StoredAxis
from data_gen.formats.layout.options import Layout
from data_gen.formats.readers.contents import (
    COMPONENT,
    SAMPLE,
    SINGLE,
    TIME,
    Contents,
    Labels,
    Stored,
    is_space,
)
from data_gen.formats.readers.storage import PIECE_BYTES, Opened, by_sample, reading
from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import MAX_CELLS, check_values

Source = Callable[[int, int, int], Array]
"""Reads one variable for samples [start, stop), a number of frames later than usual."""


@dataclass(frozen=True)
class View:
    """An array as [sample, time, *components, *grid]. Complex numbers are two components."""

    name: str
    stored: Stored
    labels: Labels
    space: Labels
    """The space axes, in the order in which they are given out."""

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

    def read(self, start: int, stop: int, first: int = 0, count: int = 1) -> Array:
        """An array with no sample or time axis is repeated along it."""
        cells = count * math.prod(self.frame_shape)
        if cells > MAX_CELLS:
            raise LimitError(self.name, f"{cells:,} numbers a sample", f"at most {MAX_CELLS:,}")
        wanted = {SAMPLE: slice(start, stop), TIME: slice(first, first + count)}
        pairs = zip(self.labels, self.stored.everything, strict=True)
        values = self.stored.read(tuple(wanted.get(label, whole) for label, whole in pairs))
        rank = {label: i for i, label in enumerate((SINGLE, SAMPLE, TIME, COMPONENT, *self.space))}
        values = values.transpose(np.argsort([rank[label] for label in self.labels], kind="stable"))
        if self.stored.dtype.kind == "c":
            values = np.stack([values.real, values.imag], values.ndim - len(self.space))
        values = values.reshape(
            stop - start if self.samples else 1, count if self.frames else 1, *self.frame_shape
        )
        shape = (stop - start, count, *self.frame_shape)
        return values if values.shape == shape else np.broadcast_to(values, shape)

    def peek(self, frame: int = 0) -> Array:
        """One frame of the first few samples, from which to tell what the array is."""
        fitting = max(1, PIECE_BYTES // (8 * math.prod(self.frame_shape)))
        count = min(self.samples or 1, 64, fitting)
        values = self.read(0, count, frame)[:, 0].astype(np.float64)
        # Bad values are reported when they are read in earnest.
        return np.where(np.abs(values) < 1e38, values, 0.0)

    def source(self) -> Source:
        return lambda start, stop, _: self.read(start, stop)[:, 0]

    def describe(self) -> str:
        return f"{self.name} {list(self.stored.shape)} as [{', '.join(self.labels)}]"


class Viewer:
    """Makes views of one file's arrays."""

    def __init__(self, contents: Contents, layout: Layout, opened: Opened) -> None:
        self.contents = contents
        self.layout = layout
        self.opened = opened
        self._rearranged: dict[tuple[str, int], Stored] = {}

    def given(self, name: str) -> Labels | None:
        """The labels that the user or the file gives to an array's axes."""
        stored = self.contents[name]
        return self.layout.labels(name, stored) or stored.labels

    def __call__(self, name: str, labels: Labels, space: Sequence[str] | None = None) -> View:
        stored = self.contents[name]
        if any(size > 1 for size, la in zip(stored.shape, labels, strict=True) if la == SINGLE):
            got = f"{SINGLE} for a longer axis of {name} {list(stored.shape)}"
            raise InputError("--axes", got, "sample, time, component, x, y or z")
        if SAMPLE in labels:
            key = (name, labels.index(SAMPLE))
            if key not in self._rearranged:
                self._rearranged[key] = by_sample(stored, key[1], self.opened)
            stored = self._rearranged[key]
        return View(name, stored, labels, tuple(space or filter(is_space, labels)))


def repeats(state: View, trajectory: View) -> bool:
    """Whether a trajectory's first frame is this state, up to rounding."""
    if state.frames or state.frame_shape != trajectory.frame_shape or (trajectory.frames or 0) < 2:
        return False
    if state.samples not in (None, trajectory.samples):
        return False
    before, first, second = state.peek(), trajectory.peek(), trajectory.peek(1)
    return bool(np.abs(first - before).max() < 1e-3 * np.abs(second - first).max())


@dataclass(frozen=True)
class Timeline:
    """The states of a trajectory in turn: the initial one, if it is stored apart, then the rest."""

    later: View
    initial: View | None = None

    @classmethod
    def joining(cls, later: View, initial: View | None) -> "Timeline":
        """Many files repeat the initial state as the trajectory's first frame."""
        return cls(later, None if initial and repeats(initial, later) else initial)

    def __len__(self) -> int:
        return (self.later.frames or 1) + (self.initial is not None)

    def read(self, start: int, stop: int, first: int, count: int) -> Array:
        if self.initial is None:
            return self.later.read(start, stop, first, count)
        if first:
            return self.later.read(start, stop, first - 1, count)
        state = self.initial.read(start, stop)
        if count == 1:
            return state
        return np.concatenate([state, self.later.read(start, stop, 0, count - 1)], 1)

    def state(self, frame: int) -> Source:
        return lambda start, stop, shift: self.read(start, stop, frame + shift, 1)[:, 0]

    def span(self, first: int, count: int) -> Source:
        return lambda start, stop, shift: self.read(start, stop, first + shift, count)

    def steps(self, start: int, wanted: int | None) -> int:
        """How many frames to take after the state at `start`."""
        left = len(self) - 1 - start
        if left < (wanted or 1):
            expected = f"at least {start + (wanted or 1) + 1} for this --start and --steps"
            raise InputError(self.later.name, f"{len(self)} states in time", expected)
        return wanted or left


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
    if view.stored.size > 1 or view.space:
        return view
    return replace(view, labels=tuple(SINGLE if la == SAMPLE else la for la in view.labels))


class FileDataset(Dataset):
    batched = True
    """False when the file holds one sample with no sample axis."""
    windows = 1
    """The number of consecutive samples that each stored trajectory is cut into."""
    file_order: tuple[int, ...] | None = None
    """The signature's space axes in the order in which the file has them, where that differs."""

    def __init__(
        self, viewer: Viewer, signature: Signature, sources: Mapping[str, Source], count: int | None
    ) -> None:
        self.opened = viewer.opened
        self.signature = signature
        self.sources = sources
        self.count = count or 1
        self.batched = count is not None
        self.equation = viewer.contents.equation
        self.provenance: dict[str, Any] = dict(viewer.contents.provenance)
        self.origins: dict[str, str] = {}
        """How each variable is read, in words."""
        self.files: Sequence[Path] = (viewer.opened.path,)
        """Every file that is read."""
        self.left_out: dict[str, str] = {}
        """Why each failed run is not among the samples, by its name."""
        self.unused: list[str] = []
        """The arrays that are passed over."""

    @property
    def arrangement(self) -> Arrangement:
        space = self.signature.space
        order = self.file_order or range(len(space))
        return Arrangement(tuple(StoredAxis(space[i].name, space[i].name) for i in order))

    def times(self, index: int, steps: int) -> Array | None:
        """When a sample's next frames fall, in `arrangement.time_units`, if the file has times."""
        return None

    def describe(self) -> list[str]:
        """How the data was understood, as lines to print."""
        return [f"{name} from {origin}" for name, origin in self.origins.items()]

    def __len__(self) -> int:
        return self.count * self.windows

    def read(self, start: int, stop: int) -> Arrays:
        stop = min(stop, len(self))
        if self.windows == 1:
            return self._read(start, stop, 0)
        places = (divmod(sample, self.windows) for sample in range(start, stop))
        steps = self.signature.default_steps or 0
        parts = [self._read(run, run + 1, window * steps) for run, window in places]
        return join(parts)

    def _read(self, start: int, stop: int, shift: int) -> Arrays:
        arrays = {}
        for variable in self.signature.inputs + self.signature.outputs:
            with reading(variable.name):
                values = self.sources[variable.name](start, stop, shift)
            arrays[variable.name] = check_values(variable, values, start)
        return arrays

    def close(self) -> None:
        self.opened.close()
