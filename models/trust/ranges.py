"""The inputs that are not fields, and the ranges over which the model has seen them."""

import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Self

import numpy as np
import torch

from data_gen.arrays import sample_count
from data_gen.signature import Array, Arrays, Signature, Variable
from models.bundles.calibration import Range
from models.surrogates.scaling import LOGARITHM_RATIO, Scaling
from models.trust.alarms import OUTSIDE, Alarm, Rank, Reason
from models.trust.trials import Trials

TAIL = 3
"""Fresh values may pass an end of a range by as much as this many values span at its ends."""
MARGIN_STRAIN = 2.0
"""At the far side of a margin, a bound has this many times itself added. Format 1 added none."""


def drawn(low: float, high: float, samples: int) -> Range:
    """With the widest margin that is ever allowed to a draw of this many samples."""
    return Range(low=low, high=high, margin=min(0.25, 8 / samples) if high > low else 0.0)


class Ranges:
    """Each number has a column: a scalar, a vector's component, or a schedule's value at a step.

    So has each word of a choice, which is 1 where that word is chosen.
    """

    def __init__(self, signature: Signature, table: Array, strain: float = 0.0) -> None:
        """`table` holds each column's lowest and highest value, margin, and whether in logs."""
        self.signature, self.table, self._strain = signature, table, strain
        self.variables = numbers(signature)
        self.owners = [(v, index) for v in self.variables for index in _indices(signature, v)]
        self.count = len(self.owners)
        self.scheduled = [variable.name in signature.forcing for variable, _ in self.owners]
        self.worded = np.array([bool(variable.choices) for variable, _ in self.owners], bool)
        self._logarithmic = table[3] > 0
        low, high = self._stretched(table[:2].astype(np.float32).astype(np.float64))
        self._low = low
        self._length = np.where(high > low, high - low, np.where(low == 0, 1.0, np.abs(low)))
        self._middle = np.where(high > low, 0.5, 0.0)
        self._margin = table[2] + 1e-7

    @classmethod
    def stated(cls, signature: Signature, ranges: Mapping[str, Range]) -> Self:
        """From each input's extremes alone. One that has none is never outside them."""
        unknown = Range(low=0, high=1, margin=1e300)
        known = [
            Range(low=0, high=1, margin=0) if v.choices else ranges.get(v.name, unknown)
            for v in numbers(signature)
            for _ in _indices(signature, v)
        ]
        rows = [(r.low, r.high, r.margin, r.high > LOGARITHM_RATIO * r.low > 0) for r in known]
        return cls(signature, np.array(rows, float).reshape(-1, 4).T)

    def refined(self, known: Trials) -> Self:
        """With each component's own range, and the scale and margin that suit its values."""
        if not self.count:
            return self
        chunks = (self.values(x, self.signature.steps_of(x)) for x in known.chunks())
        values = np.concatenate([chunk.reshape(-1, self.count) for chunk in chunks])
        fitter = Scaling(self.count).fitter()
        fitter.add(torch.from_numpy(values))
        fitter.finish(logarithms=True)
        table = self.table.copy()
        shared = [bool(index) for _, index in self.owners]
        table[:2, shared] = np.array([np.nanmin(values, 0), np.nanmax(values, 0)])[:, shared]
        table[3] = fitter.scaling.logarithmic.numpy() & (table[0] > 0)
        refined = type(self)(self.signature, table)
        positions = refined.placed(values)
        rank = min(TAIL * len(values) // len(known), len(values) - 1)
        ordered = np.sort(positions, 0)
        # Values that were swept, not drawn, recur at both ends and so get no margin.
        margin = np.maximum(ordered[rank], 2 * refined._middle - ordered[-1 - rank]).clip(0)
        # A rate that was drawn from zero up never reached it, but is often set to it.
        to_zero = np.abs(table[:2]).min(0) / refined._length
        reaches_zero = (margin > 1e-6) & (to_zero < table[2]) & (table[3] == 0)
        table[2] = np.minimum(np.maximum(margin, to_zero * reaches_zero), table[2])
        return type(self)(self.signature, table)

    def values(self, inputs: Arrays, steps: int | None) -> Array:
        """[samples, steps, columns]"""
        count, start = sample_count(inputs), 0
        values = np.empty((count, steps or 1, self.count))
        for variable in self.variables:
            frames = values.shape[1] if variable.name in self.signature.forcing else 1
            own = inputs[variable.name].reshape(count, frames, -1)
            own = own == np.arange(len(variable.choices)) if variable.choices else own
            values[..., start : start + own.shape[2]] = own
            start += own.shape[2]
        return values

    def placed(self, values: Array) -> Array:
        """Positions: 0 at the lower end of each range, and 1 at the upper. A gap is midway."""
        positions = (self._stretched(values) - self._low) / self._length
        return np.where(np.isnan(positions), self._middle, positions)

    def positions(self, inputs: Arrays, steps: int | None = None) -> Array:
        values = self.values(inputs, steps)
        return self.placed(values) if self.count else values

    def of_all(self, trials: Trials) -> Array:
        """[samples, 1, columns]: each sample's positions at its first step."""
        chunks = (self.positions(x, self.signature.steps_of(x)) for x in trials.chunks())
        return np.concatenate([chunk[:, :1] for chunk in chunks])

    def value_at(self, column: int, position: float) -> float:
        stretched = self._low[column] + position * self._length[column]
        return math.exp(stretched) if self._logarithmic[column] else float(stretched)

    def assign(self, inputs: Arrays, column: int, positions: Array) -> None:
        """Put each sample's value of a constant at one of these positions."""
        variable, index = self.owners[column]
        values = np.array([self.value_at(column, x) for x in positions])
        if variable.choices:
            inputs[variable.name][values > 0.5] = index[0]
        else:
            np.moveaxis(inputs[variable.name], 0, -1)[index] = values

    def label(self, column: int) -> str:
        variable, index = self.owners[column]
        return variable.name + (str(list(index)) if index and not variable.choices else "")

    def alarms(self, inputs: Arrays, positions: Array) -> Iterator[Alarm]:
        if not self.count or (beyond := np.abs(positions - self._middle) - self._middle).max() <= 0:
            return
        excess = beyond - self._margin
        # Reductions over a short last axis are slow, so only the few rows outside take them.
        outside = np.unravel_index(np.flatnonzero(beyond > 0), beyond.shape)[:2]
        novelty, strain = np.zeros(beyond.shape[:2]), np.ones(beyond.shape[:2])
        worst = excess[outside].max(1)
        novelty[outside] = np.where(worst > 0, OUTSIDE + worst, 0.0)
        depth = (beyond[outside] / np.maximum(self._margin, 0.01)).max(1)
        strain[outside] = 1 + self._strain * np.minimum(depth, 1)
        reason = partial(self._reason, inputs, excess)
        yield Alarm(novelty, reason, strain)

    def _reason(self, inputs: Arrays, excess: Array, sample: int, step: int) -> Reason:
        column = int(excess[sample, step].argmax())
        if (variable := self.owners[column][0]).choices:
            word = variable.choices[inputs[variable.name][sample]]
            return Reason(Rank.NUMBER, f"{variable.name} is {word}, as in no training run.")
        low, high = self.table[:2, column]
        seen = f"{low:g} to {high:g}" if high > low else f"{low:g} alone"
        own = self.values({name: x[[sample]] for name, x in inputs.items()}, excess.shape[1])
        value = f"{own[0, step, column]:g}" + f" at step {step + 1}" * self.scheduled[column]
        text = f"{self.label(column)} is {value}; the model was trained on {seen}."
        return Reason(Rank.NUMBER, text)

    def _stretched(self, values: Array) -> Array:
        if not self._logarithmic.any():
            return values
        return np.where(self._logarithmic, np.log(np.maximum(values, 1e-45)), values)


def numbers(signature: Signature) -> list[Variable]:
    return [variable for variable in signature.inputs if not signature.is_field(variable)]


def _indices(signature: Signature, variable: Variable) -> list[tuple[int, ...]]:
    return list(np.ndindex(signature.encoded(variable)))
