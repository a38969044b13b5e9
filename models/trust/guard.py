"""What every kind of error bound offers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from data_gen.signature import Array, Arrays
from data_gen.validation import Batch
from models.engine import Engine

EVIDENCE = "~evidence"
"""The name under which a guard's observations come back from the device, beside the outputs."""
UNBOUNDED = 1e6
"""The highest bound. It means that nothing is known, and no tolerance accepts it."""
STEEPNESS = 10.0
"""How fast the logarithm of a bound rises with novelty."""
NOT_FINITE = "The prediction is not finite."


class Verdict(NamedTuple):
    bounds: Array
    """[samples, steps]: each bounds the frames so far. A model with no steps has one column."""
    reasons: list[str]
    """What is unfamiliar about each sample, if anything."""


class Guard(ABC):
    """Predicts through an engine and judges the result. It never mixes samples."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.signature = engine.surrogate.signature

    def run(self, batch: Batch) -> Arrays:
        """The outputs, and whatever else `judge` needs from the device."""
        return self.engine.predict(batch.inputs, batch.steps)

    @abstractmethod
    def judge(self, batch: Batch, results: Arrays) -> Verdict:
        """May use the engine. A prediction that is not finite gets `UNBOUNDED`."""

    def streams(self, batch: Batch) -> bool:
        """Whether a rollout can be judged as it goes, from results joined by `extended`."""
        return True

    def extended(self, earlier: Arrays, latest: Arrays) -> Arrays:
        """What `judge` needs of a rollout that is one frame longer."""
        return latest


def raised(bounds: Array, novelty: Array) -> Array:
    """Bounds for samples of this novelty, on a scale where 1 is the edge of the familiar.

    Past the edge a bound soon reaches 100%, and then goes on rising with the distance.
    """
    novelty = np.maximum(novelty, 1.0)
    with np.errstate(over="ignore", invalid="ignore"):
        steep = bounds * np.exp(STEEPNESS * (novelty - 1))
        return np.fmin(np.minimum(steep, (1 + bounds) * novelty**2), UNBOUNDED)
