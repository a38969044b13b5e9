"""Gaps that move with the parameters: where they are, and what stands in for their values."""

import math

import numpy as np
import scipy
import torch
from torch import nn

from models.architectures.pod.basis import Basis
from models.architectures.pod.fitted import Fitted, at_most, unfitted
from models.architectures.pod.gaussian_process import Design, Spectrum
from models.architectures.pod.kernels import Kernel
from models.architectures.pod.regression import Regression

REACH = 2.0
"""A gap's edge is modelled up to this many nodes beyond where any run had it."""
BLUR = 0.8
"""In nodes. It takes the staircase out of an edge."""
STAIRCASE = 0.15
"""In nodes: how well the nodes on either side of an edge can place it, at best."""
RARE_RUNS = 5
FILL_NOISES = (1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
PROBE_RUNS, PROBE_NODES = 128, 64
FILL_STEPS = (10, 200)
FILL_WORK = 2e10
"""Multiplications, which set the number of steps between those two."""


class Margin(Fitted):
    """Predicts where a field's gaps are."""

    def __init__(self, count: int, grid: tuple[int, ...]) -> None:
        super().__init__()
        self.grid, self.regression = grid, Regression(count, torch.float32)
        self.moving = nn.Buffer(unfitted())
        """How many nodes the edge comes near."""

    def forward(self, positions: torch.Tensor, assess: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """Which values are absent, and if it is to `assess`, the wrong nodes per present one."""
        margins, variance = self.regression(positions, assess)
        absent = margins <= 0
        if not assess:
            return absent, variance
        spread = (variance / self.moving).sqrt().clamp(min=STAIRCASE).float().view(-1, 1)
        wrong = torch.special.ndtr(-margins.abs() / spread).sum(1).clamp(min=1)
        return absent, wrong / (~absent).sum(1).clamp(min=1)

    def fit(self, design: Design, absent: torch.Tensor) -> None:
        margins = _margins(absent, self.grid)
        self.regression.fit(design, margins)
        self.keep(moving=(margins != margins[0]).any(0).sum().clamp(min=1))


def _margins(absent: torch.Tensor, grid: tuple[int, ...]) -> torch.Tensor:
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


def extended(values: torch.Tensor, grid: tuple[int, ...]) -> torch.Tensor:
    """Where too few runs have a value to learn from, the others lend their nearest one."""
    rare = (~values.isnan()).sum(0) < min(RARE_RUNS, len(values) / 2)
    planes = values.numpy().reshape(-1, *grid).copy()
    for plane in planes if grid else ():
        _, nearest = scipy.ndimage.distance_transform_edt(np.isnan(plane), return_indices=True)
        plane[:] = plane[tuple(nearest)]
    return values.where(~rare, torch.from_numpy(planes).view_as(values))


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
    coefficients, _ = Basis(0, values.dtype).fit(
        values[:, steady if steady.any() else moving], 32, 1e-8
    )
    if coefficients.shape[1]:
        tuned, absent = design.tuned(coefficients), absent[:, moving]
        known = values[:, moving] - means[moving]
        tuned = tuned._replace(noise=_best_noise(tuned.kernel, design.positions, known, absent))
        known = _conditioned(Spectrum.of(tuned, design.positions), tuned.noise, known, absent)
        values[:, moving] = (known + means[moving]).to(values)
    return values


def _best_noise(
    kernel: Kernel, positions: torch.Tensor, values: torch.Tensor, absent: torch.Tensor
) -> float:
    """The one that best predicts runs that are left out, at some nodes that have gaps.

    Values beside an edge are often rough, and would then swing widely if they were carried on.
    """
    runs, noises = at_most(PROBE_RUNS, len(values)), torch.tensor(FILL_NOISES, dtype=torch.float64)
    covariance, misses = kernel.matrix(positions[runs]), torch.zeros_like(noises)
    for node in at_most(PROBE_NODES, values.shape[1]):
        present = ~absent[runs, node]
        variances, vectors = torch.linalg.eigh(covariance[present][:, present])
        inverse = (variances[:, None] + noises).reciprocal()
        solved = vectors @ (inverse * (vectors.T @ values[runs, node][present, None]))
        misses += (solved / (vectors.square() @ inverse)).square().sum(0)
    return FILL_NOISES[int(misses.argmin())]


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
