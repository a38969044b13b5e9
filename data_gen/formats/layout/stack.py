"""Joins the arrays of many files along a new first axis, with few of the files ever open.

Each file is read once. Its small arrays go to one scratch file, as opening it again would cost
more than reading them, and its large ones are left where they are. A mesh file is parsed whole, so
all that lies on a mesh goes to the scratch file.
"""

import bisect
import functools
import math
import tempfile
import threading
from array import array
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from data_gen.formats.readers.contents import (
    COMPONENT,
    MESH_AXES,
    SAMPLE,
    Index,
    Labels,
    Stored,
    on_mesh,
)
from data_gen.formats.readers.storage import Bytes, check_count, dense_strides, strided
from data_gen.signature import Array
from data_gen.units import conversion, epoch_shift

SPOOLED_BYTES = 2**20
OPEN_PARTS = 4
_IN_FILE = -1

Load = Callable[[int, ExitStack], Mapping[str, Stored]]
"""Opens a part again, and leaves what must be closed on the stack."""


class Form(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    labels: Labels | None
    units: str

    def sample_axis(self, plain_is_sampled: bool) -> int | None:
        if self.labels is None:
            return 0 if plain_is_sampled and self.shape else None
        return self.labels.index(SAMPLE) if SAMPLE in self.labels else None


@dataclass
class Column:
    """Where one array lies in each part that has it."""

    parts: "array[int]" = field(default_factory=lambda: array("i"))
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    kinds: "array[int]" = field(default_factory=lambda: array("i"))
    forms: dict[Form, int] = field(default_factory=dict)
    """The number by which `kinds` refers to each."""
    first: bytes | None = None
    """The first part's values. Parts that repeat them share its place in the scratch file."""

    @property
    def uniform(self) -> bool:
        return len(self.forms) == 1 and set(self.offsets) == {self.offsets[0]} != {_IN_FILE}

    @property
    def usual(self) -> Form:
        return list(self.forms)[np.bincount(self.kinds).argmax()]


class Stack(ExitStack):
    def __init__(self, load: Load) -> None:
        super().__init__()
        self.columns: dict[str, Column] = {}
        self._load = load
        self._spool = Bytes(self.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
        self._end = 0
        self._open: dict[int, tuple[Mapping[str, Stored], ExitStack]] = {}
        self._lock = threading.Lock()
        self.callback(self._close_parts, 0)

    def add(self, part: int, arrays: Mapping[str, Stored]) -> None:
        """Nothing is added if reading fails."""
        small = {n: s.whole() for n, s in arrays.items() if _is_spooled(s)}
        for name, stored in arrays.items():
            column = self.columns.get(name) or self.columns.setdefault(name, Column())
            dtype = small[name].dtype if name in small else stored.dtype
            form = Form(stored.shape, dtype, stored.labels, stored.units)
            offset = (
                self._spooled(column, form, small[name].tobytes()) if name in small else _IN_FILE
            )
            column.parts.append(part)
            column.offsets.append(offset)
            column.kinds.append(column.forms.setdefault(form, len(column.forms)))
        check_count(len(self.columns))

    def _spooled(self, column: Column, form: Form, content: bytes) -> int:
        if content == column.first:
            return column.offsets[0]
        if not column.parts and (len(content) <= 2**16 or on_mesh(form.labels)):
            column.first = content
        self._spool.file.write(content)
        self._end += len(content)
        return self._end - len(content)

    def read(self, name: str, part: int, offset: int, form: Form, index: Index) -> Array:
        if offset != _IN_FILE:
            size = math.prod(form.shape) * form.dtype.itemsize
            if size > SPOOLED_BYTES:
                place = (offset, form.dtype, form.shape, dense_strides(form.shape))
                return strided(lambda: self._spool, *place).read(index)
            content = self._spool.read(offset, size)
            return np.asarray(np.ndarray(form.shape, form.dtype, content)[index])
        with self._lock:
            if part not in self._open:
                self._close_parts(OPEN_PARTS - 1)
                with ExitStack() as files:
                    self._open[part] = (self._load(part, files), files.pop_all())
            return self._open[part][0][name].read(index)

    def _close_parts(self, keep: int) -> None:
        while len(self._open) > keep:
            self._open.pop(next(iter(self._open)))[1].close()


def _is_spooled(stored: Stored) -> bool:
    one_run_on_mesh = on_mesh(stored.labels) and SAMPLE not in (stored.labels or ())
    return stored.nbytes <= SPOOLED_BYTES or one_run_on_mesh


class _Piece(NamedTuple):
    """How an array of one form takes its place among the others."""

    form: Form
    sample_axis: int | None
    axes: tuple[int, ...]
    """Its other axes, in the order of the joined array."""
    scale: float | None
    shift: float

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.form.shape[axis] for axis in self.axes)


class Joined:
    """One array of every part, as [sample, ...]. NaN stands in for what a part lacks.

    A smaller mesh repeats its last value instead, so that it seems to have no gaps.
    `bounds` holds each part's first sample, and then the number of samples.
    """

    def __init__(self, stack: Stack, name: str, bounds: Array, plain_is_sampled: bool) -> None:
        self.stack, self.name, self.bounds = stack, name, bounds
        self.column = column = stack.columns[name]
        usual = column.usual
        self.pieces = [_piece(form, usual, plain_is_sampled) for form in column.forms]
        self.usual = self.pieces[column.forms[usual]]
        self._mesh_axes = {
            usual.labels[axis]: place
            for place, axis in enumerate(self.usual.axes)
            if usual.labels and usual.labels[axis] in MESH_AXES
        }
        shape, odd = list(self.usual.shape), [self._odd_axes(piece) for piece in self.pieces]
        votes = Counter(odd[kind][0] for kind in column.kinds if len(odd[kind]) == 1)
        self.ragged_axis = 1 + votes.most_common(1)[0][0] if votes else None
        """The axis along which the parts differ in length, counting the sample axis."""
        allowed: tuple[list[int], ...] = ([], [(self.ragged_axis or 0) - 1])
        self.fits = [
            a in allowed and p.scale is not None for a, p in zip(odd, self.pieces, strict=True)
        ]
        fitting = [piece for piece, fits in zip(self.pieces, self.fits, strict=True) if fits]
        if self.ragged_axis:
            shape[self.ragged_axis - 1] = max(p.shape[self.ragged_axis - 1] for p in fitting)
        self.larger = tuple(shape) != self.usual.shape
        """Whether any part is longer than most along the ragged axis."""
        for axis in self._mesh_axes.values():
            shape[axis] = max(piece.shape[axis] for piece in fitting)
        dtype = np.result_type(np.float32, *(form.dtype for form in column.forms))
        labels = usual.labels
        if labels is not None:
            labels = (SAMPLE, *(labels[axis] for axis in self.usual.axes))
        self.stored = Stored(
            (int(bounds[-1]), *shape), dtype, self._read, None, labels, usual.units
        )

    def _odd_axes(self, piece: _Piece) -> list[int]:
        ours, usual = piece.shape, self.usual.shape
        if len(ours) != len(usual) or not set(self._mesh_axes) <= set(piece.form.labels or ()):
            return [-1, -1]
        free = self._mesh_axes.values()
        return [axis for axis, size in enumerate(ours) if size != usual[axis] and axis not in free]

    @functools.cached_property
    def _entries(self) -> Array:
        """Each part's place in the column, or -1 if it has no array that fits."""
        parts, kinds = np.array(self.column.parts), np.array(self.column.kinds)
        sizes = [-1 if p.sample_axis is None else p.form.shape[p.sample_axis] for p in self.pieces]
        held = np.array(sizes)[kinds]
        good = np.array(self.fits)[kinds] & ((held < 0) | (held == np.diff(self.bounds)[parts]))
        entries = np.full(len(self.bounds) - 1, -1, np.int32)
        entries[parts[good]] = np.flatnonzero(good)
        return entries

    def lengths(self) -> Array:
        """Each sample's size along the ragged axis; the usual one if it has no array that fits."""
        axis = (self.ragged_axis or 1) - 1
        return self._sizes(axis, self.usual.shape[axis])

    def mesh_sizes(self) -> dict[str, Array]:
        """Each sample's size along each axis of its mesh; 0 if it has no array that fits."""
        return {label: self._sizes(axis, 0) for label, axis in self._mesh_axes.items()}

    def _sizes(self, axis: int, otherwise: int) -> Array:
        pairs = zip(self.pieces, self.fits, strict=True)
        sizes = np.array([(piece if fits else self.usual).shape[axis] for piece, fits in pairs])
        by_part = sizes[np.array(self.column.kinds)[self._entries]]
        by_part[self._entries < 0] = otherwise
        return np.repeat(by_part, np.diff(self.bounds))

    def missing(self) -> list[int]:
        """The parts that have no such array."""
        return np.setdiff1d(np.arange(len(self.bounds) - 1), self.column.parts).tolist()

    def misfits(self, may_be_ragged: bool) -> dict[int, str]:
        """How each part's array differs, if it cannot be joined to the others."""
        usual, found = self.usual.form, {}
        for part, kind in zip(self.column.parts, self.column.kinds, strict=True):
            piece = self.pieces[kind]
            if piece.scale is None:
                found[part] = f"{self.name} is in {piece.form.units}, not {usual.units}"
            elif self._entries[part] < 0 or (self._odd_axes(piece) and not may_be_ragged):
                shapes = f"{list(piece.form.shape)}, not {list(usual.shape)}"
                found[part] = f"{self.name} has shape {shapes}"
        return found

    def _read(self, index: Index) -> Array:
        start, stop, bounds = index[0].start, index[0].stop, self.bounds
        target = np.full([part.stop - part.start for part in index], np.nan, self.stored.dtype)
        first, last = bisect.bisect(bounds, start) - 1, bisect.bisect_left(bounds, stop)
        edges, boxes = bounds[first : last + 1].tolist(), {}
        for step, entry in enumerate(self._entries[first:last].tolist()):
            if entry < 0:
                continue
            kind = self.column.kinds[entry]
            piece = self.pieces[kind]
            if kind not in boxes:
                boxes[kind] = _box(piece, index[1:])
            if (box := boxes[kind]) is None:
                continue
            source, place = box
            low, high, order = max(start, edges[step]), min(stop, edges[step + 1]), piece.axes
            if piece.sample_axis is not None:
                source[piece.sample_axis] = slice(low - edges[step], high - edges[step])
                order = (piece.sample_axis, *order)
            offset = self.column.offsets[entry]
            values = self.stack.read(self.name, first + step, offset, piece.form, tuple(source))
            if piece.scale != 1 or piece.shift:
                values = values * np.float64(piece.scale) + piece.shift
            rows = target[low - start : high - start]
            rows[(slice(None), *place)] = values.transpose(order)
            for axis in self._mesh_axes.values():
                along, end = np.moveaxis(rows, 1 + axis, 0), place[axis].stop
                along[end:] = along[end - 1]
        return target


def _piece(form: Form, usual: Form, plain_is_sampled: bool) -> _Piece:
    sample_axis = form.sample_axis(plain_is_sampled)
    axes = [axis for axis in range(len(form.shape)) if axis != sample_axis]
    ours, theirs = form.labels, usual.labels
    if ours and theirs and {*ours, SAMPLE} == {*theirs, SAMPLE} and ours.count(COMPONENT) < 2:
        axes.sort(key=lambda axis: theirs.index(ours[axis]))
    scale = conversion(form.units, usual.units)
    shift = epoch_shift(form.units, usual.units) if scale else 0.0
    return _Piece(form, sample_axis, tuple(axes), scale, shift)


def _box(piece: _Piece, index: Index) -> tuple[list[slice], Index] | None:
    """What to read of a piece and where to put it. None if it ends before `index` begins."""
    source, place = [slice(0, 0)] * len(piece.form.shape), []
    for axis, part in zip(piece.axes, index, strict=True):
        stop = min(part.stop, piece.form.shape[axis])
        if stop <= part.start:
            return None
        source[axis] = slice(part.start, stop)
        place.append(slice(0, stop - part.start))
    return source, tuple(place)
