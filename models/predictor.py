"""A model as users meet it: a prediction, its error bound, and the solver behind it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from data_gen.signature import Array, Arrays
from data_gen.validation import Batch
from models.bundle import Bundle
from models.engine import Engine

Fallback = Literal["solver", "refuse", "none"]


@dataclass(frozen=True)
class Policy:
    """What to do with a sample whose bound is over the tolerance."""

    tolerance: float | None = None
    """None is the model's own default."""
    fallback: Fallback = "solver"
    """`solver` refuses too where the model has none, or the solve is past its cap."""


@dataclass(frozen=True)
class Prediction:
    """Every member has one entry per sample."""

    outputs: Arrays
    """float32. A refused sample's are NaN."""
    source: Array
    """`surrogate`, `solver` or `refused`, as fixed-width text."""
    error_bound: Array
    """float32. NaN where there is none: an uncalibrated model, or a refusal."""
    reasons: list[str]
    """Why the surrogate's answer was not trusted; empty where it was."""

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, samples: slice) -> "Prediction":
        outputs = {name: value[samples] for name, value in self.outputs.items()}
        return Prediction(
            outputs, self.source[samples], self.error_bound[samples], self.reasons[samples]
        )


class Predictor:
    """Every route and command predicts through this. It never raises for one sample's sake."""

    def __init__(self, bundle: Bundle, device: str | torch.device = "auto") -> None:
        self.bundle = bundle
        self.signature = bundle.signature
        self.equation = bundle.equation
        self.engine = Engine(bundle.surrogate, device, bundle.manifest.precision)

    def predict(self, batch: Batch, policy: Policy = Policy()) -> Prediction:  # noqa: B008
        return self.settle(batch, self.estimate(batch), policy)

    def estimate(self, batch: Batch) -> Prediction:
        """The surrogate's answers and their bounds. Fast; one thread at a time may call it."""
        outputs = self.engine.predict(batch.inputs, batch.steps)
        count = len(batch)
        source = np.full(count, "surrogate")
        return Prediction(outputs, source, np.full(count, np.nan, np.float32), [""] * count)

    def doubted(self, estimate: Prediction, policy: Policy) -> Array:
        """Which samples `settle` would solve or refuse. With none, the estimate is the answer."""
        return np.zeros(len(estimate), bool)

    def settle(self, batch: Batch, estimate: Prediction, policy: Policy) -> Prediction:
        """Solve or refuse the doubted samples. May be slow; any thread may call it."""
        return estimate

    def frames(self, batch: Batch, policy: Policy) -> Iterator[Prediction]:
        """A rollout a frame at a time, each with a steps axis of 1 and the bound so far."""
        raise NotImplementedError

    def example(self, seed: int = 0) -> Arrays:
        """One ordinary input, with no sample axis."""
        names = [variable.name for variable in self.signature.inputs]
        examples = self.equation.samples(seed, [0]) if self.equation else self.bundle.examples
        return {name: examples[name][seed % len(examples[name])] for name in names}

    def card(self) -> dict[str, Any]:
        """What the model is, what it was trained on and how far to trust it, as JSON values."""
        return {"version": self.bundle.version, **self.bundle.manifest.model_dump(mode="json")}

    def warm(self) -> None:
        self.engine.warm({name: np.asarray(value)[None] for name, value in self.example().items()})
