"""Brings each channel to zero mean and unit spread, whatever its physical size."""

import torch
from torch import nn

LOGARITHM_RATIO = 30.0
"""A positive input that spans this factor, as permeability or viscosity may, is scaled in logs."""
_TINY = torch.finfo(torch.float32).tiny


class Scaling(nn.Module):
    mean: torch.Tensor
    spread: torch.Tensor
    logarithmic: torch.Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        self.register_buffer("logarithmic", torch.zeros(channels, dtype=torch.bool))
        # Mirrors the buffer, so that a prediction neither reads the device nor takes idle logs.
        self.any_logarithmic = False
        self.register_load_state_dict_post_hook(Scaling._note_logarithms)

    def _note_logarithms(self, _: object = None) -> None:
        self.any_logarithmic = bool(self.logarithmic.any())

    def forward(self, values: torch.Tensor) -> torch.Tensor:
        if self.any_logarithmic:
            values = torch.where(self.logarithmic, values.clamp(min=_TINY).log(), values)
        return (values - self.mean) / self.spread

    def invert(self, values: torch.Tensor) -> torch.Tensor:
        """Only for outputs, which are never scaled in logs."""
        return torch.addcmul(self.mean, values, self.spread)

    def fitter(self) -> "Fitter":
        return Fitter(self)


class Fitter:
    """Gathers statistics a chunk at a time, in float64, so that a huge mean hides no spread."""

    def __init__(self, scaling: Scaling) -> None:
        self.scaling = scaling
        self.counts: list[int] = []
        self.chunks: list[torch.Tensor] = []

    def add(self, values: torch.Tensor) -> None:
        values = values.reshape(-1, values.shape[-1]).double()
        plain = torch.var_mean(values, 0, correction=0)
        logs = torch.var_mean(values.clamp(min=_TINY).log(), 0, correction=0)
        self.counts.append(len(values))
        self.chunks.append(torch.stack([*plain, *logs, values.amin(0), values.amax(0)]).cpu())

    def finish(self, logarithms: bool) -> None:
        variance, mean, log_variance, log_mean, low, high = torch.stack(self.chunks, 1)
        share = torch.tensor(self.counts, dtype=torch.float64)[:, None] / sum(self.counts)
        low, high = low.amin(0), high.amax(0)
        logarithmic = (low > 0) & (high > LOGARITHM_RATIO * low) & logarithms
        means = log_mean.where(logarithmic, mean)
        mean = (share * means).sum(0)
        variance = log_variance.where(logarithmic, variance) + (means - mean) ** 2
        spread = (share * variance).sum(0).sqrt()
        # A constant channel has no spread to divide by.
        spread = spread.where(high > low, mean.abs().where(mean != 0, 1.0))
        self.scaling.mean.copy_(mean)
        self.scaling.spread.copy_(spread)
        self.scaling.logarithmic.copy_(logarithmic)
        self.scaling._note_logarithms()
