"""The weak form: each term integrated against test functions, with the noise that this leaves.

A row is one product of a function in time and one along each space axis. Derivatives are moved
onto the functions wherever a term allows it. Other terms are computed from smoothed data.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from data_gen.equations.terms.vocabulary import MAX_ORDER, Derivative, Factor, Lookup, Term
from data_gen.signature import Array
from models.workflows.discover import modes
from models.workflows.discover.records import TIME, Run
from models.workflows.discover.selection import Regression
from models.workflows.discover.smoothing import Smoother, along

TIME_MODES = {0: 96, 1: 64, 2: 24}
SPACE_MODES = {1: 128, 2: 32}
"""The most test functions along an axis, by the number of space axes."""
MAX_ROWS = 100_000
SAMPLED_POINTS = 2000
SIGNAL = 2.0
"""Functions are kept up to the last that holds this many times the energy of the noise."""

Channel = tuple[str, Derivative]
"""A derivative of a measured unknown, through which its noise enters a term."""


class WeakForm:
    """`columns` holds each term's integrals, and then those of each target's time derivative."""

    def __init__(
        self, smoother: Smoother, terms: Sequence[Term], runs: Sequence[Run] | None = None
    ) -> None:
        self.smoother, self.records = smoother, smoother.records
        records = self.records
        self.targets = [name for name in records.unknowns if name not in records.rates.values()]
        self.terms = list(terms)
        rates = [Term.of(Factor(variable=name, derivative=(TIME,))) for name in self.targets]
        self._all = [*terms, *rates]
        runs = runs or records.runs
        self._channels, self._sensitivity = self._sensitivities(records.runs)
        self._space = [
            modes.weights(
                nodes, MAX_ORDER, SPACE_MODES[len(records.axes)], name in records.periodic
            )
            for name, nodes in records.nodes.items()
        ]
        columns, kernels = [], []
        for run in runs:
            for block, kernel in self._blocks(run):
                columns.append(block)
                kernels.append(kernel)
            if sum(map(len, columns)) > MAX_ROWS:
                break
        self.columns = np.concatenate(columns)
        self._kernels = np.concatenate(kernels)
        """[rows, pairs]: the covariance of unit noise in each pair of channels."""

    def regression(self, target: str, coefficients: Array | None) -> Regression:
        """Rows weighted by the noise that the equation with these coefficients would leave."""
        chosen = [*range(len(self.terms)), len(self.terms) + self.targets.index(target)]
        first, second = np.array(self._pairs).T
        noise = np.array([self.smoother.noise[name] for name, _ in self._channels])
        sensitivity = self._sensitivity[chosen] * noise[:, None]
        residual = np.append(
            np.zeros(len(self.terms)) if coefficients is None else -coefficients, [1]
        )
        combined = np.tensordot(residual, sensitivity, 1)
        variance = self._kernels @ (combined[first] * combined[second]).mean(1)
        if coefficients is None:
            # The terms' own noise is not yet known, and it matters most in the slowest rows.
            variance = variance + np.quantile(variance, 0.2)
        totals = np.zeros((len(noise), len(noise)))
        totals[first, second] = self._kernels.T @ (1 / variance) / sensitivity.shape[2]
        gram = np.tensordot(totals @ sensitivity, sensitivity, ([1, 2], [1, 2]))
        return Regression(self.columns[:, chosen] / np.sqrt(variance)[:, None], gram)

    @functools.cached_property
    def _pairs(self) -> list[tuple[int, int]]:
        pairs = itertools.product(enumerate(self._channels), repeat=2)
        return [
            (i, j)
            for (i, (name, ours)), (j, (other, theirs)) in pairs
            # Derivatives whose orders differ by an odd number have no noise in common.
            if name == other and not any((ours + theirs).count(a) % 2 for a in self.smoother.axes)
        ]

    def _by_parts(self, term: Term) -> tuple[Term, Derivative, float] | None:
        """The term as a number times a derivative of powers of what was measured, if it is one."""
        sources = [self.smoother.source(f.variable, f.derivative) for f in term.factors]
        if any(factor.function or factor.power < 0 for factor in term.factors):
            return None
        derived = [i for i, (_, derivative) in enumerate(sources) if derivative]
        if not derived:
            return term, (), 1.0
        name, derivative = sources[derived[0]]
        others = [factor for i, factor in enumerate(term.factors) if i != derived[0]]
        if len(derived) > 1 or term.factors[derived[0]].power > 1:
            return None
        own = sum(factor.power for factor in others if factor.variable == name)
        steady = {name} | {c.name for c in self.records.controls if not c.spatial and not c.timed}
        if (own and len(derivative) > 1) or any(f.variable not in steady for f in others):
            return None
        return Term.of(Factor(variable=name), *others), derivative, 1 / (own + 1)

    def _power(self, run: Run, factor: Factor) -> Array:
        """By Hermite's polynomials, whose mean over the noise is the true value's power."""
        if factor.variable not in self.smoother.noise:
            return self.smoother.values(run, factor.variable) ** factor.power
        values, variance = run.values[factor.variable], self.smoother.noise[factor.variable] ** 2
        earlier, power = np.ones(()), values
        for degree in range(1, factor.power):
            earlier, power = power, values * power - degree * variance * earlier
        return power

    def _blocks(self, run: Run) -> Iterator[tuple[Array, Array]]:
        """The rows of each stretch of a run, and their kernels."""
        most, order = TIME_MODES[len(self.records.axes)], 1 + bool(self.records.rates)
        width = min(self.smoother.widths[name, TIME] for name in self.records.measured)
        count = math.ceil(len(run) / (most * max(3, width / 6)))
        edges = np.linspace(0, len(run), count + 1).astype(int)
        stretches = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
        times = [modes.weights(run.times[part], order, most) for part in stretches]
        space, kept = self._bands(run, stretches, times)
        smooth = functools.cache(functools.partial(self.smoother.values, run))
        rough = functools.cache(functools.partial(self.smoother.differences, run))
        shape = run.values[self.records.measured[0]].shape
        blocks: list[list[Array]] = [[] for _ in stretches]
        for term in self._all:
            if parts := self._by_parts(term):
                inner, derivative, scale = parts
                values = math.prod((self._power(run, f) for f in inner.factors), start=scale)
            else:
                values, derivative = _pointwise(term, smooth, rough), ()
            orders = [derivative.count(axis) for axis in self.smoother.axes]
            values = _integrated(np.broadcast_to(values, shape), space, orders[1:])
            for block, part, time in zip(blocks, stretches, kept, strict=True):
                block.append(np.tensordot(time[orders[0]], values[part], 1).ravel())
        for block, time in zip(blocks, kept, strict=True):
            yield np.stack(block, 1), self._kernel([time, *space])

    def _bands(
        self, run: Run, stretches: list[slice], times: list[Array]
    ) -> tuple[list[Array], list[Array]]:
        """The functions in space and in time, less those that would see nothing but noise."""
        smoother, flat = self.smoother, [0] * len(self._space)
        energies = []
        for name in self.records.measured:
            centred = (run.values[name] - run.values[name].mean()) / smoother.noise[name]
            values = _integrated(centred, self._space, flat)
            pairs = zip(times, stretches, strict=True)
            energies.append([np.tensordot(t[0], values[part], 1) ** 2 for t, part in pairs])
        shortest = min(time.shape[1] for time in times)
        energy = np.mean([[part[:shortest] for part in parts] for parts in energies], 1).max(0)
        sizes = list(energy.shape)
        for axis in [*range(energy.ndim)] * 2:
            box = tuple(slice(None if i == axis else size) for i, size in enumerate(sizes))
            line = np.moveaxis(energy[box], axis, 0).reshape(energy.shape[axis], -1).mean(1)
            line = np.convolve(line, np.ones(5) / 5)[2:-2]
            strong = np.flatnonzero(line > max(SIGNAL, 1e-10 * line.max()))
            sizes[axis] = max(int(strong.max(initial=0)) + 1, 8 if self._space else 24)
        space = [w[:, :size] for w, size in zip(self._space, sizes[1:], strict=True)]
        return space, [time[:, : sizes[0]] for time in times]

    def _kernel(self, weights: list[Array]) -> Array:
        products = [np.einsum("imn,jmn->ijm", each, each) for each in weights]
        columns = []
        for first, second in self._pairs:
            ours, theirs = self._channels[first][1], self._channels[second][1]
            pairs = zip(products, self.smoother.axes, strict=True)
            lines = [product[ours.count(axis), theirs.count(axis)] for product, axis in pairs]
            columns.append(functools.reduce(np.multiply.outer, lines).ravel())
        return np.stack(columns, 1)

    def _sensitivities(self, runs: Sequence[Run]) -> tuple[list[Channel], Array]:
        """[terms, channels, points]: how each term changes with each channel, at random points."""
        rng, smoother = np.random.default_rng(0), self.smoother
        runs = runs[:: max(1, len(runs) // 8)]
        shapes = [run.values[self.records.measured[0]].shape for run in runs]
        places = [
            tuple(rng.integers(n, size=SAMPLED_POINTS // len(runs)) for n in s) for s in shapes
        ]

        @functools.cache
        def lookup(name: str, derivative: Derivative) -> Array:
            each = zip(runs, shapes, places, strict=True)
            found = (
                np.broadcast_to(smoother.values(r, name, derivative), s)[p] for r, s, p in each
            )
            return np.concatenate(list(found))

        slopes: dict[tuple[int, Channel], Array] = {}
        for index, term in enumerate(self._all):
            inner, moved, scale = self._by_parts(term) or (term, (), 1.0)
            for position, factor in enumerate(inner.factors):
                if factor.variable in self.records.unknowns:
                    channel = smoother.source(factor.variable, moved or factor.derivative)
                    slope = scale * _slope(inner, position, lookup)
                    slopes[index, channel] = slope + slopes.get((index, channel), 0.0)
        channels = list(dict.fromkeys(channel for _, channel in slopes))
        found = np.zeros((len(self._all), len(channels), sum(len(place[0]) for place in places)))
        for (index, channel), slope in slopes.items():
            found[index, channels.index(channel)] = slope
        return channels, np.nan_to_num(found, posinf=0, neginf=0)


@np.errstate(all="ignore")
def _pointwise(term: Term, smooth: Lookup, rough: Lookup) -> Array:
    """A derivative that enters linearly needs no smoothing, as the integral averages its noise."""
    derived = [factor for factor in term.factors if factor.derivative]
    linear = len(derived) == 1 and derived[0].power == 1 and not derived[0].function
    return term.evaluate(lambda name, along: (rough if linear and along else smooth)(name, along))


@np.errstate(all="ignore")
def _slope(term: Term, position: int, lookup: Lookup) -> Array:
    """Of a product, in the argument of one factor. A wide difference also serves for `sign`."""
    factor = term.factors[position]
    values = lookup(factor.variable, factor.derivative)
    step = 0.02 * (values.std() or 1.0)
    slope = (factor.apply(values + step) - factor.apply(values - step)) / (2 * step)
    others = Term(factors=term.factors[:position] + term.factors[position + 1 :])
    return slope * others.evaluate(lookup)


def _integrated(values: Array, space: list[Array], orders: list[int]) -> Array:
    for axis in reversed(range(len(space))):
        matrix = space[axis][orders[axis]]
        values = values @ matrix.T if axis == len(space) - 1 else along(matrix, values, axis + 1)
    return values
