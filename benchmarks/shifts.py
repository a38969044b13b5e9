"""Ways to turn an ordinary field into an unfamiliar one.

Each takes a field whose last `dims` axes are space, a strength between 0 and 1, and a generator.
Strengths sweep from harmless to absurd, so that they cross the point where a model starts to fail.
"""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from data_gen.signature import Array

Shift = Callable[[Array, int, float, np.random.Generator], Array]


def _between(low: float, high: float, strength: float) -> float:
    return low * (high / low) ** strength


def _sign(rng: np.random.Generator) -> int:
    return int(rng.choice([-1, 1]))


def _mesh(field: Array, dims: int) -> Array:
    return np.stack(np.meshgrid(*(np.arange(n) / n for n in field.shape[-dims:]), indexing="ij"))


def _distance(field: Array, dims: int, rng: np.random.Generator) -> Array:
    centre = rng.uniform(0.2, 0.8, [dims] + [1] * dims)
    return np.linalg.norm(_mesh(field, dims) - centre, axis=0)


def _wave(field: Array, dims: int, highest: int, rng: np.random.Generator) -> Array:
    k = rng.integers(0, highest + 1, dims)
    k[rng.integers(dims)] = highest
    return np.sin(2 * np.pi * (np.tensordot(k, _mesh(field, dims), 1) + rng.random()))


def amplitude(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    return field * (1 + _between(0.02, 4, strength)) ** _sign(rng)


def units(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    return field * _between(10, 1000, strength) ** _sign(rng)


def offset(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    return field + _sign(rng) * _between(1e-3, 3, strength) * field.std()


def contrast(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    """Stretches or squeezes the values above the lowest."""
    return field.min() + amplitude(field - field.min(), dims, strength, rng)


def noise(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    return field + _between(1e-3, 1, strength) * field.std() * rng.standard_normal(field.shape)


def rough(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    """Exaggerates the detail, keeping the field's own values in their order."""
    detail = ndimage.gaussian_filter(
        rng.standard_normal(field.shape), field.shape[-1] / 64, mode="wrap", axes=range(-dims, 0)
    )
    order = (field + _between(0.02, 5, strength) * field.std() * detail / detail.std()).ravel()
    return np.sort(field, axis=None)[order.argsort().argsort()].reshape(field.shape)


def step(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    edge = (_mesh(field, dims)[rng.integers(dims)] + rng.random()) % 1 < 0.5
    return field + _between(0.01, 3, strength) * field.std() * (edge - edge.mean())


def spike(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    distance = _distance(field, dims, rng)
    peak = distance <= distance.min() + rng.choice([0, 0.02])
    return field + _between(0.1, 100, strength) * field.std() * peak


def smooth(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    width = _between(0.002, 0.1, strength) * field.shape[-1]
    return ndimage.gaussian_filter(field, width, mode="wrap", axes=range(-dims, 0))


def ripple(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    wave = _wave(field, dims, int(rng.integers(3, max(4, field.shape[-1] // 4))), rng)
    return field + _between(0.01, 2, strength) * field.std() * wave


def patch(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    """Fills a disc with one ordinary value."""
    inside = _distance(field, dims, rng) < _between(0.02, 0.4, strength)
    return np.where(inside, rng.uniform(field.min(), field.max()), field)


def pattern(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    """The same values, laid out in stripes or checks."""
    highest = round(_between(1, 12, strength))
    order = _wave(field, dims, highest, rng)
    order = order * _wave(field, dims, highest, rng) if rng.random() < 0.5 else order
    order = np.broadcast_to(order, field.shape).ravel()
    return np.sort(field, axis=None)[order.argsort().argsort()].reshape(field.shape)


def rounded(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    unit = _between(0.01, 2, strength) * field.std()
    return np.round(field / unit) * unit


def blend(field: Array, dims: int, strength: float, rng: np.random.Generator) -> Array:
    """Mixes the field with its own mirror image."""
    share = _between(0.01, 1, strength)
    return (1 - share) * field + share * np.flip(field, -1)


TUNED: list[Shift] = [amplitude, units, offset, contrast, noise, rough, step, spike]
"""The bound's design and constants were chosen with these in view."""
HELD_OUT: list[Shift] = [smooth, ripple, patch, pattern, rounded, blend]
"""These are only ever measured. Do not tune on them."""
