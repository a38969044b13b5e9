"""The channels-last layers that Fourier networks are assembled from."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn
from torch.nn import functional as F

from models.architectures.spectral import Matrices, SpectralConv


class MLP(nn.Module):
    """Pointwise linear layers with GELU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for index, layer in enumerate(self.layers):
            x = layer(F.gelu(x) if index else x)
        return x


def wrapped(x: torch.Tensor, dim: int) -> torch.Tensor:
    """With one more node at each end of a periodic axis."""
    if x.shape[dim] == 1:
        return torch.cat([x, x, x], dim)
    # Each slice's gradient would be a whole field of zeros to add; a split's is one join.
    first, inner, last = x.split([1, x.shape[dim] - 2, 1], dim)
    return torch.cat([last, first, inner, last, first], dim)


class Stencil(nn.Module):
    """A convolution over three nodes per axis that wraps periodic axes and sees zeros past others.

    `weight` is [out, in, 3, ...], as in torch's convolutions.
    """

    def __init__(self, width: int, periodic: Sequence[bool]) -> None:
        super().__init__()
        self.periodic = tuple(periodic)
        bound = (width * 3 ** len(periodic)) ** -0.5
        taps = [3] * len(periodic)
        self.weight = nn.Parameter(torch.empty(width, width, *taps).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for dim, periodic in enumerate(self.periodic, 1):
            if periodic:
                x = wrapped(x, dim)
        convolve = (F.conv1d, F.conv2d, F.conv3d)[len(self.periodic) - 1]
        padding = [int(not periodic) for periodic in self.periodic]
        return convolve(x.movedim(-1, 1), self.weight, self.bias, padding=padding).movedim(1, -1)


class FourierBlock(nn.Module):
    """h = GELU?(spectral(x) + local(x)), then GELU?(mlp(h) + gate * x).

    Without `mlp` the block ends at h, as in the FNO paper. A one-layer `mlp` with no gate (which
    counts as 1) is a residual block. A two-layer `mlp` with a gate is neuraloperator's block.
    """

    def __init__(
        self,
        spectral: SpectralConv,
        local: nn.Linear | Stencil,
        mlp: MLP | None = None,
        *,
        gated: bool = False,
        inner_activation: bool = True,
        outer_activation: bool = False,
    ) -> None:
        super().__init__()
        self.spectral = spectral
        self.local = local
        self.mlp = mlp
        self.gate = nn.Parameter(torch.ones(spectral.weight.shape[-1])) if gated else None
        self.inner_activation = inner_activation
        self.outer_activation = outer_activation

    def forward(self, x: torch.Tensor, matrices: Matrices | None = None) -> torch.Tensor:
        h = self.spectral(x, matrices) + self.local(x)
        if self.inner_activation:
            h = F.gelu(h)
        if self.mlp is not None:
            h = self.mlp(h) + (x if self.gate is None else self.gate * x)
        return F.gelu(h) if self.outer_activation else h


class FourierNetwork(nn.Module):
    """Lift, blocks, projection.

    `padding` gives each axis's share of zero cells to put (before, after) the lifted field.
    """

    def __init__(
        self,
        lift: MLP,
        blocks: Sequence[nn.Module],
        projection: MLP,
        padding: Sequence[tuple[float, float]] = (),
    ) -> None:
        super().__init__()
        self.lift = lift
        self.blocks = nn.ModuleList(blocks)
        self.projection = projection
        self.padding = tuple(padding)

    def margins(self, grid: Sequence[int]) -> list[tuple[int, int]]:
        return [(round(a * n), round(b * n)) for (a, b), n in zip(self.padding, grid, strict=False)]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        grid = x.shape[1:-1]
        margins = self.margins(grid)
        x = self.lift(x)
        if margins:
            x = F.pad(x, [0, 0, *(cells for margin in reversed(margins) for cells in margin)])
        for block in self.blocks:
            x = block(x)
        for dim, (before, _) in enumerate(margins):
            x = x.narrow(dim + 1, before, grid[dim])
        return self.projection(x)
