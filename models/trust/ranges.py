"""The inputs that are not fields, and the ranges over which the model has seen them."""

import math
from typing import Self

import numpy as np

from data_gen.settings import Settings
from data_gen.signature import Array, Arrays, Signature, Variable
from models.surrogates.scaling import LOGARITHM_RATIO

OUTSIDE = 2.0
"""The novelty of a value just outside its range: enough to take any bound to 100%."""


def is_field(signature: Signature, variable: Variable) -> bool:
    return any(signature.axis(name).kind in ("space", "points") for name in variable.axes)


class Range(Settings):
    low: float
    high: float
    margin: float = 0.0
    """The share of the range by which fresh samples may pass the ends of a finite draw."""

    @classmethod
    def drawn(cls, low: float, high: float, samples: int) -> Self:
        return cls(low=low, high=high, margin=min(0.25, 8 / samples) if high > low else 0.0)

    def position(self, values: Array) -> Array:
        """0 at the lower end and 1 at the upper; evenly in the logarithm, for a wide range."""
        low, high, values = np.float32(self.low), np.float32(self.high), values.astype(np.float64)
        if high > LOGARITHM_RATIO * low > 0:
            return np.log(np.maximum(values, 1e-45) / low) / math.log(float(high) / float(low))
        return (values - low) / (float(high) - float(low) or abs(float(low)) or 1.0)


class Ranges:
    def __init__(self, signature: Signature, ranges: dict[str, Range]) -> None:
        names = (v.name for v in signature.inputs if not is_field(signature, v))
        self.ranges = {name: ranges[name] for name in names if name in ranges}
        self.ends = {n: (1.0 if r.high > r.low else 0.0) / 2 for n, r in ranges.items()}

    def positions(self, inputs: Arrays) -> Array:
        """Every value's position in its range, as [samples, values]."""
        count = len(next(iter(inputs.values())))
        columns = [r.position(inputs[name]).reshape(count, -1) for name, r in self.ranges.items()]
        return np.concatenate(columns, 1) if columns else np.empty((count, 0))

    def outside(self, inputs: Arrays, positions: Array) -> dict[int, tuple[float, str]]:
        """The novelty and the reason, by sample, for those with a value outside its range."""
        found: dict[int, tuple[float, str]] = {}
        start = 0
        for name, known in self.ranges.items():
            values = inputs[name].reshape(len(positions), -1)
            half, own = self.ends[name], positions[:, start : start + values.shape[1]]
            start += values.shape[1]
            excess = np.abs(own - half) - (half + known.margin + 1e-7)
            if excess.max() <= 0:
                continue
            seen = f"{known.low:g} to {known.high:g}" if half else f"{known.low:g} alone"
            for index in np.flatnonzero(excess.max(1) > 0).tolist():
                worst = excess[index].argmax()
                novelty = OUTSIDE + excess[index, worst]
                reason = f"{name} is {values[index, worst]:g}; the model was trained on {seen}."
                found[index] = max(found.get(index, (0.0, "")), (novelty, reason))
        return found
