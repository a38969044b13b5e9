"""A surrogate that maps an equation's parameters and any points to the solution there."""

import math
from abc import abstractmethod

import torch
from torch import nn

from data_gen.equations.base import Equation
from data_gen.equations.point import Field, PointEquation
from data_gen.errors import InputError
from data_gen.signature import Signature
from data_gen.tensors import Tensors
from models.surrogates import jets
from models.surrogates.ansatz import Ansatz
from models.surrogates.base import Surrogate


class PointNetwork(nn.Module):
    """Maps features [batch, n, F] and scaled parameters [batch, P] to values [batch, n, C]."""

    @abstractmethod
    def jet(self, features: torch.Tensor, scaled: torch.Tensor, space: int) -> torch.Tensor:
        """The same map on jets; see `models.surrogates.jets`."""


class ParameterScale(nn.Module):
    """Maps each parameter's range to [−1, 1], and a parameter with one value to 0."""

    def __init__(self, equation: PointEquation) -> None:
        super().__init__()
        self.names = list(equation.ranges)
        self.logarithmic = equation.logarithmic
        ends = [
            [math.log(end) if name in self.logarithmic else end for end in ends]
            for name, ends in equation.ranges.items()
        ]
        self.centre = nn.Buffer(torch.tensor([(low + high) / 2 for low, high in ends]))
        self.radius = nn.Buffer(torch.tensor([(high - low) / 2 for low, high in ends]))

    def forward(self, inputs: Tensors) -> torch.Tensor:
        """Scaled parameters [batch, P]. With none to scale, one column of zeros."""
        if not self.names:
            return torch.zeros_like(inputs["points"][:, 0, :1])
        columns = [inputs[n].log() if n in self.logarithmic else inputs[n] for n in self.names]
        offsets = torch.stack(columns, dim=-1) - self.centre
        return offsets / torch.where(self.radius > 0, self.radius, math.inf)

    def invert(self, scaled: torch.Tensor) -> Tensors:
        columns = torch.addcmul(self.centre, scaled, self.radius).unbind(-1)
        return {
            name: column.exp() if name in self.logarithmic else column
            for name, column in zip(self.names, columns, strict=True)
        }


class PointSurrogate(Surrogate):
    static = True

    def __init__(self, signature: Signature, ansatz: Ansatz, network: PointNetwork) -> None:
        super().__init__(signature)
        self.pointwise = tuple(axis.name for axis in signature.axes if axis.kind == "points")
        self.equation = ansatz.equation
        self.scale = ParameterScale(self.equation)
        self.ansatz = ansatz
        self.network = network
        self.sizes = ansatz.sizes
        self.space = (1 + self.equation.steady) * self.equation.second_order
        offsets, weights = jets.stencil(self.space)
        self.offsets = nn.Buffer(offsets, persistent=False)
        self.weights = nn.Buffer(weights, persistent=False)

    def step(self, inputs: Tensors) -> Tensors:
        features, gates, offset = self.ansatz(inputs["points"], self.values(inputs))
        learned = self.network(features, self.scale(inputs)).unflatten(-1, (self.sizes[2], -1))
        solution = offset + (learned * gates[..., None, :]).sum(-1)
        return {v.name: solution[..., i] for i, v in enumerate(self.signature.outputs)}

    def values(self, inputs: Tensors) -> Tensors:
        """The parameters, shaped to broadcast against points."""
        return {name: inputs[name][:, None, None] for name in self.scale.names}

    def field(self, inputs: Tensors) -> Field:
        """The prediction with its derivatives by the coordinates, found in one forward pass."""
        values = {name: value[:, None].double() for name, value in self.values(inputs).items()}
        fixed = jets.jet_of(
            lambda points: torch.cat(self.ansatz(points, values), dim=-1),
            inputs["points"],
            self.offsets,
            self.weights,
        )
        features, gates, offset = fixed.split(self.sizes, dim=-1)
        learned = self.network.jet(features, self.scale(inputs), self.space)
        gated = jets.product(
            gates[..., None, :], learned.unflatten(-1, (self.sizes[2], -1)), self.space
        )
        u, u_x, u_t, *second = (offset + gated.sum(-1)).unbind(1)
        return Field(u, u_x, u_t, second[0] if second else u.new_empty(0))

    def weighted_residual(self, inputs: Tensors) -> torch.Tensor:
        """The equation's residual times its weight, as [batch, n, outputs]."""
        x, t = inputs["points"].split(1, dim=-1)
        values = self.values(inputs)
        residual = self.equation.residual(self.field(inputs), x, t, values)
        return residual * self.equation.weight(x, values)

    def residual(self, inputs: Tensors) -> torch.Tensor:
        """The size of the weighted residual at each point, as [batch, n]."""
        return self.weighted_residual(inputs).norm(dim=-1)


def point_equation(architecture: str, equation: Equation | None) -> PointEquation:
    """The equation, if a physics-informed architecture can learn from it."""
    if not isinstance(equation, PointEquation):
        raise InputError(
            "arch",
            f"{architecture} for {equation.name if equation else 'data with no known equation'}",
            "an equation with scalar parameters and a residual, such as convection",
            "Use --arch fno for fields on a grid.",
        )
    return equation
