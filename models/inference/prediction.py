"""An answer with its source and error bound, and what to do when the bound is too high."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np

from data_gen.arrays import join, overwritten
from data_gen.errors import InputError
from data_gen.signature import Array, Arrays
from models.inference.quantities.selection import Selection

Fallback = Literal["solver", "refuse", "none"]
SOURCE = np.dtype("U9")


@dataclass(frozen=True)
class Policy:
    """What an answer holds, and what to do with a sample whose bound is over the tolerance."""

    tolerance: float | None = None
    """None is the model's own default."""
    fallback: Fallback = "solver"
    """`solver` refuses too where the model has none, or the solve is past its cap."""
    selection: Selection = field(default_factory=Selection)

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise InputError("tolerance", f"{self.tolerance:g}", "a relative error, such as 0.01")
        if self.fallback not in ("solver", "refuse", "none"):
            expected = "one of " + ", ".join(get_args(Fallback))
            raise InputError("fallback", repr(self.fallback), expected)


@dataclass(frozen=True)
class Prediction:
    """Every member has one entry per sample."""

    outputs: Arrays
    """Each in its variable's `float_type`. A refused sample's are NaN."""
    source: Array
    """`surrogate`, `solver` or `refused`, as fixed-width text."""
    error_bound: Array
    """float32. NaN where there is none: an uncalibrated model, or a refusal."""
    reasons: list[str]
    """Why the surrogate's answer was not trusted; empty where it was."""
    step_bounds: Array | None = None
    """[samples, steps]: the bound of the frames so far, where it differs from step to step."""

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, samples: slice | Array) -> "Prediction":
        outputs = {name: value[samples] for name, value in self.outputs.items()}
        reasons = (
            self.reasons[samples]
            if isinstance(samples, slice)
            else [self.reasons[index] for index in samples]
        )
        steps = None if self.step_bounds is None else self.step_bounds[samples]
        return Prediction(outputs, self.source[samples], self.error_bound[samples], reasons, steps)

    @classmethod
    def joined(cls, parts: Sequence["Prediction"]) -> "Prediction":
        if len(parts) == 1:
            return parts[0]
        steps = [part.step_bounds for part in parts if part.step_bounds is not None]
        return cls(
            join(part.outputs for part in parts),
            np.concatenate([part.source for part in parts]),
            np.concatenate([part.error_bound for part in parts]),
            [reason for part in parts for reason in part.reasons],
            np.concatenate(steps) if len(steps) == len(parts) else None,
        )

    @classmethod
    def refusals(cls, shapes: dict[str, tuple[int, ...]], reasons: list[str]) -> "Prediction":
        """One refusal per reason, for outputs with these shapes a sample."""
        count = len(reasons)
        outputs = {n: np.full((count, *shape), np.nan, np.float32) for n, shape in shapes.items()}
        bounds = np.full(count, np.nan, np.float32)
        return cls(outputs, np.full(count, "refused", SOURCE), bounds, reasons)

    def updated(self, samples: Array, other: "Prediction") -> "Prediction":
        """A copy in which the samples at these indices are those of `other`."""
        reasons = self.reasons.copy()
        for index, reason in zip(samples, other.reasons, strict=True):
            reasons[index] = reason
        return Prediction(
            {n: overwritten(x, samples, other.outputs[n]) for n, x in self.outputs.items()},
            overwritten(self.source, samples, other.source),
            overwritten(self.error_bound, samples, other.error_bound),
            reasons,
        )

    def refusing(self, samples: Array) -> "Prediction":
        """A copy in which the samples at these indices are refused, for the reasons they have."""
        if not len(samples):
            return self
        shapes = {name: value.shape[1:] for name, value in self.outputs.items()}
        return self.updated(samples, self.refusals(shapes, [self.reasons[i] for i in samples]))
