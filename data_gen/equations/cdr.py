"""Convection-diffusion-reaction: u_t + β u_x = ν u_xx + ρ u (1 − u).

Periodic on [0, 2π), t in [0, 1], from a Gaussian of width π/4 centred on π.
"""

import itertools
import math
from dataclasses import replace

import numpy as np
import torch

from data_gen.equations.convection import CIRCLE, SPEED
from data_gen.equations.point import Field, Range, Values, number
from data_gen.equations.split import SplitEquation
from data_gen.numerics.splitting import Flow, History, SplitProblem
from data_gen.signature import Array, Variable
from data_gen.tensors import Tensors

NUDGE = 1e-3
"""Derivatives are interpolated from solves this far apart in ρ, and this share apart in ν."""


class ConvectionDiffusionReaction(SplitEquation):
    name = "cdr"
    domain = CIRCLE
    parameters = (
        SPEED,
        Variable(name="nu", description="Diffusivity", positive=True),
        Variable(name="rho", description="Reaction rate", minimum=0.0),
    )
    logarithmic = ("nu",)
    differentiable_inputs = ("beta", "nu", "rho")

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

    def history(self, values: Values) -> History:
        nu, rho = values["nu"], values["rho"]
        history = self._problem(number(nu)).solve(_logistic(number(rho)))
        if isinstance(nu, torch.Tensor) or isinstance(rho, torch.Tensor):
            return self._varying(history, nu, rho)
        return history

    def read(
        self, history: History, x: torch.Tensor, t: torch.Tensor, values: Values
    ) -> torch.Tensor:
        # Convection only moves the frame, so it costs no steps however large β is.
        return history(x - (values["beta"] * t).remainder(math.tau), t)

    def _problem(self, nu: float) -> SplitProblem:
        return SplitProblem(self.domain, lambda x: self.prescribed(x, x, {}), nu)

    def _varying(
        self, history: History, nu: float | torch.Tensor, rho: float | torch.Tensor
    ) -> History:
        """The same frames, as a quadratic in ν and ρ through solves on the same grid."""
        frames = torch.zeros_like(history.frames)
        nearby = itertools.product(_quadratic(nu, number(nu)), _quadratic(rho, 1.0))
        for (near_nu, nu_weight), (near_rho, rho_weight) in nearby:
            solved = self._problem(near_nu).solve_like(history, _logistic(near_rho))
            frames = frames + nu_weight * rho_weight * solved
        return replace(history, frames=frames)


def _logistic(rho: float) -> Flow:
    def flow(u: Array, time: float) -> Array:
        return u / (u + (1 - u) * np.exp(-rho * time))

    return flow


def _quadratic(
    value: float | torch.Tensor, scale: float
) -> list[tuple[float, float | torch.Tensor]]:
    """Values near this one, each with its Lagrange weight."""
    if not isinstance(value, torch.Tensor):
        return [(value, 1.0)]
    centre, step = value.item(), NUDGE * scale
    shift = (value.cpu() - centre) / step
    return [
        (centre - step, shift * (shift - 1) / 2),
        (centre, 1 - shift**2),
        (centre + step, shift * (shift + 1) / 2),
    ]
