"""Steady heat in a cooled 20 mm die with insulated edges: −k d ΔT + h (T − 300 K) = power."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

SIDE, THICKNESS, AMBIENT = 0.02, 3e-4, 300.0


def solve(power, k, h):
    cells = len(power)
    gradient = sparse.csr_array(np.diff(np.eye(cells), axis=0) * cells / SIDE)
    line = gradient.T @ gradient
    matrix = k * THICKNESS * sparse.kronsum(line, line) + h * sparse.eye_array(cells**2)
    return AMBIENT + spsolve(matrix.tocsc(), power.ravel()).reshape(power.shape)


def floorplan(rng, cells):
    """A few hot blocks on a warm background, none of them at the edge."""
    power = np.full((cells, cells), rng.uniform(5e3, 2e4))
    for _ in range(rng.integers(2, 5)):
        size = rng.integers(cells // 8, cells // 3, 2)
        corner = rng.integers(2, cells - 1 - size)
        power[tuple(map(slice, corner, corner + size))] = rng.uniform(5e4, 3e5)
    return power


def runs(count, seed=0, cells=16):
    rng = np.random.default_rng(seed)
    power = np.stack([floorplan(rng, cells) for _ in range(count)])
    k, h = rng.uniform(90, 150, count), rng.uniform(4e3, 2e4, count)
    centres = (np.arange(cells) + 0.5) * SIDE / cells
    temperature = np.stack([solve(*run) for run in zip(power, k, h, strict=True)])
    return {"power": power, "k": k, "h": h, "T": temperature, "x": centres, "y": centres}
