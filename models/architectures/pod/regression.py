"""From a run's position to a row of values: a Gaussian process for the coefficients of a basis."""

import torch
from torch import nn

from models.architectures.pod.basis import Basis
from models.architectures.pod.fitted import Fitted, unfitted
from models.architectures.pod.gaussian_process import Design, GaussianProcess

MAX_MODES = 256
TAIL = 1e-12
NEGLIGIBLE = 0.003
"""Modes are dropped while that adds less than this share to the squared error."""


class Regression(Fitted):
    """Until it is fitted, it gives zeros."""

    def __init__(self, size: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.basis, self.process = Basis(size, dtype), GaussianProcess()
        self.truncation = nn.Buffer(unfitted())
        """The usual squared norm of what lies outside the basis."""

    def forward(self, positions: torch.Tensor, assess: bool) -> tuple[torch.Tensor, torch.Tensor]:
        """[samples, size], and the squared norm of the miss to expect, if it is to `assess`."""
        if not self.basis.rank:
            # A sum, so that the answer has a derivative and shares no memory with the model.
            zeros = 0 * positions[:, :1]
            return self.basis.mean + zeros.to(self.basis.mean.dtype), self.truncation + zeros[:, 0]
        covariances = self.process.covariances(positions)
        variance = self.process.variance(covariances) if assess else 0.0
        return self.basis.expand(self.process.mean(covariances)), self.truncation + variance

    def fit(self, design: Design, values: torch.Tensor) -> torch.Tensor:
        """Returns the squared norm of each run's miss when it is left out."""
        coefficients, outside = self.basis.fit(values, MAX_MODES, TAIL)
        if not self.basis.rank:
            self.keep(truncation=outside.mean())
            return outside
        misses = self.process.fit(design, coefficients, design.tuned(coefficients)).square()
        gains = (coefficients.square() - misses).mean(0).flip(0).cumsum(0).flip(0)
        needed = (gains > NEGLIGIBLE * (misses.sum(1) + outside).mean()).nonzero()
        rank = int(needed.max()) + 1 if len(needed) else 1
        self.basis.keep(modes=self.basis.modes[:rank].clone())
        self.process.keep(weights=self.process.weights[:, :rank])
        self.keep(truncation=outside.mean())
        return misses[:, :rank].sum(1) + coefficients[:, rank:].square().sum(1) + outside
