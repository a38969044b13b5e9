"""Stretches of the records, all of one number of frames, and rollouts over them."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import torch

from data_gen.equations.terms.integrator import Given, Integrator
from data_gen.equations.terms.system import Side, System
from data_gen.signature import Array, Arrays
from models.workflows.discover.records import Run
from models.workflows.discover.smoothing import Smoother

MAX_VALUES = 400_000
"""In all windows together. This caps the work of a rollout."""
SPARE_STEPS, STEPS_PER_FRAME = 3000, 12
"""A wrong equation can be far stiffer than the data, and must not hold up the search."""
CPU = torch.device("cpu")

T = TypeVar("T")


def some(items: Sequence[T], most: int) -> list[T]:
    """Spread evenly, from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(most, len(items)))
    return [items[index] for index in places.round().astype(int)]


def edge_of(values: Array, system: System, side: Side) -> Array:
    """The nodes that a side sets, from [..., *grid]."""
    axis = [axis.name for axis in system.axes].index(side.axis) - len(system.axes)
    return values.take(range(side.depth) if side.end == "low" else range(-side.depth, 0), axis)


class Windows:
    """Arrays are [window, frame, ...], and frame 0 is the start."""

    def __init__(self, smoother: Smoother, starts: Sequence[tuple[Run, int]], steps: int) -> None:
        self.smoother, self.starts, self.steps = smoother, starts, steps
        records = smoother.records
        self.smooth = np.stack([self._smooth(name) for name in records.unknowns], 2)
        self.measured = np.stack([self.raw(name) for name in records.measured], 2)
        times = np.stack([run.times[first : first + steps + 1] for run, first in self.starts])
        self.durations = np.diff(times)

    @classmethod
    def spread(cls, smoother: Smoother, steps: int, most: int) -> "Windows":
        """Evenly over the runs, with no more steps or windows than the data and the cap allow."""
        records = smoother.records
        longest, size = max(map(len, records.runs)) - 1, records.frame_size
        steps = min(steps, longest, max(4, MAX_VALUES // 2 // size))
        starts = [
            (run, int(first))
            for run in records.runs
            if len(run) > steps
            for first in np.linspace(0, len(run) - 1 - steps, round((len(run) - 1) / steps))
        ]
        return cls(smoother, some(starts, min(most, max(2, MAX_VALUES // (size * steps)))), steps)

    def __len__(self) -> int:
        return len(self.starts)

    def integrator(self, system: System) -> Integrator:
        return Integrator(system, tuple(axis.size for axis in system.axes), CPU)

    @torch.inference_mode()
    def rollout(self, integrator: Integrator, starts: Array | None = None) -> Array:
        """`starts` may hold several copies of the windows, one after another."""
        starts = self.smooth[:, 0] if starts is None else starts
        copies, frames = len(starts) // len(self), [torch.from_numpy(starts)]
        given = self.given(integrator.system)
        stepwise = self.smoother.stepwise
        series = {name: torch.from_numpy(np.concatenate([x] * copies)) for name, x in given.items()}
        durations = torch.from_numpy(np.tile(self.durations, (copies, 1)))
        usual = float(self.durations.mean())
        even = np.ptp(self.durations) < 1e-4 * usual
        integrator.allowance = SPARE_STEPS + STEPS_PER_FRAME * self.steps
        for step in range(self.steps):
            start = {name: values[:, step] for name, values in series.items()}
            end = {n: start[n] if n in stepwise else x[:, step + 1] for n, x in series.items()}
            duration = usual if even else durations[:, step]
            frames.append(integrator.advance(frames[-1], duration, Given(start, end)))
        return torch.stack(frames, 1).numpy()

    def errors(self, system: System) -> Array:
        """[window, frame]: how far a rollout is from the smoothed data, in spreads."""
        measured = len(self.smoother.records.measured)
        apart = (self.rollout(self.integrator(system)) - self.smooth)[:, :, :measured]
        squares = np.square(apart).reshape(*apart.shape[:3], -1).mean(3)
        spreads = np.array([unknown.spread for unknown in system.unknowns[:measured]])
        return np.nan_to_num(np.sqrt((squares / spreads**2).mean(2)), nan=np.inf, posinf=np.inf)

    def given(self, system: System) -> Arrays:
        """The controls, and the values of the edges that are driven."""
        given = {control.name: self.raw(control.name) for control in system.controls}
        for unknown, side in system.driven():
            values = self.smooth[:, :, system.names.index(unknown.name)]
            given[unknown.schedule(side)] = edge_of(values, system, side)
        return given

    def raw(self, name: str) -> Array:
        return np.stack([run.values[name][i : i + self.steps + 1] for run, i in self.starts])

    def _smooth(self, name: str) -> Array:
        values = self.smoother.values
        return np.stack([values(run, name)[i : i + self.steps + 1] for run, i in self.starts])


def horizon(errors: Array, allowed: float, growth: float) -> int:
    """The frames for which most rollouts stay within `allowed`, or `growth` × their early error."""
    usual = np.sort(errors, axis=0)[int(0.85 * (len(errors) - 1) + 0.5), 1:]
    early = usual[: max(2, len(usual) // 20)].max()
    beyond = np.flatnonzero(~(usual < max(allowed, growth * early)))
    return max(int(beyond.min(initial=len(usual))), min(4, len(usual)))
