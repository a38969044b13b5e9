"""The problems with which the bound's design and constants were chosen."""

import numpy as np
from numpy.random import Generator
from scipy import linalg

from benchmarks.own_problems_parts import (
    Problem,
    added,
    between,
    bump,
    cells,
    conduction,
    described,
    noise,
    scaled,
    solver,
    turned,
)
from data_gen.signature import Array, Arrays

SPAN = cells("x", 48, 6.0)


def beam(load: Array, stiffness: float) -> Arrays:
    """A simply supported beam on an elastic bed. N/m and N m², to a deflection in m."""
    waves = np.arange(1, SPAN.size + 1) * np.pi / SPAN.stop
    modes = np.sin(np.outer(waves, SPAN.nodes()))
    return {"deflection": (modes @ load * 2 / SPAN.size / (stiffness * waves**4 + 4e6)) @ modes}


BEAM = Problem(
    60,
    described([SPAN], "load:x stiffness", "deflection:x"),
    lambda rng: {
        "load": rng.uniform(2e3, 5e3)
        + rng.uniform(5e3, 2e4) * bump(SPAN.nodes(), rng.uniform(1.5, 3.5), rng.uniform(0.5, 1)),
        "stiffness": rng.uniform(2e6, 6e6),
    },
    beam,
    {
        "heavier": scaled("load", 2.5),
        "lighter": scaled("load", 0.1),
        "reversed": turned("load"),
        "load at a support": added("load", lambda rng: 2e4 * bump(SPAN.nodes(), 5.4, 0.5)),
        "point load": added("load", lambda rng: 3e4 * np.eye(48)[rng.integers(8, 40)]),
        "softer": between("stiffness", 2e6, 1e6),
    },
)

FIELD = [cells(name, 12, 240.0) for name in "xy"]
DAY = 86_400.0


def well(p0: Array, permeability: Array, rate: Array) -> Arrays:
    """Injection into an aquifer that is held at 2 MPa on one side. m² and m³/s, to Pa each day."""
    mobility = permeability * 10 / 1e-3
    storage, shore = 2e-7 * 20**2 * 10 / DAY, np.zeros_like(mobility)
    shore[0] = 2 * mobility[0]
    solve, frames = solver(conduction(mobility), storage + shore), [(p0 - 2e6).ravel()]
    for value in rate:
        frames.append(solve(storage * frames[-1] + value * np.eye(144)[7 * 12 + 5]))
    return {"p": 2e6 + np.reshape(frames[1:], (-1, 12, 12))}


WELL = Problem(
    120,
    described(FIELD, "p0:x,y permeability:x,y rate:t", "p:t,x,y", steps=8),
    lambda rng: {
        "p0": np.full((12, 12), 2e6),
        "permeability": 1e-12 * np.exp(0.5 * noise(rng, (12, 12), 3)),
        "rate": np.repeat(rng.uniform(0, 6e-3, 2), 4),
    },
    well,
    {
        "shut in": lambda run, s, rng: {"rate": run["rate"] * (np.arange(8) < rng.integers(2, 7))},
        "cyclic": lambda run, s, rng: {"rate": 3e-3 * (1 + s * (-1) ** np.arange(8))},
        "ramp": lambda run, s, rng: {
            "rate": np.linspace(rng.uniform(0, 6e-3), rng.uniform(0, 6e-3), 8)
        },
        "tighter rock": scaled("permeability", 0.2),
        "a fault": lambda run, s, rng: {
            "permeability": run["permeability"] * np.where(np.arange(12) == 4, 0.1**s, 1)[:, None]
        },
        "not at rest": added("p0", lambda rng: 1e5),
    },
)

DUCT = [cells("x", 24, 0.24), cells("y", 16, 0.16)]


def cable(radius: float, height: float, power: float) -> Arrays:
    """A cable in soil that is 285 K at its edges. m and W/m, to K outside the cable."""
    x, y = np.ix_(*(axis.resized(3 * axis.size).nodes() for axis in DUCT))
    distance = np.hypot(x - 0.1, y - height) - radius
    inside = np.clip(0.5 - distance * 300, 0, 1)
    edges = np.pad(np.zeros((70, 46)), 1, constant_values=3.0)
    matrix = conduction(1 / (inside / 100 + (1 - inside) / 1.5))
    rise = solver(matrix, edges)((power * inside / inside.sum()).ravel()).reshape(inside.shape)
    return {"T": np.where(distance > 0, 285 + rise, np.nan)[1::3, 1::3]}


CABLE = Problem(
    60,
    described(DUCT, "radius height power", "T:x,y?"),
    lambda rng: {
        "radius": rng.uniform(0.015, 0.03),
        "height": rng.uniform(0.06, 0.1),
        "power": rng.uniform(40, 100),
    },
    cable,
    {
        "thicker": between("radius", 0.03, 0.04),
        "higher": between("height", 0.1, 0.12),
        "overloaded": between("power", 100, 140),
        "all at their highest": lambda run, s, rng: {
            name: run[name] + (top - run[name]) * s**0.25
            for name, top in {"radius": 0.03, "height": 0.1, "power": 100}.items()
        },
    },
)

FIN_AXIS = cells("x", 32, 0.08)


def fin(conductivity: float, cooling: float, base: float) -> Arrays:
    """A fin 2 mm thick in air at 295 K. W/m/K, W/m²/K and K, to K."""
    decay = np.sqrt(cooling / (conductivity * 1e-3))
    shape = np.cosh(decay * (0.08 - FIN_AXIS.nodes())) / np.cosh(decay * 0.08)
    return {"T": 295 + (base - 295) * shape}


FIN = Problem(
    100,
    described([FIN_AXIS], "conductivity cooling base", "T:x"),
    lambda rng: {
        "conductivity": rng.choice([15, 50, 200, 400]),
        "cooling": rng.choice([10, 25, 40, 55, 70, 85, 100]),
        "base": rng.uniform(330, 380),
    },
    fin,
    {
        "another metal": between("conductivity", 15, 400),
        "cooling between levels": between("cooling", 10, 100),
        "hotter": between("base", 380, 400),
        "stronger cooling": between("cooling", 100, 130),
    },
)

DEPTH = cells("x", 24, 0.24)
HOURS = np.arange(12)


def wall(T0: Array, outside: Array, conductivity: float) -> Arrays:
    """A wall between the weather and a room at 293 K. K and W/m/K, to K every two hours."""
    films = 20 * np.eye(24)[0] + 8 * np.eye(24)[-1]
    matrix = conduction(np.full(24, conductivity / 0.01)).toarray() + np.diag(films)
    decay, frames = linalg.expm(-matrix * 7200 / (1.8e6 * 0.01)), [T0 - 293]
    response = np.linalg.solve(matrix, 20 * np.eye(24)[0])
    for value in outside - 293:
        frames.append(value * response + decay @ (frames[-1] - value * response))
    return {"T": 293 + np.array(frames[1:])}


WALL = Problem(
    80,
    described([DEPTH], "T0:x outside:t conductivity", "T:t,x", steps=12),
    lambda rng: {
        "T0": np.linspace(rng.uniform(275, 290), 292, 24),
        "outside": rng.uniform(272, 288)
        + rng.uniform(2, 8) * np.sin(HOURS * np.pi / 6 + rng.uniform(-0.5, 0.5)),
        "conductivity": rng.uniform(0.6, 1.8),
    },
    wall,
    {
        "heat wave": added("outside", lambda rng: 20),
        "cold front": added("outside", lambda rng: -15 * (rng.integers(3, 9) <= HOURS)),
        "gusty": added("outside", lambda rng: rng.normal(0, 5, 12)),
        "warm core": added("T0", lambda rng: 8 * bump(DEPTH.nodes(), 0.12, 0.05)),
        "insulated": between("conductivity", 0.6, 0.3),
    },
)

PLATE = [cells(name, 16, 0.08) for name in "xy"]


def spreader(flux: Array, cooling: float) -> Arrays:
    """An aluminium plate with a hole, over coolant at 313 K. W/m² and W/m²/K, to K."""
    solid = ~np.isnan(flux)
    solve = solver(conduction(solid * 0.4 / 0.005**2), np.full(256, cooling))
    return {"T": np.where(solid, 313 + solve(np.nan_to_num(flux).ravel()).reshape(16, 16), np.nan)}


def _source(rng: Generator, low: float, high: float, width: float = 0.01) -> Array:
    along = [bump(axis.nodes(), rng.uniform(low, high), width) for axis in PLATE]
    return rng.uniform(2e4, 6e4) * np.outer(*along)


def _hole(rng: Generator, first: int = 3, last: int = 11, size: int = 2) -> Array:
    hole, (row, column) = np.zeros((16, 16)), rng.integers(first, last + 1, 2)
    hole[row : row + size, column : column + size] = np.nan
    return hole


SPREADER = Problem(
    300,
    described(PLATE, "flux:x,y? cooling", "T:x,y?"),
    lambda rng: {
        "flux": _source(rng, 0.02, 0.06) + _source(rng, 0.02, 0.06) + _hole(rng),
        "cooling": rng.uniform(400, 1200),
    },
    spreader,
    {
        "source in a corner": added("flux", lambda rng: _source(rng, 0, 0.005)),
        "hotspot": added("flux", lambda rng: 3 * _source(rng, 0.02, 0.06, 0.003)),
        "background heat": added("flux", lambda rng: 1e4),
        "larger hole": lambda run, s, rng: {"flux": run["flux"] + _hole(rng, 3, 7, 3 + int(3 * s))},
        "notch in an edge": added("flux", lambda rng: _hole(rng, 0, 0, 3)),
        "weaker cooling": between("cooling", 400, 250),
    },
)

TUBE = cells("x", 40, 2.0)


def reactor(inlet: float, speed: float, catalyst: float) -> Arrays:
    """An exothermic reaction in a cooled tube. K, m/s and kg/m³, to K and mol/m³."""
    heat, left, length, profile = inlet, 40.0, 0.05 / 8 / speed, []
    for _ in range(8 * 40):
        reacted = left * -np.expm1(-2e-3 * catalyst * np.exp(15 - 7500 / heat) * length)
        heat, left = heat + 1.5 * reacted + (500 - heat) * -np.expm1(-0.8 * length), left - reacted
        profile.append((heat, left))
    return dict(zip(("T", "c"), np.transpose(profile[3::8]), strict=True))


REACTOR = Problem(
    90,
    described([TUBE], "inlet speed catalyst", "T:x c:x"),
    lambda rng: {
        "inlet": rng.uniform(480, 520),
        "speed": rng.uniform(0.4, 1.0),
        "catalyst": rng.choice([100, 200, 400]),
    },
    reactor,
    {
        "catalyst between levels": between("catalyst", 100, 400),
        "hotter feed": between("inlet", 520, 535),
        "slower": between("speed", 0.4, 0.25),
        "more catalyst": between("catalyst", 400, 500),
    },
)

REACH = cells("x", 64, 8000.0)


def river(c0: Array, speed: float) -> Arrays:
    """A spill that drifts, spreads and is broken down for an hour. kg/m³ and m/s, to kg/m³."""
    c, waves = np.pad(c0, (0, 64)), 2 * np.pi * np.fft.rfftfreq(128, 125.0)
    for _ in range(12):
        c = np.fft.irfft(np.fft.rfft(c) * np.exp(-300 * (1j * speed * waves + 15 * waves**2)))
        c *= np.exp(-300 * 2e-4 / (1 + np.abs(c) / 2e-3))
    return {"c": c[:64]}


def _spill(rng: Generator, first: float = 1000, last: float = 3500, width: float = 500) -> Array:
    shape = bump(REACH.nodes(), rng.uniform(first, last), width * rng.uniform(0.7, 1.3))
    return rng.uniform(2e-3, 8e-3) * shape


RIVER = Problem(
    400,
    described([REACH], "c0:x speed", "c:x"),
    lambda rng: {"c0": _spill(rng) + _spill(rng), "speed": rng.uniform(0.3, 0.7)},
    river,
    {
        "larger": scaled("c0", 3),
        "smaller": scaled("c0", 0.05),
        "further down": added("c0", lambda rng: _spill(rng, 4500, 6000)),
        "sudden": added("c0", lambda rng: _spill(rng, width=100)),
        "noisy": added("c0", lambda rng: rng.normal(0, 5e-4, 64)),
        "flood": between("speed", 0.7, 0.9),
    },
)

TANK = cells("x", 24, 2.0)


def store(T0: Array, inlet: Array, speed: float) -> Arrays:
    """Water rising through a heat store in a room at 293 K. K and m/s, to K every 10 minutes."""
    width = TANK.stop / TANK.size
    carried = speed / width * (np.eye(24) - np.eye(24, k=-1))
    matrix = carried + conduction(np.full(24, 2e-5 / width**2)).toarray() + 2e-5 * np.eye(24)
    decay, frames = linalg.expm(-600 * matrix), [T0 - 293]
    response = np.linalg.solve(matrix, speed / width * np.eye(24)[0])
    for value in inlet - 293:
        frames.append(value * response + decay @ (frames[-1] - value * response))
    return {"T": 293 + np.array(frames[1:])}


STORE = Problem(
    100,
    described([TANK], "T0:x inlet:t speed", "T:t,x", steps=10),
    lambda rng: {
        "T0": np.full(24, rng.uniform(300, 320)),
        "inlet": np.linspace(rng.uniform(320, 350), rng.uniform(320, 350), 10),
        "speed": rng.uniform(1e-4, 3e-4),
    },
    store,
    {
        "hotter water": added("inlet", lambda rng: 25),
        "switched off": added("inlet", lambda rng: -25 * (rng.integers(3, 8) <= HOURS[:10])),
        "hunting": added("inlet", lambda rng: 10 * (-1) ** HOURS[:10]),
        "stratified": added("T0", lambda rng: np.linspace(0, 15, 24)),
        "faster": between("speed", 3e-4, 4e-4),
    },
)

PANEL = [cells(name, 14, 2.8) for name in "xy"]


def roof(snow: Array, tension: float) -> Arrays:
    """A fabric panel that stiffens as it sags. Pa and N/m, to a sag in m."""
    edges = 2.0 * np.add.outer(*[np.isin(range(14), (0, 13)).astype(float)] * 2)
    shape = solver(conduction(np.ones((14, 14))), edges)(snow.ravel() * 0.2**2).reshape(14, 14)
    stretch = 1e4 * np.mean(np.square(np.gradient(shape, 0.2)))
    return {"sag": shape / np.roots([1, -tension, 0, -stretch]).real.max()}


ROOF = Problem(
    240,
    described(PANEL, "snow:x,y tension", "sag:x,y"),
    lambda rng: {
        "snow": rng.uniform(300, 900) * np.exp(0.25 * noise(rng, (14, 14), 4)),
        "tension": rng.uniform(2e3, 5e3),
    },
    roof,
    {
        "deeper": scaled("snow", 3),
        "thaw": scaled("snow", 0.1),
        "drift at an edge": added("snow", lambda rng: 1500 * bump(np.arange(14.0), 0, 2)),
        "a person": added("snow", lambda rng: 1e4 * np.eye(196)[rng.integers(196)].reshape(14, 14)),
        "slack": between("tension", 2e3, 1e3),
    },
)

WIRE = cells("x", 40, 0.4)


def heater(power: Array, emissivity: float) -> Arrays:
    """A radiating element with both ends at 400 K. W/m, to K."""
    ends, heat = np.isin(range(40), (0, 39)) * 2 * 15.0, np.full(40, 1000.0)
    matrix, radiation = conduction(np.full(40, 15.0)), emissivity * 5.67e-8 * 0.025
    for _ in range(12):
        lost = matrix @ heat + ends * (heat - 400) + radiation * (heat**4 - 300**4)
        heat = heat + solver(matrix, ends + 4 * radiation * heat**3)(power - lost)
    return {"T": heat}


HEATER = Problem(
    60,
    described([WIRE], "power:x emissivity", "T:x"),
    lambda rng: {
        "power": rng.uniform(500, 1200) * (1 + rng.uniform(-0.4, 0.4) * np.linspace(-1, 1, 40))
        + rng.uniform(0, 500) * bump(WIRE.nodes(), 0.2, 0.08),
        "emissivity": rng.uniform(0.5, 0.9),
    },
    heater,
    {
        "boosted": scaled("power", 2.5),
        "dimmed": scaled("power", 0.2),
        "a thin spot": added(
            "power", lambda rng: 1e3 * bump(WIRE.nodes(), 0.4 * rng.random(), 0.02)
        ),
        "reversed": turned("power"),
        "polished": between("emissivity", 0.5, 0.3),
    },
)

DESIGNED = {
    "beam": BEAM,
    "well": WELL,
    "cable": CABLE,
    "fin": FIN,
    "wall": WALL,
    "spreader": SPREADER,
    "reactor": REACTOR,
    "river": RIVER,
    "store": STORE,
    "roof": ROOF,
    "heater": HEATER,
}
