"""The samples that are cut from particles' tracks: a history, and the frames that follow it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_gen.arrays import join
from data_gen.datasets.dataset import Shapes
from data_gen.errors import InputError
from data_gen.formats.file_dataset import MAX_LISTED, FileDataset
from data_gen.formats.layout.arrangement import FileArrangement
from data_gen.formats.layout.clock import Clock
from data_gen.formats.layout.description import describe
from data_gen.formats.particles.finding import IDS, first_named
from data_gen.formats.particles.tracks import Tracks
from data_gen.formats.readers.storage import reading
from data_gen.numerics.mesh_geometry.description import NODE
from data_gen.numerics.particles.description import (
    COORDINATE,
    HISTORY,
    PARTICLE,
    PAST_FRAMES,
    POSITION,
    STEP,
)
from data_gen.signature import Array, Arrays, Signature, Variable
from data_gen.units import conversion
from data_gen.validation import check_values


class Cuts(NamedTuple):
    """Which runs are used, and from which frame."""

    kept: Array
    left_out: dict[str, str]
    start: int
    steps: Array
    """The frames that follow each kept run's first history."""


class Source(NamedTuple):
    """The array that gives a variable, and the factor to the model's units."""

    array: str
    factor: float = 1.0


class ParticleFiles(FileDataset):
    """Runs of more steps than the signature has are cut into windows, which share a `group`."""

    def __init__(
        self,
        tracks: Tracks,
        cuts: Cuts,
        signature: Signature,
        sources: Mapping[str, Source],
        clock: Clock | None,
        unused: list[str],
    ) -> None:
        self._tracks, self._sources, self._clock = tracks, sources, clock
        window = signature.axis(STEP).size
        steps = cuts.steps if signature.outputs else np.full_like(cuts.steps, window)
        self._cuts = [
            (run, cuts.start + shift, min(window, total - shift))
            for run, total in zip(cuts.kept.tolist(), steps.tolist(), strict=True)
            for shift in range(0, total, window)
        ]
        self.signature = signature.resized({PARTICLE: int(tracks.counts[cuts.kept].max())})
        self.ragged = len({(tracks.counts[run], steps) for run, _, steps in self._cuts}) > 1
        self.batched = tracks.batched or len(self) > 1
        self.left_out, self.unused, self._runs = cuts.left_out, unused, len(cuts.kept)
        self.arrangement = FileArrangement(time_units=clock.units if clock else "")
        self.equation = tracks.contents.equation
        self.origins = {name: source.array for name, source in sources.items()}
        frames = f"frames {cuts.start} to {cuts.start + PAST_FRAMES - 1}"
        self.origins[HISTORY] = f"{frames} of {tracks.contents.tracks[0]}"
        self.provenance = tracks.contents.provenance | {
            "samples": len(self),
            "unused": unused[:MAX_LISTED],
        }
        if self.left_out:
            self.provenance["left_out"] = dict(list(self.left_out.items())[:MAX_LISTED])
        along = (n for n, s in tracks.contents.arrays.items() if NODE in (s.labels or ()))
        self._ids = first_named(IDS, along)

    @property
    def files(self) -> list[Path]:
        return list(self._tracks.data.files())

    def describe(self) -> list[str]:
        return describe(self, self._tracks.data, self._runs)

    def __len__(self) -> int:
        return len(self._cuts)

    def group(self, index: int) -> int:
        return self._cuts[index][0]

    def name(self, index: int) -> str | None:
        return self._tracks.data.name(self.group(index))

    def shapes(self, index: int) -> Shapes:
        run, _, steps = self._cuts[index]
        sizes = {axis.name: axis.size for axis in self.signature.axes}
        sizes |= {STEP: steps, PARTICLE: int(self._tracks.counts[run])}
        return {v.name: tuple(sizes[axis] for axis in v.axes) for v in self.signature.variables}

    def times(self, index: int, steps: int) -> Array | None:
        (run, start, _), rollout = self._cuts[index], self.signature.rollout
        if self._clock is None or rollout is None:
            return None
        before, now = self._clock.read(run, run + 1)[0, start + PAST_FRAMES - 2 :][:2]
        factor = conversion(rollout.units, self._clock.units) or 1.0
        interval = rollout.interval * factor if rollout.timed else now - before
        return now + interval * np.arange(1, steps + 1)

    def ids(self, index: int) -> Array | None:
        return self._tracks.values(self._ids, self.group(index)) if self._ids else None

    def read(self, start: int, stop: int) -> Arrays:
        return join(self._sample(*cut) for cut in self._cuts[start:stop])

    def _sample(self, run: int, start: int, steps: int) -> Arrays:
        tracks, signature = self._tracks, self.signature
        with reading(tracks.name):
            frames = tracks.frames(run, start, start + PAST_FRAMES + steps * len(signature.outputs))
            values = {
                name: tracks.values(source.array, run) * source.factor
                for name, source in self._sources.items()
                if name != POSITION
            }
        frames = self._checked_frames(run, start, frames) * self._sources[POSITION].factor
        values |= {HISTORY: frames[:PAST_FRAMES], POSITION: frames[PAST_FRAMES:]}
        return {v.name: self._checked(v, values[v.name], run) for v in signature.variables}

    def _checked_frames(self, run: int, start: int, frames: Array) -> Array:
        tracks, dimensions = self._tracks, self.signature.axis(COORDINATE).size
        for frame, particle, _ in np.argwhere(~np.isfinite(frames))[:1]:
            got = f"none for particle {particle} in frame {start + frame} of {tracks.called(run)}"
            raise InputError(tracks.name, got, "every particle's place in every frame")
        if dimensions < tracks.dimensions and np.ptp(frames[..., dimensions:]):
            got = f"three coordinates that vary in {tracks.called(run)}"
            raise InputError(tracks.name, got, "particles in a plane of one z, as in training")
        if self.signature.outputs:
            tracks.check_jumps(run, start, frames)
        return frames[..., :dimensions]

    def _checked(self, variable: Variable, values: Array, run: int) -> Array:
        if variable.axes == (PARTICLE,):  # One number may serve all of a run's particles.
            values = np.broadcast_to(values, self._tracks.counts[run])
        try:
            return check_values(variable, np.asarray(values))[None]
        except InputError as error:
            got = f"{error.got} in {self._tracks.called(run)}"
            raise InputError(error.field, got, error.expected, error.remedy) from None
