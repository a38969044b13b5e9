"""Solves each sample on finer and finer grids until two in a row agree."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor


def refine(
    solve: Callable[[Tensor, int], Tensor],
    tolerances: Mapping[int, float],
    coarsest: Tensor,
    floor: Tensor,
    hopeless: Mapping[int, float] | None = None,
) -> Tensor | None:
    """Each sample's first answer that is within tolerance of the one before, or None if any fails.

    `solve(samples, resolution)` answers for those sample indices, with NaN past its work limit.
    `tolerances` maps rising resolutions to the relative gap at which each is accepted. Sample i
    starts at coarsest[i] or above, and its gap is relative to an RMS of at least floor[i].
    `hopeless` gives the gaps that the grids still to come could not close.
    """
    answers = None
    pending = torch.ones_like(coarsest, dtype=torch.bool)
    for resolution, tolerance in tolerances.items():
        samples = (pending & (coarsest <= resolution)).nonzero()[:, 0]
        if not len(samples):
            continue
        fine = solve(samples, resolution)
        if not fine.isfinite().all():
            return None
        if answers is None:
            answers = fine.new_full((len(pending), *fine.shape[1:]), torch.nan)
        size = torch.maximum(rms(fine), floor[samples])
        gap = rms(fine - answers[samples])
        if hopeless and resolution in hopeless and (gap > hopeless[resolution] * size).any():
            return None
        pending[samples] = ~(gap <= tolerance * size)
        answers[samples] = fine
        if not pending.any():
            return answers
    return None


def rms(fields: Tensor) -> Tensor:
    """Per sample, in double precision so that no square overflows."""
    return fields.flatten(1).double().square().mean(1).sqrt()


def bandwidth(power: Tensor, shells: Tensor, allowance: Tensor) -> Tensor:
    """Per sample, the lowest shell above which the summed `power` is within `allowance`."""
    by_shell = power.new_zeros(len(power), int(shells.max()) + 1)
    by_shell.index_add_(1, shells.flatten(), power.flatten(1))
    from_top = by_shell[:, 1:].flip(1).cumsum(1)
    return (from_top > allowance[:, None]).sum(1)
