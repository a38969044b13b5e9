"""Suggested runs

Two problems whose fields change quickly in a small part of their ranges. Each starts from 24 random
runs. One side then repeats `study suggest`, `generate` and `train --from`, and the other trains
afresh on more random runs. The worst error is the largest root mean square miss among 2,000 other
runs, over the fields' deviation. The goal is the worst error of 192 random runs. The last column
is the runs with which the suggestions first reach it, over those with which the random runs first
do. The target is 0.5.
"""

import itertools
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from app.cli.main import cli
from benchmarks import suggested_studies_simulators as simulators
from benchmarks.harness import Row, Run
from data_gen.signature import Arrays
from models.bundles.bundle import Bundle
from models.engine import Engine

SECONDS = {"cpu": 300}
SEEDS = 5
SIZES = (24, 32, 44, 60, 80, 108, 144, 192)

Problem = tuple[Callable[..., Arrays], dict[str, tuple[float, float]]]
PROBLEMS: dict[str, Problem] = {
    "resonance": (simulators.resonance, {"frequency": (0.3, 2.0), "damping": (0.04, 0.3)}),
    "ignition": (simulators.ignition, {"inlet": (440.0, 500.0), "flow": (0.8, 2.0)}),
}


def measure(run: Run) -> Iterator[Row]:
    seeds = range(max(1, round(SEEDS * min(1, run.seconds / SECONDS["cpu"]))))
    for name in PROBLEMS:
        found = [_trial(name, seed, run.folder / f"{name}-{seed}") for seed in seeds]
        goals, random, suggested = zip(*found, strict=True)
        ratios = [ours / theirs for ours, theirs in zip(suggested, random, strict=True)]
        yield {
            "Problem": name,
            "Seeds": len(seeds),
            "Worst error": statistics.median(goals),
            "Random runs": round(statistics.median(random)),
            "Suggested runs": round(statistics.median(suggested)),
            "Ratio: median (range)": (
                f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
            ),
        }


def _trial(name: str, seed: int, folder: Path) -> tuple[float, float, float]:
    """The goal, and the runs with which each side reaches it."""
    simulate, ranges = PROBLEMS[name]
    rng = np.random.default_rng(seed)
    drawn, test = (
        {k: rng.uniform(*ends, n) for k, ends in ranges.items()} for n in (SIZES[-1], 2000)
    )
    truth = simulate(**test)["u"]
    folder.mkdir(exist_ok=True)

    def worst(model: Path) -> float:
        engine = Engine(Bundle.load(model).surrogate, "cpu")
        found = engine.predict({key: x.astype(np.float32) for key, x in test.items()})["u"]
        return float(np.sqrt(np.square(found - truth).mean(1)).max() / truth.std())

    random = []
    for size in SIZES:
        inputs = {key: values[:size] for key, values in drawn.items()}
        np.savez(folder / "runs.npz", **inputs, **simulate(**inputs), x=simulators.X)
        named = f"--inputs={','.join(ranges)}", "--outputs=u", "--arch=pod"
        _fieldcast("train", folder / "runs.npz", *named, "-o", folder / f"random-{size}")
        random.append(worst(folder / f"random-{size}"))
    model, suggested = folder / f"random-{SIZES[0]}", random[:1]
    vary = [f"--vary={key}={low}:{high}" for key, (low, high) in ranges.items()]
    for before, size in itertools.pairwise(SIZES):
        if suggested[-1] <= random[-1]:
            break
        table, more = folder / f"next-{size}.csv", folder / f"more-{size}.h5"
        _fieldcast("study", "suggest", model, *vary, "-n", size - before, "-o", table)
        _fieldcast(
            "generate", "--solver", f"{simulators.__file__}:{name}", "--table", table, "-o", more
        )
        _fieldcast("train", more, "--from", model, "-o", model := folder / f"suggested-{size}")
        suggested.append(worst(model))
    return random[-1], _runs_to(random[-1], random), _runs_to(random[-1], suggested)


def _runs_to(goal: float, errors: list[float]) -> float:
    """Interpolated in logarithms. A side that never reaches the goal counts as twice the most."""
    for index, error in enumerate(errors):
        if error <= goal:
            pair = slice(max(0, index - 1), index + 1)
            return float(
                np.exp(np.interp(-np.log(goal), -np.log(errors[pair]), np.log(SIZES[pair])))
            )
    return 2.0 * SIZES[-1]


def _fieldcast(*arguments: object) -> None:
    CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
