"""Measures a surrogate's error on data with known answers."""

from collections.abc import Callable

import numpy as np

from data_gen.dataset import Dataset
from data_gen.signature import Array, Arrays
from models.engine import Engine
from models.metrics import relative_errors


def evaluate(engine: Engine, data: Dataset, report: Callable[[float], None] | None = None) -> Array:
    """Each sample's relative error, with no fallback to a solver. Rollouts run the data's length."""
    errors: list[float] = []
    for chunk in data.chunks():
        errors.extend(relative_errors(predict_chunk(engine, data, chunk), chunk))
        if report:
            report(len(errors) / len(data))
    return np.array(errors)


def predict_chunk(engine: Engine, data: Dataset, chunk: Arrays) -> Arrays:
    inputs = {v.name: chunk[v.name] for v in engine.surrogate.signature.inputs}
    return engine.predict(inputs, data.signature.default_steps)
