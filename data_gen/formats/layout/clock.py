"""When each frame of each run falls."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from data_gen.errors import InputError
from data_gen.formats.layout.coordinates import OWN_NODES
from data_gen.formats.layout.grids import EVEN, pass_over, rounding, tidy
from data_gen.formats.layout.views import View, Viewer
from data_gen.formats.readers.contents import SAMPLE, SINGLE, TIME, Index, Stored
from data_gen.signature import Array

SAME_INTERVAL = 1e-3


@dataclass(frozen=True)
class Spacing:
    """The time between frames, in the file's units."""

    shortest: float
    longest: float
    mean: float
    even: bool
    """Whether one interval serves all runs and frames."""
    slack: float
    """How far rounding may have moved the mean."""


def same_times(times: Array, others: Array, noise: float = 0.0) -> bool:
    slack = EVEN * np.abs(np.gradient(others)) + noise
    return times.shape == others.shape and bool((np.abs(times - others) <= slack).all())


class Clock:
    """The file's times, after `unlisted` states that come before the first of them."""

    def __init__(self, viewer: Viewer, times: Stored, unlisted: int) -> None:
        self.viewer, self.unlisted = viewer, unlisted
        self.view = View(TIME, times, times.labels or (), (), viewer.turned & {TIME})
        self.units = viewer.coordinates.units.get(TIME, "")

    @classmethod
    def of(cls, viewer: Viewer, frames: int | None, states: int | None) -> "Clock | None":
        """`frames` are those of the stored trajectory, and `states` count its initial one too."""
        times, listed = viewer.coordinates.times, viewer.coordinates.length(TIME)
        if times is None or (listed == 1 and frames):
            return None
        if frames and states:
            if listed not in (frames - 1, frames, frames + 1, states):
                expected = f"{frames}, one for each frame"
                raise InputError(TIME, f"{listed} times", expected, pass_over(TIME))
            return cls(viewer, times, max(0, states - listed))
        # With a schedule alone, times that begin one step after zero are when its steps end.
        nodes = np.sort(viewer.coordinates.nodes[TIME])
        ends = 1 < listed == (states or 0) - 1 and 0 < nodes[0] <= 1.5 * (nodes[1] - nodes[0])
        return cls(viewer, times, int(ends))

    def __len__(self) -> int:
        return self.unlisted + (self.view.frames or 1)

    def read(self, start: int, stop: int) -> Array:
        """[samples, states], with NaN after the end of a shorter run."""
        times = self.view.read(start, stop, 0, self.view.frames or 1).astype(np.float64)
        if not self.unlisted:
            return times
        first, steps = times[:, :1], np.diff(times)
        uneven = (np.abs(steps - steps[:, :1]) > 2 * EVEN * steps[:, :1]).any(1, keepdims=True)
        # Uneven times that start soon after zero count from the initial state.
        from_zero = uneven & (first > 0) & (first <= np.fmax.reduce(steps, 1, keepdims=True))
        step = np.where(from_zero & (self.unlisted == 1), first, steps[:, :1])
        return np.hstack([first - step * np.arange(self.unlisted, 0, -1), times])

    def durations(self, scale: float) -> View:
        """Each step's length, as a schedule."""

        def read(index: Index) -> Array:
            return np.diff(self.read(index[0].start, index[0].stop))[:, index[1]] * scale

        stored = Stored((self.view.samples or 1, len(self) - 1), np.dtype(np.float64), read)
        return View(TIME, stored, (SAMPLE if self.view.samples else SINGLE, TIME), ())

    def spacing(self, runs: Array, first: int, last: int | None) -> Spacing | None:
        """Over these runs, from state `first` to `last`. None if there is only one time."""
        shortest, longest, means, even, slack = np.inf, 0.0, [], True, 0.0
        for times in self._rows(runs):
            noise = rounding(times)
            times = times[:, first : last and last + 1]
            counts = np.isfinite(times).sum(1)
            times, noise, counts = times[counts > 1], noise[counts > 1], counts[counts > 1]
            if not len(times):
                continue
            steps = np.diff(times)
            for row in times[(steps <= 0).any(1)][:1]:
                near = max(0, int(np.argmax(np.diff(row) <= 0)) - 1)
                got = "the times " + ", ".join(f"{time:.12g}" for time in row[near : near + 4])
                raise InputError(TIME, got, "each to be later than the last", pass_over(TIME))
            mean = (np.fmax.reduce(times, 1) - times[:, 0]) / (counts - 1)
            drift = np.abs(times - times[:, :1] - mean[:, None] * np.arange(times.shape[1]))
            drift = np.fmax.reduce(drift, 1)
            even &= bool((drift <= EVEN * mean + np.minimum(noise, mean / 4)).all())
            slack = max(slack, float((2 * drift / (counts - 1) + 1e-12 * mean).max()))
            shortest, longest = min(shortest, np.nanmin(steps)), max(longest, np.nanmax(steps))
            means += [mean.min(), mean.max()]
        if not means:
            return None
        middle = float(np.median(means))
        even &= np.ptp(means) <= SAME_INTERVAL * middle + 2 * slack
        middle = tidy(middle, slack if even else 1e-3 * middle)
        return Spacing(float(shortest), float(longest), middle, bool(even), slack)

    def elapsed(self, runs: Array) -> Array:
        """The times since the first, which these runs must share."""
        first = None
        for times in self._rows(runs):
            for row in times:
                first = row - row[0] if first is None else first
                if not same_times(row - row[0], first, float(rounding(row))):
                    got, expected = "other times in some runs", "the same in every run"
                    remedy = f"Their values are matched one by one. {pass_over(TIME)} {OWN_NODES}"
                    raise InputError(TIME, got, expected, remedy)
        assert first is not None
        return first

    def _rows(self, runs: Array) -> Iterator[Array]:
        if not self.view.samples:
            yield self.read(0, 1)
            return
        step = max(1, 2**15 // len(self))
        for start in range(0, self.view.samples, step):
            chosen = runs[np.searchsorted(runs, start) : np.searchsorted(runs, start + step)]
            rows = self.read(start, min(start + step, self.view.samples))
            yield rows[np.asarray(chosen, np.int64) - start]
