"""The only definition of a prediction, from physical inputs to physical outputs."""

from abc import abstractmethod
from collections.abc import Iterator

import torch
from torch import nn

from data_gen.signature import Signature
from data_gen.tensors import Tensors


class Surrogate(nn.Module):
    """Plain, differentiable torch. Its state dict holds everything learned, scaling included."""

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        self.signature = signature

    @abstractmethod
    def step(self, inputs: Tensors) -> Tensors:
        """Apply the learned map once. For a rollout that is one frame, with no steps axis."""

    def frames(self, inputs: Tensors, steps: int) -> Iterator[Tensors]:
        """Each frame of a rollout in turn."""
        assert self.signature.rollout is not None
        for _ in range(steps):
            frame = self.step(inputs)
            yield frame
            inputs = inputs | {name: frame[output] for name, output in self.signature.rollout.state}

    def forward(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        if self.signature.default_steps is None:
            return self.step(inputs)
        frames = list(self.frames(inputs, steps or self.signature.default_steps))
        return {name: torch.stack([frame[name] for frame in frames], 1) for name in frames[0]}
