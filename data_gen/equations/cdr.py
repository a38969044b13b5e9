"""Convection-diffusion-reaction: u_t + β u_x = ν u_xx + ρ u (1 − u).

Periodic on [0, 2π), t in [0, 1], from a Gaussian of width π/4 centred on π.
"""

import math

import numpy as np
import torch

from data_gen.equations.convection import CIRCLE, SPEED
from data_gen.equations.point import Field, PointEquation, Range
from data_gen.numerics.splitting import SplitProblem
from data_gen.signature import Array, Variable
from data_gen.tensors import Tensors


class ConvectionDiffusionReaction(PointEquation):
    name = "cdr"
    accuracy = 1e-4
    domain = CIRCLE
    conditions = "periodic"
    parameters = (
        SPEED,
        Variable(name="nu", description="Diffusivity", positive=True),
        Variable(name="rho", description="Reaction rate", minimum=0.0),
    )
    logarithmic = ("nu",)

    beta: Range = (1.0, 10.0)
    nu: Range = (1.0, 10.0)
    rho: Range = (1.0, 10.0)

    @property
    def bandwidth(self) -> tuple[float, float]:
        return 3.0, max(math.tau, *map(abs, self.beta))

    def prescribed(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> torch.Tensor:
        return (-8 * (x / math.pi - 1) ** 2).exp()

    def residual(
        self, field: Field, x: torch.Tensor, t: torch.Tensor, values: Tensors
    ) -> torch.Tensor:
        reaction = values["rho"] * field.u * (1 - field.u)
        return field.u_t + values["beta"] * field.u_x - values["nu"] * field.laplacian - reaction

    def concentrate(self, unit: torch.Tensor) -> torch.Tensor:
        # The bump spreads fastest at first, and the reaction amplifies any early error.
        return torch.stack([unit[..., 0], unit[..., 1] ** 2], dim=-1)

    def reference(self, x: torch.Tensor, t: torch.Tensor, values: dict[str, float]) -> torch.Tensor:
        def logistic(u: Array, time: float) -> Array:
            return u / (u + (1 - u) * np.exp(-values["rho"] * time))

        # Convection only moves the frame, so it costs no steps however large β is.
        problem = SplitProblem(self.domain, lambda x: self.prescribed(x, t, {}), values["nu"])
        return problem.solve(logistic)(x - (values["beta"] * t).remainder(math.tau), t)
