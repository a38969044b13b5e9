"""Plane stress in a plate with holes: div σ = 0.

The left and right ends are pulled along x by a traction of 1, and every other edge is free. So
the stress is a multiple of that traction, and depends on the plate's shape alone: not on its size,
its place or its material. A mesh stands for the smooth shape through its boundary's nodes.
"""

import importlib.util
import math
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import torch
from pydantic import Field

from data_gen.equations.base import Equation, Forecast, Solution
from data_gen.errors import InputError, SolverError
from data_gen.numerics import plate_elements
from data_gen.numerics.mesh_geometry.description import CELLS, NODE, POINTS, mesh_parts
from data_gen.numerics.mesh_geometry.mesh import Mesh, meshes
from data_gen.numerics.plate_meshing import Hole, mesh_plate
from data_gen.signature import Arrays, Signature, Variable
from data_gen.tensors import Tensors

STRESS = "von_mises"
RADII = 0.07, 0.14
LEAST_RADIUS = 0.02
LIGAMENT = 0.1
"""The least metal beside a hole."""
MOST_CELLS = {4: 6_000, 3: 16_000, 2: 50_000}
"""By the elements' degree. Each is a factorisation of a second or two, which cannot be stopped."""
SHAPE_DOUBT = 0.002
"""What the curve between the boundary's nodes may add to the error, as no degree changes it."""


class Plate(Equation):
    name: ClassVar[str] = "plate"
    accuracy: ClassVar[float | None] = 0.01

    holes: int = Field(3, ge=1, le=4)
    """Each sample is a unit square with one elliptical hole, or up to this many."""
    spacing: float = Field(0.04, ge=0.01, le=0.05)
    """Between nodes far from a hole. Each sample's is within 15% of this."""

    @property
    def signature(self) -> Signature:
        nodes = round(1.5 / self.spacing**2)
        mesh = mesh_parts(nodes, 2, 2 * nodes, 3)
        description = "Von Mises stress, as a multiple of the traction on the ends"
        stress = Variable(name=STRESS, axes=(NODE,), description=description)
        return Signature(axes=mesh.axes, inputs=mesh.inputs, outputs=(stress,))

    def sample(self, rng: np.random.Generator) -> Arrays:
        count = rng.integers(1, self.holes + 1)
        holes: list[Hole] = []
        while not holes or not _apart(holes, LIGAMENT):
            holes = [_hole(rng) for _ in range(count)]
        points, cells = mesh_plate(holes, self.spacing * rng.uniform(0.85, 1.15), rng)
        return {POINTS: points, CELLS: cells}

    def with_holes(self, holes: Sequence[Hole]) -> Arrays:
        """The inputs for the unit square with these holes, meshed as the samples are."""
        metal = 2 * self.spacing
        for hole in holes:
            offset = hole.centre - (0.5 + 0.5j)
            inside = max(abs(offset.real), abs(offset.imag)) + hole.major <= 0.5 - metal
            if not (
                inside and LEAST_RADIUS <= hole.minor <= hole.major and math.isfinite(hole.angle)
            ):
                x, y = hole.centre.real, hole.centre.imag
                got = f"radii {hole.major:g} and {hole.minor:g} at ({x:g}, {y:g})"
                expected = f"radii of {LEAST_RADIUS} or more, and {metal:g} to the plate's edges"
                raise InputError("holes", got, expected)
        if not _apart(holes, metal):
            raise InputError("holes", "two that are too close", f"{metal:g} or more between them")
        points, cells = mesh_plate(holes, self.spacing, np.random.default_rng(0))
        return {POINTS: points, CELLS: cells}

    def solve(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        found = [plate_elements.von_mises(m, min(3, _degree(m))) for m in _solvable(inputs)]
        return _outputs(found, inputs)

    def bounded_solve(
        self, inputs: Tensors, steps: int | None = None, tolerance: float | None = None
    ) -> Solution:
        """A degree more divides the error by about five, so the change bounds what is left."""
        found, bounds = [], []
        for mesh in _solvable(inputs):
            rough, fine = (plate_elements.von_mises(mesh, _degree(mesh) - less) for less in (1, 0))
            found.append(fine)
            bounds.append(np.linalg.norm(fine - rough) / np.linalg.norm(fine) + SHAPE_DOUBT)
        return Solution(_outputs(found, inputs), torch.tensor(bounds, dtype=torch.float32))

    def forecast(self, inputs: Tensors, steps: int | None = None) -> Forecast:
        refusals = list(map(_refusal, meshes(inputs)))
        return Forecast(refusals, [min(5.0, 2e-4 * inputs[CELLS].shape[1])] * len(refusals))


def _hole(rng: np.random.Generator) -> Hole:
    major = rng.uniform(*RADII)
    x, y = rng.uniform(major + LIGAMENT, 1 - major - LIGAMENT, 2)
    return Hole(complex(x, y), major, major * rng.uniform(0.6, 1), rng.uniform(0, np.pi))


def _apart(holes: Sequence[Hole], metal: float) -> bool:
    pairs = ((a, b) for index, a in enumerate(holes) for b in holes[:index])
    return all(abs(a.centre - b.centre) > a.major + b.major + metal for a, b in pairs)


def _degree(mesh: Mesh) -> int:
    return max(degree for degree, most in MOST_CELLS.items() if len(mesh.corners) <= most)


def _refusal(mesh: Mesh) -> str:
    if importlib.util.find_spec("skfem") is None:
        return "The plate's solver needs scikit-fem. Install the `mesh` extra."
    if len(mesh.corners) > MOST_CELLS[2]:
        return f"The plate's solver takes at most {MOST_CELLS[2]:,} cells."
    return plate_elements.refusal(mesh)


def _solvable(inputs: Tensors) -> Iterator[Mesh]:
    for mesh in meshes(inputs):
        if reason := _refusal(mesh):
            raise SolverError(reason)
        yield mesh


def _outputs(found: list[np.ndarray], inputs: Tensors) -> Tensors:
    return {STRESS: torch.from_numpy(np.stack(found)).to(inputs[POINTS].device, torch.float32)}
