"""What every kind of error bound offers."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import Batch
from models.engine.pieces import Function

EVIDENCE = "~evidence"
"""The name under which a guard's observations come back from the device, beside the outputs."""
UNBOUNDED = 1e6
"""The highest bound. It means that nothing is known, and no tolerance accepts it."""
STEEPNESS = 10.0
"""How fast the logarithm of a bound rises with novelty."""


class Verdict(NamedTuple):
    bounds: Array
    """[samples, steps]: each bounds the frames so far. A model with no steps has one column."""
    reasons: list[str]
    """What is unfamiliar about each sample, if anything."""


class Guard(ABC):
    """Judges what the engine has predicted, and never calls it. It never mixes samples."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature

    def observer(self, batch: Batch) -> Function | None:
        """What the engine should compute beside the outputs, while they are on the device."""
        return None

    def reference(self, batch: Batch) -> Batch | None:
        """Other inputs whose results `judge` needs too, such as these on a calibrated grid."""
        return None

    @abstractmethod
    def judge(self, batch: Batch, results: Arrays, reference: Arrays | None = None) -> Verdict:
        """A prediction that is not finite gets `UNBOUNDED`."""

    def extended(self, earlier: Arrays, latest: Arrays) -> Arrays:
        """What `judge` needs of a rollout that has gone on by the `latest` frames."""
        return latest


def raised(bounds: Array, novelty: Array) -> Array:
    """Bounds for samples of this novelty, on a scale where 1 is the edge of the familiar.

    Past the edge a bound soon reaches 100%, and then goes on rising with the distance.
    """
    novelty = np.maximum(novelty, 1.0)
    with np.errstate(over="ignore", invalid="ignore"):
        steep = bounds * np.exp(STEEPNESS * (novelty - 1))
        return np.fmin(np.minimum(steep, (1 + bounds) * novelty**2), UNBOUNDED)
