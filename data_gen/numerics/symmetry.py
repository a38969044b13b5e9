"""Applies a different symmetry of the grid to each sample, with no work on the host."""

import torch
from torch import Tensor

from data_gen.tensors import Tensors


def any_field(fields: Tensors) -> Tensor:
    return next(value for value in fields.values() if value.ndim > 1)


def draw(choices: int, field: Tensor, generator: torch.Generator, dimensions: int) -> Tensor:
    """An integer under `choices` per sample, shaped to broadcast over the space axes."""
    shape = (len(field), *[1] * dimensions)
    return torch.randint(choices, shape, generator=generator, device=field.device)


def node_indices(field: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.arange(size, device=field.device) for size in field.shape[-2:])
    return rows[:, None], columns


def rearranged(fields: Tensors, source: Tensor, negate: Tensor | None = None) -> Tensors:
    """Each field read at the flat node indices `source` [samples, *grid]. Scalars pass through."""
    index = source.flatten(1)[:, None]

    def read(field: Tensor) -> Tensor:
        flat = field.reshape(len(field), -1, index.shape[-1])
        moved = flat.gather(2, index.expand_as(flat))
        if negate is not None:
            moved = moved * (1 - 2 * negate.view(-1, 1, 1))
        return moved.view(field.shape)

    return {name: read(value) if value.ndim > 1 else value for name, value in fields.items()}
