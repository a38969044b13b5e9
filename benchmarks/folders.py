"""Folders of runs

Each run is a subfolder with one npz file, which holds a field of 48 × 32 and its coordinates. A
table gives three parameters. Each figure is from a fresh process, which opens the folder and reads
every sample once. Times are CPU seconds, the least of three rounds, and memory is the peak resident
size.
"""

import multiprocessing
import resource
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, Run
from data_gen.formats import Layout, open_dataset

SECONDS = {"cpu": 90}
ONE_CORE = True
COUNTS = (1_000, 10_000)
ROUNDS = 3
CHUNK = 256


def measure(run: Run) -> Iterator[Row]:
    for count in COUNTS:
        runs = max(20, round(count * min(1, run.seconds / SECONDS[run.device.type])))
        folder = _written(run.folder / f"runs-{count}", runs)
        rounds = [(_fresh(_load, folder), _fresh(_open, folder)) for _ in range(ROUNDS)]
        (plain, _), (ours, memory) = map(min, zip(*rounds, strict=True))
        yield {
            "Runs": runs,
            "`numpy.load`, s": plain,
            "fieldcast, s": ours,
            "Ratio": ours / plain,
            "Peak memory, MB": memory,
        }


def _written(folder: Path, count: int) -> Path:
    x, y = np.linspace(0, 1.5, 48), np.linspace(0, 1, 32)
    design = np.random.default_rng(0).uniform([0.1, 0.4, 1], [0.2, 0.6, 5], (count, 3))
    rows = ["run,radius,offset,inflow"]
    for index, (radius, offset, inflow) in enumerate(design):
        distance = np.hypot(x[:, None] - 0.6, y - offset)
        speed = np.where(distance > radius, inflow * (1 + radius / (distance + radius)), np.nan)
        (folder / f"run_{index}").mkdir(parents=True)
        np.savez(folder / f"run_{index}" / "field.npz", speed=speed, x=x, y=y)
        rows.append(f"run_{index},{radius},{offset},{inflow}")
    (folder / "params.csv").write_text("\n".join(rows))
    return folder


def _load(folder: Path) -> None:
    for path in folder.glob("*/*.npz"):
        with np.load(path) as file:
            dict(file)


def _open(folder: Path) -> None:
    with open_dataset(folder, Layout(outputs=("speed",))) as dataset:
        for _ in dataset.chunks(CHUNK):
            pass


def _timed(work: Callable[[Path], None], folder: Path) -> tuple[float, float]:
    start = time.process_time()
    work(folder)
    seconds = time.process_time() - start
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _fresh(work: Callable[[Path], None], folder: Path) -> tuple[float, float]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_timed, work, folder).result()
