"""A finned aluminium heat sink under a fan, with two chips on its base. docs/tutorial.md uses it.

It stands for a simulator of your own, and imports nothing of fieldcast. In the base,

    −k d ΔT + h (T − air) = the chips' power per area,

with insulated edges, by finite volumes. The fins and the air between them give h.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

LENGTH, WIDTH, CELL, FIN = 0.12, 0.06, 1.5e-3, 0.8e-3  # m. The air flows across the width.
CONDUCTIVITY, DENSITY = 200.0, 2700.0
AIR, FAN_PRESSURE = 35.0, 15.0  # °C, Pa
AIR_DENSITY, AIR_HEAT, AIR_VISCOSITY, AIR_CONDUCTIVITY = 1.13, 1007.0, 1.9e-5, 0.027
X, Y = (np.arange(CELL / 2, side, CELL) for side in (LENGTH, WIDTH))


def cooling(height, gap):
    """W/(m² K) of base, for laminar flow between plates at the fan's pressure."""
    friction, inertia = 12 * AIR_VISCOSITY * WIDTH / gap**2, 0.75 * AIR_DENSITY
    speed = (np.sqrt(friction**2 + 4 * inertia * FAN_PRESSURE) - friction) / (2 * inertia)
    graetz = AIR_DENSITY * AIR_HEAT * speed * (2 * gap) ** 2 / (AIR_CONDUCTIVITY * WIDTH)
    film = np.cbrt(7.54**3 + 1.85**3 * graetz) * AIR_CONDUCTIVITY / (2 * gap)
    reach = height * np.sqrt(2 * film / (CONDUCTIVITY * FIN))
    conductance = film * WIDTH * (gap + 2 * height * np.tanh(reach) / reach)
    stream = AIR_DENSITY * AIR_HEAT * speed * gap * height
    return -stream * np.expm1(-conductance / stream) / (WIDTH * (gap + FIN))


def chip(watts, centre, radius):
    spot = np.exp(-((X[:, None] - centre) ** 2 + (Y - WIDTH / 2) ** 2) / radius**2)
    return watts * spot / (spot.sum() * CELL**2)


def second_difference(cells):
    gradient = sparse.csr_array(np.diff(np.eye(cells), axis=0) / CELL)
    return gradient.T @ gradient


def solve(base, fins, gap, position):
    """The base's thickness, the fins' height and gap, and the processor's place, all in mm."""
    thickness, height, spacing = base / 1000, fins / 1000, gap / 1000
    power = chip(70.0, position / 1000, 0.009) + chip(25.0, 0.1, 0.006)
    conduction = sparse.kronsum(second_difference(len(Y)), second_difference(len(X)))
    loss = cooling(height, spacing) * sparse.eye_array(power.size)
    rise = spsolve((CONDUCTIVITY * thickness * conduction + loss).tocsc(), power.ravel())
    metal = LENGTH * WIDTH * (thickness + height * FIN / (spacing + FIN))
    lengths = dict.fromkeys(["base", "fins", "gap", "position", "x", "y"], "mm")
    return {
        "T": AIR + rise.reshape(power.shape),
        "mass": 1000 * DENSITY * metal,
        "x": 1000 * X,
        "y": 1000 * Y,
        "units": {"T": "degC", "mass": "g", **lengths},
    }
