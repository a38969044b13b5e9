"""A shape's boundary, as the smooth surface that its flat facets stand for."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from data_gen.numerics.mesh_geometry.cells import edges_of, normals, sides, signed_sizes
from data_gen.signature import Array

SHARP = math.radians(50)
"""Facets that turn by more than this meet at a corner, and by less stand for a curve."""
MANY_FACETS, FEW_FACETS = 2**15, 2**12
"""A boundary with more than the first is seen from afar through the second."""
FAR = 5.0
"""In gaps between those few. A distance is then found to within a few percent."""


class Nearest(NamedTuple):
    """The boundary as seen from some points."""

    distance: Array
    """Positive inside the shape."""
    normal: Array
    """[point, coordinate]: the way in which the distance grows."""
    curvature: Array
    """Positive around a hole."""


class Bends(NamedTuple):
    """One entry for each two facets that meet."""

    facets: Array
    """[2, pair]"""
    curvature: Array
    span: Array
    """The squared distance between their centres."""
    sharp: Array


class Boundary:
    """`facets` is [facet, corner], ascending in each row. `inward` has their unit normals.

    Points alone are facets of one corner, whose normals are zero.
    """

    def __init__(self, points: Array, facets: Array, inward: Array) -> None:
        centres = points.take(np.ascontiguousarray(facets.T), 0)
        centres = np.sort(centres, 0).mean(0)
        # In an order that no numbering changes, ties between facets always fall the same way.
        order = np.lexsort(centres.T)
        self.facets, self.centres, self.inward = facets[order], centres[order], inward[order]
        rank = facets.shape[1] - 1
        self.sizes = abs(signed_sizes(points, self.facets)) if rank else np.zeros(len(facets))
        self.widths = self.sizes ** (1 / max(rank, 1))

    @classmethod
    def of_surface(cls, points: Array, facets: Array) -> "Boundary":
        """Each connected part is turned to face its inside, whichever way its cells were wound."""
        count, vectors = len(facets), normals(edges_of(points, facets))
        left_out, (first, second) = np.divmod(sides(facets).shared, count)
        # Each facet is here twice, once for each way up. Those that agree are joined.
        second = second + count * (left_out.sum(0) % 2 == 0)
        joins = np.r_[first, first + count], np.r_[second, (second + count) % (2 * count)]
        graph = coo_array((np.ones(len(joins[0])), joins), shape=(2 * count, 2 * count))
        _, parts = connected_components(graph, directed=False)
        # Off the centre, so that a flat sheet has an inside too.
        inside = (
            points.mean(0) + np.ptp(points, axis=0).max() * 1e-2 / np.e ** np.r_[: len(points.T)]
        )
        volumes = np.einsum("ij,ij->i", vectors, inside - points[facets[:, 0]])
        enclosed = np.bincount(parts, np.r_[volumes, -volumes])
        return cls(points, facets, unit(vectors) * np.sign(enclosed[parts[:count], None]))

    @cached_property
    def bends(self) -> Bends:
        pairs = np.zeros((2, 0), int)
        if self.facets.shape[1] > 1:
            pairs = sides(self.facets).shared % len(self.facets)
        step, (first, second) = np.diff(self.centres[pairs], axis=0)[0], self.inward[pairs]
        span = (step * step).sum(1) + 1e-300
        sharp = (first * second).sum(1) < math.cos(SHARP)
        return Bends(pairs, ((second - first) * step).sum(1) / span, span, sharp)

    @cached_property
    def curvature(self) -> Array:
        """Each facet's mean curvature. Corners add nothing to it."""
        pairs, curvature, span, sharp = self.bends
        weights, count = np.tile(span * ~sharp, 2), len(self.facets)
        total = np.bincount(pairs.ravel(), weights * np.tile(curvature, 2), count)
        return total / (np.bincount(pairs.ravel(), weights, count) + 1e-300)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.centres, leafsize=24 if len(self.centres) <= MANY_FACETS else 96)

    @cached_property
    def _sparse(self) -> tuple[KDTree, Array, float]:
        """A tree of a few facets, their numbers, and the distance from which they will do."""
        chosen = np.random.default_rng(0).choice(len(self.centres), FEW_FACETS, replace=False)
        tree = KDTree(self.centres[chosen], leafsize=64)
        gaps, _ = tree.query(tree.data, [2])
        return tree, chosen, FAR * float(gaps.mean())

    def _three_nearest(self, places: Array) -> tuple[Array, Array]:
        """From afar, a fine boundary has very many facets that are about as near as each other."""
        if len(self.centres) <= MANY_FACETS:
            return self._tree.query(places, np.minimum([1, 2, 3], len(self.centres)))
        tree, chosen, far = self._sparse
        reach, facets = tree.query(places, 3)
        facets, near = chosen[facets], reach[:, 0] < far
        reach[near], facets[near] = self._tree.query(places[near], 3)
        return reach, facets

    def nearest(self, places: Array) -> Nearest:
        """A blend of the two nearest facets' views, which changes continuously with the place."""
        reach, facets = self._three_nearest(places)
        first, second, third = reach.T
        weight = first * (third - second)
        share = weight / (weight + second * (third - first) + 1e-9 * third**2 + 1e-300)
        near, other = (self._seen(places, facets[:, i]) for i in range(2))
        return Nearest(*(a + ((b - a).T * share).T for a, b in zip(near, other, strict=True)))

    def _seen(self, places: Array, facets: Array) -> Nearest:
        """From the circle or sphere that touches each facet."""
        inward, curvature = self.inward.take(facets, 0), self.curvature[facets]
        offset = places - self.centres.take(facets, 0)
        height, squared = (
            np.einsum("ij,ij->i", offset, inward),
            np.einsum("ij,ij->i", offset, offset),
        )
        direction = inward + curvature[:, None] * offset
        stretch = np.sqrt(np.einsum("ij,ij->i", direction, direction))
        distance = (2 * height + curvature * squared) / (1 + stretch)
        # Round a corner, or off the edge of a sheet, the facet has ended.
        aside = np.sqrt(np.maximum(squared - height**2, 0))
        beyond = np.maximum(aside - self.widths[facets] * np.maximum(stretch, 1), 0)
        distance = np.where(distance < 0, -1, 1) * np.sqrt(distance**2 + beyond**2)
        return Nearest(distance, direction / np.maximum(stretch, 0.5)[:, None], curvature)


def unit(vectors: Array) -> Array:
    return vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300)
