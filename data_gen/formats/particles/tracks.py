"""Each run's particles and frames, in files that pad their runs to one size."""

from collections.abc import Iterator

import numpy as np

from data_gen.errors import InputError
from data_gen.formats.layout.views import Viewer
from data_gen.formats.readers.contents import SAMPLE, Stored
from data_gen.numerics.mesh_geometry.description import NODE
from data_gen.numerics.particles.neighbours import nearest_neighbours
from data_gen.signature import Array
from data_gen.units import conversion

LEAST_CROWD, LEAST_WIDTH = 8, 4
"""A jump shows only among this many particles, in a box this many of them wide."""


class Tracks:
    """NaN stands for the particles past a run's last, and for the frames past its end."""

    def __init__(self, viewer: Viewer) -> None:
        self.data, self.contents, self.fill = viewer.data, viewer.contents, viewer.fill
        self.name = self.contents.tracks[-1]
        self.parts = [self.contents[name] for name in self.contents.tracks]
        first, last = self.parts[0], self.parts[-1]
        if first.shape[:-3] + first.shape[-2:] != last.shape[:-3] + last.shape[-2:]:
            expected = f"the runs and particles of {self.contents.tracks[0]}, {list(first.shape)}"
            raise InputError(self.name, f"shape {list(last.shape)}", expected)
        self.batched, self.units, self.dimensions = len(last.shape) == 4, last.units, last.shape[-1]
        self.runs = last.shape[0] if self.batched else 1
        joined = self.data.joined.get(self.contents.tracks[0])
        held = joined.mesh_sizes()[NODE] if joined else [last.shape[-2]] * self.runs
        self.counts = np.array([self._count(run, most) for run, most in enumerate(held)])
        self.lengths = np.array([self._length(run) for run in range(self.runs)])

    def called(self, run: int) -> str:
        return self.data.name(run) or (f"sample {run}" if self.batched else self.data.title)

    def frames(self, run: int, start: int, stop: int) -> Array:
        """[frames, particles, coordinates], in `units`."""
        return np.concatenate(list(self._pieces(run, start, stop, int(self.counts[run]))))

    def values(self, name: str, run: int) -> Array:
        """A run's number, or one for each of its particles."""
        stored = self.contents[name]
        if NODE in (stored.labels or ()):
            return self._read(stored, run, slice(0, min(stored.shape[-1], self.counts[run])))
        return stored.whole().ravel()[run if stored.size > 1 else 0]

    def check_jumps(self, run: int, start: int, frames: Array) -> None:
        """No model can learn a leap across half of the box."""
        steps, widths = np.abs(np.diff(frames, axis=0)), np.ptp(frames, (0, 1))
        leaps = steps > widths / 2
        if frames.shape[1] < LEAST_CROWD or not leaps.any():
            return
        leaps &= widths > LEAST_WIDTH * np.median(nearest_neighbours(frames[0]))
        for frame, particle, _ in np.argwhere(leaps)[:1]:
            got = (
                f"particle {particle} crossing half of the box after frame {start + frame}"
                f" of {self.called(run)}"
            )
            remedy = (
                "If their order changes between frames, give each particle's `id`. If the frames"
                " are far apart, save them more often. Periodic boxes cannot be learned."
            )
            raise InputError(self.name, got, "short steps", remedy)

    def _pieces(self, run: int, start: int, stop: int, count: int) -> Iterator[Array]:
        for stored in self.parts:
            length = stored.shape[-3]
            if max(start, 0) < min(stop, length):
                frames = slice(max(start, 0), min(stop, length))
                values = self._read(stored, run, frames, slice(0, count), stored.everything[-1])
                yield values * np.float64(conversion(stored.units, self.units) or np.nan)
            start, stop = start - length, stop - length

    def _read(self, stored: Stored, run: int, *index: slice) -> Array:
        if SAMPLE in (stored.labels or ()):
            values = stored.read((slice(run, run + 1), *index))[0]
        else:
            values = stored.read(index)
        return np.where(np.isin(values, self.fill), np.nan, values) if self.fill else values

    def _count(self, run: int, most: int) -> int:
        return _present(next(self._pieces(run, 0, 1, most))[0]) if most else 0

    def _length(self, run: int) -> int:
        longest = sum(stored.shape[-3] for stored in self.parts)
        return _present(np.concatenate(list(self._pieces(run, 0, longest, 1)))[:, 0])


def _present(rows: Array) -> int:
    """How many come before the padding."""
    return int(np.flatnonzero(~np.isnan(rows).all(1)).max(initial=-1)) + 1
