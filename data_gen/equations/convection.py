"""Convection: u_t + β u_x = 0, periodic on [0, 2π), t in [0, 1], from u = 1 + sin x."""

import math

import torch

from data_gen.equations.point import Field, PointEquation, Range, Values
from data_gen.signature import Axis, Variable
from data_gen.tensors import Tensors

CIRCLE = (Axis(name="x", size=128, stop=math.tau, convention="periodic"), Axis(name="t", size=65))
SPEED = Variable(name="beta", description="Convection speed")


class Convection(PointEquation):
    name = "convection"
    accuracy = 1e-6
    domain = CIRCLE
    conditions = "periodic"
    parameters = (SPEED,)
    differentiable_inputs = ("beta", "points")
    second_order = False

    beta: Range = (1.0, 40.0)

    @property
    def bandwidth(self) -> tuple[float, float]:
        return 1.0, max(math.tau, *map(abs, self.beta))

    @property
    def sweep(self) -> float:
        return (self.beta[1] - self.beta[0]) / 2

    def prescribed(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> torch.Tensor:
        return 1 + x.sin()

    def residual(
        self, field: Field, x: torch.Tensor, t: torch.Tensor, values: Tensors
    ) -> torch.Tensor:
        return field.u_t + values["beta"] * field.u_x

    def weight(self, x: torch.Tensor, values: Tensors) -> torch.Tensor:
        return (1 + (values["beta"] / 20) ** 2).rsqrt()

    def reference(self, x: torch.Tensor, t: torch.Tensor, values: Values) -> torch.Tensor:
        # Reduced first, or a huge β t would round x away.
        return self.prescribed(x - (values["beta"] * t).remainder(math.tau), t, {})
