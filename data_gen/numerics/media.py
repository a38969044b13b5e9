"""A medium that is known only at its nodes, and how well that determines the pressure in it.

Each node is taken to stand for the cell around it. Harmonic face means are then exact across a
layer, however thin, and linear elements on a finer grid converge to the same medium.
"""

import itertools

import torch
from torch import Tensor
from torch.nn.functional import pad

from data_gen.numerics import elliptic
from data_gen.numerics.batching import in_batches
from data_gen.numerics.interruption import allow_interruption
from data_gen.numerics.refinement import relative_gap

MAX_REFINED_NODES = 2**18 + 2**11
"""Grids of up to 257² are refined."""
FINEST_USEFUL = 1e-4
"""No tolerance makes the refinement aim for less than this."""
BARRIER_GAP = 0.01
SAMPLING_SHARE = 0.9
"""The bound on what the nodes miss, as a share of the effect of leaving out every other node."""


def best_pressure(a: Tensor, tolerance: float) -> tuple[Tensor, Tensor]:
    """The best estimate of the true pressure at the nodes, and a bound on its relative error.

    The grid is refined at least once if it can be, and again while that would bring the bound
    nearer to `tolerance`. Differentiable.
    """
    layered = _layered(a)
    previous = layered.detach()
    sampling = SAMPLING_SHARE * _sampling_gap(a.detach(), previous)
    if not _fits(a, 2):
        plain = elliptic.solve(elliptic.face_coefficients(a), a)
        gap = relative_gap(plain, previous)
        # Arithmetic means open a barrier that is a few nodes thick; harmonic ones never do.
        best = layered.where((gap > BARRIER_GAP)[:, None, None], plain)
        # Both schemes share the last term, which is their error in a uniform medium.
        return best, sampling + gap + 2 / (min(a.shape[1:]) - 1) ** 2
    best = torch.empty_like(previous)
    bounds, pending = torch.empty_like(sampling), torch.arange(len(a), device=a.device)
    factor = 2
    while len(pending):
        fine = _refined(a[pending], factor)
        gap = relative_gap(previous, fine)
        bounds[pending] = sampling[pending] + gap
        worthwhile = (bounds[pending] > max(tolerance, FINEST_USEFUL)) & (gap > sampling[pending])
        factor *= 2
        again = worthwhile & _fits(a, factor)
        if not again.all():
            best[pending[~again]] = fine[~again]
        pending, previous = pending[again], fine.detach()[again]
    return best, bounds


def _fits(a: Tensor, factor: int) -> bool:
    rows, columns = ((size - 1) * factor + 1 for size in a.shape[1:])
    return rows * columns <= MAX_REFINED_NODES


def _layered(a: Tensor) -> Tensor:
    """With harmonic face means."""
    spacings = ((size - 1) ** 4 for size in a.shape[1:])
    resistances = elliptic.face_coefficients(1 / a)
    across_x, across_y = (scale / face for scale, face in zip(spacings, resistances, strict=True))
    return elliptic.solve((across_x, across_y), a)


def _refined(a: Tensor, factor: int) -> Tensor:
    """By linear elements on a grid finer by an even factor, whose lines follow the cells' edges."""
    half = factor // 2

    def solve(a: Tensor) -> Tensor:
        cells = a.repeat_interleave(factor, 1).repeat_interleave(factor, 2)
        cells = cells[:, half:-half, half:-half]
        across_x = (cells[:, :, 1:] + cells[:, :, :-1]) * (cells.shape[1] ** 2 / 2)
        across_y = (cells[:, 1:] + cells[:, :-1]) * (cells.shape[2] ** 2 / 2)
        return elliptic.solve((across_x, across_y), a)[:, ::factor, ::factor]

    return in_batches(solve, a[0].numel() * factor**2, a)


def _sampling_gap(a: Tensor, layered: Tensor) -> Tensor:
    """How far the pressure moves if the medium is known only at every other node.

    That shifts each interface by half a cell, which is as well as the nodes place it, and loses
    whatever is one node thick.
    """
    gaps = []
    for starts in itertools.product((0, 1), repeat=2):
        thinned = a.log()
        for start in starts:
            allow_interruption()
            thinned = _from_every_other(thinned, start).mT
        gaps.append(relative_gap(_layered(thinned.exp()), layered))
    return torch.stack(gaps).amax(0)


def _from_every_other(field: Tensor, start: int) -> Tensor:
    """Along the last axis, every other node between the ends is the mean of its neighbours."""
    means = pad((field[..., :-2] + field[..., 2:]) / 2, [1, 1])
    index = torch.arange(field.shape[-1], device=field.device)
    return field.where((index % 2 == start) | (index % index[-1] == 0), means)
