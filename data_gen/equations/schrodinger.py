"""Nonlinear Schrödinger: i h_t + ½ h_xx + |h|² h = 0, with h = u + iv.

Periodic on [−5, 5), t in [0, π/2], from h = 2 sech x.
"""

import functools
import math
from typing import ClassVar

import numpy as np
import torch

from data_gen.equations.point import Field, Values
from data_gen.equations.split import SplitEquation
from data_gen.numerics.splitting import History, SplitProblem
from data_gen.signature import Array, Axis
from data_gen.tensors import Tensors


class Schrodinger(SplitEquation):
    name = "schrodinger"
    domain = (
        Axis(name="x", size=256, start=-5.0, stop=5.0, convention="periodic"),
        Axis(name="t", size=51, stop=math.pi / 2),
    )
    outputs: ClassVar = {"u": "The real part at each point", "v": "The imaginary part"}

    @property
    def bandwidth(self) -> tuple[float, float]:
        return 0.4 * math.pi, 8.0

    def prescribed(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> torch.Tensor:
        return torch.cat([_initial(x), torch.zeros_like(x)], dim=-1)

    def residual(
        self, field: Field, x: torch.Tensor, t: torch.Tensor, values: Tensors
    ) -> torch.Tensor:
        u_t, v_t = field.u_t.unbind(-1)
        intensity = field.u.square().sum(-1, keepdim=True)
        return torch.stack([-v_t, u_t], dim=-1) + field.laplacian / 2 + intensity * field.u

    def history(self, values: Values) -> History:
        return _history()

    def read(
        self, history: History, x: torch.Tensor, t: torch.Tensor, values: Values
    ) -> torch.Tensor:
        return torch.view_as_real(history(x, t)[:, 0])


def _initial(x: torch.Tensor) -> torch.Tensor:
    return 2 / x.cosh()


def _rotate(h: Array, time: float) -> Array:
    return h * np.exp(1j * time * np.abs(h) ** 2)


@functools.cache
def _history() -> History:
    return SplitProblem(Schrodinger.domain, _initial, 0.5j, steps=256).solve(_rotate)
