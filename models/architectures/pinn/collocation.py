"""Fresh parameters and points for each training step."""

import torch

from data_gen.tensors import Tensors
from models.surrogates.points import PointSurrogate


class Collocation:
    """Draws `samples` parameter sets with `points` points each, without leaving the device."""

    def __init__(
        self,
        surrogate: PointSurrogate,
        samples: int,
        points: int,
        margin: float = 0.0,
        horizon: float = 1.0,
    ) -> None:
        """`margin` widens each range by that share of its half-width, as a network is least
        accurate at the ends of what it has seen. `horizon` is the share of time to draw from."""
        self.equation = surrogate.equation
        self.scale = surrogate.scale
        self.shape = (samples, points)
        self.margin = margin
        self.device = surrogate.offsets.device
        space, time = self.equation.domain
        self.start = torch.tensor([space.start, time.start], device=self.device)
        self.span = torch.tensor(
            [space.stop - space.start, horizon * (time.stop - time.start)], device=self.device
        )
        # A randomly shifted lattice gives far quieter gradients than independent draws.
        self.lattice = _lattice(points, 2).to(self.device)
        self.spread = _lattice(samples, len(self.scale.names)).to(self.device)

    def __call__(self, generator: torch.Generator) -> Tensors:
        unit = (self.spread + self._random(generator, self.spread.shape[1])).frac()
        values = self.scale.invert((unit - 0.5) * (2 + 2 * self.margin))
        unit = (self.lattice + self._random(generator, self.shape[0], 1, 2)).frac()
        return values | {"points": self._place(self.equation.concentrate(unit))}

    def edges(self, generator: torch.Generator, count: int) -> torch.Tensor:
        """Points [samples, n, 2] where the solution is prescribed: `count` along each such edge."""
        along = self._random(generator, self.shape[0], 1) + torch.arange(count, device=self.device)
        along = along / count
        low, high = torch.zeros_like(along), torch.ones_like(along)
        edges = [(along, low)]
        if self.equation.conditions != "periodic":
            edges += [(low, along), (high, along)]
        if self.equation.steady:
            edges.append((along, high))
        return self._place(torch.cat([torch.stack(edge, dim=-1) for edge in edges], dim=1))

    def _random(self, generator: torch.Generator, *shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=generator, device=self.device)

    def _place(self, unit: torch.Tensor) -> torch.Tensor:
        return torch.addcmul(self.start, unit, self.span)


def _lattice(count: int, dimensions: int) -> torch.Tensor:
    """Evenly spaced along the first axis, and by irrational steps along the others."""
    roots = (2 ** (k / (dimensions - 1)) for k in range(1, dimensions - 1))
    steps = [1 / count, (5**0.5 - 1) / 2, *roots]
    rows = torch.arange(count, dtype=torch.float64)[:, None]
    return (rows * torch.tensor(steps[:dimensions], dtype=torch.float64)).frac().float()
