"""Land, holes and inactive cells: what a network sees of them, and where its answers have them."""

import math

import numpy as np
import torch
from torch import nn

from data_gen.errors import InputError
from data_gen.signature import Signature
from data_gen.tensors import Tensors
from models.surrogates.channels import Channels


class Gaps(nn.Module):
    """An output's gaps are always the same, or are an input's, or else the network predicts them.

    It does so by a margin at each node, which is above zero where the output has a value.
    """

    follows: torch.Tensor
    """[varying input channels, varying output channels]: 1 where the two have the same gaps."""

    def __init__(self, signature: Signature) -> None:
        super().__init__()
        for variable in signature.outputs:
            if variable.gaps and not signature.is_field(variable):
                expected = "a number for every run, or a field with gaps"
                raise InputError(variable.name, "a number that is sometimes absent", expected)
        self.grid = signature.grid
        self.inputs, self.outputs = (
            Channels(signature, (v for v in group if v.gaps and not v.mask))
            for group in (signature.inputs, signature.outputs)
        )
        masks = {v.name: m for v in signature.variables if (m := signature.absent(v)) is not None}
        planes = {p.tobytes(): p for mask in masks.values() for p in mask.reshape(-1, *self.grid)}
        order = list(planes)
        self.fixed = {
            v.name: [order.index(p.tobytes()) for p in masks[v.name].reshape(-1, *self.grid)]
            for v in signature.outputs
            if v.mask
        }
        present = ~np.array(list(planes.values()), bool).reshape(-1, *self.grid)
        self.planes = nn.Buffer(torch.from_numpy(present).float() * 2 - 1, persistent=False)
        self.register_buffer("follows", torch.zeros(self.inputs.count, self.outputs.count))
        self.in_channels = self.inputs.count + len(planes)

    def features(self, inputs: Tensors) -> list[torch.Tensor]:
        """Channels that are 1 at a value and −1 at a gap: the fixed masks, then the inputs'."""
        count = next(iter(inputs.values())).shape[0]
        fixed = self.planes.movedim(0, -1).expand(count, *self.grid, -1)
        return [fixed, self._signs(self.inputs, inputs)] if self.inputs.count else [fixed]

    def margins(self, learned: torch.Tensor, inputs: Tensors) -> Tensors:
        """For each output whose gaps vary, from the network's channels for them."""
        if self.inputs.count and self.outputs.count:
            copied = self._signs(self.inputs, inputs) @ self.follows
            learned = learned * (1 - self.follows.sum(0)) + copied
        return self.outputs.unpack(learned)

    def cut_out(self, outputs: Tensors, margins: Tensors) -> Tensors:
        """The outputs with NaN at their gaps. One that failed is infinite, so as not to pass."""
        fixed = {
            name: torch.stack([self.planes[i] for i in planes]).view(outputs[name].shape[1:])
            for name, planes in self.fixed.items()
        }
        return outputs | {
            name: outputs[name]
            .masked_fill(outputs[name].isnan(), math.inf)
            .masked_fill(margin <= 0, math.nan)
            for name, margin in (fixed | margins).items()
        }

    def agreement(self, example: Tensors) -> torch.Tensor:
        """Shaped as `follows`: which channels have the same gaps in all of these samples."""
        if not self.follows.numel():
            return self.follows > 0
        given, wanted = (
            self._signs(c, example).flatten(0, -2) for c in (self.inputs, self.outputs)
        )
        return given.double().T @ wanted.double() == len(given)

    def follow(self, agreement: torch.Tensor) -> None:
        """Each output channel follows the first input channel that it always agreed with."""
        self.follows.copy_(agreement & (agreement.cumsum(0) == 1))

    def _signs(self, channels: Channels, values: Tensors) -> torch.Tensor:
        return 1 - 2 * channels.pack(values, self.grid).isnan().to(self.planes.dtype)
