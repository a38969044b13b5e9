"""A few dozen numbers that describe a field on a grid, and that barely depend on the grid.

A summary holds the lowest modes with their signs (the first is the mean), the smallest and the
largest value, the energy in each octave of wavenumbers, the energy beyond them, and the total.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from data_gen.numerics.constants import constant
from models.trust.observers.base import Columns, Observer

MODES = {1: 65, 2: 33, 3: 9}
"""Basis functions per axis, by the number of axes."""
SIGNED = {1: 17, 2: 5, 3: 3}


class GridObserver(Observer):
    @functools.cached_property
    def periodic(self) -> tuple[bool, ...]:
        return tuple(axis.convention == "periodic" for axis in self.signature.space)

    def columns(self) -> Columns:
        return columns(self.periodic)

    def summarise(self, fields: torch.Tensor) -> list[torch.Tensor]:
        return summarise(fields, self.periodic)


@functools.cache
def columns(periodic: tuple[bool, ...]) -> Columns:
    signed = SIGNED[len(periodic)] ** len(periodic)
    total = signed + 2 + _bands(periodic).shape[1] + 1
    return Columns(range(1, signed), range(signed, signed + 2), range(signed + 2, total), total)


def summarise(fields: torch.Tensor, periodic: tuple[bool, ...]) -> list[torch.Tensor]:
    """[samples, channels, *grid] to parts that join into [samples, channels, statistics]."""
    count, channels, *grid = fields.shape
    plan = _plan(periodic, tuple(grid), fields.device)
    flat = fields.view(count, channels, -1)
    modes = fields.view(-1, grid[-1]) @ plan.last
    for axis, matrix in reversed(list(enumerate(plan.others))):
        modes = modes.view(-1, grid[axis], len(matrix) ** (len(grid) - 1 - axis))
        modes = torch.bmm(matrix.expand(len(modes), -1, -1), modes)
    modes = modes.view(count, channels, -1)
    # A norm would be one call fewer, but loses digits that the energy left over needs.
    energies = torch.addcmul((modes * modes) @ plan.bands, (flat * flat).sum(2, True), plan.whole)
    # One pass is one kernel on a GPU, but is not vectorised on a CPU.
    low, high = flat.aminmax(dim=2) if flat.is_cuda else (flat.amin(2), flat.amax(2))
    return [modes.index_select(2, plan.signed), low[..., None], high[..., None], energies]


class _Plan(NamedTuple):
    last: torch.Tensor
    others: list[torch.Tensor]
    signed: torch.Tensor
    bands: torch.Tensor
    whole: torch.Tensor


@constant
def _plan(periodic: tuple[bool, ...], grid: tuple[int, ...], device: torch.device) -> _Plan:
    count, signed = MODES[len(grid)], SIGNED[len(grid)]
    *others, last = (_basis(wraps, size, count) for wraps, size in zip(periodic, grid, strict=True))
    bands = _bands(periodic)
    bands = np.column_stack([bands, -np.ones(len(bands)), np.zeros(len(bands))])
    whole = (np.arange(bands.shape[1]) >= bands.shape[1] - 2) / math.prod(grid)
    lowest = np.arange(count ** len(grid)).reshape([count] * len(grid))[
        (slice(signed),) * len(grid)
    ]

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(array), dtype=torch.float32, device=device)

    indices = torch.tensor(lowest.ravel(), device=device)
    return _Plan(tensor(last.T), list(map(tensor, others)), indices, tensor(bands), tensor(whole))


def _wavenumbers(periodic: bool, count: int) -> np.ndarray:
    """Periods per domain if it wraps, where each has a cosine and a sine; else half periods."""
    return (np.arange(count) + 1) // 2 if periodic else np.arange(count)


def _basis(periodic: bool, size: int, count: int) -> np.ndarray:
    """Rows whose squared products with a field add up to its mean square; zero past the grid."""
    k, nodes = _wavenumbers(periodic, count)[:, None], np.arange(size)
    index = np.arange(count)[:, None]
    if periodic:
        waves = np.cos(2 * np.pi * k * nodes / size - np.pi / 2 * ((index % 2 == 0) & (k > 0)))
    else:
        waves = np.cos(np.pi * k * (nodes + 0.5) / size)
    waves = waves[:size] / np.sqrt(size * (waves[:size] ** 2).sum(1, keepdims=True))
    return np.pad(waves, [(0, count - len(waves)), (0, 0)])


def _bands(periodic: Sequence[bool]) -> np.ndarray:
    """[modes, bands]: each mode's share in each octave, split by the axis that varies fastest."""
    per_axis = (_wavenumbers(wraps, MODES[len(periodic)]) for wraps in periodic)
    k = np.array(list(itertools.product(*per_axis)))
    highest = k.max(1, keepdims=True)
    fastest = (k == highest) * (highest > 0) / (k == highest).sum(1, keepdims=True)
    octave = np.ceil(np.log2(np.maximum(highest, 1)))
    bands = np.concatenate([fastest * (octave == o) for o in np.unique(octave)], 1)
    return bands[:, bands.any(0)]
