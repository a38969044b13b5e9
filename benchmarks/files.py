"""Files and jobs

Fields of 64² in an HDF5 file, through the model of the first table. On a GPU the limit should be
reading and writing, which the last row does alone, with h5py and one fsync. The row above it is all
of `predict` but the model, which is replaced by a copy. The paths take turns for five rounds.
"""

import json
import os
import shutil
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
from typer.testing import CliRunner

from app.cli.main import cli
from benchmarks.harness import Row, Run, seconds_of
from benchmarks.peer import peer_bundle
from benchmarks.startup import FIELDCAST
from benchmarks.traffic import running_server
from data_gen.signature import Array
from models.bundles.bundle import Bundle
from models.engine import Engine

SECONDS = {"cpu": 360, "cuda": 70}
FIELDS = 10_000
ROUNDS = 5
ENGINE = "`Engine.predict`, in memory"


def measure(run: Run) -> Iterator[Row]:
    count = round(FIELDS * min(1, run.seconds / SECONDS[run.device.type]))
    x = np.random.default_rng(0).standard_normal((count, 64, 64), np.float32)
    model, output = peer_bundle(run.folder), run.folder / "answers.h5"
    source = _saved(run.folder / "fields.h5", x)
    engine = Engine(Bundle.load(model).surrogate, run.device)
    expected = engine.predict({"x": x[-min(count, 1024) :]})["y"][-1]
    arguments = ["predict", str(model), str(source), f"--output={output}", f"--device={run.device}"]
    in_process = partial(CliRunner().invoke, cli, arguments, catch_exceptions=False)

    def without_model() -> None:
        with mock.patch.object(Engine, "predict", lambda _, given, *__: {"y": given["x"].copy()}):
            in_process()

    options = f"--models={model.parent}", f"--device={run.device}", "--no-shipped"
    with running_server(run.folder, *options) as server:
        answering: dict[str, Callable[[], object]] = {
            "`fieldcast predict`, once torch is imported": in_process,
            "`fieldcast predict`, from start to exit": partial(
                subprocess.run, [*FIELDCAST, *arguments], check=True, capture_output=True
            ),
            "A job, from upload to download": partial(_job, server.url, output, source),
        }
        paths = {
            ENGINE: partial(engine.predict, {"x": x}),
            **answering,
            "`fieldcast predict` without the model": without_model,
            "Reading and writing alone": partial(_copy, source, output),
        }
        times: dict[str, list[float]] = {name: [] for name in paths}
        for name, path in ROUNDS * list(paths.items()):
            output.unlink(missing_ok=True)
            times[name].append(seconds_of(path, run.device))
            if name in answering and not _ends_with(output, expected):
                raise AssertionError(f"{name} gave another answer than the engine")
    for name, runs in times.items():
        seconds = statistics.median(runs)
        yield {
            "Path": name,
            "Fields": count,
            "Seconds": seconds,
            "Fields/s": count / seconds,
            "Share of the engine's rate": f"{statistics.median(times[ENGINE]) / seconds:,.0%}",
        }


def _ends_with(output: Path, expected: Array) -> bool:
    with h5py.File(output) as file:
        return bool(np.linalg.norm(file["y"][-1] - expected) < 1e-5 * np.linalg.norm(expected))


def _saved(path: Path, x: Array) -> Path:
    with h5py.File(path, "w") as file:
        file["x"] = x
        file.flush()
        os.fsync(file.id.get_vfd_handle())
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
