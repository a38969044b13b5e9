"""What a benchmark is given, and how it times things.

A benchmark is a module with a docstring (its heading and text in README.md), `SECONDS` (its time
budget by device type) and `measure(run)`, which yields the rows of its table. With
`ONE_CORE = True` it gets one thread on a CPU.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch

Row = dict[str, str | int | float | None]
"""Values by column heading. None is unmeasured."""

K = TypeVar("K")
TURN_SECONDS = 0.05
SHARED = Path(__file__).resolve().parents[2] / "shared"
"""Public data, which lies beside the checkout if at all."""


@dataclass(frozen=True)
class Run:
    device: torch.device
    seconds: float
    """The time budget for the whole benchmark."""
    folder: Path
    """Scratch space, removed afterwards."""


def seconds_of(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def median_seconds(
    sides: Mapping[K, Callable[[], object]], seconds: float, device: torch.device
) -> dict[K, float]:
    """Each side's median time per call. They are warmed, then take turns until time is up."""
    for work in sides.values():
        seconds_of(work, device)
    deadline = time.perf_counter() + seconds
    turn = min(TURN_SECONDS, seconds / (4 * len(sides)))
    times: dict[K, list[float]] = {name: [] for name in sides}
    while True:
        for name, work in sides.items():
            turn_ends = time.perf_counter() + turn
            times[name].append(seconds_of(work, device))
            while time.perf_counter() < turn_ends:
                times[name].append(seconds_of(work, device))
        if time.perf_counter() >= deadline:
            return {name: statistics.median(calls) for name, calls in times.items()}


def compile_in_parallel(builds: Iterable[Callable[[], object]], device: torch.device) -> None:
    """Fill Triton's cache on disk by building each engine in a process of its own.

    This forks, so it must come before the caller's first use of the GPU.
    """
    if device.type != "cuda":
        return

    def alone(build: Callable[[], object]) -> None:
        torch.set_num_threads(1)
        build()

    context = multiprocessing.get_context("fork")
    workers = [context.Process(target=alone, args=(build,)) for build in builds]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
