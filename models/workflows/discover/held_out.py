"""Rollouts over stretches of the data that the coefficients were fitted without."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from data_gen.equations.terms.system import System
from data_gen.signature import Array
from models.workflows.discover.discovery import Draft
from models.workflows.discover.records import TIME, Run
from models.workflows.discover.refit import Refitter
from models.workflows.discover.selection import Selection
from models.workflows.discover.shooting import fitted
from models.workflows.discover.weak import WeakForm
from models.workflows.discover.windows import MAX_VALUES, Windows, horizon, some

FOLDS, WINDOWS = 4, 16
MAX_STEPS = 300
MIN_PIECE = 6
START_ROUNDS = 3
ALLOWED, GROWTH = 0.02, 1.5
"""Rollouts are calibrated for as long as they stay within this many spreads, or within this
multiple of their early error."""

Stretch = tuple[Run, int, int]


@dataclass(frozen=True)
class Part:
    """One round of cross-validation."""

    system: System
    windows: Windows
    errors: Array


def held_out(draft: Draft) -> list[Part]:
    """The terms stay as chosen. Whole runs are left out if there are enough, or else stretches."""
    records = draft.records
    folds = _folds(records.runs)
    usual = min(np.quantile([b - a for _, a, b in fold], 0.5, method="higher") for fold in folds)
    steps = int(min(0.75 * (usual - 1), MAX_STEPS, max(6, MAX_VALUES / 4 / records.frame_size)))
    count = min(WINDOWS, max(2, MAX_VALUES // (steps * records.frame_size)))
    starts = [
        some([(run, i) for run, a, b in fold for i in some(range(a, b - steps), count)], count)
        for fold in folds
    ]
    trial = _windows(draft, draft.system, some([*itertools.chain(*starts)], count), steps)
    steps = horizon(trial.errors(draft.system), ALLOWED, GROWTH)
    whole, parts = _regressed(draft, records.runs), []
    for fold, own in zip(folds, starts, strict=True):
        # The regression says how far the coefficients move, whatever method gave them.
        moved = _regressed(draft, _rest(records.runs, fold)) - whole
        system = draft.system.with_coefficients((draft.system.coefficients + moved).tolist())
        windows = _windows(draft, system, own, steps)
        parts.append(Part(system.replace(steps=steps), windows, windows.errors(system)))
    return parts


def _windows(draft: Draft, system: System, starts: list[tuple[Run, int]], steps: int) -> Windows:
    """A rate that smoothing takes from noisy positions is too rough to start from or to judge by.

    So where an ODE fits down to the noise, each start is fitted to the data around it, and the true
    rate is the rollout's own plus the slope of what the rollout misses.
    """
    smoother, records = draft.smoother, draft.records
    windows = Windows(smoother, starts, steps)
    if system.axes or not records.rates or draft.verdict != "good":
        return windows
    width = max(smoother.widths[name, TIME] for name in records.measured)
    span = min(max(2 * width, steps), min(len(run) for run, _ in starts) - 1, MAX_STEPS)
    firsts = [(run, int(np.clip(i - span // 2, 0, len(run) - 1 - span))) for run, i in starts]
    around = Windows(smoother, firsts, span)
    point = fitted(around, Refitter(around, {}).model(system, []), np.empty(0), START_ROUNDS)
    if point is None:
        return windows
    states = around.rollout(around.integrator(system), point.starts)
    offsets = [i - first for (_, i), (_, first) in zip(starts, firsts, strict=True)]
    windows.smooth[:, 0] = states[range(len(starts)), offsets]
    rolled = windows.rollout(windows.integrator(system))
    for index in np.flatnonzero(np.isfinite(rolled).all((1, 2))):
        times = np.append([0], windows.durations[index].cumsum())
        for rate, name in records.rates.items():
            row, base = system.names.index(rate), system.names.index(name)
            missed = windows.measured[index, :, base] - rolled[index, :, base]
            trend = np.polynomial.Legendre.fit(times, missed, min(1 + steps // width, steps // 2))
            windows.smooth[index, 1:, row] = (rolled[index, :, row] + trend.deriv()(times))[1:]
    return windows


def _folds(runs: Sequence[Run]) -> list[list[Stretch]]:
    origins = sorted({run.origin for run in runs})
    if len(origins) >= FOLDS:
        groups = [set(origins[fold::FOLDS]) for fold in range(FOLDS)]
        return [[(run, 0, len(run)) for run in runs if run.origin in group] for group in groups]
    return [
        [(run, len(run) * fold // FOLDS, len(run) * (fold + 1) // FOLDS) for run in runs]
        for fold in range(FOLDS)
    ]


def _rest(runs: Sequence[Run], fold: list[Stretch]) -> list[Run]:
    left_out = {run: (first, stop) for run, first, stop in fold}
    pieces = []
    for run in runs:
        pieces += [run[: left_out[run][0]], run[left_out[run][1] :]] if run in left_out else [run]
    return [piece for piece in pieces if len(piece) >= MIN_PIECE]


def _regressed(draft: Draft, runs: Sequence[Run]) -> Array:
    """The system's coefficients, in order, as the weak form of these runs gives them."""
    equations = draft.system.equations
    terms = list(dict.fromkeys(term for name in draft.choices for term in equations[name]))
    form = WeakForm(draft.smoother, terms, runs)
    for name in draft.choices:
        values = np.array([equations[name].get(term, 0.0) for term in terms])
        given = np.array([bool(draft.known.get(name, {}).get(term)) for term in terms])
        regression = form.regression(name, values).less(values * given)
        free = np.flatnonzero((values != 0) & ~given).tolist()
        fit = Selection(regression, np.ones(len(terms)), free, len(free)).best
        equations[name] |= {terms[index]: fit.coefficients[index] for index in free}
    return np.array([value for equation in equations.values() for value in equation.values()])
