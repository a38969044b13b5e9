"""Problems whose answer jumps, or has a sharp front, inside the trained ranges.

Move one from `HELD_OUT` to `DESIGNED` before tuning on it.
"""

import numpy as np
from scipy.integrate import odeint
from scipy.optimize import brentq

from benchmarks.own_problems_parts import Problem, cells, described, noise
from data_gen.signature import Array, Arrays

TUBE = cells("x", 120, 3.0)


def reactor(inlet: float, speed: float, feed: float) -> Arrays:
    """A cooled tube that usually ignites. K, m/s and mol/m³, to K and mol/m³."""

    def slopes(state: Array, x: float) -> list[float]:
        burning = 1.2e9 * np.exp(-13_636 / state[0]) * state[1]
        return [(1500 * burning - 5.5 * (state[0] - inlet)) / speed, -burning / speed]

    found = odeint(slopes, [inlet, feed], np.append(0, TUBE.nodes()), mxstep=10_000)[1:]
    return {"T": found[:, 0], "c": found[:, 1]}


REACTOR = Problem(
    60,
    described([TUBE], "inlet speed feed", "T:x c:x"),
    lambda rng: {
        "inlet": rng.uniform(600, 632),
        "speed": rng.uniform(0.9, 1.3),
        "feed": rng.uniform(0.3, 0.42),
    },
    reactor,
)

SPAN = cells("x", 48, 2.0)


def arch(load: float, rise: float, thickness: float) -> Arrays:
    """A shallow steel arch, 0.1 m wide, that snaps through. N/m, m and m, to a deflection in m."""
    unit = thickness / np.sqrt(3)
    height, push = rise / unit, load / (2e11 * 0.1 * thickness**3 / 12 * (np.pi / 2) ** 4 * unit)
    roots = np.roots([1, 0, 1 - height**2, push - height])
    crown = roots.real[np.abs(roots.imag) < 1e-9].max()
    return {"w": (rise - crown * unit) * np.sin(np.pi * SPAN.nodes() / 2)}


ARCH = Problem(
    80,
    described([SPAN], "load rise thickness", "w:x"),
    lambda rng: {
        "load": rng.uniform(2e3, 1.4e4),
        "rise": rng.uniform(0.026, 0.034),
        "thickness": rng.uniform(0.018, 0.022),
    },
    arch,
)


def shaft(speed: float, place: float, damping: float) -> Arrays:
    """An unbalanced shaft that passes a critical speed. rad/s, m and a ratio, to an orbit in m."""
    modes = np.arange(1, 6)[:, None]
    natural = 250.0 * modes**2
    gains = 1e-4 * speed**2 / (natural**2 - speed**2 + 2j * damping * natural * speed)
    shapes = np.sin(modes * np.pi * place / 2) * np.sin(modes * np.pi * SPAN.nodes() / 2)
    return {"orbit": np.abs((gains * shapes).sum(0))}


SHAFT = Problem(
    100,
    described([SPAN], "speed place damping", "orbit:x"),
    lambda rng: {
        "speed": rng.uniform(100, 1100),
        "place": rng.uniform(0.3, 0.9),
        "damping": rng.uniform(0.01, 0.04),
    },
    shaft,
)

APRON = cells("x", 80, 60.0)


def spillway(discharge: float, gate: float, tailwater: float) -> Arrays:
    """A hydraulic jump on a level apron. m²/s, m and m, to a depth in m."""

    def slope(depth: Array, x: float) -> Array:
        friction = (0.014 * discharge) ** 2 / depth ** (10 / 3)
        return friction / np.maximum(discharge**2 / (9.81 * depth**3) - 1, 0.05)

    fast = odeint(slope, [gate], APRON.nodes())[:, 0]
    conjugate = fast / 2 * (np.sqrt(1 + 8 * discharge**2 / (9.81 * fast**3)) - 1)
    return {"depth": np.where(np.minimum.accumulate(conjugate) > tailwater, fast, tailwater)}


SPILLWAY = Problem(
    70,
    described([APRON], "discharge gate tailwater", "depth:x"),
    lambda rng: {
        "discharge": rng.uniform(2.6, 3.4),
        "gate": rng.uniform(0.25, 0.32),
        "tailwater": rng.uniform(1.6, 2.3),
    },
    spillway,
)

CORE = cells("x", 64, 0.3)


def waterflood(porosity: Array, injected: float, mobility: float) -> Arrays:
    """Buckley and Leverett's front in a rock core. Injected is in m, and the rest are ratios."""

    def flux_slope(s: Array) -> Array:
        return 2 * mobility * s * (1 - s) / (mobility * s**2 + (1 - s) ** 2) ** 2

    behind = np.linspace(1, (1 + mobility) ** -0.5, 400)
    pores = (np.cumsum(porosity) - porosity / 2) * 0.3 / 64
    return {"water": np.interp(pores / injected, flux_slope(behind), behind, right=0)}


WATERFLOOD = Problem(
    120,
    described([CORE], "porosity:x injected mobility", "water:x"),
    lambda rng: {
        "porosity": 0.2 * np.exp(0.2 * noise(rng, (64,), 6)),
        "injected": rng.uniform(0.015, 0.05),
        "mobility": rng.uniform(1, 4),
    },
    waterflood,
)

ROD = cells("x", 60, 3.6)


def boiler(flux: float, flow: float, subcooling: float) -> Arrays:
    """A heated tube whose wall may dry out. W/m², kg/(m² s) and K, to the wall's K."""
    heat = 4 * flux * ROD.nodes() / (0.012 * flow) - 5000 * subcooling
    water = 559 + np.minimum(heat, 0) / 5000
    critical = brentq(lambda x: 4.2e6 * (1 - x) ** 2 * (1000 / flow) ** 0.3 - flux, 0, 1)
    film = np.where(heat / 1.5e6 > critical, 3.5 * flow**0.9, 30 * flow**0.9)
    return {"T": water + flux / film}


BOILER = Problem(
    250,
    described([ROD], "flux flow subcooling", "T:x"),
    lambda rng: {
        "flux": rng.uniform(5e5, 1e6),
        "flow": rng.uniform(1000, 1800),
        "subcooling": rng.uniform(5, 30),
    },
    boiler,
)

WING = cells("x", 40, 5.0)


def wing(angle: float, twist: float, speed: float, chord: float, roughness: float) -> Arrays:
    """A wing whose root stalls first. Degrees, degrees, m/s, m and a ratio, to a lift in N/m."""
    share = WING.nodes() / 5
    local = angle - twist * share
    stall = 14 + 2 * np.log(speed * chord / 60) - 3 * roughness
    lift = np.where(local > stall, 0.75 + 0.01 * local, 0.2 + 0.095 * local)
    return {"lift": 0.6 * speed**2 * chord * lift * np.sqrt(1 - share**2)}


STALL = Problem(
    150,
    described([WING], "angle twist speed chord roughness", "lift:x"),
    lambda rng: {
        "angle": rng.uniform(2, 16),
        "twist": rng.uniform(0.5, 2),
        "speed": rng.uniform(40, 60),
        "chord": rng.uniform(1, 1.4),
        "roughness": rng.uniform(0, 0.5),
    },
    wing,
)

DIAPHRAGM = [cells("x", 20, 4e-4), cells("y", 20, 4e-4)]


def diaphragm(voltage: float, gap: float, tension: float) -> Arrays:
    """A charged membrane that pulls in to its stop. V, m and N/m, to a deflection in m."""
    pull = 4.4e-12 * voltage**2 * 1.6e-7 / (tension * 12.2 * gap**3)
    sag = brentq(lambda w: w * (1 - w) ** 2 - pull, 0, 1 / 3) if pull < 4 / 27 else 1.3
    shape = np.outer(*(np.sin(np.pi * axis.nodes() / 4e-4) for axis in DIAPHRAGM))
    return {"w": gap * np.minimum(sag * shape, 0.9)}


PULL_IN = Problem(
    60,
    described(DIAPHRAGM, "voltage gap tension", "w:x,y"),
    lambda rng: {
        "voltage": rng.uniform(8, 26),
        "gap": rng.uniform(1.8e-6, 2.2e-6),
        "tension": rng.uniform(20, 30),
    },
    diaphragm,
)

DESIGNED = {
    "reactor": REACTOR,
    "arch": ARCH,
    "shaft": SHAFT,
    "spillway": SPILLWAY,
    "boiler": BOILER,
}
HELD_OUT = {"stall": STALL, "pull-in": PULL_IN, "waterflood": WATERFLOOD}
