"""Periodic fields as their Fourier coefficients of wavenumbers -K..K, in that order."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad


def top_mode(resolution: int) -> int:
    """The highest wavenumber whose products this many nodes hold without aliasing (2/3 rule)."""
    return max(1, (resolution - 1) // 3)


def to_modes(field: Tensor, top: int, dimensions: int) -> Tensor:
    """Coefficients of the trigonometric interpolant of the trailing axes, cut or padded to ±top."""
    for dim in range(-dimensions, 0):
        size = field.shape[dim]
        modes = torch.fft.fftshift(torch.fft.fft(field.movedim(dim, -1), norm="forward"), -1)
        if size % 2 == 0:
            nyquist = modes[..., :1] / 2
            modes = torch.cat([nyquist, modes[..., 1:], nyquist], -1)
        field = pad(modes, [top - size // 2] * 2).movedim(-1, dim)
    return field


def to_nodes(modes: Tensor, grid: Sequence[int]) -> Tensor:
    """The series' exact values at the nodes of any grid, however coarse: what a stride gives."""
    for dim, size in zip(range(-len(grid), 0), grid, strict=True):
        count = modes.shape[dim]
        before = -(count // 2) % size
        padded = pad(modes.movedim(dim, -1), [before, -(before + count) % size])
        folded = padded.unflatten(-1, (-1, size)).sum(-2)
        modes = torch.fft.ifft(folded, norm="forward").movedim(-1, dim)
    return modes.real.contiguous()


def to_hartley(modes: Tensor) -> Tensor:
    """A real 2D field's coefficients as half as many real numbers."""
    return (modes.real + modes.imag).contiguous()


def from_hartley(hartley: Tensor) -> Tensor:
    mirrored = hartley.flip(-2, -1)
    return torch.complex(hartley + mirrored, hartley - mirrored) / 2


def shells(top: int, dimensions: int, device: torch.device) -> Tensor:
    """The largest |k| over the axes, for each coefficient."""
    k = torch.arange(-top, top + 1, device=device).abs()
    return k if dimensions == 1 else torch.maximum(k[:, None], k)
