"""Runs benchmarks, each in a process of its own that is stopped if it overruns."""

import contextlib
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path

import psutil

from benchmarks import catalogue, page, summary

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Kind(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


def run(
    benchmark: catalogue.Benchmark, kind: str, scale: float, results: Path, limit: float = math.inf
) -> bool:
    """Whether it reached its end, within `limit` seconds at most."""
    name, seconds = benchmark.name, scale * benchmark.seconds[kind]
    command = f"python -m benchmarks {name}" + f" --device {kind}" * (kind != "cpu")
    command += f" --scale {scale:g}" * (scale != 1)
    print(f"== {command}", flush=True)
    with tempfile.TemporaryDirectory(prefix="fieldcast-benchmark-") as scratch:
        worker = ["benchmarks.worker", name, kind, str(seconds), scratch, str(results.resolve())]
        settings = ONE_THREAD if benchmark.one_core and kind == Kind.cpu else {}
        return run_module(name, [*worker, command], min(limit, 3 * seconds + 60), settings)


def run_module(
    name: str, arguments: Sequence[str], limit: float, settings: Mapping[str, str] | None = None
) -> bool:
    """Whether `python -m` with these arguments succeeded within `limit` seconds."""
    began = time.monotonic()
    command, environment = [sys.executable, "-m", *arguments], {**os.environ, **(settings or {})}
    with subprocess.Popen(command, cwd=catalogue.HERE.parent, env=environment) as process:
        try:
            process.wait(limit)
        except subprocess.TimeoutExpired:
            print(f"{name} ran out of time, and was stopped.", flush=True)
            _stop(psutil.Process(process.pid))
        ended_well = process.returncode == 0
    print(f"== {name} took {time.monotonic() - began:.0f} s", flush=True)
    return ended_well


def write_pages(results: Path, docs: Path | None = None) -> None:
    # Results kept elsewhere are a trial, and stay out of the project's own pages.
    own = results.resolve() == catalogue.RESULTS.resolve()
    page.write(results, docs or (page.PAGE if own else results / page.PAGE.name))
    if own and docs is None:
        for path, text in summary.pages(results).items():
            path.write_text(text, encoding="utf-8")


def _stop(worker: psutil.Process) -> None:
    """With the servers that it started."""
    for process in [*worker.children(recursive=True), worker]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
