"""The plate's solver, against the solutions of Kirsch and Inglis."""

import importlib.util

import numpy as np
import pytest

from data_gen.equations.plate import Plate
from data_gen.errors import InputError, SolverError
from data_gen.numerics.interruption import Stopped, supervised
from data_gen.numerics.mesh_geometry.mesh import Mesh
from data_gen.numerics.plate_meshing import Hole
from data_gen.tensors import to_tensors
from tests.simulators.mesh_sets import block, renumbered, square_with_hole

pytest.importorskip("skfem")


def posted(points, cells):
    return to_tensors({"points": points[None], "cells": Mesh(points, cells).corners[None]})


def kirsch(points, radius):
    near, turn = radius**2 / (points**2).sum(1), 2 * np.arctan2(points[:, 1], points[:, 0])
    radial = (1 - near) / 2 + (1 - 4 * near + 3 * near**2) * np.cos(turn) / 2
    hoop = (1 + near) / 2 - (1 + 3 * near**2) * np.cos(turn) / 2
    shear = (1 + 2 * near - 3 * near**2) * np.sin(turn) / 2
    return np.sqrt(radial**2 - radial * hoop + hoop**2 + 3 * shear**2)


def error(found, exact):
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize(("around", "layers"), [(16, 10), (32, 20)])
def test_a_small_hole_gives_kirschs_stress_within_the_bound(around, layers):
    points, cells = square_with_hole(0.01, around, layers)
    outputs, bound, _ = Plate().bounded_solve(posted(points, cells))
    found = outputs["von_mises"][0].numpy()
    assert error(found, kirsch(points, 0.01)) <= bound[0] < 30 / around**2
    assert found.max() == pytest.approx(3, rel=4 / around**2)


def test_an_ellipse_gives_inglis_peak():
    points, cells = square_with_hole(0.01, 48, 22)
    found = Plate().solve(posted(points * [1, 1.5], cells))["von_mises"]
    assert found.max() == pytest.approx(1 + 2 * 1.5, rel=0.01)


def test_units_offsets_and_numbering_change_nothing():
    points, cells = square_with_hole(0.3, 16, 4)
    cells = Mesh(points, cells).corners
    moved, others, nodes, _ = renumbered(250 * points + 1e5, cells)
    one, other = (
        Plate().solve(posted(*x))["von_mises"][0] for x in [(points, cells), (moved, others)]
    )
    np.testing.assert_allclose(other, one[nodes], rtol=1e-5)


def test_samples_are_sound_meshes_of_many_sizes():
    plate = Plate(holes=4)
    drawn = [Mesh(**plate.sample(np.random.default_rng(seed))) for seed in range(8)]
    assert len({len(mesh.points) for mesh in drawn}) > 4
    assert all(plate.forecast(posted(m.points, m.cells)).refusals == [""] for m in drawn)


def test_given_holes_are_meshed_or_refused():
    mesh = Mesh(**Plate().with_holes([Hole(0.4 + 0.5j, 0.12, 0.08, 1.0)]))
    assert mesh.cell_sizes.sum() == pytest.approx(1 - np.pi * 0.12 * 0.08, rel=1e-3)
    for holes in [Hole(0.1 + 0.5j, 0.1, 0.1)], [Hole(0.5 + 0.5j, 0.1, 0.1)] * 2:
        with pytest.raises(InputError, match="holes"):
            Plate().with_holes(holes)


def test_plates_with_no_answer_are_refused():
    points, cells = block((3, 3), (1.0, 1.0))
    tapered = points * np.column_stack([np.ones(16), 1 + points[:, 0]])
    for given, cause in [
        ((points, np.delete(cells, 4, 0)), "sharp inward corner"),
        ((points, np.delete(cells, [3, 4, 5], 0)), "2 pieces"),
        ((tapered, cells), "equally long"),
        ((points, np.vstack([cells, cells[:1]])), "overlaps"),
    ]:
        assert cause in Plate().forecast(posted(*given)).refusals[0]
        with pytest.raises(SolverError, match=cause):
            Plate().solve(posted(*given))


def test_without_the_extra_the_refusal_names_it(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    assert "`mesh` extra" in Plate().forecast(posted(*block((2, 2), (1, 1)))).refusals[0]


def test_a_solve_can_be_stopped():
    def stop():
        raise Stopped

    with supervised(stop), pytest.raises(Stopped):
        Plate().bounded_solve(posted(*block((2, 2), (1, 1))))
