"""Files and jobs

Fields of 64² in an HDF5 file, through the model of the first table. The target is 85% of the
engine's rate on two cores. On a GPU the limit should be reading and writing, which the last row
does alone, with h5py. Each row is one run.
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
from typer.testing import CliRunner

from app.cli.main import cli
from benchmarks.harness import Row, Run, seconds_of
from benchmarks.peer import peer_bundle
from benchmarks.startup import FIELDCAST
from benchmarks.traffic import running_server
from data_gen.signature import Array
from models.bundle import Bundle
from models.engine import Engine

SECONDS = {"cpu": 70, "cuda": 25}
FIELDS = 10_000


def measure(run: Run) -> Iterator[Row]:
    count = round(FIELDS * min(1, run.seconds / SECONDS[run.device.type]))
    x = np.random.default_rng(0).standard_normal((count, 64, 64), np.float32)
    model, output = peer_bundle(run.folder), run.folder / "answers.h5"
    small, source = (_saved(run.folder / f"{len(part)}.h5", part) for part in (x[:64], x))
    engine = Engine(Bundle.load(model).surrogate, run.device)
    expected = engine.predict({"x": x[-min(count, 1024) :]})["y"][-1]
    best = seconds_of(partial(engine.predict, {"x": x}), run.device)

    def row(name: str, seconds: float) -> Row:
        share = {"Share of the engine's rate": f"{best / seconds:,.0%}"}
        return {
            "Path": name,
            "Fields": count,
            "Seconds": seconds,
            "Fields/s": count / seconds,
            **share,
        }

    def through(name: str, path: Callable[[Path], object], warm: bool = True) -> Row:
        if warm:
            path(small)
        output.unlink(missing_ok=True)
        seconds = seconds_of(partial(path, source), run.device)
        with h5py.File(output) as file:
            if not np.linalg.norm(file["y"][-1] - expected) < 1e-5 * np.linalg.norm(expected):
                raise AssertionError(f"{name} gave another answer than the engine")
        output.unlink()
        return row(name, seconds)

    def arguments(path: Path) -> list[str]:
        return ["predict", str(model), str(path), f"--output={output}", f"--device={run.device}"]

    def in_process(path: Path) -> None:
        CliRunner().invoke(cli, arguments(path), catch_exceptions=False)

    def as_process(path: Path) -> None:
        subprocess.run([*FIELDCAST, *arguments(path)], check=True, capture_output=True)

    yield row("`Engine.predict`, in memory", best)
    yield through("`fieldcast predict`, once torch is imported", in_process)
    yield through("`fieldcast predict`, from start to exit", as_process, warm=False)
    options = f"--models={model.parent}", f"--device={run.device}", "--no-shipped"
    with running_server(run.folder, *options) as server:
        yield through("A job, from upload to download", partial(_job, server.url, output))
    yield row("Reading and writing alone", seconds_of(partial(_copy, source, output), run.device))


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
    began = time.perf_counter()
    while job["status"] in ("queued", "running"):
        time.sleep(0.02 + (time.perf_counter() - began) / 100)
        with send(f"{url}/v1/jobs/{job['id']}") as reply:
            job = json.load(reply)
    with send(f"{url}/v1/jobs/{job['id']}/result") as reply, output.open("wb") as file:
        shutil.copyfileobj(reply, file, 2**20)
