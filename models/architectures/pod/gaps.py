"""Gaps that move with the parameters: where they are, and what stands in for their values."""

import math

import numpy as np
import scipy
import torch

from models.architectures.pod.basis import Basis
from models.architectures.pod.gaussian_process import Design, Spectrum

REACH = 2.0
"""A gap's edge is modelled up to this many nodes beyond where any run had it."""
BLUR = 0.8
"""In nodes. It takes the staircase out of an edge."""
FILL_NOISE = 1e-6
"""Less would let the values that are filled in swing widely."""
FILL_STEPS = (10, 200)
FILL_WORK = 2e10
"""Multiplications, which set the number of steps between those two."""


def margins(absent: torch.Tensor, grid: tuple[int, ...]) -> torch.Tensor:
    """[runs, values]: above zero where there is a value. The values end with `grid`, if any.

    On a grid it is the distance to the gap's edge, which moves smoothly when the gap does.
    """
    if not grid:
        return 1 - 2 * absent.float()
    planes = absent.numpy().reshape(-1, *grid)
    distances, uniform = np.empty(planes.shape, np.float32), np.zeros(len(planes), bool)
    for index, plane in enumerate(planes):
        uniform[index] = plane.all() or not plane.any()
        outside, inside = map(scipy.ndimage.distance_transform_edt, (~plane, plane))
        signed = np.where(plane, 0.5 - inside, outside - 0.5)
        blurred = scipy.ndimage.gaussian_filter(signed, BLUR, mode="nearest")
        # A gap that is one node thin must survive the blur.
        distances[index] = np.where(blurred * signed > 0, blurred, signed / 5)
    farthest = np.abs(distances[~uniform]).max(0) if not uniform.all() else 1.0
    distances[uniform] = np.where(planes[uniform], -farthest, farthest)
    found = torch.from_numpy(distances).reshape(absent.shape)
    settled = (found.amin(0) > REACH) | (found.amax(0) < -REACH)
    return found.where(~settled, found[0].sign() * REACH)


def filled(design: Design, values: torch.Tensor) -> torch.Tensor:
    """With each gap set to what the runs that have a value at that node predict for it.

    The process then answers at each node as if it had been fitted to those runs alone.
    """
    absent = values.isnan()
    if not absent.any():
        return values
    means = values.nanmean(0, dtype=torch.float64).nan_to_num(0.0)
    values, moving = values.where(~absent, means.to(values)), absent.any(0) & ~absent.all(0)
    if not moving.any():
        return values
    steady = ~absent.any(0) & (values != values[0]).any(0)
    # The first kernel comes from nodes that have no gaps, and the second from those that do.
    for nodes in (steady if steady.any() else moving, moving):
        coefficients, _ = Basis(0, values.dtype).fit(values[:, nodes], 32, 1e-8)
        if coefficients.shape[1]:
            tuned = design.tuned(coefficients)
            tuned = tuned._replace(noise=max(tuned.noise, FILL_NOISE))
            spectrum, known = (
                Spectrum.of(tuned, design.positions),
                values[:, moving] - means[moving],
            )
            known = _conditioned(spectrum, tuned.noise, known, absent[:, moving])
            values[:, moving] = (known + means[moving]).to(values)
    return values


def _conditioned(
    spectrum: Spectrum, noise: float, values: torch.Tensor, absent: torch.Tensor
) -> torch.Tensor:
    """Conjugate gradients, for every node at once, on the absent values' likelihood."""
    noises = torch.tensor([noise], dtype=torch.float64)
    afforded = FILL_WORK / (2 * spectrum.vectors.numel() * values.shape[1])
    scale = spectrum.freedom(noises).reciprocal()
    residual = -spectrum.unexplained(values, noises) * absent
    direction = scale * residual
    size = (residual * direction).sum(0)
    small = 1e-14 * size + 1e-300
    for _ in range(math.ceil(np.clip(afforded, *FILL_STEPS))):
        image = spectrum.unexplained(direction, noises) * absent
        step = (size / (direction * image).sum(0)).where(size > small, 0.0)
        values, residual = values + step * direction, residual - step * image
        earlier, size = size, (scale * residual.square()).sum(0)
        direction = scale * residual + size / earlier.maximum(small) * direction
    return values
