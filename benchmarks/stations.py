"""Brittany's weather stations

Hourly air temperatures of January 2014 at 51 stations (Météo-France, from Girault's Molene data),
read from the published file of each station with its gaps. `fieldcast train --outputs t --horizon
6` has the first 80% of the hours, and `evaluate` forecasts from each later hour. Errors are mean
absolute errors six hours ahead, in kelvin. *Gain* is over the better of the two simple forecasts.
*Covered* is the share of all later readings within their intervals, and *Kept* that of the
forecasts within the default tolerance. The data is in `../shared`.
"""

import tarfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Row, Run
from benchmarks.series_runs import (
    PUBLIC,
    SEEDS,
    baseline,
    evaluated,
    method_of,
    over_seeds,
    trained,
)

SECONDS = {"cpu": 1800}
ARCHIVE = PUBLIC / "molene" / "RADOMEH.tar.gz"
FIRST_TESTED = "20140125190000"


def measure(run: Run) -> Iterator[Row]:
    if not ARCHIVE.exists():
        return
    early, flags = _earlier_hours(run.folder / "early"), ("--outputs", "t", "--horizon", 6)
    models = [trained(early, run.folder / str(seed), *flags, "--seed", seed) for seed in SEEDS]
    found = [evaluated(model, ARCHIVE) for model in models]
    simple = {name: errors["t"][-1] for name, errors in found[0]["baseline_mae_by_step"].items()}
    errors = [each["mae_by_step"]["t"][-1] for each in found]
    yield {
        **method_of(models, "auto"),
        **over_seeds("Error, K", errors),
        "Gain, %": 100 * (1 - float(np.mean(errors)) / min(simple.values())),
        **over_seeds("Covered, %", [100 * each["interval_coverage"]["t"] for each in found]),
        "Interval, ±K": float(np.mean([each["mean_band"]["t"] for each in found])),
        "Kept, %": 100 * float(np.mean([each["bound"]["kept"] for each in found])),
    }
    for name, error in simple.items():
        yield baseline(name) | {"Error, K": error}


def _earlier_hours(folder: Path) -> Path:
    """The stations' files as they were before the first hour that is tested."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder, filter="data")
    for path in folder.rglob("RADOMEH_*.txt"):
        header, *rows, end = path.read_text().splitlines()
        earlier = [row for row in rows if row.split(",")[1] < FIRST_TESTED]
        path.write_text("\n".join([header, *earlier, end]))
    return folder
