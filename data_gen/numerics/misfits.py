"""Estimates of a proposed answer's relative error that cost a few small matrix products."""

import math

import torch
from torch import Tensor

from data_gen.numerics import elliptic
from data_gen.numerics.constants import constant

SINE_MODES = 16
HOPF_NODES = 64
HOPF_PROBES = 64
FINE_DRIVE = 0.4
MIN_DIFFUSION = 0.05
"""Under this ν t, Hopf's integrand is too narrow for its nodes and too steep for float32."""


def elliptic_misfit(a: Tensor, u: Tensor, forcing: float) -> Tensor:
    """‖Δ⁻¹r‖ / ‖Δ⁻¹f‖ over the lowest sine modes, where r = f + ∇·(a∇u).

    The inverse Laplacian weighs the residual as it affects u, so the result is within about the
    square root of the contrast of u's relative error.
    """
    if min(a.shape[1:]) < 3 or not forcing:
        return u.new_ones(len(u))
    left, right, weights, target = _sine_modes(a.shape[1], a.shape[2], forcing, a.device)
    image = elliptic.diffusion(elliptic.face_coefficients(a), u)
    modes = torch.bmm(left.expand(len(a), -1, -1), image @ right)
    return torch.linalg.vector_norm(torch.addcmul(target, modes, weights), dim=(1, 2))


def hopf_misfit(u0: Tensor, u: Tensor, viscosity: float, time: float) -> Tensor | None:
    """The relative gap, at some of the nodes, from Hopf's solution of Burgers' equation.

    That solution is the mean of (x − y) / t over y, weighted by exp(−∫u₀ dy / 2ν − (x − y)² / 4νt).
    The domain is [0, 2π). None for settings that the quadrature does not suit.
    """
    if not MIN_DIFFUSION <= viscosity * time <= 1:
        return None
    size = u0.shape[1]
    stride = max(1, size // HOPF_PROBES)
    analysis, exponents, kernels = _hopf(size, stride, viscosity, time, u0.device)
    modes = u0 @ analysis
    moment, mass = (torch.softmax(modes @ exponents, 1) @ kernels).chunk(2, 1)
    gap = _norm(torch.addcdiv(u[:, ::stride], moment, mass, value=-1))
    # Finer modes than these die at once, but drive the rest in proportion to their energy.
    whole = _norm(u0)
    gap = torch.addcmul(gap, whole, whole - _norm(modes), value=FINE_DRIVE / size)
    return gap / _norm(u).mul_(math.sqrt(mass.shape[1] / size))


def _norm(rows: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows, dim=1)


@constant
def _sine_modes(
    rows: int, columns: int, forcing: float, device: torch.device
) -> tuple[Tensor, ...]:
    k = torch.arange(1, SINE_MODES + 1, dtype=torch.float64)[:, None]
    left, right = (
        torch.sin(math.pi * k * torch.arange(1, size - 1) / (size - 1)) * (k < size - 1)
        for size in (rows, columns)
    )
    inverse = 1 / (k**2 + k.T**2)
    target = forcing * torch.outer(left.sum(1), right.sum(1)) * inverse
    parts = left, right.T, -inverse / target.norm(), target / target.norm()
    return tuple(part.to(device, torch.float32).contiguous() for part in parts)


@constant
def _hopf(
    size: int, stride: int, viscosity: float, time: float, device: torch.device
) -> tuple[Tensor, ...]:
    """Matrices from u₀ to its modes, from those to −∫u₀ / 2ν, and from the weights to the sums."""
    x = torch.arange(size, dtype=torch.float64) * (math.tau / size)
    spacing = math.tau / HOPF_NODES
    # Far enough for the flow to carry a value, and for diffusion to spread it.
    reach = math.ceil((2.5 * time + 6 * math.sqrt(2 * viscosity * time)) / spacing)
    y = torch.arange(-reach, HOPF_NODES + reach, dtype=torch.float64) * spacing
    k = torch.arange(1, min(HOPF_NODES, size + 1) // 2, dtype=torch.float64)[:, None]
    modes = torch.cat([torch.ones_like(x)[None], (k * x).cos(), (k * x).sin()])
    lengths = modes.norm(dim=1, keepdim=True)
    integrals = torch.cat([y[None] - math.pi, (k * y).sin() / k, -(k * y).cos() / k])
    gaps = x[::stride] - y[:, None]
    heat = torch.exp(-(gaps**2) / (4 * viscosity * time))
    # Products too small to be normal numbers would make a CPU many times slower.
    heat = heat * (heat > 1e-20)
    parts = (
        (modes / lengths).T,
        -integrals / (2 * viscosity * lengths),
        torch.cat([gaps / time * heat, heat], 1),
    )
    return tuple(part.to(device, torch.float32).contiguous() for part in parts)
