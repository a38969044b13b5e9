"""Helmholtz: Δu + u = (1 − 2a²π²) sin(aπx) sin(aπy) on [−1, 1]².

The solution is sin(aπx) sin(aπy), which also gives the boundary values.
"""

import math

import torch

from data_gen.equations.point import Field, PointEquation, Range, Values
from data_gen.signature import Axis, Variable
from data_gen.tensors import Tensors


class Helmholtz(PointEquation):
    name = "helmholtz"
    accuracy = 1e-6
    domain = (Axis(name="x", size=96, start=-1.0), Axis(name="y", size=96, start=-1.0))
    conditions = "dirichlet"
    parameters = (Variable(name="a", description="Half-waves per unit length", positive=True),)
    differentiable_inputs = ("a", "points")

    a: Range = (2.0, 3.0)

    @property
    def bandwidth(self) -> tuple[float, float]:
        return math.pi * self.a[1], math.pi * self.a[1]

    def prescribed(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> torch.Tensor:
        return _wave(x, t, values["a"])

    def residual(
        self, field: Field, x: torch.Tensor, t: torch.Tensor, values: Tensors
    ) -> torch.Tensor:
        source = (1 - 2 * (math.pi * values["a"]) ** 2) * _wave(x, t, values["a"])
        return field.laplacian + field.u - source

    def weight(self, x: torch.Tensor, values: Tensors) -> torch.Tensor:
        return 1 / (1 + 2 * values["a"] ** 2)

    def reference(self, x: torch.Tensor, t: torch.Tensor, values: Values) -> torch.Tensor:
        return _wave(x, t, values["a"])


def _wave(x: torch.Tensor, y: torch.Tensor, a: torch.Tensor | float) -> torch.Tensor:
    wavenumber = math.pi * a
    return (wavenumber * x).sin() * (wavenumber * y).sin()
