"""Moves fields between grids of the same domain."""

from collections.abc import Sequence

import torch

from data_gen.numerics.constants import constant
from data_gen.signature import Axis, Convention, unit_nodes


def resample(field: torch.Tensor, axes: Sequence[Axis], grid: Sequence[int]) -> torch.Tensor:
    """Resample the trailing axes of `field`, which `axes` describe, onto `grid`.

    Periodic axes are interpolated or truncated in Fourier space. Others are interpolated by
    cubics, or averaged with a hat that keeps values within their range and linear fields exact.
    """
    for dim, axis, size in zip(range(-len(grid), 0), axes, grid, strict=True):
        if field.shape[dim] == size:
            continue
        if axis.convention == "periodic":
            field = fourier_resample(field, dim, size)
        else:
            nodes, weights = _stencil(axis.convention, field.shape[dim], size, field.device)
            field = (field.movedim(dim, -1)[..., nodes] * weights.to(field.dtype)).sum(-1)
            field = field.movedim(-1, dim)
    return field


def resample_by_matrices(
    axes: Sequence[Axis], field: torch.Tensor, grid: Sequence[int]
) -> torch.Tensor:
    """The same for float32 fields with no gaps, on a CPU. It is faster where the axes are short."""
    for dim, axis, size in zip(range(-len(grid), 0), axes, grid, strict=True):
        if field.shape[dim] == size:
            continue
        matrix = _matrix(axis, field.shape[dim], size)
        if dim == -1:
            field = field @ matrix
        else:
            field = (matrix.T @ field.transpose(dim, -2)).transpose(dim, -2)
    return field


@constant
def _matrix(axis: Axis, source: int, size: int) -> torch.Tensor:
    nodes = torch.arange(source)
    rows = ((block[:, None] == nodes).double() for block in nodes.split(128))
    return torch.cat([resample(block, [axis], [size]).float() for block in rows])


def fourier_resample(field: torch.Tensor, dim: int, size: int) -> torch.Tensor:
    source = field.shape[dim]
    kept = min(source, size)
    spectrum = torch.fft.rfft(field, dim=dim, norm="forward").narrow(dim, 0, kept // 2 + 1)
    if kept % 2 == 0 and source != size:
        # The smaller grid's Nyquist mode is one cosine, where the larger grid has a pair of modes.
        body, nyquist = spectrum.split([kept // 2, 1], dim)
        nyquist = nyquist.real * (0.5 if size > source else 2.0)
        spectrum = torch.cat([body, torch.complex(nyquist, torch.zeros_like(nyquist))], dim)
    return torch.fft.irfft(spectrum, n=size, dim=dim, norm="forward")


@constant
def _stencil(
    convention: Convention, source: int, size: int, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    """For each new node, the old nodes that it reads and their weights."""
    old = unit_nodes(convention, source)
    position = torch.from_numpy((unit_nodes(convention, size) - old[0]) / (old[1] - old[0]))
    position = position[:, None]
    if size > source:
        taps = torch.arange(min(4, source))
        nodes = (position.floor().long() - 1).clamp(0, source - len(taps)) + taps
        gaps = taps[:, None] - taps
        factors = (position - nodes)[:, None, :] / gaps.where(gaps != 0, 1)
        return nodes.to(device), factors.where(gaps != 0, 1.0).prod(-1).to(device)
    # A whole number of cells makes the hat exact for linear fields; it narrows at the ends.
    reach = max(1, source // (2 * size) + 1)
    room = torch.minimum(position, source - 1 - position).floor().clamp(1, reach)
    nodes = position.floor().long() + torch.arange(1 - reach, reach + 1)
    weights = (1 - (nodes - position).abs() / room).clamp(min=0) / room
    return nodes.clamp(0, source - 1).to(device), weights.to(device)
