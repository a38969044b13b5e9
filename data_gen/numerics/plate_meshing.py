"""Triangles for a rectangle with elliptical holes, which are finest around the holes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from data_gen.signature import Array

LAYERS = ((0.0, 0.35), (0.3, 0.42), (0.72, 0.6))
"""Rings of nodes round a hole: each one's distance from it and its nodes' distance apart, in
units of the mesh's spacing."""
CLEARANCE = 1.25
"""The plain lattice keeps this many spacings from a hole."""


class Hole(NamedTuple):
    """Positions in the plane are complex numbers here."""

    centre: complex
    major: float
    minor: float
    angle: float = 0.0

    def covers(self, places: Array, grown: float = 0.0) -> Array:
        own = (places - self.centre) * np.exp(-1j * self.angle)
        return np.hypot(own.real / (self.major + grown), own.imag / (self.minor + grown)) < 1

    def ring(self, grown: float, step: float, phase: float) -> Array:
        """Even steps in the ellipse's parameter, which crowd where it bends most."""
        major, minor = self.major + grown, self.minor + grown
        count = max(24, round(np.pi * (major + minor) / step))
        turn = 2 * np.pi * (np.arange(count) + phase) / count
        own = major * np.cos(turn) + 1j * minor * np.sin(turn)
        return self.centre + own * np.exp(1j * self.angle)


def mesh_plate(
    holes: Sequence[Hole], spacing: float, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The points and cells of the unit square with these holes."""
    across = max(2, round(1 / spacing))
    rows = max(2, round(across / 0.866))
    edge = np.arange(across) / across
    nodes = [edge, 1 + 1j * edge, 1 + 1j - edge, 1j - 1j * edge]
    column, row = np.meshgrid(np.arange(across), np.arange(1, rows))
    lattice = ((column + 0.25 + row % 2 / 2) / across + 1j * row / rows).ravel()
    lattice += 0.12 * spacing * (rng.uniform(-1, 1, (len(lattice), 2)) @ [1, 1j])
    lattice = lattice[abs(lattice.real - 0.5) < 0.5 - 0.45 * spacing]
    for hole in holes:
        nodes += [hole.ring(gap * spacing, step * spacing, rng.random()) for gap, step in LAYERS]
        lattice = lattice[~hole.covers(lattice, CLEARANCE * spacing)]
    places = np.concatenate([*nodes, lattice])
    points = np.column_stack([places.real, places.imag])
    cells = Delaunay(points).simplices.astype(np.int64)
    for hole in holes:
        cells = cells[~hole.covers(places[cells].mean(1))]
    return points, cells
