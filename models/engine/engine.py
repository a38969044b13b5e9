"""Owns the device, the precision, the kernels and the per-shape caches."""

import copy

import torch

from data_gen.signature import Arrays
from data_gen.tensors import Tensors, pick_device, to_arrays, to_tensors
from models.surrogate import Surrogate


class Engine:
    """One thread at a time may call an engine. The surrogate that it is given is left as it is."""

    def __init__(
        self, surrogate: Surrogate, device: str | torch.device = "auto", precision: str = "float32"
    ) -> None:
        self.device = pick_device(device)
        self.precision = precision
        self.surrogate = copy.deepcopy(surrogate).to(self.device).eval()

    def predict(self, inputs: Arrays, steps: int | None = None) -> Arrays:
        """Raw predictions for any number of valid samples."""
        return to_arrays(self.run(to_tensors(inputs, self.device), steps))

    def run(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        """The same, for tensors that are and stay on the engine's device."""
        with torch.inference_mode():
            return self.surrogate(inputs, steps)

    def warm(self, inputs: Arrays) -> None:
        """Do the one-off work for inputs of this shape before the first request."""
        self.predict(inputs)
