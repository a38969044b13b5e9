"""A steel rod at 300 K, heated at one end by a flux that changes with each frame.

The other end is held at 300 K. Finite volumes in space, exact in time.
"""

import numpy as np
from scipy.linalg import expm

LENGTH, CONDUCTIVITY, CAPACITY, AMBIENT, INTERVAL = 0.05, 45.0, 3.6e6, 300.0, 20.0


def solve(flux, cells=16):
    """Kelvin as [runs, 1 + steps, cells], for a flux in W/m² as [runs, steps]."""
    width = LENGTH / cells
    gradient = np.diff(np.eye(cells), axis=0)
    stiffness = gradient.T @ gradient
    stiffness[-1, -1] += 2
    decay = expm(-INTERVAL * CONDUCTIVITY / (CAPACITY * width**2) * stiffness)
    steady = (LENGTH - centres(cells)) / CONDUCTIVITY
    rises = [np.zeros((len(flux), cells))]
    for applied in np.transpose(flux):
        goal = applied[:, None] * steady
        rises.append(goal + (rises[-1] - goal) @ decay.T)
    return AMBIENT + np.stack(rises, 1)


def centres(cells):
    return (np.arange(cells) + 0.5) * LENGTH / cells


def runs(count, seed=0, steps=8, cells=16):
    flux = np.random.default_rng(seed).uniform(0, 4e4, (count, steps))
    times = INTERVAL * np.arange(steps + 1)
    return {"flux": flux, "T": solve(flux, cells), "x": centres(cells), "t": times}
