"""Burgers with a shock: u_t + u u_x = ν u_xx on [−1, 1], t in [0, 1].

It starts from u = −sin πx and is zero at both ends. A shock about 2ν wide stands at x = 0 from
t = 1/π on.
"""

import math

import torch

from data_gen.equations.point import Field, PointEquation, Range, Values, number
from data_gen.errors import SolverError
from data_gen.numerics.interruption import allow_interruption
from data_gen.numerics.recomputation import recomputed
from data_gen.signature import Axis, Variable
from data_gen.tensors import Tensors

MAX_TERMS = 2**29
"""The most terms in one solve: points times quadrature nodes."""
CHUNK_TERMS = 2**17
MAX_NODES = 2**16


class BurgersShock(PointEquation):
    name = "burgers-shock"
    accuracy = 1e-6
    domain = (Axis(name="x", size=256, start=-1.0), Axis(name="t", size=41))
    conditions = "odd"
    parameters = (Variable(name="nu", description="Viscosity", positive=True),)
    logarithmic = ("nu",)
    differentiable_inputs = ("nu",)

    nu: Range = (0.01 / math.pi, 0.1)

    @property
    def bandwidth(self) -> tuple[float, float]:
        return max(10.0, 1 / (2 * self.nu[0])), math.tau

    def prescribed(self, x: torch.Tensor, t: torch.Tensor, values: Tensors) -> torch.Tensor:
        return -(math.pi * x).sin()

    def residual(
        self, field: Field, x: torch.Tensor, t: torch.Tensor, values: Tensors
    ) -> torch.Tensor:
        return field.u_t + field.u * field.u_x - values["nu"] * field.laplacian

    def concentrate(self, unit: torch.Tensor) -> torch.Tensor:
        x = (8 * unit[..., 0] - 4).sinh() / (2 * math.sinh(4)) + 0.5
        return torch.stack([x, unit[..., 1]], dim=-1)

    def weight(self, x: torch.Tensor, values: Tensors) -> torch.Tensor:
        # Inside the shock each term is of order 1/ν.
        distance = x.abs() + 3 * values["nu"]
        return distance / (distance + 0.2)

    def reference(self, x: torch.Tensor, t: torch.Tensor, values: Values) -> torch.Tensor:
        """The Cole-Hopf integral: a weighted mean of the initial values at x − z √(2νt)."""
        nu = number(values["nu"])
        # The weight peaks within |z| ≤ 1/√(2ν), with a width over 1/√(1 + π) and Gaussian tails.
        # The trapezoid rule converges exponentially once it resolves those peaks and sin πx.
        spacing = min(0.4, 0.25 / math.sqrt(2 * nu))
        half = math.ceil((1 / math.sqrt(2 * nu) + 6.5) / spacing)
        if 2 * half > min(MAX_NODES, MAX_TERMS / len(x)):
            raise SolverError(
                f"{self.name}: nu = {nu:g} at {len(x):,} points needs too much work."
                " Ask for fewer points, or a nu nearer 0.1."
            )
        z = spacing * torch.arange(-half, half + 1, dtype=x.dtype, device=x.device)

        def mean(x: torch.Tensor, t: torch.Tensor, nu: torch.Tensor) -> list[torch.Tensor]:
            allow_interruption()
            # The root has no derivative at t = 0, where nothing depends on ν.
            spread = (2 * nu * t).where(t > 0, 1).sqrt().where(t > 0, 0)
            angle = math.pi * (x - z * spread)
            weights = (angle.cos() / (-math.tau * nu) - z**2 / 2).softmax(-1)
            return [-(weights * angle.sin()).sum(-1, keepdim=True)]

        size = max(1, CHUNK_TERMS // len(z))
        viscosity = torch.as_tensor(values["nu"], dtype=x.dtype, device=x.device)
        parts = zip(x.split(size), t.split(size), strict=True)
        return torch.cat([recomputed(mean, *part, viscosity)[0] for part in parts])
