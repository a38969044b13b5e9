"""What one answer costs, from the surrogate and from the solver that it falls back on."""

import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from data_gen.datasets.dataset import Dataset
from data_gen.hardware import hardware
from data_gen.validation import check_batch
from models.bundles.bundle import Bundle
from models.inference.predictor import Predictor
from models.inference.solving import solve_batch

SECONDS = 0.2


def with_cost(bundle: Bundle, data: Dataset, device: str | torch.device) -> Bundle:
    """Records the seconds for the first sample, its bound included."""
    predictor, equation, first = Predictor(bundle, device), bundle.equation, data.read(0, 1)
    batch = check_batch(bundle.signature, {v.name: first[v.name] for v in bundle.signature.inputs})
    place = predictor.engine.device
    cost = {
        "surrogate_seconds": _seconds(lambda: predictor.estimate(batch), warm=2),
        "solver_seconds": equation and _seconds(lambda: solve_batch(equation, batch, place)),
        "hardware": hardware(place),
    }
    calibration = (bundle.manifest.calibration or {}) | {"cost": cost}
    return replace(bundle, manifest=bundle.manifest.replace(calibration=calibration))


def _seconds(call: Callable[[], object], warm: int = 0) -> float:
    for _ in range(warm):
        call()
    times: list[float] = []
    while sum(times) < SECONDS and len(times) < 25:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(f"{np.median(times):.3g}")
