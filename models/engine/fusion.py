"""What the CPU's and the GPU's fused Fourier networks share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import NoneType

import torch
from torch import nn
from torch.nn import functional as F

from models.architectures.layers import MLP, FourierBlock, FourierNetwork, Stencil
from models.architectures.spectral import SpectralConv

Margins = tuple[tuple[int, int], ...]


class FusedNetwork(nn.Module, ABC):
    """A `FourierNetwork` that passes over its activations once per layer.

    Each pass takes a row of the grid through the last inverse transform, the block's pointwise
    chain and the next block's first forward transform. The lift and the projection join the ends.
    """

    def __init__(self, network: FourierNetwork) -> None:
        super().__init__()
        self.margins = network.margins
        self.blocks = [block for block in network.blocks if isinstance(block, FourierBlock)]
        self.modes = self.blocks[0].spectral.modes
        self.out_channels = layers_of(network.projection)[-1].out_features

    @classmethod
    def accepts(cls, module: nn.Module) -> bool:
        if type(module) is not FourierNetwork or not len(module.blocks):
            return False
        spectral = [part for part in module.modules() if isinstance(part, SpectralConv)]
        return (
            is_plain(module)
            and all(type(block) is FourierBlock for block in module.blocks)
            and len({(part.modes, part.weight.shape) for part in spectral}) == 1
            and type(module.lift) is type(module.projection) is MLP
            and all(type(block.mlp) in (MLP, NoneType) for block in module.blocks)
            and all(type(block.local) in (nn.Linear, Stencil) for block in module.blocks)
        )

    @abstractmethod
    def run(self, x: torch.Tensor, margins: Margins) -> torch.Tensor:
        """The network on a contiguous grid whose margins are to be zero after the lift."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        grid = x.shape[1:-1]
        margins = tuple(self.margins(grid))
        if margins:
            x = F.pad(x, [0, 0, *(cells for margin in reversed(margins) for cells in margin)])
        x = self.run(x.contiguous(), margins)
        for dim, (before, _) in enumerate(margins):
            x = x.narrow(dim + 1, before, grid[dim])
        return x

    def matrices(self, index: int, grid: Sequence[int]) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """A block's transforms on the host; see `SpectralConv.matrices`."""
        return self.blocks[index].spectral.matrices(grid, torch.device("cpu"), torch.float32)


def is_plain(module: nn.Module, *others: type) -> bool:
    """A subclass, a hook or another dtype could change the mathematics, so none is fused."""
    return all(_is_known(part, others) for part in module.modules()) and all(
        weight.dtype == torch.float32 for weight in module.parameters()
    )


def _is_known(module: nn.Module, others: tuple[type, ...]) -> bool:
    if module._forward_hooks or module._forward_pre_hooks:
        return False
    if isinstance(module, SpectralConv):
        kind, usual = (
            type(module),
            (SpectralConv.forward, SpectralConv.across_rows, SpectralConv.mix),
        )
        return (kind.forward, kind.across_rows, kind.mix) == usual
    if isinstance(module, MLP) and len(module.layers) > 2:
        return False
    return type(module) in (
        MLP,
        FourierNetwork,
        FourierBlock,
        Stencil,
        nn.Linear,
        nn.ModuleList,
        *others,
    )


def layers_of(mlp: MLP | None) -> list[nn.Linear]:
    return [layer for layer in mlp.layers if isinstance(layer, nn.Linear)] if mlp else []


def bias_of(layer: nn.Linear | Stencil) -> torch.Tensor:
    return layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias


def wrapping_of(layer: nn.Linear | Stencil) -> tuple[bool, ...]:
    """Whether each axis is periodic; empty for a pointwise layer."""
    return layer.periodic if isinstance(layer, Stencil) else ()


def taps_of(layer: nn.Linear | Stencil) -> torch.Tensor:
    """The weight as [out, taps, in], with the last axis's taps adjacent."""
    return layer.weight.reshape(*layer.weight.shape[:2], -1).transpose(1, 2)


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def padded(tensor: torch.Tensor, *shape: int) -> torch.Tensor:
    """Extended with zeros at the end of each of its last axes."""
    sizes = zip(reversed(shape), reversed(tensor.shape), strict=False)
    gaps = [gap for new, old in sizes for gap in (0, new - old)]
    return (F.pad(tensor, gaps) if any(gaps) else tensor).detach().contiguous()


def summing(forward: torch.Tensor, splits: int) -> torch.Tensor:
    """A forward transform, [modes, (node, re/im)], that also sums each node's partial results."""
    return forward.reshape(len(forward), -1, 1, 2).expand(-1, -1, splits, -1).flatten(1)
