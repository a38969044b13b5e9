"""Plane stress in a plate that is pulled at both ends, by scikit-fem's curved triangles."""

from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from scipy.integrate import newton_cotes
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu

from data_gen.errors import SolverError
from data_gen.numerics.interruption import allow_interruption
from data_gen.numerics.mesh_geometry.boundary import Boundary
from data_gen.numerics.mesh_geometry.mesh import Mesh
from data_gen.signature import Array

if TYPE_CHECKING:
    import skfem

POISSON = 0.3
"""Under loads alone, the stress depends neither on this nor on the stiffness."""
SHEAR = (1 - POISSON) / 2


def refusal(mesh: Mesh) -> str:
    """Why this plate has no stress to find; empty if it has."""
    if mesh.fault:
        return str(mesh.fault)
    corners, count = mesh.corners, len(mesh.points)
    joins = corners[:, :2].ravel(), corners[:, 1:].ravel()
    graph = sparse.coo_array((np.ones(len(joins[0])), joins), shape=(count, count))
    if (pieces := connected_components(graph, directed=False)[0]) > 1:
        return f"The plate is in {pieces} pieces, counting each node that no cell uses."
    boundary = mesh.boundary
    if (boundary.bends.sharp & (boundary.bends.curvature > 0)).any():
        return "The plate has a sharp inward corner, where the stress has no limit. Round it."
    pulls, heights = _pulls(mesh), boundary.centres[:, 1] - mesh.box[:, 1].mean()
    unbalanced = abs(pulls.sum()) + abs(pulls @ heights) / np.ptp(heights)
    if not unbalanced < 1e-5 * abs(pulls).sum():
        return "The plate needs straight left and right ends, equally long and in line, to pull on."
    return ""


def von_mises(mesh: Mesh, degree: int) -> Array:
    """At the nodes, from elements of degree 1 to 4."""
    import skfem

    # At unit size and near the origin, so that neither units nor offsets cost digits.
    length = np.ptp(mesh.box, axis=0).max()
    points, boundary = (mesh.points - mesh.box[0]) / length, mesh.boundary
    flat = skfem.MeshTri(points.T.copy(), mesh.corners.T.copy())
    keys = flat.facets.T @ np.array([len(points), 1])
    order = np.argsort(keys)
    facets = order[
        np.searchsorted(keys, boundary.facets @ np.array([len(points), 1]), sorter=order)
    ]
    middles = points[flat.facets].mean(0)
    if degree > 1:
        middles[facets] += _bulges(boundary) / length
    curved = skfem.MeshTri2(np.concatenate([points, middles]).T.copy(), flat.t)
    elements = skfem.ElementTriP1, skfem.ElementTriP2, skfem.ElementTriP3, skfem.ElementTriP4
    element = elements[degree - 1]()
    basis = skfem.Basis(curved, element, intorder=max(2, 2 * degree - 1))
    allow_interruption()
    stiffness = _stiffness(_gradients(basis), basis.dx, basis.element_dofs)

    # Newton-Cotes weights are the integrals of Lagrange's polynomials along a straight edge.
    shares, pulls = newton_cotes(degree, 1)[0] / degree, _pulls(mesh) / length
    load = np.zeros((basis.N, 2))
    np.add.at(load[:, 0], boundary.facets, shares[0] * pulls[:, None])
    for share, dofs in zip(shares[1:-1], basis.facet_dofs, strict=True):
        load[dofs[facets], 0] += share * pulls
    left, right = points[:, 0].argmin(), points[:, 0].argmax()
    displacement = _solved(stiffness, load.ravel(), [2 * left, 2 * left + 1, 2 * right + 1])

    at_corners = skfem.Basis(curved, element, quadrature=(element.refdom.p, np.ones(3)))
    own = displacement.reshape(-1, 2)[basis.element_dofs]
    (ux, uy), (vx, vy) = np.einsum("ice,idcq->edqc", own, _gradients(at_corners))
    nodes = flat.t.ravel()
    xx, yy, xy = (
        np.bincount(nodes, stress.ravel()) / np.bincount(nodes)
        for stress in (ux + POISSON * vy, vy + POISSON * ux, SHEAR * (uy + vx))
    )
    return np.sqrt(xx**2 - xx * yy + yy**2 + 3 * xy**2)


def _pulls(mesh: Mesh) -> Array:
    """The force along x on each facet of the boundary."""
    (left, _), (right, _) = mesh.box
    along = mesh.boundary.centres[:, 0]
    ends = np.minimum(along - left, right - along) < 1e-6 * (right - left)
    return np.where(ends, -np.sign(mesh.boundary.inward[:, 0]) * mesh.boundary.sizes, 0.0)


def _bulges(boundary: Boundary) -> Array:
    """From each facet's middle to the curve that it stands for.

    Its curvature is the harmonic mean of the bends at its ends, so a straight edge stays straight.
    """
    pairs, curvature, _, sharp = boundary.bends
    facets, bends = pairs[:, ~sharp].ravel(), np.tile(curvature[~sharp], 2)
    weights, count = 1 / (abs(bends) * boundary.sizes[facets] + 1e-12), len(boundary.sizes)
    total = np.bincount(facets, weights * bends, count)
    mean = total / (np.bincount(facets, weights, count) + 1e-300)
    return (mean * boundary.sizes**2 / 8)[:, None] * boundary.inward


def _gradients(basis: "skfem.CellBasis") -> Array:
    """[function, coordinate, cell, point]"""
    return np.array([function.grad for (function,) in basis.basis])


def _stiffness(gradients: Array, weights: Array, dofs: Array) -> sparse.csc_array:
    """Unknown 2i + j is displacement j of function i. One product serves all pairs of them."""
    functions, _, cells, _ = gradients.shape
    rows = gradients.reshape(2 * functions, cells, -1).transpose(1, 0, 2)
    products = ((rows * weights[:, None]) @ rows.transpose(0, 2, 1)).reshape(
        cells, functions, 2, functions, 2
    )
    local = POISSON * products + SHEAR * products.swapaxes(2, 4)
    trace = products[:, :, 0, :, 0] + products[:, :, 1, :, 1]
    for j in range(2):
        local[:, :, j, :, j] += SHEAR * trace
    unknowns = (2 * dofs.T[:, :, None] + np.arange(2, dtype=dofs.dtype)).reshape(cells, -1)
    places = unknowns.repeat(2 * functions, 1).ravel(), np.tile(unknowns, 2 * functions).ravel()
    allow_interruption()
    return sparse.coo_array((local.ravel(), places)).tocsc()


def _solved(stiffness: sparse.csc_array, load: Array, held: list[int]) -> Array:
    """The loads balance, so springs that stop the plate from drifting carry no force."""
    springs = sparse.coo_array((np.ones(len(held)), (held, held)), shape=stiffness.shape)
    allow_interruption()
    try:
        factors = splu(
            (stiffness + springs).tocsc(), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True}
        )
    except RuntimeError as error:
        raise SolverError("Part of the plate is free to move. Join it along an edge.") from error
    allow_interruption()
    return factors.solve(load)
