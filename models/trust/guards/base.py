"""What every guard offers."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import Batch
from models.bundles.calibration import Calibration
from models.engine.pieces import Function
from models.training.metrics import ErrorMeasure
from models.trust.ranges import Ranges
from models.trust.ties import Ties


class Verdict(NamedTuple):
    bounds: Array
    """[samples, steps]: each bounds the frames so far. A model with no steps has one column."""
    reasons: list[str]
    """What is unfamiliar about each sample, if anything. One within the tolerance may have none."""
    bands: Arrays | None = None
    """The bound on each value of each output, from a guard that finds those first."""


class Guard(ABC):
    """Judges what the engine has predicted, and never calls it. It never mixes samples."""

    gives_notes: ClassVar[bool] = False
    """Whether a reason is worth telling even for a sample that is within the tolerance."""

    def __init__(
        self, signature: Signature, ranges: Ranges, calibration: Calibration | None = None
    ) -> None:
        self.signature, self.ranges = signature, ranges
        self.tolerance = calibration.tolerance if calibration else None
        """The default; None for a model with no bound."""
        self.measure = calibration.measure if calibration else ErrorMeasure()
        """The error that is bounded."""
        self.trained_positions: Array | None = None
        """[runs, columns] of `ranges`, where they are known and no input is a schedule."""
        self.ties: Ties | None = None
        """The numbers that followed from others in every training run."""

    def observer(self, batch: Batch) -> Function | None:
        """What the engine should compute beside the outputs, while they are on the device."""
        return None

    def reference(self, batch: Batch) -> Batch | None:
        """Other inputs whose results `judge` needs too."""
        return None

    def extended(self, earlier: Arrays, latest: Arrays) -> Arrays:
        """What `judge` needs of a rollout, but for its outputs, after the `latest` frames."""
        observed = latest.keys() - {variable.name for variable in self.signature.outputs}
        return {name: np.concatenate([earlier[name], latest[name]], 1) for name in observed}

    @abstractmethod
    def judge(self, batch: Batch, results: Arrays, reference: Arrays | None = None) -> Verdict:
        """A prediction that is not finite gets `UNBOUNDED`."""
