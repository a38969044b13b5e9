"""Smooth functions to integrate the data against, along one axis.

They vanish at the ends of an axis that does not wrap, so that derivatives can be moved onto them.
They are ordered from slow to fast, and white noise has independent parts along them.
"""

import functools

import numpy as np
import scipy.linalg
from scipy.interpolate import BSpline

from data_gen.equations.terms.stencils import evenly_spaced, local_fit
from data_gen.signature import Array

NODES_PER_KNOT = 2.0
_GAUSS = 4


def weights(nodes: Array, order: int, most: int, periodic: bool = False) -> Array:
    """[order + 1, functions, nodes]. Entry d integrates the d-th derivative of values."""
    length = nodes[-1] - nodes[0]
    if periodic:
        unit = _waves(len(nodes), order, most)
    elif evenly_spaced(nodes):
        unit = _even_splines(len(nodes), order, most)
    else:
        unit = _splines((nodes - nodes[0]) / length, order, most)
    return unit / length ** np.arange(order + 1)[:, None, None]


@functools.lru_cache(16)
def _waves(size: int, order: int, most: int) -> Array:
    index = np.arange(min(most + 1, 2 * size // 3))[:, None]
    angle = 2 * np.pi * ((index + 1) // 2) / size
    waves = np.exp(1j * angle * np.arange(size)) * np.where(index % 2, 1j, 1)
    waves /= np.linalg.norm(waves.real, axis=1, keepdims=True)
    return np.stack([((-1j * angle * (size - 1)) ** d * waves).real for d in range(order + 1)])


@functools.lru_cache(16)
def _even_splines(size: int, order: int, most: int) -> Array:
    return _splines(np.linspace(0, 1, size), order, most)


def _splines(nodes: Array, order: int, most: int) -> Array:
    """Integrates a local polynomial through the data, so the nodes may lie anywhere."""
    size, degree = len(nodes), order + 3
    spans = int(np.clip((size - 1) / NODES_PER_KNOT, order, most))
    inner = nodes[np.linspace(0, size - 1, spans + 1).round().astype(int)]
    knots = np.pad(inner, degree, "edge")
    splines = BSpline(knots, np.eye(spans + degree)[:, order:-order], degree)
    places, shares = np.polynomial.legendre.leggauss(_GAUSS + order // 2)
    steps = np.diff(nodes)[:, None]
    at, shares = (nodes[:-1, None] + steps * (places + 1) / 2).ravel(), (steps * shares / 2).ravel()
    # An exact fit through nodes that nearly coincide would multiply their noise.
    regular = steps.max() < 2 * steps.min()
    interpolation = local_fit(nodes, at, 0, 8, 7 if regular else 5)
    found = np.stack(
        [(-1) ** d * (splines(at, d).T * shares) @ interpolation for d in range(order + 1)]
    )
    _, modes = scipy.linalg.eigh(found[-1] @ found[-1].T, found[0] @ found[0].T)
    return modes.T @ found
