"""Darcy flow: −∇·(a∇u) = f on the unit square, with u = 0 on its edge. It maps a to u.

Nodes include the edge, and the scheme is five-point differences with arithmetic face means.
a is `high` where g ≥ 0 and `low` elsewhere, for the cosine series g whose mode k has standard
deviation (π²|k|² + τ²)^(−α/2).
"""

import itertools
import math
from collections.abc import Sequence

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor

from data_gen.equations.base import Equation
from data_gen.errors import SolverError
from data_gen.numerics import elliptic, symmetry
from data_gen.numerics.batching import in_batches
from data_gen.numerics.misfits import elliptic_misfit
from data_gen.numerics.random_fields import Generators, cosine_field, generators
from data_gen.numerics.resampling import resample
from data_gen.signature import Arrays, Axis, Signature, Variable
from data_gen.tensors import Tensors, to_arrays

MAX_NODES = 2049**2
MAX_FACTORISED_NODES = 2**19
MAX_ITERATIONS = 120
APPROXIMATE_ITERATIONS = 16


class Darcy(Equation):
    name = "darcy"
    accuracy = elliptic.TOLERANCE
    physical = ("forcing",)
    thread_safe = True

    grid: int = Field(85, ge=3, le=2049)
    solver_grid: int = Field(421, ge=3, le=2049)
    """Samples are solved on the first grid of at least this size that holds `grid`'s nodes."""
    forcing: float = 1.0
    high: PositiveFloat = 12.0
    low: PositiveFloat = 3.0
    field_tau: NonNegativeFloat = 3.0
    field_alpha: PositiveFloat = 2.0

    @property
    def signature(self) -> Signature:
        axes = ("x", "y")
        return Signature(
            axes=tuple(Axis(name=name, size=self.grid) for name in axes),
            inputs=(Variable(name="a", axes=axes, description="Permeability", positive=True),),
            outputs=(Variable(name="u", axes=axes, description="Pressure"),),
        )

    def generation_grid(self) -> tuple[int, ...]:
        return (max(self.solver_grid, self.grid),) * 2

    def sample(self, rng: np.random.Generator) -> Arrays:
        return to_arrays({"a": self._draw([rng], self.grid, torch.device("cpu"))[0]})

    def generate(self, seed: int, indices: Sequence[int], device: torch.device) -> Tensors:
        stride = math.ceil((self.solver_grid - 1) / (self.grid - 1))
        fine = {"a": self._draw(generators(seed, indices), (self.grid - 1) * stride + 1, device)}
        fine |= self.solve(fine)
        return {name: field[:, ::stride, ::stride].contiguous() for name, field in fine.items()}

    def solve(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        a = inputs["a"]
        if a[0].numel() > MAX_NODES:
            raise SolverError(f"darcy: the solver takes at most {MAX_NODES:,} nodes.")
        if min(a.shape[1:]) < 3:
            return {"u": torch.zeros_like(a)}
        u = in_batches(self._converged, a[0].numel(), a)
        if not u.isfinite().all():
            raise SolverError("darcy: the pressure overflows. Give a in other units.")
        return {"u": u}

    def approximate(self, inputs: Tensors, resolution: int, steps: int | None = None) -> Tensors:
        axes = self.signature.space
        grid = (max(3, resolution),) * 2

        def solve(a: Tensor) -> Tensor:
            scale = a.detach().amax((1, 2), keepdim=True)
            # Logarithms keep it positive, and in 2D geometric means stand in best for fine detail.
            coarse = resample((a / scale).log(), axes, grid).exp()
            iterates = elliptic.conjugate_gradients(coarse)
            u, _ = next(itertools.islice(iterates, APPROXIMATE_ITERATIONS - 1, None))
            return resample(elliptic.with_boundary(u), axes, a.shape[1:]) * (self.forcing / scale)

        return {"u": in_batches(solve, math.prod(grid), inputs["a"])}

    def residual(self, inputs: Tensors, outputs: Tensors) -> Tensor:
        """f + ∇·(a∇u) at each node; 0 on the edge."""
        faces = elliptic.face_coefficients(inputs["a"])
        return elliptic.with_boundary(self.forcing - elliptic.diffusion(faces, outputs["u"]))

    def misfit(self, inputs: Tensors, outputs: Tensors) -> Tensor:
        return elliptic_misfit(inputs["a"], outputs["u"], self.forcing)

    def augment(self, fields: Tensors, generator: torch.Generator) -> Tensors:
        """The square's eight symmetries, or its four reflections on a grid that is not square."""
        field = symmetry.any_field(fields)
        rows, columns = field.shape[-2:]
        x, y = symmetry.node_indices(field)
        choice = symmetry.draw(8, field, generator, 2)
        x = torch.where(choice & 1 > 0, rows - 1 - x, x)
        y = torch.where(choice & 2 > 0, columns - 1 - y, y)
        if rows == columns:
            x, y = torch.where(choice & 4 > 0, y, x), torch.where(choice & 4 > 0, x, y)
        return symmetry.rearranged(fields, x * columns + y)

    def _draw(self, rngs: Generators, nodes: int, device: torch.device) -> Tensor:
        modes = max(self.solver_grid, self.grid)
        g = cosine_field(rngs, modes, nodes, self.field_tau, self.field_alpha, device)
        return torch.where(g >= 0, self.high, self.low).float()

    def _converged(self, given: Tensor) -> Tensor:
        a = given.double()
        scale = a.amax((1, 2), keepdim=True)
        a = a / scale
        for u, done in itertools.islice(elliptic.conjugate_gradients(a), MAX_ITERATIONS):  # noqa: B007
            if done.all():
                break
        for i in (~done).nonzero()[:, 0].tolist():
            factorisable = a[i].numel() <= MAX_FACTORISED_NODES
            u[i] = elliptic.factorised_solve(a[i]) if factorisable else torch.nan
            if not u[i].isfinite().all():
                raise SolverError(
                    f"darcy: no convergence at a contrast of {1 / a[i].min():.3g} on"
                    f" {a[i].numel():,} nodes. Lower the contrast or use a coarser grid."
                )
        return elliptic.with_boundary((u * (self.forcing / scale)).to(given.dtype))
