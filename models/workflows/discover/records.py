"""Measurements in time, as every method takes them: float64, in the data's own units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from data_gen.equations.terms.system import Control
from data_gen.signature import Array, Arrays, Axis

TIME = "t"


@dataclass(frozen=True, eq=False)
class Run:
    times: Array
    values: Arrays
    """Each is [time, *grid]. A control that does not vary in space has axes of 1 there."""
    origin: int = 0
    """Pieces of one experiment share this number."""

    def __getitem__(self, frames: slice) -> "Run":
        values = {name: x[frames] for name, x in self.values.items()}
        return Run(self.times[frames], values, self.origin)

    def __len__(self) -> int:
        return len(self.times)


@dataclass(frozen=True, eq=False)
class Records:
    runs: Sequence[Run]
    unknowns: tuple[str, ...]
    controls: tuple[Control, ...] = ()
    axes: tuple[Axis, ...] = ()
    closed: tuple[str, ...] = ()
    """Periodic axes whose last node repeats the first. The runs leave that node out."""
    units: Mapping[str, str] = field(default_factory=dict)
    time_units: str = ""
    rates: Mapping[str, str] = field(default_factory=dict)
    """Unknowns that were not measured, each with the one whose time derivative it is."""
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The unknowns that are the components of one array, by its name."""
    guessed: tuple[str, ...] = ()
    """The axes of which only the data says whether they wrap."""

    @property
    def frame_size(self) -> int:
        return len(self.unknowns) * math.prod(axis.size for axis in self.axes)

    @property
    def nodes(self) -> Arrays:
        return {a.name: a.nodes()[: a.size - (a.name in self.closed)] for a in self.axes}

    @property
    def periodic(self) -> set[str]:
        return {axis.name for axis in self.axes if axis.convention == "periodic"} | {*self.closed}

    @property
    def measured(self) -> list[str]:
        return [name for name in self.unknowns if name not in self.rates]

    @property
    def interval(self) -> float:
        steps = np.concatenate([np.diff(run.times) for run in self.runs])
        usual = np.median(steps)
        # The mean undoes the rounding of time stamps, and the window leaves out dropped samples.
        return float(f"{steps[np.abs(steps - usual) <= usual / 2].mean():.9g}")

    def with_rates(self, names: Sequence[str]) -> "Records":
        """For equations of second order in these unknowns."""
        rates = {f"{name}_t": name for name in names}
        stated = [name for name in names if self.units.get(name) and self.time_units]
        units = {f"{name}_t": f"{self.units[name]}/{self.time_units}" for name in stated}
        unknowns = (*self.unknowns, *rates)
        return replace(
            self, unknowns=unknowns, rates={**self.rates, **rates}, units={**self.units, **units}
        )

    def bounded(self, name: str) -> "Records":
        """With ends on this axis."""
        axes = tuple(
            a.replace(convention="endpoints", stop=a.nodes()[-1]) if a.name == name else a
            for a in self.axes
        )
        return replace(self, axes=axes)

    def with_controls(self, names: Sequence[str]) -> "Records":
        """With these unknowns taken as given."""
        added = (
            Control(name=n, units=self.units.get(n, ""), spatial=bool(self.axes)) for n in names
        )
        unknowns = tuple(name for name in self.unknowns if name not in names)
        return replace(self, unknowns=unknowns, controls=(*self.controls, *added))


@dataclass(frozen=True, eq=False)
class Scattered:
    """Readings at any places and times."""

    places: Arrays
    """The time, then each space axis."""
    values: Arrays
    units: Mapping[str, str] = field(default_factory=dict)
    """Of the places and the values."""
