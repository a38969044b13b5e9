"""Measures the noise in records, and gives their values and derivatives with less of it."""

import functools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from data_gen.equations.terms.stencils import local_fit
from data_gen.equations.terms.vocabulary import Derivative
from data_gen.signature import Array
from models.workflows.discover.records import TIME, Records, Run

DEGREE = 6
MAX_WIDTH = 801
LINES, LINE_LENGTH = 48, 3000
"""How much of the data is looked at to measure the noise and choose the widths."""
TRIMMED_SQUARE = 0.6230
"""The mean square of the nine tenths of normal deviates that are nearest to 0."""


def along(matrix: Array | sparse.csr_array, values: Array, axis: int) -> Array:
    """Applies a matrix to one axis."""
    moved = np.moveaxis(values, axis, 0)
    result = matrix @ moved.reshape(len(moved), -1)
    return np.moveaxis(result.reshape(-1, *moved.shape[1:]), 0, axis)


class Smoother:
    """Local polynomials along each axis, over the width with the least estimated error."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.nodes = records.nodes
        self.axes = [TIME, *self.nodes]
        self.noise: dict[str, float] = {}
        """The standard deviation of each measured unknown's noise."""
        self.widths: dict[tuple[str, str], int] = {}
        for name in records.measured:
            lines = {axis: list(self._lines(name, axis)) for axis in self.axes}
            spread = max(float(np.ptp(run.values[name])) for run in records.runs)
            # A signal that is too fast for one axis looks like noise along it.
            noise = max(min(map(_roughness, lines.values())), 1e-10 * spread, 1e-300)
            self.noise[name] = noise
            self.widths |= {(name, axis): _best_width(lines[axis], noise) for axis in self.axes}
        self.stepwise = {
            control.name
            for control in records.controls
            if np.mean(
                [(np.diff(r.values[control.name], axis=0) == 0).mean() for r in records.runs]
            )
            >= 0.5
        }
        """The controls that keep each value until the next sample, as a switch does."""
        self._smoothed = functools.lru_cache(None)(self._smooth)

    def only_noise(self, name: str) -> bool:
        """Whether an unknown varies no more than its noise does, give or take the estimate."""
        name = self.records.rates.get(name, name)
        variance = np.mean([run.values[name].var() for run in self.records.runs])
        count = sum(run.values[name].size for run in self.records.runs)
        return bool(variance < self.noise[name] ** 2 * (1.1 + 10 / np.sqrt(count)))

    def source(self, name: str, derivative: Derivative) -> tuple[str, Derivative]:
        """The same derivative, in terms of what was measured."""
        rates = self.records.rates
        return (rates[name], (TIME, *derivative)) if name in rates else (name, derivative)

    def values(self, run: Run, name: str, derivative: Derivative = ()) -> Array:
        """Of an unknown, a control or a coordinate, shaped to broadcast to [time, *grid]."""
        if name in self.nodes:
            return self.nodes[name].reshape([-1 if axis == name else 1 for axis in self.axes])
        if name in self.stepwise:
            # A jump then lies at its sample, where interpolation would put it half a step early.
            given = run.values[name]
            return (given + np.concatenate([given[:1], given[:-1]])) / 2
        if name not in self.records.unknowns:
            return run.values[name]
        if derivative:
            return self._smooth(run, *self.source(name, derivative))
        return self._smoothed(run, *self.source(name, ()))

    def differences(self, run: Run, name: str, derivative: Derivative) -> Array:
        """An unknown's derivative with all of its noise, and so with no bias from smoothing."""
        return self._smooth(run, *self.source(name, derivative), narrow=True)

    @functools.cached_property
    def moments(self) -> dict[str, tuple[float, float]]:
        """Each unknown's mean and standard deviation."""
        found = {}
        for name in self.records.unknowns:
            values = np.concatenate([self.values(run, name).ravel() for run in self.records.runs])
            found[name] = float(values.mean()), float(values.std()) or 1.0
        return found

    def _smooth(self, run: Run, name: str, derivative: Derivative, narrow: bool = False) -> Array:
        values, periodic = run.values[name], self.records.periodic
        for index, (axis, nodes) in enumerate({TIME: run.times, **self.nodes}.items()):
            order, width = derivative.count(axis), DEGREE + 1 if narrow else self.widths[name, axis]
            if order or width > DEGREE + 1:
                matrix = local_fit(nodes, nodes, order, width, DEGREE, axis in periodic)
                dense = len(nodes) <= 8 * width and values.ndim > 1
                values = along(matrix.toarray() if dense else matrix, values, index)
        return values

    def _lines(self, name: str, axis: str) -> Iterator[tuple[Array, Array]]:
        """Nodes, and some of the data's lines along them as columns."""
        runs = sorted(self.records.runs, key=len, reverse=True)[:4]
        for run in runs:
            nodes = run.times if axis == TIME else self.nodes[axis]
            lines = np.moveaxis(run.values[name], self.axes.index(axis), 0)[:LINE_LENGTH]
            count = lines[0].size
            chosen = np.random.default_rng(0).choice(count, min(count, LINES), replace=False)
            places = np.unravel_index(chosen, lines.shape[1:]) if lines.ndim > 1 else (None,)
            yield nodes[:LINE_LENGTH], lines[(slice(None), *places)]


def _roughness(lines: list[tuple[Array, Array]]) -> float:
    """From the highest differences. Their largest tenth is left out, as fronts and kinks are."""
    squares = []
    for nodes, values in lines:
        order = min(DEGREE, len(nodes) - 2)
        matrix = local_fit(nodes, nodes, order, order + 1, order)
        squares.append(((matrix @ values) ** 2 / matrix.power(2).sum(1)[:, None]).ravel())
    ordered = np.sort(np.concatenate(squares))
    return float(np.sqrt(ordered[: max(1, int(0.9 * len(ordered)))].mean() / TRIMMED_SQUARE))


def _best_width(lines: list[tuple[Array, Array]], noise: float) -> int:
    """By Stein's unbiased estimate of the risk. The narrowest width changes nothing."""
    best, least = DEGREE + 1, 2.0 * sum(values.size for _, values in lines)
    width = DEGREE + 5
    while width <= min(MAX_WIDTH, len(lines[0][0])) and width < 3 * best:
        risk = 0.0
        for nodes, values in lines:
            matrix = local_fit(nodes, nodes, 0, width, DEGREE)
            risk += np.square((matrix @ values - values) / noise).sum()
            risk += 2 * matrix.trace() * values.shape[1]
        best, least = (width, risk) if risk < least else (best, least)
        width = int(1.5 * width) | 1
    return best
