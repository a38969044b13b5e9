"""A coarser grid that loses nothing: each block of nodes becomes the channels of one cell."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import nn
from torch.nn import functional as F

from data_gen.numerics.constants import constant
from data_gen.signature import Signature


def usual_side(signature: Signature, width: int) -> int:
    """The largest patch that costs little accuracy, for a network of this width.

    A patch's nodes share no weights, so the larger it is, the more patches it takes to learn from.
    """
    shortest, dimensions = min(signature.grid), len(signature.grid)
    outputs = sum(math.prod(signature.components(v)) for v in signature.outputs)
    if any(variable.gaps and not variable.mask for variable in signature.outputs):
        shortest //= 2  # The edge of a moving hole has to be found node by node.

    def suits(side: int) -> bool:
        fewest = {1: 64, 2: 8 * side, 3: 4 * side}[dimensions]
        whole = all(a.size % side == 0 for a in signature.space if a.convention == "periodic")
        return whole and shortest >= side * fewest and side**dimensions * outputs <= width

    return max(filter(suits, range(2, {1: 8, 2: 4, 3: 2}[dimensions] + 1)), default=1)


def patch_grid(grid: Sequence[int], side: int) -> tuple[int, ...]:
    """How many patches cover each axis."""
    return tuple(-(-size // side) for size in grid)


class Patches(nn.Module):
    """Runs `network` on patches of `side` nodes per axis; it has that many times the channels.

    An axis that patches do not fill gets zeros at both ends. With `shifts`, training cuts each
    sample of a batch at other nodes, so that every node learns from its neighbours' values too.
    With `by_patch`, the answers stay on the grid of patches.
    """

    def __init__(
        self,
        network: nn.Module,
        side: int,
        periodic: Sequence[bool],
        shifts: bool = False,
        by_patch: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.side = side
        self.shifts = shifts
        self.by_patch = by_patch
        self.room = [side - 1 if shifts and not wraps else 0 for wraps in periodic]
        """The zeros that each axis needs, for no shift to carry a node round to its other end."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        grid, side, axes = x.shape[1:-1], self.side, len(self.room)
        counts = patch_grid([size + n for size, n in zip(grid, self.room, strict=True)], side)
        spare = [count * side - size for count, size in zip(counts, grid, strict=True)]
        x = F.pad(x, [0, 0, *(end for n in reversed(spare) for end in (n // 2, n - n // 2))])
        if self.shifts and self.training:
            x = _shifted(x, side, 1)
        x = x.reshape(-1, *(size for count in counts for size in (count, side)), x.shape[-1])
        within, last = tuple(range(2, 2 * axes + 1, 2)), tuple(range(axes + 1, 2 * axes + 1))
        y = self.network(x.movedim(within, last).flatten(axes + 1))
        if self.by_patch:
            return y
        y = y.unflatten(-1, (*[side] * axes, -1)).movedim(last, within)
        y = y.reshape(-1, *(count * side for count in counts), y.shape[-1])
        if self.shifts and self.training:
            y = _shifted(y, side, -1)
        for dim, (size, n) in enumerate(zip(grid, spare, strict=True), 1):
            y = y.narrow(dim, n // 2, size)
        return y


def _shifted(x: torch.Tensor, side: int, direction: int) -> torch.Tensor:
    """Samples are drawn at random, so their places in the batch can choose their shifts."""
    sources = _sources(tuple(x.shape[:-1]), side, direction, x.device)
    return x.flatten(0, -2).index_select(0, sources).view(x.shape)


@constant
def _sources(
    shape: tuple[int, ...], side: int, direction: int, device: torch.device
) -> torch.Tensor:
    steps = sorted(range(-((side - 1) // 2), side // 2 + 1), key=abs)
    axes = tuple(range(len(shape) - 1))
    shifts = itertools.cycle(itertools.product([direction * n for n in steps], repeat=len(axes)))
    samples = torch.arange(math.prod(shape)).view(shape)
    return torch.cat([nodes.roll(next(shifts), axes).flatten() for nodes in samples]).to(device)
