"""An equation of your own: FitzHugh-Nagumo reaction-diffusion on the unit torus.

    u_t = D Δu + u − u³ − v
    v_t = 5D Δv + ε (u − v)

It maps u and v at t = 0, and the recovery rate ε, to u and v at t = horizon.

    fieldcast generate examples/reaction_diffusion.py -n 500 -o reactions.h5
"""

import math

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt

from data_gen.equations.base import Equation, Solution
from data_gen.errors import SolverError
from data_gen.numerics.etdrk4 import integrate
from data_gen.numerics.refinement import relative_gap
from data_gen.numerics.resampling import resample
from data_gen.signature import Arrays, Axis, Signature, Variable
from data_gen.tensors import Tensors

SPACE = ("x", "y")
MAX_STEPS = 2_000


class ReactionDiffusion(Equation):
    name = "reaction-diffusion"
    accuracy = 1e-3  # of the time steps; `bounded_solve` adds the grid's error
    differentiable_inputs = ("u0", "v0", "epsilon")  # `solve` is plain torch

    # Settings: change them with --set.
    diffusivity: PositiveFloat = 1e-3
    grid: PositiveInt = 32
    horizon: PositiveFloat = 2.0

    @property
    def signature(self) -> Signature:
        return Signature(
            axes=tuple(Axis(name=name, size=self.grid, convention="periodic") for name in SPACE),
            inputs=(
                Variable(name="u0", axes=SPACE, description="Activator at t = 0"),
                Variable(name="v0", axes=SPACE, description="Inhibitor at t = 0"),
                Variable(name="epsilon", description="Recovery rate", positive=True),
            ),
            outputs=(
                Variable(name="u", axes=SPACE, description="Activator"),
                Variable(name="v", axes=SPACE, description="Inhibitor"),
            ),
        )

    def sample(self, rng: np.random.Generator) -> Arrays:
        """One input: two smooth random fields and a rate."""
        k = np.fft.fftfreq(self.grid, 1 / self.grid)
        smoothing = np.exp(-(k[:, None] ** 2 + k**2) / 8)
        noise = rng.standard_normal((2, self.grid, self.grid))
        u0, v0 = np.fft.ifft2(np.fft.fft2(noise) * smoothing).real * self.grid / 8
        return {"u0": u0, "v0": v0 / 2, "epsilon": np.asarray(rng.uniform(0.1, 1.0))}

    def solve(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        """A batch of inputs, on whatever grid they come."""
        starts = torch.stack([inputs["u0"], inputs["v0"]], 1)
        ends = [self._evolve(*sample) for sample in zip(starts, inputs["epsilon"], strict=True)]
        u, v = torch.stack(ends, 1)
        return {"u": u, "v": v}

    def bounded_solve(
        self, inputs: Tensors, steps: int | None = None, tolerance: float | None = None
    ) -> Solution:
        """Optional: each sample's own bound, from a second solve on twice the grid."""
        outputs, axes = self.solve(inputs), self.signature.space
        doubled = [2 * size for size in inputs["u0"].shape[1:]]
        with torch.no_grad():
            starts = {name: resample(inputs[name], axes, doubled) for name in ("u0", "v0")}
            finer = self.solve(inputs | starts)
        gaps = [relative_gap(outputs[name], finer[name][:, ::2, ::2]) for name in outputs]
        return Solution(outputs, self.accuracy + 2 * torch.maximum(*gaps))

    def _evolve(self, start: torch.Tensor, epsilon: torch.Tensor) -> torch.Tensor:
        # Diffusion is integrated exactly, so the fastest reaction rate sets the step.
        rate = 1 + 3 * start.double().square().max().clamp(min=1).item() + epsilon.item()
        count = math.ceil(2 * rate * self.horizon)
        if count > MAX_STEPS:
            raise SolverError(f"{self.name}: needs over {MAX_STEPS} steps. Lower the amplitude.")
        grid = start.shape[1:]
        kx = torch.fft.fftfreq(grid[0], 1 / grid[0], device=start.device)
        ky = torch.fft.rfftfreq(grid[1], 1 / grid[1], device=start.device)
        diffusion = -4 * math.pi**2 * self.diffusivity * (kx[:, None] ** 2 + ky**2)

        def reaction(modes: torch.Tensor) -> torch.Tensor:
            u, v = torch.fft.irfft2(modes, grid)
            return torch.fft.rfft2(torch.stack([u - u**3 - v, epsilon * (u - v)]))

        linear = torch.stack([diffusion, 5 * diffusion])
        modes = integrate(torch.fft.rfft2(start), linear, reaction, self.horizon / count, count)
        return torch.fft.irfft2(modes, grid)
