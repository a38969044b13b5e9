"""A module whose tensors get their sizes from the data."""

from itertools import chain

import torch
from torch import nn

from data_gen.tensors import Tensors


class Fitted(nn.Module):
    """Its own tensors keep their types, and take the shapes of those that are fitted or loaded."""

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_pre_hook(Fitted._resize)

    def keep(self, **values: torch.Tensor) -> None:
        own = self._own()
        for name, value in values.items():
            own[name].data = value.to(own[name]).contiguous()

    def _own(self) -> Tensors:
        return dict(chain(self.named_parameters(recurse=False), self.named_buffers(recurse=False)))

    def _resize(self, state: Tensors, prefix: str, *_: object) -> None:
        stored = (name for name in self._own() if prefix + name in state)
        self.keep(**{name: torch.empty_like(state[prefix + name]) for name in stored})


def unfitted(*shape: int) -> torch.Tensor:
    return torch.zeros(shape, dtype=torch.float64)


def at_most(most: int, count: int) -> torch.Tensor:
    """Ascending indices of all `count` things, or of a fixed random choice of them."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0))
    return order[:most].sort().values
