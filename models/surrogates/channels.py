"""Lays named arrays side by side as the channels of a grid, and takes them apart again."""

import math
from collections.abc import Iterable

import torch

from data_gen.signature import Signature, Variable
from data_gen.tensors import Tensors
from models.surrogates.scaling import Fitter


class Channels:
    """For single frames of these variables. One that is not a field fills the grid."""

    def __init__(self, signature: Signature, variables: Iterable[Variable]) -> None:
        self.choices = {v.name for v in signature.inputs if v.choices}
        self.layout = {v.name: (signature.encoded(v), signature.is_field(v)) for v in variables}
        self.count = sum(math.prod(components) for components, _ in self.layout.values())

    def pack(self, values: Tensors, grid: tuple[int, ...]) -> torch.Tensor:
        """[batch, *grid, count]"""
        parts = []
        for name, (components, is_field) in self.layout.items():
            count = math.prod(components)
            value = one_hot(values[name], count) if name in self.choices else values[name]
            value = value.reshape(-1, count, *(grid if is_field else (1,) * len(grid)))
            parts.append(value.movedim(1, -1).expand(-1, *grid, count))
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def unpack(self, channels: torch.Tensor, shares: torch.Tensor | None = None) -> Tensors:
        """One that is not a field is its channel's mean, in which nodes may have `shares`."""
        values, start = {}, 0
        for name, (components, is_field) in self.layout.items():
            stop = start + math.prod(components)
            value = channels[..., start:stop].movedim(-1, 1)
            if not is_field:
                value = value.flatten(2).mean(2) if shares is None else (value * shares).sum(2)
            values[name] = value.reshape(-1, *components, *value.shape[2:])
            start = stop
        return values


def one_hot(places: torch.Tensor, count: int) -> torch.Tensor:
    """Choices have no order. Unlike torch's own, this reads no value on the host."""
    return (places[..., None] == torch.arange(count, device=places.device)).float()


def finish_scalings(inputs: Fitter, outputs: Fitter) -> None:
    if len(inputs.scaling.mean):
        inputs.finish(logarithms=True)
    if not len(outputs.scaling.mean):
        return
    outputs.finish(logarithms=False)
    # An output that never varied is given exactly, with none of the network's noise.
    outputs.scaling.spread.masked_fill_(outputs.plain.high == outputs.plain.low, 0.0)
