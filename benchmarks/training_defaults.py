"""Default training, against the first release's

Each data set is one npz file of 250 runs, and errors are measured on 50 other runs. Commit 5162781
trains with its defaults, which take at least 1,200 steps; a `--scale` under 1 gives it only that
share of 1,200. Today's version then trains with its defaults and `--steps` 150, 212, 300 and so
on, each time from nothing, until it is as accurate. The table shows that last run. A CPU with
bfloat16 has two rows, `auto` and `float32`; on any other they are the same. Times are those that
`train` prints, so they leave out reading the file, choosing the architecture, which is `fno` here,
and calibrating. Each figure is from one run.
Most of the gain comes from patches, which grids under 128, 32² or 16³ nodes do not get.
"""

import math
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from scipy import fft

from benchmarks.harness import Row, Run
from benchmarks.own_problems_parts import noise
from benchmarks.release import unpacked_release
from data_gen.datasets.dataset import Dataset
from data_gen.equations.burgers import Burgers
from data_gen.equations.darcy import Darcy
from data_gen.equations.navier_stokes import NavierStokes
from data_gen.formats import Layout, open_dataset
from data_gen.hardware import has_bfloat16
from data_gen.signature import Arrays
from models.architectures.fno import FNO
from models.bundles.bundle import Bundle
from models.engine import Engine
from models.inference.batch_prediction import bundle_data
from models.training.stage import Precision, Task
from models.training.trainer import Budget
from models.workflows.defaults import from_data
from models.workflows.fit import FitSpec, fit
from models.workflows.recipes.base import solved
from models.workflows.scores import sample_errors

SECONDS = {"cpu": 1500}
RELEASE_STEPS = 1200
RUNS, TESTS = 250, 50
STEPS = [round(150 * 2 ** (rung / 2)) for rung in range(9)]
CPU = torch.device("cpu")


def burgers(count: int, seed: int) -> Arrays:
    runs = solved(Burgers(grid=512, solver_grid=512), seed, count, CPU)
    return {"given": runs["u0"], "u": runs["u"], "x": np.arange(512) / 512}


def darcy(count: int, seed: int) -> Arrays:
    runs, nodes = solved(Darcy(grid=32, solver_grid=32), seed, count, CPU), np.linspace(0, 1, 32)
    return {"given": runs["a"], "u": runs["u"], "x": nodes, "y": nodes}


def heated_cube(count: int, seed: int) -> Arrays:
    """−∇²u + 50 u = q, with u = 0 on the faces."""
    rng, nodes = np.random.default_rng(seed), (np.arange(16) + 0.5) / 16
    source = np.exp(0.7 * np.stack([noise(rng, (16, 16, 16), 2) for _ in range(count)]))
    rates = (2 - 2 * np.cos(np.pi * np.arange(1, 17) / 16)) * 16**2
    modes = fft.dstn(source, axes=(1, 2, 3)) / (50 + sum(np.ix_(rates, rates, rates)))
    return {"given": source, "u": fft.idstn(modes, axes=(1, 2, 3))} | dict.fromkeys("xyz", nodes)


def fronts(count: int, seed: int) -> Arrays:
    """u_t = 0.0005 u_xx − 0.1 u_x + 2 (u − u³), by splitting it into two exact steps."""
    rng, waves = np.random.default_rng(seed), 2 * np.pi * np.arange(129)
    u = fft.irfft(fft.rfft(rng.normal(size=(count, 256))) * 2 * np.exp(-((waves / 30) ** 2)))
    frames = [u]
    for _ in range(8):
        for _ in range(20):
            u = fft.irfft(fft.rfft(u) * np.exp(-0.01 * (5e-4 * waves**2 + 0.1j * waves)))
            u = u / np.sqrt(u**2 + (1 - u**2) * np.exp(-0.04))
        frames.append(u)
    return {"u": np.stack(frames, 1), "t": 0.2 * np.arange(9), "x": np.arange(256) / 256}


def vortices(count: int, seed: int) -> Arrays:
    runs = solved(
        NavierStokes(grid=32, solver_grid=64, viscosity=1e-3, horizon=5), seed, count, CPU
    )
    frames, nodes = np.concatenate([runs["w0"][:, None], runs["w"]], 1), np.arange(32) / 32
    return {"u": frames, "t": np.arange(6.0), "x": nodes, "y": nodes}


DATA: dict[str, Callable[[int, int], Arrays]] = {
    "Burgers, 512": burgers,
    "Allen-Cahn, 256 in time": fronts,
    "Darcy, 32²": darcy,
    "Navier-Stokes, 32² in time": vortices,
    "Heat, 16³": heated_cube,
}


def measure(run: Run) -> Iterator[Row]:
    release = unpacked_release(run.folder / "release")
    ratios: dict[Precision, list[float]] = {"auto": []} if has_bfloat16() else {}
    ratios["float32"] = []
    for name, make in DATA.items():
        training, test = (run.folder / f"{make.__name__}-{part}.npz" for part in ("a", "b"))
        arrays = make(RUNS, 0)
        np.savez(training, allow_pickle=False, **arrays)
        np.savez(test, allow_pickle=False, **make(TESTS, 1))
        names = {"inputs": "given", "outputs": "u"} if "given" in arrays else {}
        options = [f"--{role}={array}" for role, array in names.items()]
        if run.seconds < SECONDS["cpu"]:
            options.append(f"--steps={math.ceil(RELEASE_STEPS * run.seconds / SECONDS['cpu'])}")
        old = _released(release, training, options)
        target, seconds = _error(old, test, run), old.manifest.training["seconds"]
        steps = STEPS
        for precision, found in ratios.items():
            layout = Layout(**{role: (array,) for role, array in names.items()})
            with open_dataset([training], layout) as data:
                for count in steps:
                    new = _trained(data, count, precision, run)
                    if (error := _error(new, test, run)) <= target:
                        break
            steps, ours = STEPS[STEPS.index(count) :], new.manifest.training["seconds"]
            found += [seconds / ours] if error <= target else []
            yield {
                "Data": name,
                "Precision": precision,
                "Release's error": target,
                "Release's time (s)": seconds,
                "Steps": count,
                "Error": error,
                "Time (s)": ours,
                "Ratio": seconds / ours if error <= target else None,
            }
    for precision, found in ratios.items():
        mean = statistics.geometric_mean(found) if len(found) == len(DATA) else None
        yield {"Precision": precision, "Geometric mean": mean}


def _released(release: Path, data: Path, options: list[str]) -> Bundle:
    model = data.with_suffix("")
    command = [sys.executable, "-m", "app.cli", "train", str(data), "-o", str(model), *options]
    path = os.pathsep.join([str(release), *sys.path])
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run([*command, "--device=cpu"], cwd=release, env=environment, check=True)
    return Bundle.load(model)


def _trained(data: Dataset, steps: int, precision: Precision, run: Run) -> Bundle:
    spec = FitSpec(FNO(training_precision=precision), Task(run.device, None, data), Budget(steps))
    return fit(from_data(spec).fitting)


def _error(bundle: Bundle, test: Path, run: Run) -> float:
    with bundle_data(bundle, [test], Layout()) as data:
        return float(sample_errors(Engine(bundle.surrogate, run.device), data).mean())
