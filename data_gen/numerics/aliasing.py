"""What the nodes of a periodic field leave unknown.

Waves too fine for a grid pass for coarser ones at its nodes. Their size is estimated by continuing
the spectrum that the grid does show as a power law.
"""

import math

import torch
from torch import Tensor

STEEPEST = 2.5
"""Amplitudes are taken to fall between 1/k, as for a jump, and this power of it."""


def aliases(field: Tensor, draw: int = 0) -> Tensor:
    """One likely instance of what finer waves have added to each of these fields, [samples, *grid].

    It is zero for a field whose spectrum ends well within the grid's. Draws differ only in phase.
    """
    grid, dims = field.shape[1:], tuple(range(1, field.ndim))
    axes = (torch.fft.fftfreq(size, dtype=torch.float64).abs() for size in grid)
    cycles = torch.stack(torch.meshgrid(*axes, indexing="ij")).amax(0).to(field.device)
    power = torch.fft.fftn(field.double(), dim=dims).abs().square()
    top = float(cycles.max())

    def band(low: float, high: float) -> Tensor:
        inside = (cycles > low * top) & (cycles <= high * top)
        return (power * inside).sum(dims, keepdim=True) / inside.sum().clamp(min=1)

    # The bands' middles are at 7/8 and 7/16 of the top wavenumber.
    upper, lower = band(3 / 4, 1), band(5 / 16, 9 / 16)
    slope = ((lower / upper).log() / math.log(4)).nan_to_num(1).clamp(1, STEEPEST)
    images = sum((7 / 8 * top / (1 + side * cycles)) ** (2 * slope) for side in (-1, 1))
    noise = torch.randn(grid, dtype=torch.float64, generator=torch.Generator().manual_seed(draw))
    phases = torch.fft.fftn(noise.to(field.device)).sgn()
    return torch.fft.ifftn((upper * images).sqrt() * phases, dim=dims).real.to(field.dtype)
