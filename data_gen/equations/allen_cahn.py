"""Allen-Cahn: u_t = 0.0001 u_xx + 5u − 5u³, periodic on [−1, 1), t in [0, 1], from x² cos πx."""

import functools
import math

import numpy as np
import torch

from data_gen.equations.point import Field, Values
from data_gen.equations.split import SplitEquation
from data_gen.numerics.splitting import History, SplitProblem
from data_gen.signature import Array, Axis
from data_gen.tensors import Tensors

DIFFUSIVITY = 1e-4
RATE = 5.0


class AllenCahn(SplitEquation):
    name = "allen-cahn"
    domain = (Axis(name="x", size=256, start=-1.0, convention="periodic"), Axis(name="t", size=51))

    @property
    def bandwidth(self) -> tuple[float, float]:
        return 8 * math.pi, math.tau

    def prescribed(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> torch.Tensor:
        return _initial(x)

    def residual(
        self, field: Field, x: torch.Tensor, t: torch.Tensor, values: Tensors
    ) -> torch.Tensor:
        return field.u_t - DIFFUSIVITY * field.laplacian - RATE * (field.u - field.u**3)

    def history(self, values: Values) -> History:
        return _history()


def _initial(x: torch.Tensor) -> torch.Tensor:
    return x**2 * (math.pi * x).cos()


def _react(u: Array, time: float) -> Array:
    return u / np.sqrt(u**2 + (1 - u**2) * np.exp(-2 * RATE * time))


@functools.cache
def _history() -> History:
    return SplitProblem(AllenCahn.domain, _initial, DIFFUSIVITY, nodes=1024).solve(_react)
