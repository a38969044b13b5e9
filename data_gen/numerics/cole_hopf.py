"""Periodic viscous Burgers by the Cole-Hopf integral, for shocks too thin to step through.

u(x, t) is the mean of (x − y)/t under the weight exp(−(∫u₀ + (x − y)²/2t) / 2ν). Taking that as a
softmax keeps it accurate at any Reynolds number.
"""

import math

import torch
from torch import Tensor

from data_gen.numerics.fourier import to_nodes
from data_gen.numerics.interruption import allow_interruption
from data_gen.numerics.recomputation import recomputed
from data_gen.numerics.resampling import fourier_resample

MAX_TERMS = 2**28
MAX_POINTS = 2**22
BLOCK = 2**18
CUTOFF = 40
"""Weights under exp(-CUTOFF) of the largest are left out."""


def points_needed(modes: Tensor, nu: Tensor, time: float) -> Tensor:
    """Per sample, the quadrature points per period that put one on the narrowest peak."""
    top = modes.shape[1] // 2
    k = torch.arange(-top, top + 1, device=modes.device)
    slope = to_nodes(1j * k * modes, [4 * top]).abs().amax(1)
    return (2 * math.pi * ((1 / time + slope) / (2 * nu)).sqrt()).clamp(min=2 * top)


def affordable(modes: Tensor, nu: float, time: float, size: int, points: int) -> bool:
    reach, count = _extent(modes, nu, time, size, points)
    return 2 * reach * count <= MAX_TERMS and 2 * reach <= MAX_POINTS


def cole_hopf(modes: Tensor, nu: Tensor, time: float, size: int, points: int) -> Tensor:
    """One solution on `size` nodes of [0, 2π), from its Fourier modes; NaN past the work limit.

    Differentiable in `modes` and `nu`.
    """
    top = len(modes) // 2
    k = torch.arange(-top, top + 1, device=modes.device)
    mean, waves = modes[top].real, modes * (k != 0)
    if not affordable(modes, nu.item(), time, size, points):
        return mean.new_full((size,), torch.nan)
    spacing = 2 * math.pi / points
    reach, count = _extent(modes, nu.item(), time, size, points)
    potential = to_nodes(waves / (1j * k.where(k != 0, 1)), [points])
    offsets = torch.arange(-reach, reach + 1, device=modes.device)
    nodes = torch.arange(count, device=modes.device).double() * (2 * math.pi / count)

    def mean_distance(x: Tensor, potential: Tensor, nu: Tensor) -> list[Tensor]:
        allow_interruption()
        sources = (x / spacing).round().long() + offsets
        distance = x - sources.double() * spacing
        action = potential[sources % points] + distance**2 / (2 * time)
        return [(torch.softmax(action / (-2 * nu), 1) * distance).sum(1)]

    blocks = ((nodes - mean * time) % (2 * math.pi))[:, None].split(max(1, BLOCK // reach))
    distances = [recomputed(mean_distance, x, potential, nu)[0] for x in blocks]
    return fourier_resample(torch.cat(distances) / time + mean, 0, size)


def _extent(modes: Tensor, nu: float, time: float, size: int, points: int) -> tuple[int, int]:
    """The quadrature points on each side of a node, and the nodes that the answer needs."""
    top = len(modes) // 2
    waves = modes.detach() * (torch.arange(-top, top + 1, device=modes.device) != 0)
    # The weight peaks where a characteristic starts, which is within half a period.
    travel = min(math.pi, time * float(waves.abs().sum()))
    reach = math.ceil((travel + math.sqrt(4 * CUTOFF * nu * time)) / (2 * math.pi / points)) + 1
    # No jump can exceed 2π/t, which bounds the answer's bandwidth whatever the input's.
    count = min(size, 2 * math.ceil(8 * math.pi / (nu * time) + 8 / math.sqrt(nu * time)) + 1)
    return reach, count
