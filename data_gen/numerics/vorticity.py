"""The pseudo-spectral solver for 2D vorticity on the unit torus.

The state is the dealiased Fourier coefficients alone, in Hartley form. With z = u + iv,
u·∇w = Im (∂x − i∂y)² z² / 2 (Basdevant's form), so the advection term takes one complex transform
each way and one product. Padding the coefficients on one side only multiplies z by a plane wave,
which moves those of z² by a known offset and saves rearranging them.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from data_gen.numerics.constants import constant
from data_gen.numerics.etdrk4 import advance
from data_gen.numerics.fourier import top_mode

SPEED_MARGIN = 0.02
"""Added to the measured speed, so that slow flows too take finer steps on finer grids."""


class Operators(NamedTuple):
    laplacian: Tensor
    velocity: Tensor
    advection: Tensor
    forcing: Tensor


def evolve(
    state: Tensor, nu: Tensor, forcing: float, resolution: int, frames: int, max_steps: float
) -> Iterator[Tensor]:
    """The state after each time unit; NaN for a sample that needs over `max_steps` in one."""
    top = top_mode(resolution)
    resolution = max(resolution, 3 * top + 1)
    operators = _operators(resolution, state.dtype, state.device)
    kept = slice(top, 3 * top + 1)
    source = forcing * operators.forcing
    # In one time unit the forcing adds at most this to |u| + |v|.
    margin = SPEED_MARGIN + abs(forcing) / (math.sqrt(2) * math.pi)

    def nonlinear(w: Tensor) -> Tensor:
        z = _velocity(w, operators, resolution)
        term = torch.fft.fft2(z * z)[:, kept, kept] * operators.advection
        return (term.real + source) - term.imag.flip(1, 2)

    def frequency(w: Tensor) -> Tensor:
        return 2 * math.pi * top * (top_speed(w, resolution) + margin)

    linear = nu.double()[:, None, None] * operators.laplacian
    for _ in range(frames):
        state = advance(state, linear, nonlinear, frequency, 1.0, max_steps)
        yield state


def top_speed(state: Tensor, resolution: int) -> Tensor:
    """A bound on each sample's |u| + |v|."""
    z = _velocity(state, _operators(resolution, state.dtype, state.device), resolution)
    return (2 * (z.real.square() + z.imag.square()).amax((1, 2))).sqrt()


def _velocity(state: Tensor, operators: Operators, resolution: int) -> Tensor:
    modes = torch.complex(state.flip(1, 2), state) * operators.velocity
    return torch.fft.ifft2(modes, s=(resolution, resolution), norm="forward")


@constant
def _operators(resolution: int, dtype: torch.dtype, device: torch.device) -> Operators:
    top = top_mode(resolution)
    ky = 2 * math.pi * torch.arange(-top, top + 1, dtype=torch.float64)
    kx = ky[:, None]
    squared = kx**2 + ky**2
    # The factors 1 - i convert from and to Hartley form.
    velocity = (kx + 1j * ky) / squared.where(squared > 0, 1) * (1 - 1j) / 2
    advection = (kx - 1j * ky) ** 2 / (4j * resolution**2) * (1 - 1j)
    forcing = torch.zeros_like(squared)
    forcing[top - 1, top - 1] = 1  # sin 2π(x+y) + cos 2π(x+y) is a single Hartley mode
    paired = torch.promote_types(dtype, torch.complex64)
    return Operators(
        -squared.to(device),
        velocity.to(device, paired),
        advection.to(device, paired),
        forcing.to(device, dtype),
    )
