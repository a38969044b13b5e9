"""Linear interpolation on a regular grid. Unlike `grid_sample`, it has second derivatives."""

import itertools
import math

import torch

from data_gen.numerics.constants import constant


def stencils(position: torch.Tensor, grid: tuple[int, ...]) -> tuple[torch.Tensor, torch.Tensor]:
    """For each corner of the places' cells: its entry in a flat batch of grids, and its share.

    `position` is [batch, axis, place], in nodes. A place outside the grid moves to its edge.
    """
    strides, corners = _offsets(grid, position.device)
    first = math.prod(grid) * torch.arange(position.shape[0], device=position.device)[:, None]
    shares = position.new_ones(1, 1)
    for along, size, stride in zip(position.unbind(1), grid, strides, strict=True):
        along = along.clamp(0, size - 1)
        # Clamped as an integer, so that NaN gives NaN and not an entry that does not exist.
        cell = along.long().clamp(0, size - 2)
        first, beyond = first + stride * cell, (along - cell).flatten()
        shares = (shares[:, None] * torch.stack([1 - beyond, beyond])).flatten(0, 1)
    return first.flatten() + corners[:, None], shares


@constant
def _offsets(grid: tuple[int, ...], device: torch.device) -> tuple[list[int], torch.Tensor]:
    strides = [math.prod(grid[axis + 1 :]) for axis in range(len(grid))]
    corners = map(sum, itertools.product(*((0, stride) for stride in strides)))
    return strides, torch.tensor(list(corners), device=device)
