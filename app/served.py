"""One version of one model, loaded on every device."""

import copy
import time
from typing import NamedTuple

import torch

from data_gen.validation import Batch, cells, check_batch
from models.bundle import Bundle
from models.predictor import Predictor
from models.surrogate import Surrogate


class Prepared(NamedTuple):
    """A warm predictor, an input that it has answered, and the seconds that this took."""

    predictor: Predictor
    probe: Batch
    seconds: float

    @classmethod
    def on(cls, bundle: Bundle, device: torch.device) -> "Prepared":
        if device.type == "cuda":
            torch.cuda.set_device(device)
        predictor = Predictor(bundle, device)
        predictor.warm()
        steps = 1 if bundle.signature.rollout else None
        probe = check_batch(bundle.signature, predictor.example(), steps)
        began = time.perf_counter()
        predictor.estimate(probe)
        return cls(predictor, probe, time.perf_counter() - began)


class Served:
    """A request holds this from start to end, so a reload never changes its model midway."""

    def __init__(self, name: str, prepared: list[Prepared]) -> None:
        self.name = name
        self.predictors = [each.predictor for each in prepared]
        self.predictor, self.probe, seconds = prepared[0]
        self.bundle = self.predictor.bundle
        self.signature = self.predictor.signature
        self.version = self.bundle.version
        self.seconds_per_cell = seconds / cells(self.signature, self.probe.inputs, self.probe.steps)
        self.retired = False
        self._plain: Surrogate | None = None

    def differentiable(self) -> Surrogate:
        """The plain model on the first device, without the engine's kernels or the bound."""
        if self._plain is None:
            self._plain = copy.deepcopy(self.bundle.surrogate).to(self.predictor.engine.device)
        return self._plain

    def observe(self, seconds: float, count: int) -> None:
        """Rises slowly, as a new shape's first pass may include compiling or capturing."""
        self.seconds_per_cell = min(max(seconds, 1e-6) / count, 1.5 * self.seconds_per_cell)
