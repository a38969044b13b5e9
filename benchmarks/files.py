"""Files and jobs

10,000 fields of 64² in an HDF5 file, through the model of the first table. *Whole* is the command
from start to exit, or the job from upload to the end of the download. *Fixed* is the same for one
field, which for the command is mostly importing torch. The rate leaves that part out, and its
target is 85% of the engine's on two cores. On a GPU the limit should be reading and writing, which
the last row does alone, with h5py.
"""

import json
import shutil
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from benchmarks.harness import Row, Run, seconds_of
from benchmarks.peer import peer_bundle
from benchmarks.startup import FIELDCAST
from benchmarks.traffic import running_server
from data_gen.signature import Array
from models.bundle import Bundle
from models.engine import Engine

SECONDS = {"cpu": 60, "cuda": 25}
FIELDS = 10_000


def measure(run: Run) -> Iterator[Row]:
    count = round(FIELDS * min(1, run.seconds / SECONDS[run.device.type]))
    x = np.random.default_rng(0).standard_normal((count, 64, 64), np.float32)
    model, output = peer_bundle(run.folder), run.folder / "answers.h5"
    sources = [_saved(run.folder / f"{len(part)}.h5", part) for part in (x[:1], x)]
    engine = Engine(Bundle.load(model).surrogate, run.device)
    expected = engine.predict({"x": x[-min(count, 1024) :]})["y"][-1]
    best = seconds_of(partial(engine.predict, {"x": x}), run.device)

    def row(name: str, whole: float, fixed: float = 0.0) -> Row:
        return {
            "Path": name,
            "Fields": count,
            "Whole (s)": whole,
            "Fixed (s)": fixed,
            "Fields/s": count / (whole - fixed),
            "Share of the engine's rate": f"{best / (whole - fixed):.0%}",
        }

    def through(name: str, path: Callable[[Path], object]) -> Row:
        times = []
        for source in sources:
            output.unlink(missing_ok=True)
            times.append(seconds_of(partial(path, source), run.device))
        with h5py.File(output) as file:
            if not np.linalg.norm(file["y"][-1] - expected) < 1e-5 * np.linalg.norm(expected):
                raise AssertionError(f"{name} gave another answer than the engine")
        return row(name, times[1], times[0])

    yield row("`Engine.predict`, in memory", best)
    command = [*FIELDCAST, "predict", model, "-o", output, f"--device={run.device}"]
    yield through(
        "`fieldcast predict`",
        lambda source: subprocess.run([*command, source], check=True, stdout=subprocess.DEVNULL),
    )
    options = f"--models={model.parent}", f"--device={run.device}", "--no-shipped"
    with running_server(run.folder, *options) as server:
        _job(server.url, output, sources[0])
        yield through("A job", partial(_job, server.url, output))
    yield row("Reading and writing", seconds_of(partial(_copy, sources[1], output), run.device))


def _saved(path: Path, x: Array) -> Path:
    with h5py.File(path, "w") as file:
        file["x"] = x
    return path


def _copy(source: Path, target: Path) -> None:
    with h5py.File(source) as file:
        _saved(target, file["x"][:])


def _job(url: str, output: Path, source: Path) -> None:
    send = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    headers = {"Content-Type": "application/x-hdf5"}
    with send(
        urllib.request.Request(f"{url}/v1/jobs?model=peer", source.read_bytes(), headers)
    ) as reply:
        job = json.load(reply)
    while job["status"] in ("queued", "running"):
        time.sleep(0.05)
        with send(f"{url}/v1/jobs/{job['id']}") as reply:
            job = json.load(reply)
    with send(f"{url}/v1/jobs/{job['id']}/result") as reply, output.open("wb") as file:
        shutil.copyfileobj(reply, file, 2**20)
