"""A mesh's sizes and boundary, against shapes for which they are known."""

import numpy as np
import pytest

from data_gen.errors import InputError
from data_gen.numerics.mesh_geometry import boundary
from data_gen.numerics.mesh_geometry import mesh as module
from data_gen.numerics.mesh_geometry.mesh import Mesh, meshes
from tests.simulators.mesh_sets import block, renumbered, sphere, square_with_hole

BRICK = block((3, 4, 2), (3.0, 2.0, 1.0))


def quadratic(points, cells, edges):
    pairs, middles = np.unique(
        np.sort(cells[:, edges], 2).reshape(-1, 2), axis=0, return_inverse=True
    )
    middles = len(points) + middles.reshape(len(cells), -1)
    return np.vstack([points, points[pairs].mean(1)]), np.hstack([cells, middles])


def kinds():
    sheet = block((3, 2), (3.0, 2.0))
    triangles, tetrahedra = (Mesh(*each).corners for each in (sheet, BRICK))
    wedges = np.vstack([BRICK[1][:, [0, 1, 2, 4, 5, 6]], BRICK[1][:, [0, 2, 3, 4, 6, 7]]])
    edges = [(0, 1), (1, 2), (2, 0), (0, 3), (1, 3), (2, 3)]
    return {
        "lines": (np.array([[0.0], [1], [6]]), np.array([[0, 1], [2, 1]]), 0),
        "quadrilaterals": (*sheet, 10),
        "quadratic triangles": (*quadratic(sheet[0], triangles, edges[:3]), 10),
        "collapsed quadrilaterals": (sheet[0], triangles[:, [0, 1, 2, 2]], 10),
        "collapsed hexahedra": (BRICK[0], tetrahedra[:, [0, 1, 2, 2, 3, 3, 3, 3]], 22),
        "hexahedra": (*BRICK, 22),
        "wedges": (BRICK[0], wedges, 22),
        "quadratic tetrahedra": (*quadratic(BRICK[0], tetrahedra, edges), 22),
    }


@pytest.mark.parametrize("kind", kinds())
def test_every_kind_of_cell_fills_its_shape(kind):
    points, cells, outside = kinds()[kind]
    mesh = Mesh(*renumbered(points + 1e6, cells)[:2])
    assert mesh.fault is None
    assert mesh.cell_sizes.sum() == pytest.approx(6) == mesh.node_sizes.sum()
    assert mesh.boundary.sizes.sum() == pytest.approx(outside)
    centre = mesh.node_sizes @ (mesh.points - 1e6) / 6
    assert centre == pytest.approx(points.max(0) / 2)


def test_the_boundary_of_a_round_hole():
    mesh, rng = Mesh(*square_with_hole(0.2, 48)), np.random.default_rng(0)
    turn, radii = rng.uniform(0, 7, 50), rng.uniform(0.12, 0.5, 50)
    directions = np.column_stack([np.cos(turn), np.sin(turn)])
    distance, normal, curvature = mesh.boundary.nearest(radii[:, None] * directions)
    np.testing.assert_allclose(distance, radii - 0.2, atol=1e-3)
    np.testing.assert_allclose(normal, directions, atol=1e-3)
    np.testing.assert_allclose(curvature, 5, rtol=0.01)


def test_a_surface_finds_its_inside_however_its_cells_are_wound():
    points, cells = sphere(2.0)
    mesh = Mesh(points, np.random.default_rng(0).permuted(cells, axis=1))
    distance, normal, curvature = mesh.boundary.nearest(0.8 * points)
    np.testing.assert_allclose(distance, 0.4, atol=0.03)
    np.testing.assert_allclose(normal, -points / 2, atol=0.1)
    assert curvature.mean() == pytest.approx(-0.5, rel=0.1)


@pytest.mark.parametrize("given", [BRICK, square_with_hole(0.2), sphere(1.0, 100)])
def test_no_numbering_changes_the_boundary_even_at_ties(given):
    one, other = (Mesh(*x).boundary.nearest(given[0] / 2) for x in (given, renumbered(*given)[:2]))
    for first, second in zip(one, other, strict=True):
        np.testing.assert_allclose(first, second, atol=1e-6)


def test_bad_cells_are_named():
    points, cells = block((3, 3), (3.0, 3.0))
    cells = Mesh(points, cells).corners
    assert Mesh(points, np.vstack([cells[:5, ::-1], cells[5:]])).fault is None
    assert "1 with no area, such as cell 18" in str(Mesh(points, [*cells, (0, 1, 2)]).fault)
    assert "overlaps" in str(Mesh(points, [*cells, cells[3]]).fault)
    points[5] += 1.2, 0.1
    assert "overlaps" in str(Mesh(points, cells).fault)
    with pytest.raises(InputError, match="5 corners; expected 2 or 3 or 4 or 6"):
        Mesh(points, np.zeros((1, 5), int))


def test_meshes_are_shared_within_a_limit_and_never_stale(monkeypatch):
    monkeypatch.setattr(module, "REMEMBERED_NODES", 100)
    inputs = {"points": BRICK[0][None].copy(), "cells": BRICK[1][None]}
    [first], [again] = meshes(inputs), meshes(inputs)
    assert first is again
    inputs["points"] *= 2
    [larger] = meshes(inputs)
    assert (first.cell_sizes.sum(), larger.cell_sizes.sum()) == pytest.approx((6, 48))
    assert list(module._recent.values()) == [larger]


def test_a_very_fine_boundary_is_exact_nearby_and_close_from_afar(monkeypatch):
    monkeypatch.setattr(boundary, "MANY_FACETS", 1000)
    monkeypatch.setattr(boundary, "FEW_FACETS", 1000)
    points, cells = sphere(1.0, 2000)
    for depth, slack in (0.02, 0.003), (0.5, 0.02):
        found = Mesh(points, cells).boundary.nearest((1 - depth) * points).distance
        assert abs(found - depth).mean() < slack
