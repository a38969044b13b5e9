"""Small engineering problems in SI units, each with ways in which its inputs may drift.

A shift takes one run's inputs, a strength between 0 and 1 and a generator, and gives the inputs
that it changes. Strengths sweep from harmless to plainly different.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import linalg, ndimage, sparse
from scipy.sparse.linalg import splu

from data_gen.datasets.dataset import MemoryDataset
from data_gen.signature import Array, Arrays, Axis, Rollout, Signature, Variable

Inputs = dict[str, Any]
Shift = Callable[[Inputs, float, Generator], Inputs]


@dataclass(frozen=True)
class Problem:
    runs: int
    signature: Signature
    draw: Callable[[Generator], Inputs]
    solve: Callable[..., Arrays]
    shifts: Mapping[str, Shift]

    def dataset(self, count: int, seed: int, shift: Shift | None = None) -> MemoryDataset:
        rng, runs = np.random.default_rng(seed), []
        for index in range(count):
            inputs = self.draw(rng)
            inputs |= shift(inputs, (index + 1) / count, rng) if shift else {}
            runs.append(inputs | self.solve(**inputs))
        arrays = {name: np.array([run[name] for run in runs], np.float32) for name in runs[0]}
        return MemoryDataset(self.signature, arrays)


def _signature(axes: list[Axis], inputs: str, outputs: str, **rollout: Any) -> Signature:
    """Variables are written as `name:axis,axis`, and end in `?` if they have gaps."""

    def variable(text: str) -> Variable:
        name, _, along = text.rstrip("?").partition(":")
        return Variable(name=name, axes=tuple(filter(None, along.split(","))), gaps="?" in text)

    given, wanted = (tuple(map(variable, names.split())) for names in (inputs, outputs))
    stepping = Rollout(**rollout) if rollout else None
    return Signature(axes=tuple(axes), inputs=given, outputs=wanted, rollout=stepping)


def _cells(name: str, size: int, length: float) -> Axis:
    return Axis(name=name, size=size, stop=length, convention="centres", units="m")


def _noise(rng: Generator, shape: tuple[int, ...], width: float) -> Array:
    """A Gaussian field of unit variance, which is correlated over `width` cells."""
    margin = int(3 * width) + 1
    field = ndimage.gaussian_filter(rng.normal(size=np.add(shape, 2 * margin)), width)
    return field[(slice(margin, -margin),) * len(shape)] * (4 * np.pi * width**2) ** (
        len(shape) / 4
    )


def _bump(nodes: Array, centre: float, width: float) -> Array:
    return np.exp(-(((nodes - centre) / width) ** 2))


def _conduction(conductance: Array) -> sparse.csc_array:
    """The finite-volume matrix of −∇·(k∇), on square cells with insulated edges."""
    index, k = np.arange(conductance.size).reshape(conductance.shape), conductance.ravel()
    axes = range(index.ndim)
    first, second = (
        np.concatenate([np.delete(index, e, a).ravel() for a in axes]) for e in (-1, 0)
    )
    faces = 2 * k[first] * k[second] / np.maximum(k[first] + k[second], 1e-300)
    links = sparse.coo_array((faces, (first, second)), (len(k), len(k)))
    return (sparse.diags_array((links + links.T).sum(1)) - links - links.T).tocsc()


def _solver(matrix: sparse.csc_array, diagonal: Array) -> Callable[[Array], Array]:
    return splu((matrix + sparse.diags_array(diagonal.ravel())).tocsc()).solve


def _scaled(name: str, most: float, about: float = 0.0) -> Shift:
    return lambda run, strength, rng: {name: about + (run[name] - about) * most**strength}


def _between(name: str, low: float, high: float) -> Shift:
    return lambda run, strength, rng: {name: low + strength * (high - low)}


def _added(name: str, change: Callable[[Generator], Array | float]) -> Shift:
    return lambda run, strength, rng: {name: run[name] + strength * change(rng)}


def _reversed(name: str) -> Shift:
    return lambda run, strength, rng: {name: np.flip(run[name], 0)}


SPAN = _cells("x", 48, 6.0)


def beam(load: Array, stiffness: float) -> Arrays:
    """A simply supported beam on an elastic bed. N/m and N m², to a deflection in m."""
    waves = np.arange(1, SPAN.size + 1) * np.pi / SPAN.stop
    modes = np.sin(np.outer(waves, SPAN.nodes()))
    return {"deflection": (modes @ load * 2 / SPAN.size / (stiffness * waves**4 + 4e6)) @ modes}


BEAM = Problem(
    60,
    _signature([SPAN], "load:x stiffness", "deflection:x"),
    lambda rng: {
        "load": rng.uniform(2e3, 5e3)
        + rng.uniform(5e3, 2e4) * _bump(SPAN.nodes(), rng.uniform(1.5, 3.5), rng.uniform(0.5, 1)),
        "stiffness": rng.uniform(2e6, 6e6),
    },
    beam,
    {
        "heavier": _scaled("load", 2.5),
        "lighter": _scaled("load", 0.1),
        "reversed": _reversed("load"),
        "load at a support": _added("load", lambda rng: 2e4 * _bump(SPAN.nodes(), 5.4, 0.5)),
        "point load": _added("load", lambda rng: 3e4 * np.eye(48)[rng.integers(8, 40)]),
        "softer": _between("stiffness", 2e6, 1e6),
    },
)

FIELD = [_cells(name, 12, 240.0) for name in "xy"]
DAY = 86_400.0


def well(p0: Array, permeability: Array, rate: Array) -> Arrays:
    """Injection into an aquifer that is held at 2 MPa on one side. m² and m³/s, to Pa each day."""
    mobility = permeability * 10 / 1e-3
    storage, shore = 2e-7 * 20**2 * 10 / DAY, np.zeros_like(mobility)
    shore[0] = 2 * mobility[0]
    solve, frames = _solver(_conduction(mobility), storage + shore), [(p0 - 2e6).ravel()]
    for value in rate:
        frames.append(solve(storage * frames[-1] + value * np.eye(144)[7 * 12 + 5]))
    return {"p": 2e6 + np.reshape(frames[1:], (-1, 12, 12))}


WELL = Problem(
    120,
    _signature(
        [Axis(name="t", kind="steps", size=8), *FIELD],
        "p0:x,y permeability:x,y rate:t",
        "p:t,x,y",
        state=(("p0", "p"),),
        forcing=("rate",),
    ),
    lambda rng: {
        "p0": np.full((12, 12), 2e6),
        "permeability": 1e-12 * np.exp(0.5 * _noise(rng, (12, 12), 3)),
        "rate": np.repeat(rng.uniform(0, 6e-3, 2), 4),
    },
    well,
    {
        "shut in": lambda run, s, rng: {"rate": run["rate"] * (np.arange(8) < rng.integers(2, 7))},
        "cyclic": lambda run, s, rng: {"rate": 3e-3 * (1 + s * (-1) ** np.arange(8))},
        "ramp": lambda run, s, rng: {
            "rate": np.linspace(rng.uniform(0, 6e-3), rng.uniform(0, 6e-3), 8)
        },
        "tighter rock": _scaled("permeability", 0.2),
        "a fault": lambda run, s, rng: {
            "permeability": run["permeability"] * np.where(np.arange(12) == 4, 0.1**s, 1)[:, None]
        },
        "not at rest": _added("p0", lambda rng: 1e5),
    },
)

DUCT = [_cells("x", 24, 0.24), _cells("y", 16, 0.16)]


def cable(radius: float, height: float, power: float) -> Arrays:
    """A cable in soil that is 285 K at its edges. m and W/m, to K outside the cable."""
    x, y = np.ix_(*(axis.resized(3 * axis.size).nodes() for axis in DUCT))
    distance = np.hypot(x - 0.1, y - height) - radius
    inside = np.clip(0.5 - distance * 300, 0, 1)
    edges = np.pad(np.zeros((70, 46)), 1, constant_values=3.0)
    matrix = _conduction(1 / (inside / 100 + (1 - inside) / 1.5))
    rise = _solver(matrix, edges)((power * inside / inside.sum()).ravel()).reshape(inside.shape)
    return {"T": np.where(distance > 0, 285 + rise, np.nan)[1::3, 1::3]}


CABLE = Problem(
    60,
    _signature(DUCT, "radius height power", "T:x,y?"),
    lambda rng: {
        "radius": rng.uniform(0.015, 0.03),
        "height": rng.uniform(0.06, 0.1),
        "power": rng.uniform(40, 100),
    },
    cable,
    {
        "thicker": _between("radius", 0.03, 0.04),
        "higher": _between("height", 0.1, 0.12),
        "overloaded": _between("power", 100, 140),
        "all at their highest": lambda run, s, rng: {
            name: run[name] + (top - run[name]) * s**0.25
            for name, top in {"radius": 0.03, "height": 0.1, "power": 100}.items()
        },
    },
)

FIN_AXIS = _cells("x", 32, 0.08)


def fin(conductivity: float, cooling: float, base: float) -> Arrays:
    """A fin 2 mm thick in air at 295 K. W/m/K, W/m²/K and K, to K."""
    decay = np.sqrt(cooling / (conductivity * 1e-3))
    shape = np.cosh(decay * (0.08 - FIN_AXIS.nodes())) / np.cosh(decay * 0.08)
    return {"T": 295 + (base - 295) * shape}


FIN = Problem(
    100,
    _signature([FIN_AXIS], "conductivity cooling base", "T:x"),
    lambda rng: {
        "conductivity": rng.choice([15, 50, 200, 400]),
        "cooling": rng.choice([10, 25, 40, 55, 70, 85, 100]),
        "base": rng.uniform(330, 380),
    },
    fin,
    {
        "another metal": _between("conductivity", 15, 400),
        "cooling between levels": _between("cooling", 10, 100),
        "hotter": _between("base", 380, 400),
        "stronger cooling": _between("cooling", 100, 130),
    },
)

DEPTH = _cells("x", 24, 0.24)
HOURS = np.arange(12)


def wall(T0: Array, outside: Array, conductivity: float) -> Arrays:
    """A wall between the weather and a room at 293 K. K and W/m/K, to K every two hours."""
    films = 20 * np.eye(24)[0] + 8 * np.eye(24)[-1]
    matrix = _conduction(np.full(24, conductivity / 0.01)).toarray() + np.diag(films)
    decay, frames = linalg.expm(-matrix * 7200 / (1.8e6 * 0.01)), [T0 - 293]
    response = np.linalg.solve(matrix, 20 * np.eye(24)[0])
    for value in outside - 293:
        frames.append(value * response + decay @ (frames[-1] - value * response))
    return {"T": 293 + np.array(frames[1:])}


WALL = Problem(
    80,
    _signature(
        [Axis(name="t", kind="steps", size=12), DEPTH],
        "T0:x outside:t conductivity",
        "T:t,x",
        state=(("T0", "T"),),
        forcing=("outside",),
    ),
    lambda rng: {
        "T0": np.linspace(rng.uniform(275, 290), 292, 24),
        "outside": rng.uniform(272, 288)
        + rng.uniform(2, 8) * np.sin(HOURS * np.pi / 6 + rng.uniform(-0.5, 0.5)),
        "conductivity": rng.uniform(0.6, 1.8),
    },
    wall,
    {
        "heat wave": _added("outside", lambda rng: 20),
        "cold front": _added("outside", lambda rng: -15 * (rng.integers(3, 9) <= HOURS)),
        "gusty": _added("outside", lambda rng: rng.normal(0, 5, 12)),
        "warm core": _added("T0", lambda rng: 8 * _bump(DEPTH.nodes(), 0.12, 0.05)),
        "insulated": _between("conductivity", 0.6, 0.3),
    },
)

PLATE = [_cells(name, 16, 0.08) for name in "xy"]


def spreader(flux: Array, cooling: float) -> Arrays:
    """An aluminium plate with a hole, over coolant at 313 K. W/m² and W/m²/K, to K."""
    solid = ~np.isnan(flux)
    solve = _solver(_conduction(solid * 0.4 / 0.005**2), np.full(256, cooling))
    return {"T": np.where(solid, 313 + solve(np.nan_to_num(flux).ravel()).reshape(16, 16), np.nan)}


def _source(rng: Generator, low: float, high: float, width: float = 0.01) -> Array:
    along = [_bump(axis.nodes(), rng.uniform(low, high), width) for axis in PLATE]
    return rng.uniform(2e4, 6e4) * np.outer(*along)


def _hole(rng: Generator, first: int = 3, last: int = 11, size: int = 2) -> Array:
    hole, (row, column) = np.zeros((16, 16)), rng.integers(first, last + 1, 2)
    hole[row : row + size, column : column + size] = np.nan
    return hole


SPREADER = Problem(
    300,
    _signature(PLATE, "flux:x,y? cooling", "T:x,y?"),
    lambda rng: {
        "flux": _source(rng, 0.02, 0.06) + _source(rng, 0.02, 0.06) + _hole(rng),
        "cooling": rng.uniform(400, 1200),
    },
    spreader,
    {
        "source in a corner": _added("flux", lambda rng: _source(rng, 0, 0.005)),
        "hotspot": _added("flux", lambda rng: 3 * _source(rng, 0.02, 0.06, 0.003)),
        "background heat": _added("flux", lambda rng: 1e4),
        "larger hole": lambda run, s, rng: {"flux": run["flux"] + _hole(rng, 3, 7, 3 + int(3 * s))},
        "notch in an edge": _added("flux", lambda rng: _hole(rng, 0, 0, 3)),
        "weaker cooling": _between("cooling", 400, 250),
    },
)

TUBE = _cells("x", 40, 2.0)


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
    _signature([TUBE], "inlet speed catalyst", "T:x c:x"),
    lambda rng: {
        "inlet": rng.uniform(480, 520),
        "speed": rng.uniform(0.4, 1.0),
        "catalyst": rng.choice([100, 200, 400]),
    },
    reactor,
    {
        "catalyst between levels": _between("catalyst", 100, 400),
        "hotter feed": _between("inlet", 520, 535),
        "slower": _between("speed", 0.4, 0.25),
        "more catalyst": _between("catalyst", 400, 500),
    },
)

REACH = _cells("x", 64, 8000.0)


def river(c0: Array, speed: float) -> Arrays:
    """A spill that drifts, spreads and is broken down for an hour. kg/m³ and m/s, to kg/m³."""
    c, waves = np.pad(c0, (0, 64)), 2 * np.pi * np.fft.rfftfreq(128, 125.0)
    for _ in range(12):
        c = np.fft.irfft(np.fft.rfft(c) * np.exp(-300 * (1j * speed * waves + 15 * waves**2)))
        c *= np.exp(-300 * 2e-4 / (1 + np.abs(c) / 2e-3))
    return {"c": c[:64]}


def _spill(rng: Generator, first: float = 1000, last: float = 3500, width: float = 500) -> Array:
    shape = _bump(REACH.nodes(), rng.uniform(first, last), width * rng.uniform(0.7, 1.3))
    return rng.uniform(2e-3, 8e-3) * shape


RIVER = Problem(
    400,
    _signature([REACH], "c0:x speed", "c:x"),
    lambda rng: {"c0": _spill(rng) + _spill(rng), "speed": rng.uniform(0.3, 0.7)},
    river,
    {
        "larger": _scaled("c0", 3),
        "smaller": _scaled("c0", 0.05),
        "further down": _added("c0", lambda rng: _spill(rng, 4500, 6000)),
        "sudden": _added("c0", lambda rng: _spill(rng, width=100)),
        "noisy": _added("c0", lambda rng: rng.normal(0, 5e-4, 64)),
        "flood": _between("speed", 0.7, 0.9),
    },
)

TANK = _cells("x", 24, 2.0)


def store(T0: Array, inlet: Array, speed: float) -> Arrays:
    """Water rising through a heat store in a room at 293 K. K and m/s, to K every 10 minutes."""
    width = TANK.stop / TANK.size
    carried = speed / width * (np.eye(24) - np.eye(24, k=-1))
    matrix = carried + _conduction(np.full(24, 2e-5 / width**2)).toarray() + 2e-5 * np.eye(24)
    decay, frames = linalg.expm(-600 * matrix), [T0 - 293]
    response = np.linalg.solve(matrix, speed / width * np.eye(24)[0])
    for value in inlet - 293:
        frames.append(value * response + decay @ (frames[-1] - value * response))
    return {"T": 293 + np.array(frames[1:])}


STORE = Problem(
    100,
    _signature(
        [Axis(name="t", kind="steps", size=10), TANK],
        "T0:x inlet:t speed",
        "T:t,x",
        state=(("T0", "T"),),
        forcing=("inlet",),
    ),
    lambda rng: {
        "T0": np.full(24, rng.uniform(300, 320)),
        "inlet": np.linspace(rng.uniform(320, 350), rng.uniform(320, 350), 10),
        "speed": rng.uniform(1e-4, 3e-4),
    },
    store,
    {
        "hotter water": _added("inlet", lambda rng: 25),
        "switched off": _added("inlet", lambda rng: -25 * (rng.integers(3, 8) <= HOURS[:10])),
        "hunting": _added("inlet", lambda rng: 10 * (-1) ** HOURS[:10]),
        "stratified": _added("T0", lambda rng: np.linspace(0, 15, 24)),
        "faster": _between("speed", 3e-4, 4e-4),
    },
)

PANEL = [_cells(name, 14, 2.8) for name in "xy"]


def roof(snow: Array, tension: float) -> Arrays:
    """A fabric panel that stiffens as it sags. Pa and N/m, to a sag in m."""
    edges = 2.0 * np.add.outer(*[np.isin(range(14), (0, 13)).astype(float)] * 2)
    shape = _solver(_conduction(np.ones((14, 14))), edges)(snow.ravel() * 0.2**2).reshape(14, 14)
    stretch = 1e4 * np.mean(np.square(np.gradient(shape, 0.2)))
    return {"sag": shape / np.roots([1, -tension, 0, -stretch]).real.max()}


ROOF = Problem(
    240,
    _signature(PANEL, "snow:x,y tension", "sag:x,y"),
    lambda rng: {
        "snow": rng.uniform(300, 900) * np.exp(0.25 * _noise(rng, (14, 14), 4)),
        "tension": rng.uniform(2e3, 5e3),
    },
    roof,
    {
        "deeper": _scaled("snow", 3),
        "thaw": _scaled("snow", 0.1),
        "drift at an edge": _added("snow", lambda rng: 1500 * _bump(np.arange(14.0), 0, 2)),
        "a person": _added(
            "snow", lambda rng: 1e4 * np.eye(196)[rng.integers(196)].reshape(14, 14)
        ),
        "slack": _between("tension", 2e3, 1e3),
    },
)

WIRE = _cells("x", 40, 0.4)


def heater(power: Array, emissivity: float) -> Arrays:
    """A radiating element with both ends at 400 K. W/m, to K."""
    ends, heat = np.isin(range(40), (0, 39)) * 2 * 15.0, np.full(40, 1000.0)
    matrix, radiation = _conduction(np.full(40, 15.0)), emissivity * 5.67e-8 * 0.025
    for _ in range(12):
        lost = matrix @ heat + ends * (heat - 400) + radiation * (heat**4 - 300**4)
        heat = heat + _solver(matrix, ends + 4 * radiation * heat**3)(power - lost)
    return {"T": heat}


HEATER = Problem(
    60,
    _signature([WIRE], "power:x emissivity", "T:x"),
    lambda rng: {
        "power": rng.uniform(500, 1200) * (1 + rng.uniform(-0.4, 0.4) * np.linspace(-1, 1, 40))
        + rng.uniform(0, 500) * _bump(WIRE.nodes(), 0.2, 0.08),
        "emissivity": rng.uniform(0.5, 0.9),
    },
    heater,
    {
        "boosted": _scaled("power", 2.5),
        "dimmed": _scaled("power", 0.2),
        "a thin spot": _added(
            "power", lambda rng: 1e3 * _bump(WIRE.nodes(), 0.4 * rng.random(), 0.02)
        ),
        "reversed": _reversed("power"),
        "polished": _between("emissivity", 0.5, 0.3),
    },
)

DESIGNED = {"beam": BEAM, "well": WELL, "cable": CABLE, "fin": FIN} | {
    "wall": WALL,
    "spreader": SPREADER,
    "reactor": REACTOR,
    "river": RIVER,
}
"""The bound's design and constants were chosen with these in view."""
HELD_OUT = {"store": STORE, "roof": ROOF, "heater": HEATER}
"""These are only ever measured. Do not tune on them."""
