"""A sensor network: Los Angeles

Speeds at 207 road sensors, every 5 minutes for a week, through `train` and `evaluate`. Models learn
from the first 80% of the rows, and forecast 12 rows from 12 in the rest. Errors are mean absolute
ones in miles an hour, 3 and 12 steps ahead. For the last two columns a random half of the readings
in each history is hidden, and all of the truth is still scored. The table is given a column of
times and no graph, except in the last row, which is the file as it is published. The default row
has no option but `--history` and `--horizon`. The named methods have a shorter training of equal
steps.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness import Row, Run
from benchmarks.series_runs import (
    PUBLIC,
    SEEDS,
    Trained,
    baseline,
    evaluated,
    method_of,
    over_seeds,
    trained,
)
from data_gen.signature import Array

SECONDS = {"cpu": 900}
ROWS, AHEAD, STEPS = 12, (3, 12), 360
MINUTES = 5.0


def measure(run: Run) -> Iterator[Row]:
    speeds = pd.read_csv(PUBLIC / "los_loop" / "los_speed.csv")
    times, split = MINUTES * np.arange(len(speeds)), int(0.8 * len(speeds))
    timed, bare = run.folder / "timed.csv", run.folder / "bare.csv"
    speeds[:split].to_csv(bare, index=False)
    speeds.set_index(pd.Index(times, name="time [min]"))[:split].to_csv(timed)
    tests = _tests(speeds.to_numpy("f4")[split:], times[split:], run.folder)
    short = "--steps", max(3, round(STEPS * run.seconds / SECONDS["cpu"]))

    def models(path: Path, method: str, seeds: tuple[int, ...], *budget: object) -> list[Trained]:
        flags = "--history", ROWS, "--horizon", ROWS, "--arch", method, *budget
        folders = (run.folder / f"{path.stem} {method} {seed}" for seed in seeds)
        return [trained(path, x, *flags, "--seed", s) for x, s in zip(folders, seeds, strict=True)]

    def row(chosen: list[Trained], method: str) -> Row:
        errors = [[evaluated(x, test)["mae_by_step"]["v"] for test in tests] for x in chosen]
        return method_of(chosen, method) | _columns(np.array(errors))

    default = models(timed, "auto", SEEDS[:1], *short * (run.seconds < SECONDS["cpu"]))
    yield row(default, "auto")
    for method in ("mtgnn", "stg-ncde", "gcde-gru"):
        yield row(models(timed, method, SEEDS, *short), method)
    simple = [evaluated(default[0], test)["baseline_mae_by_step"] for test in tests]
    errors = np.array([[each["the last value"]["v"] for each in simple]])
    yield baseline("the last value seen") | _columns(errors)
    yield row(models(bare, "mtgnn", SEEDS, *short), "mtgnn") | {"Method": "`mtgnn`, with no times"}


def _tests(speeds: Array, times: Array, folder: Path) -> list[Path]:
    """Every window of the last rows as a request with its truth: whole, and half hidden."""
    windows = sliding_window_view(speeds, 2 * ROWS, 0).swapaxes(1, 2)
    history, past = windows[:, :ROWS], sliding_window_view(times, 2 * ROWS)[:, :ROWS]
    hidden = np.random.default_rng(0).random(history.shape) < 0.5
    paths = [folder / "whole.npz", folder / "hidden.npz"]
    for path, given in zip(paths, (history, np.where(hidden, np.nan, history)), strict=True):
        np.savez(path, v_history=given, t_history=past, v=windows[:, ROWS:])
    return paths


def _columns(errors: Array) -> Row:
    """From [seed, whole or hidden, step]."""
    row: Row = {}
    for step in AHEAD:
        row |= over_seeds(f"MAE at {step}", errors[:, 0, step - 1].tolist())
    return row | {f"Half hidden, at {step}": errors[:, 1, step - 1].mean() for step in AHEAD}
