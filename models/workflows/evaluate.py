"""Measures a surrogate's error on data with known answers."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from data_gen.datasets.dataset import Dataset
from data_gen.signature import Array, Arrays
from models.engine import Engine
from models.training.metrics import relative_errors


def evaluate(engine: Engine, data: Dataset, report: Callable[[float], None] | None = None) -> Array:
    """Each sample's relative error, with no fallback. Rollouts run for the data's length."""
    errors: list[float] = []
    for chunk in data.chunks():
        errors.extend(relative_errors(_predict(engine, data, chunk), chunk))
        if report:
            report(len(errors) / len(data))
    return np.array(errors)


def draw_errors(engine: Engine, data: Dataset, index: int, path: Path) -> None:
    """Draw one sample's truth, prediction and error."""
    from models.workflows.plots import draw_comparison  # matplotlib takes a second to import

    chunk = data.read(index, index + 1)
    truth = {name: value[0] for name, value in chunk.items()}
    prediction = {name: value[0] for name, value in _predict(engine, data, chunk).items()}
    draw_comparison(data.signature, truth, truth, prediction, path)


def _predict(engine: Engine, data: Dataset, chunk: Arrays) -> Arrays:
    inputs = {v.name: chunk[v.name] for v in engine.surrogate.signature.inputs}
    return engine.predict(inputs, data.signature.default_steps)
