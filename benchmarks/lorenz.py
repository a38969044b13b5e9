"""A chaotic log: Lorenz

Each model learns from 5,000 rows, 0.02 apart, through `train`. It then runs in closed loop from 10
rows at each of 20 later starts. The valid time is the median, in Lyapunov times, until the miss
exceeds 0.4 of the attractor's spread. The networks have a short training of 450 steps, also as
the default's candidates.

The second table times the reservoir beside reservoirpy, which is given the same 128 units, weights
and readout inputs, and must give the same answers. The search tries 2 reservoirs and 9 ridges by
free runs on held-out rows, as fieldcast does unless those settings are given. Reading the file and
calibration are not timed.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import scipy
import torch
from reservoirpy import nodes

from benchmarks.harness import Row, Run, median_seconds
from benchmarks.series_runs import SEEDS, baseline, method_of, over_seeds, trained
from data_gen.datasets.windows import log_windows
from data_gen.series import DURATIONS, TIMES, history_name
from data_gen.signature import Array, Arrays
from models.architectures.series import reservoir
from models.architectures.series.logs import LogSurrogate
from models.architectures.series.reservoir import EchoState, Reservoir
from models.engine import Engine
from models.surrogates.base import Surrogate
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.fit import FitSpec, fit

SECONDS = {"cpu": 300}
ONE_CORE = True
INTERVAL, EXPONENT, NAMES = 0.02, 0.9056, "xyz"
ROWS, HISTORY, AHEAD, STEPS = 5000, 10, 1000, 450
STARTS = ROWS + HISTORY + 200 * np.arange(20)
VALID = "Valid time"


def measure(run: Run) -> Iterator[Row]:
    times = INTERVAL * np.arange(STARTS[-1] + AHEAD)
    course = scipy.integrate.odeint(_rates, [-6, -8, 22], times, rtol=1e-11, atol=1e-11)
    table = pd.DataFrame(course, pd.Index(times, name="time"), list(NAMES))
    table.iloc[:ROWS].to_csv(path := run.folder / "lorenz.csv")
    short = "--steps", max(3, round(STEPS * run.seconds / SECONDS["cpu"]))
    for method in ("auto", "reservoir", "node", "ncde"):
        seeds = SEEDS[:1] if method == "auto" else SEEDS
        flags = "--outputs", ",".join(NAMES), "--arch", method, *short
        models = [trained(path, run.folder / f"{method}{s}", *flags, "--seed", s) for s in seeds]
        engines = [Engine(model.bundle.surrogate, run.device) for model in models]
        valid = [_valid(_closed_loop(engine, course, STARTS), course) for engine in engines]
        yield method_of(models, method) | over_seeds(VALID, valid)
    peers = [Peer(_fitted(run, course, Reservoir(), seed)) for seed in SEEDS]
    for peer in peers:
        peer.search(course)
    valid = [
        _valid(np.array([peer.run(course, x) for x in STARTS.tolist()]), course) for peer in peers
    ]
    yield baseline("the same search on reservoirpy") | over_seeds(VALID, valid)
    yield from _timings(run, course)


def _timings(run: Run, course: Array) -> Iterator[Row]:
    (leak, radius, scale), ridge = reservoir.SHAPES[0], 1e-10
    given = Reservoir(leak=leak, radius=radius, input_scale=scale, ridge=ridge)
    surrogate = _fitted(run, course, given)
    engine, peer = Engine(surrogate, run.device), Peer(surrogate)
    peer.fit(course, reservoir.SHAPES[0], ridge)
    ours = partial(_closed_loop, engine, course, STARTS[:1])
    np.testing.assert_allclose(peer.run(course, STARTS[0])[:20], ours()[0, :20], atol=0.02)
    tasks: dict[str, tuple[Callable[[], object], ...]] = {
        "Fit, with the settings given": (
            partial(_fitted, run, course, given),
            partial(peer.fit, course, reservoir.SHAPES[0], ridge),
        ),
        "Fit, with the search": (
            partial(_fitted, run, course, Reservoir()),
            partial(peer.search, course),
        ),
        f"Run {AHEAD:,} steps": (ours, partial(peer.run, course, STARTS[0])),
    }
    for task, sides in tasks.items():
        own, other = median_seconds(dict(enumerate(sides)), run.seconds / 200, run.device).values()
        yield {
            "Task": task,
            "fieldcast, ms": 1e3 * own,
            "reservoirpy, ms": 1e3 * other,
            "Ratio": other / own,
        }


def _rates(state: Array, _: float) -> list[float]:
    x, y, z = state
    return [10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]


def _fitted(run: Run, course: Array, settings: Reservoir, seed: int = 0) -> Surrogate:
    columns = dict(zip(NAMES, course[:ROWS].T, strict=True))
    data = log_windows(INTERVAL * np.arange(ROWS), columns, {}, HISTORY, 128)
    return fit(FitSpec(settings, Task(run.device, training=data), Budget(), seed)).surrogate


def _closed_loop(engine: Engine, course: Array, starts: Array) -> Array:
    past = starts[:, None] + np.arange(-HISTORY, 0)
    inputs: Arrays = {history_name(x): course[past, i].astype("f4") for i, x in enumerate(NAMES)}
    inputs |= {TIMES: INTERVAL * past, DURATIONS: np.full((len(starts), AHEAD), INTERVAL, "f4")}
    answer = engine.predict(inputs, AHEAD)
    return np.stack([answer[name] for name in NAMES], -1)


def _valid(runs: Array, course: Array) -> float:
    misses = np.linalg.norm(runs - course[STARTS[:, None] + np.arange(AHEAD)], axis=-1)
    steps = (misses < 0.4 * np.linalg.norm(course.std(0))).cumprod(1).sum(1)
    return float(np.median(steps)) * INTERVAL * EXPONENT


class Peer:
    """A fitted model's random weights and scaling, around reservoirpy's nodes."""

    units: nodes.Reservoir

    def __init__(self, surrogate: Surrogate) -> None:
        assert isinstance(surrogate, LogSurrogate) and isinstance(surrogate.dynamics, EchoState)
        echo, scaling = surrogate.dynamics, surrogate.scaling
        tensors = echo.links.T, echo.inlets.T, scaling.mean, scaling.spread
        self.links, self.inlets, self.mean, self.spread = (
            x.to("cpu", torch.float64).numpy() for x in tensors
        )

    def fit(self, course: Array, shape: tuple[float, ...], ridge: float) -> None:
        self._read_out(*self._features(course, shape), ridge)

    def search(self, course: Array) -> None:
        tried = ROWS - reservoir.PIECE * np.arange(reservoir.TRIALS, 0, -1)
        truth, found = course[tried[:, None] + np.arange(reservoir.PIECE)], []
        for shape in reservoir.SHAPES:
            features, rates = self._features(course, shape)
            for ridge in reservoir.RIDGES:
                self._read_out(features[: tried[0] - 1], rates[: tried[0] - 1], ridge)
                runs = np.array(
                    [self.run(course, start, reservoir.PIECE) for start in tried.tolist()]
                )
                found.append((np.abs(runs - truth).mean(), ridge, self.units, features, rates))
        _, ridge, self.units, features, rates = min(found, key=lambda each: each[0])
        self._read_out(features, rates, ridge)

    def run(self, course: Array, start: int, steps: int = AHEAD) -> Array:
        past, answers = (course[start - HISTORY : start] - self.mean) / self.spread, []
        self.units.reset()
        self.units.run(past[:-1])
        now, units = past[-1], self.units.state["out"]
        for _ in range(steps):
            change = self.readout.step(np.concatenate([units, now]))
            units, now = self.units.step(now), now + change
            answers.append(now)
        return self.mean + self.spread * np.array(answers)

    def _features(self, course: Array, shape: tuple[float, ...]) -> tuple[Array, Array]:
        leak, radius, scale = shape
        inlets, rows = scale * self.inlets, (course[:ROWS] - self.mean) / self.spread
        self.units = nodes.Reservoir(
            W=radius * self.links,
            Win=inlets[:, : len(NAMES)].copy(),
            bias=inlets[:, -1].copy(),
            lr=leak,
        )
        return np.hstack([self.units.run(rows[:-2]), rows[1:-1]]), np.diff(rows[1:], axis=0)

    def _read_out(self, features: Array, rates: Array, ridge: float) -> None:
        self.readout = nodes.Ridge(ridge * len(rates)).fit(features, rates, warmup=HISTORY)
