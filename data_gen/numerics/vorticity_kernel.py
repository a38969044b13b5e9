"""The vorticity solver's time steps on a GPU, with one Triton kernel between its transforms.

The kernel forms the advection term, takes the Runge-Kutta stage and writes the next velocity. Each
lane holds wavenumbers k and −k, which the Hartley form mixes. `vorticity.py` is the definition.
"""

from collections.abc import Sequence
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from data_gen.numerics.interruption import allow_interruption

BLOCK = 256
START = 4
"""Not a stage: it only writes the velocity of the state."""


def take_steps(
    state: Tensor,
    weights: Sequence[Tensor],
    count: int,
    multipliers: Sequence[Tensor],
    forcing: float,
    shape: tuple[int, int, int],
) -> Tensor:
    """`multipliers` give the velocity and the advection term, and `shape` is the transforms'."""
    u = state.clone(memory_format=torch.contiguous_format)
    padded = torch.zeros(shape, dtype=torch.complex64, device=u.device)
    size = u.shape[1]
    programs = len(u), triton.cdiv(size * size // 2 + 1, BLOCK)
    launch = partial(_stage[programs], enable_fp_fusion=True)
    fixed = (
        torch.view_as_real(padded),
        *(torch.view_as_real(multiplier) for multiplier in multipliers),
        u,
        torch.empty_like(u),
        torch.empty_like(u),
        *(weight.contiguous() for weight in weights),
        float(forcing),
        size,
        shape[1],
    )
    with torch.cuda.device_of(u):
        launch(torch.view_as_real(padded), *fixed, START, BLOCK)
        for stage in range(4 * count):
            allow_interruption()
            z = torch.fft.ifft2(padded, norm="forward")
            squares = torch.fft.fft2(z.mul_(z)).contiguous()
            launch(torch.view_as_real(squares), *fixed, stage % 4, BLOCK)
    return u


@triton.jit
def _load_pairs(pointer, index, mask):  # type: ignore[no-untyped-def]
    pairs = pointer + 2 * index[:, None] + tl.arange(0, 2)[None, :]
    return tl.split(tl.load(pairs, mask[:, None], 0.0))


@triton.jit
def _store_pairs(pointer, index, real, imaginary, mask):  # type: ignore[no-untyped-def]
    pairs = pointer + 2 * index[:, None] + tl.arange(0, 2)[None, :]
    tl.store(pairs, tl.join(real, imaginary), mask[:, None])


@triton.jit
def _advance(term, state, total, carry, at, mask, decay, gain, change, weight, stage):  # type: ignore[no-untyped-def]
    """Where the next stage evaluates. `total` gathers the step, and `carry` the last stage."""
    u = tl.load(state + at, mask & (stage != 2) & (stage != 3), 0.0)
    so_far = tl.load(total + at, mask & (stage >= 1) & (stage <= 3), 0.0)
    carried = tl.load(carry + at, mask & (stage == 2), 0.0)
    so_far = tl.where(stage == 0, u + change * u, so_far) + weight * term
    halfway = decay * u + gain * term
    tl.store(carry + at, decay * halfway - gain * term, mask & (stage == 0))
    tl.store(total + at, so_far, mask & (stage <= 2))
    tl.store(state + at, so_far, mask & (stage == 3))
    late = tl.where(stage == 2, carried + 2 * gain * term, tl.where(stage == 3, so_far, u))
    return tl.where(stage <= 1, halfway, late)


# One compilation serves every grid and stage: masked loads and stores cost no memory traffic.
@triton.jit(do_not_specialize=["size", "nodes", "stage"])
def _stage(  # type: ignore[no-untyped-def]
    squares, padded, velocity, advection, state, total, carry,
    half_decay, half_gain, changes, first, middle, last,
    forcing, size, nodes, stage, BLOCK: tl.constexpr,
):  # fmt: skip
    sample = tl.program_id(0).to(tl.int64)
    top = size // 2
    k = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    minus_k = size * size - 1 - k
    stage = stage + tl.zeros_like(k)  # The interpreter cannot combine a scalar with a mask.
    valid, paired = k <= minus_k, k < minus_k
    offset = k // size * nodes + k % size
    here = sample * nodes * nodes + offset
    there = sample * nodes * nodes + (size - 1) * (nodes + 1) - offset

    # The advection multiplier and the weights are even in k, and the velocity's is odd.
    a, b = _load_pairs(advection, k, valid)
    x, y = _load_pairs(squares, here + top * (nodes + 1), valid & (stage <= 3))
    p, q = _load_pairs(squares, there + top * (nodes + 1), valid & (stage <= 3))
    source = tl.where(k == (top - 1) * (size + 1), forcing, 0.0)
    term = (x * a - y * b + source) - (p * b + q * a)
    mirrored = (p * a - q * b) - (x * b + y * a)

    at = sample * size * size + k
    decay = tl.load(half_decay + at, valid & (stage <= 1), 0.0)
    gain = tl.load(half_gain + at, valid & (stage <= 2), 0.0)
    change = tl.load(changes + at, valid & (stage == 0), 0.0)
    weight = tl.load(first + at, valid & (stage == 0), 0.0)
    weight += tl.load(middle + at, valid & (stage >= 1) & (stage <= 2), 0.0)
    weight += tl.load(last + at, valid & (stage == 3), 0.0)
    h = _advance(term, state, total, carry, at, valid, decay, gain, change, weight, stage)
    at = sample * size * size + minus_k
    g = _advance(mirrored, state, total, carry, at, paired, decay, gain, change, weight, stage)

    a, b = _load_pairs(velocity, k, valid)
    _store_pairs(padded, here, g * a - h * b, g * b + h * a, paired)
    _store_pairs(padded, there, g * b - h * a, -(h * b + g * a), paired)
