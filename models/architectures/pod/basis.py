"""The few shapes from which all runs' values can be put together."""

import torch
from torch import nn

from models.architectures.pod.fitted import Fitted, at_most

SNAPSHOTS = 1024
"""The runs from which modes are found. All runs are then projected on them."""
BLOCK = 2**22
"""The values that are widened to float64 at a time."""
ROUNDING = 1e-7
"""Variation under this share of the values is float32's rounding."""


class Basis(Fitted):
    """A mean and orthonormal modes, the strongest first."""

    def __init__(self, size: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(size, dtype=dtype))
        self.modes = nn.Parameter(torch.zeros(0, size, dtype=dtype))

    @property
    def rank(self) -> int:
        return self.modes.shape[0]

    def expand(self, coefficients: torch.Tensor) -> torch.Tensor:
        # The mean is added last, so that a large offset is rounded only once.
        return coefficients.to(self.modes.dtype) @ self.modes + self.mean

    def project(self, values: torch.Tensor) -> torch.Tensor:
        return (values - self.mean) @ self.modes.T

    def fit(
        self, values: torch.Tensor, most: int, tail: float
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """From [runs, size], leaving out modes that hold under `tail` of the variance together.

        Returns each run's coefficients, and the squared norm of what they leave out, in float64.
        """
        blocks = values.split(max(1, BLOCK // len(values)), 1)
        self.keep(mean=torch.cat([block.double().mean(0) for block in blocks]))
        means, runs = self.mean.split(blocks[0].shape[1]), at_most(SNAPSHOTS, len(values))
        gram = torch.zeros(len(runs), len(runs), dtype=torch.float64)
        for block, mean in zip(blocks, means, strict=True):
            centred = block[runs].double() - mean
            gram += centred @ centred.T
        energies, mixtures = (x.flip(-1) for x in torch.linalg.eigh(gram))
        remaining = energies.clamp(min=0).flip(0).cumsum(0).flip(0)
        rounding = len(runs) * (ROUNDING * self.mean.double().norm()) ** 2 / 4
        rank = min(most, int((remaining > max(tail * remaining[0], rounding)).sum()))
        mixtures = mixtures[:, :rank] / energies[:rank].sqrt()
        modes, coefficients = [], torch.zeros(len(values), rank, dtype=torch.float64)
        total = torch.zeros(len(values), dtype=torch.float64)
        for block, mean in zip(blocks, means, strict=True):
            centred = block.double() - mean
            part = mixtures.T @ centred[runs]
            coefficients += centred @ part.T
            total += centred.square().sum(1)
            modes.append(part.to(self.modes.dtype))
        self.keep(modes=torch.cat(modes, 1))
        return coefficients, (total - coefficients.square().sum(1)).clamp(min=0)
