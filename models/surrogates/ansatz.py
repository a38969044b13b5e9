"""The fixed functions around a network N, in u = offset + Σ_j gate_j · N_j(features).

They build an equation's conditions into the solution. None of them knows the answer: features
depend on the coordinates alone, and the offset on the prescribed initial or boundary values.
Frequencies are buffers, so a model keeps them when fine-tuning narrows its equation's ranges.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from data_gen.equations.point import PointEquation
from data_gen.tensors import Tensors

ONSET = 10.0
"""How fast the network takes over from the initial value, in units of the time interval."""
SCALES = 4
"""How many widths of layer an odd solution may combine."""


class Parts(NamedTuple):
    features: torch.Tensor
    gates: torch.Tensor
    offset: torch.Tensor


class Ansatz(nn.Module):
    def __init__(self, equation: PointEquation) -> None:
        super().__init__()
        self.equation = equation
        self.space, self.time = equation.domain

    @abstractmethod
    def parts(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> Parts: ...

    def forward(self, points: torch.Tensor, values: Tensors) -> Parts:
        return self.parts(points[..., :1], points[..., 1:], values)

    @property
    def sizes(self) -> list[int]:
        """The number of features, gates and outputs."""
        values = dict.fromkeys(self.equation.ranges, torch.ones(1))
        return [part.shape[-1] for part in self(torch.zeros(1, 2), values)]

    def centred(self, coordinate: torch.Tensor, index: int) -> torch.Tensor:
        """A coordinate scaled to [−1, 1]."""
        axis = self.equation.domain[index]
        return (coordinate - (axis.start + axis.stop) / 2) * (2 / (axis.stop - axis.start))


class Waves(nn.Module):
    """Sines and cosines of evenly spaced frequencies, with the same total power for any count."""

    def __init__(self, highest: float, count: int) -> None:
        super().__init__()
        self.frequencies = nn.Buffer(
            torch.arange(1, count + 1, dtype=torch.float64) * highest / count
        )
        self.amplitude = count**-0.5

    def forward(self, coordinate: torch.Tensor) -> torch.Tensor:
        angles = coordinate * self.frequencies.to(coordinate.dtype)
        return self.amplitude * torch.cat([angles.sin(), angles.cos()], dim=-1)


def harmonics(equation: PointEquation) -> Waves:
    """Features of x that have the domain's period, so any function of them is exactly periodic."""
    base = math.tau / (equation.domain[0].stop - equation.domain[0].start)
    count = max(1, round(equation.bandwidth[0] / base))
    return Waves(count * base, count)


class Free(Ansatz):
    """A plain PINN's: it imposes periodicity, and leaves the other conditions to the loss."""

    def __init__(self, equation: PointEquation, slowing: float) -> None:
        super().__init__(equation)
        self.slowing = slowing
        self.harmonics = harmonics(equation) if equation.conditions == "periodic" else None

    def parts(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> Parts:
        across = self.centred(x, 0) if self.harmonics is None else self.harmonics(x)
        elapsed = (self.centred(t, 1) + 1) / 2
        clock = elapsed * (1 + self.slowing) / (1 + self.slowing * elapsed)
        features = torch.cat([across, 2 * clock - 1], dim=-1)
        offset = x.new_zeros(*x.shape[:-1], len(self.equation.outputs))
        return Parts(features, torch.ones_like(x), offset)


class Periodic(Ansatz):
    """Periodic in x, and equal to the initial value at t = 0.

    The gates are the first harmonics, so the network need not learn to multiply by them.
    """

    def __init__(self, equation: PointEquation, waves: int) -> None:
        super().__init__(equation)
        self.harmonics = harmonics(equation)
        self.waves = Waves(1.1 * equation.bandwidth[1], waves)

    def parts(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> Parts:
        onset = (t * (ONSET / self.time.stop)).tanh()
        harmonics = self.harmonics(x)
        features = torch.cat([harmonics, self.waves(t), self.centred(t, 1), onset], dim=-1)
        gates = torch.cat([onset, onset * harmonics], dim=-1)
        return Parts(features, gates, (1 - onset) * self.equation.prescribed(x, t, values))


class Odd(Ansatz):
    """Odd in x, zero at both ends, and equal to the initial value at t = 0.

    The features are even and the gates odd. Both come in several widths, down to the equation's
    finest, so the network need not build a thin layer at the centre out of smooth inputs.
    """

    def __init__(self, equation: PointEquation, waves: int) -> None:
        super().__init__(equation)
        self.sharpness = nn.Buffer(torch.logspace(0, 1, SCALES, base=equation.bandwidth[0] / 2))
        self.waves = Waves(equation.bandwidth[1], waves)

    def parts(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> Parts:
        angle = self.centred(x, 0) * (math.pi / 2)
        steps, ends = (angle.sin() * self.sharpness).tanh(), angle.cos()
        distance = (angle.sin().square() + self.sharpness[-1] ** -2).log() / 4 + 1
        onset = (t * (ONSET / self.time.stop)).tanh()
        features = [steps.square() - 0.5, distance, self.waves(t), self.centred(t, 1)]
        return Parts(
            torch.cat(features, dim=-1),
            onset * ends * steps,
            self.equation.prescribed(x, t, values),
        )


class Dirichlet(Ansatz):
    """Equal to the prescribed values on all four sides, which a Coons patch blends inwards."""

    def __init__(self, equation: PointEquation, waves: int) -> None:
        super().__init__(equation)
        self.waves = nn.ModuleList(Waves(1.1 * highest, waves) for highest in equation.bandwidth)
        self.ends = nn.Buffer(torch.tensor([[a.start, a.stop] for a in equation.domain]))

    def parts(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> Parts:
        across, up = self.centred(x, 0), self.centred(t, 1)
        features = torch.cat([self.waves[0](x), self.waves[1](t), across, up], dim=-1)
        gate = (2 - 2 * across.square()).tanh() * (2 - 2 * up.square()).tanh()
        # Each axis is blended from its two ends. The corners would be counted twice.
        xs, x_shares = self._blend(x, across, 0)
        ys, y_shares = self._blend(t, up, 1)
        wide = {name: value[..., None, None] for name, value in values.items()}
        given = self.equation.prescribed(xs[..., :, None, None], ys[..., None, :, None], wide)
        shares = x_shares[..., :, None] * y_shares[..., None, :]
        offset = -(shares[..., None] * given).flatten(-3, -2)[..., 1:, :].sum(-2)
        return Parts(features, gate, offset)

    def _blend(
        self, coordinate: torch.Tensor, centred: torch.Tensor, index: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The point and both ends, with the weights of "the value less its linear blend"."""
        ends = self.ends[index].to(coordinate.dtype).expand(*coordinate.shape[:-1], 2)
        shares = [torch.ones_like(centred), (centred - 1) / 2, (centred + 1) / -2]
        return torch.cat([coordinate, ends], dim=-1), torch.cat(shares, dim=-1)


CONSTRAINED: dict[str, Callable[[PointEquation, int], Ansatz]] = {
    "periodic": Periodic,
    "odd": Odd,
    "dirichlet": Dirichlet,
}
