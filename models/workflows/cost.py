"""What one answer costs, from the surrogate and from the solver that it falls back on."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from data_gen.hardware import hardware
from models.inference.solving import solve_batch
from models.trust.guard import Guard

SECONDS = 0.2


def measure_cost(bundle: Bundle, guard: Guard, sample: Batch) -> dict[str, Any]:
    """Seconds for this one sample at the default number of steps, its bound included."""
    batch, device = Batch(sample.inputs, bundle.signature.default_steps), guard.engine.device
    equation = bundle.equation
    return {
        "surrogate_seconds": _seconds(lambda: guard.judge(batch, guard.run(batch)), warm=2),
        "solver_seconds": equation and _seconds(lambda: solve_batch(equation, batch, device)),
        "hardware": hardware(device),
    }


def _seconds(call: Callable[[], object], warm: int = 0) -> float:
    for _ in range(warm):
        call()
    times: list[float] = []
    while sum(times) < SECONDS and len(times) < 25:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(f"{np.median(times):.3g}")
