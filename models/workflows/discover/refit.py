"""Refits a system's coefficients through the solver, and lets that fit add or drop terms."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from data_gen.equations.terms.system import Equations, System
from data_gen.equations.terms.vocabulary import Term
from data_gen.signature import Array
from models.workflows.discover.library import Known, complexity
from models.workflows.discover.selection import Regression, Selection
from models.workflows.discover.shooting import Model, Point, fitted, linearised
from models.workflows.discover.smoothing import Smoother
from models.workflows.discover.windows import Windows, horizon

ODE_FRAMES, ODE_WINDOWS = 250, 128
FIELD_FRAMES, FIELD_WINDOWS = 10, 6
ROUNDS, CHANGES, TRIES = 8, 4, 3

Slot = tuple[str, Term]
"""A term in an unknown's equation."""


@dataclass(frozen=True)
class Refit:
    system: System
    slots: list[Slot]
    """The terms whose coefficients were fitted."""
    point: Point
    scales: Array

    @property
    def reaches(self) -> Equations:
        found: Equations = {name: {} for name in self.system.names}
        for (name, term), reach in zip(self.slots, self.point.reaches(self.scales), strict=True):
            found[name][term] = float(reach)
        return found

    def score(self, price: float) -> float:
        paid = sum(complexity(term) for _, term in self.slots)
        return self.point.remainder + price * paid


def shooting_windows(smoother: Smoother, system: System) -> Windows:
    """As long as this system can follow the data, which for a chaotic one is not long."""
    if system.axes:
        return Windows.spread(smoother, FIELD_FRAMES, FIELD_WINDOWS)
    steps = horizon(Windows.spread(smoother, ODE_FRAMES, 16).errors(system), 0.2, 3)
    return Windows.spread(smoother, steps, ODE_WINDOWS)


class Refitter:
    def __init__(self, windows: Windows, known: Known) -> None:
        self.windows, self.known = windows, known
        self._records = windows.smoother.records

    def fit(self, system: System, starts: Array | None = None) -> Refit | None:
        """None if there is nothing to fit, or the system blows up."""
        slots = self.free(system)
        if not slots:
            return None
        model = self.model(system, slots)
        point = fitted(self.windows, model, values_of(system, slots), ROUNDS, starts)
        if point is None:
            return None
        return Refit(with_values(system, slots, point.parameters), slots, point, model.scales)

    def reselected(self, refit: Refit, library: Sequence[Term]) -> tuple[Refit, float]:
        """With any better terms from the library or from its own, and the price of a term.

        The selection runs on the solver's sensitivities, and a full refit confirms each change.
        """
        targets = [name for name in refit.system.names if name not in self._records.rates.values()]
        offered = [(n, t) for n in targets for t in library if not self.known.get(n, {}).get(t)]
        price, tried = 1.0, {frozenset(refit.slots)}
        for _ in range(CHANGES):
            slots = list(dict.fromkeys([*refit.slots, *offered]))
            values = values_of(refit.system, slots)
            model = self.model(with_values(refit.system, slots, values, keep_zeros=True), slots)
            point = linearised(self.windows, model, values, refit.point.starts)
            if point is None:
                break
            selection = self._selection(point, slots, model.scales, len(refit.slots) + 2)
            price, before = selection.price, refit
            for fit in selection.ranked[:TRIES]:
                chosen = frozenset(slots[index] for index in fit.subset)
                if chosen == frozenset(before.slots):
                    break
                if chosen not in tried:
                    tried.add(chosen)
                    system = with_values(refit.system, slots, fit.coefficients * model.scales)
                    trial = self.fit(system, refit.point.starts)
                    refit = trial if trial and trial.score(price) < refit.score(price) else refit
            if refit is before:
                break
        return refit, price

    def free(self, system: System) -> list[Slot]:
        return [
            (unknown.name, term)
            for unknown in system.unknowns
            for term, _ in unknown.terms
            if unknown.name not in self._records.rates.values()
            and not self.known.get(unknown.name, {}).get(term)
        ]

    def model(self, system: System, slots: Sequence[Slot]) -> Model:
        integrator = self.windows.integrator(system)
        every = [(unknown.name, term) for unknown in system.unknowns for term, _ in unknown.terms]
        places, usual = [every.index(slot) for slot in slots], integrator.coefficients

        def assign(parameters: torch.Tensor) -> None:
            integrator.coefficients = usual.repeat(len(parameters), 1)
            integrator.coefficients[:, places] = parameters

        return Model(integrator, assign, np.array([self._scale(system, *slot) for slot in slots]))

    def _scale(self, system: System, name: str, term: Term) -> float:
        """The coefficient with which a term would move its unknown by a spread in one window."""
        smoother, (run, first) = self.windows.smoother, self.windows.starts[0]
        runs = [run[first : first + 8]] if system.axes else self._records.runs[:8]
        sizes = [np.abs(term.evaluate(lambda *f, r=r: smoother.values(r, *f))).max() for r in runs]
        duration = self.windows.durations.sum(1).mean()
        return float(smoother.moments[name][1] / duration / (max(sizes) or 1.0))

    def _selection(self, point: Point, slots: list[Slot], scales: Array, most: int) -> Selection:
        columns = point.projected().reshape(-1, len(slots) + 1)
        columns[:, -1] += columns[:, :-1] @ (point.parameters / scales)
        noise = np.zeros((len(slots) + 1,) * 2)
        deviations = np.array(list(self.windows.smoother.noise.values()))
        noise[-1, -1] = len(columns) * np.square(deviations / point.levels).mean()
        prices = np.array([complexity(term) for _, term in slots])
        forced = [i for i, (name, term) in enumerate(slots) if term in self.known.get(name, {})]
        return Selection(Regression(columns, noise), prices, forced, most, len(deviations))


def values_of(system: System, slots: Sequence[Slot]) -> Array:
    equations = system.equations
    return np.array([equations[name].get(term, 0.0) for name, term in slots])


def with_values(
    system: System, slots: Sequence[Slot], values: Array, keep_zeros: bool = False
) -> System:
    equations = system.equations
    for (name, term), value in zip(slots, values, strict=True):
        equations[name][term] = float(value)
        if not (value or keep_zeros):
            del equations[name][term]
    return system.with_equations(equations)
