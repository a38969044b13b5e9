"""What one answer costs, from the surrogate and from the solver that it falls back on."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from data_gen.arrays import sample_count
from data_gen.datasets.dataset import Dataset
from data_gen.equations.base import Equation
from data_gen.errors import SolverError
from data_gen.hardware import hardware
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch, check_batch
from models.bundles.bundle import Bundle
from models.bundles.calibration import Cost
from models.engine import Engine
from models.inference.predictor import Predictor
from models.surrogates.base import Surrogate
from models.workflows.scores import predict_samples

SECONDS = 0.2
BATCH = 8
TURNS = 3


def with_cost(bundle: Bundle, data: Dataset, device: str | torch.device) -> Bundle:
    """Records the seconds for the first sample, its bound included."""
    predictor, equation, first = Predictor(bundle, device), bundle.equation, data.read(0, 1)
    batch = check_batch(bundle.signature, {v.name: first[v.name] for v in bundle.signature.inputs})
    place = predictor.engine.device
    cost = Cost(
        surrogate_seconds=_seconds(lambda: predictor.estimate(batch), warm=2),
        solver_seconds=_solver_seconds(equation, batch, place) if equation else None,
        hardware=hardware(place),
    )
    assert bundle.manifest.calibration is not None
    calibration = bundle.manifest.calibration.replace(cost=cost)
    return replace(bundle, manifest=bundle.manifest.replace(calibration=calibration))


def batch_seconds(
    surrogates: Sequence[Surrogate], data: Dataset, device: torch.device
) -> list[float]:
    """For each sample of a small batch, with no bound. They take turns, as timings drift."""
    samples = next(data.chunks(BATCH))
    calls = [partial(predict_samples, Engine(each, device), data, samples) for each in surrogates]
    turns = [[_seconds(call, warm=turn == 0) for call in calls] for turn in range(TURNS)]
    return (np.min(turns, 0) / sample_count(samples)).tolist()


def _solver_seconds(equation: Equation, batch: Batch, device: torch.device) -> float | None:
    """Of the solve alone. The further solves that bound its error would flatter the surrogate."""
    inputs = equation.with_defaults(to_tensors(batch.inputs, device), batch.steps)
    try:
        return _seconds(lambda: to_arrays(equation.solve(inputs, batch.steps)))
    except SolverError:
        return None


def _seconds(call: Callable[[], object], warm: int = 0) -> float:
    for _ in range(warm):
        call()
    times: list[float] = []
    while sum(times) < SECONDS and len(times) < 25:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return float(f"{np.median(times):.3g}")
