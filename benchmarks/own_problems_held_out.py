"""Problems that are only ever measured. Move one to the designed ones before tuning on it."""

import numpy as np

from benchmarks.own_problems_parts import (
    Problem,
    added,
    between,
    cells,
    conduction,
    described,
    noise,
    scaled,
    solver,
)
from data_gen.signature import Array, Arrays

SECTION = [cells("x", 14, 70.0), cells("z", 8, 40.0)]


def dam(conductivity: Array, reservoir: float) -> Arrays:
    """Seepage to a river at 410 m. m/s and m, to a head in m and m²/s of flow."""
    upstream, downstream = np.zeros((2, 14, 8))
    upstream[:4, -1], downstream[-4:, -1] = 2 * conductivity[:4, -1], 2 * conductivity[-4:, -1]
    solve = solver(conduction(conductivity), upstream + downstream)
    rise = solve((upstream * (reservoir - 410)).ravel()).reshape(14, 8)
    return {"head": 410 + rise, "flow": np.asarray(np.sum(downstream * rise))}


DAM = Problem(
    150,
    described(SECTION, "conductivity:x,z reservoir", "head:x,z flow"),
    lambda rng: {
        "conductivity": 1e-5 * np.exp(0.4 * noise(rng, (14, 8), 4)),
        "reservoir": rng.uniform(425, 440),
    },
    dam,
    {
        "gravel": scaled("conductivity", 6),
        "silt": scaled("conductivity", 0.1),
        "a cut-off wall": lambda run, s, rng: {
            "conductivity": run["conductivity"]
            * 0.02 ** (s * np.outer(np.arange(14) == 6, np.arange(8) > 3))
        },
        "a layer": lambda run, s, rng: {
            "conductivity": run["conductivity"] * 5 ** (s * (np.arange(8) == 5))
        },
        "drought": between("reservoir", 425, 418),
    },
)

SLAB = cells("x", 20, 0.01)


def battery(T0: Array, current: Array, coolant: float) -> Arrays:
    """A pouch cell that is cooled on one face. K, A and K, to K each minute."""
    film = 150 * np.eye(20)[0]
    capacity = 2.2e6 * 5e-4 / 60
    step, frames = solver(conduction(np.full(20, 0.8 / 5e-4)), capacity + film), [T0]
    for amperes in current:
        heat = 4e-3 * amperes**2 * np.exp((298 - frames[-1]) / 60)
        frames.append(step(capacity * frames[-1] + film * coolant + heat))
    return {"T": np.array(frames[1:])}


BATTERY = Problem(
    70,
    described([SLAB], "T0:x current:t coolant", "T:t,x", steps=9),
    lambda rng: {
        "T0": np.full(20, rng.uniform(290, 305)),
        "current": np.repeat(rng.uniform(20, 200, 3), 3),
        "coolant": rng.uniform(288, 298),
    },
    battery,
    {
        "harder driving": scaled("current", 1.6),
        "resting": scaled("current", 0.05),
        "pulses": lambda run, s, rng: {"current": 110 + 90 * s * (-1) ** np.arange(9)},
        "cold start": added("T0", lambda rng: -20),
        "warm coolant": between("coolant", 298, 303),
    },
)

PAD = cells("x", 36, 0.09)


def bearing(gap: Array, speed: float, viscosity: float) -> Arrays:
    """The oil film under a sliding pad, by Reynolds' equation. m, m/s and Pa s, to Pa."""
    gradient = gap**-2 - gap**-3 * np.sum(gap**-2) / np.sum(gap**-3)
    return {"p": 6 * viscosity * speed * (gradient.cumsum() - gradient / 2) * PAD.stop / PAD.size}


ALONG = np.linspace(1, 0, 36)
BEARING = Problem(
    220,
    described([PAD], "gap:x speed viscosity", "p:x"),
    lambda rng: {
        "gap": rng.uniform(3e-5, 5e-5) * (1 + rng.uniform(0.6, 1.6) * ALONG ** rng.uniform(1, 2)),
        "speed": rng.uniform(5, 15),
        "viscosity": 0.02 * 2.5 ** rng.random(),
    },
    bearing,
    {
        "thinner film": scaled("gap", 0.5),
        "thicker film": scaled("gap", 2.5),
        "a scratch": added("gap", lambda rng: 2e-5 * np.eye(36)[rng.integers(36)]),
        "waviness": added("gap", lambda rng: 4e-6 * np.sin(rng.uniform(10, 25) * ALONG)),
        "starting up": between("speed", 5, 2),
    },
)

HELD_OUT = {"dam": DAM, "battery": BATTERY, "bearing": BEARING}
