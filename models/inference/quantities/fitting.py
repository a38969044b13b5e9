"""Calibrates a model's levels on the samples that calibrated its bound."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from data_gen.datasets.dataset import Dataset, Subset
from data_gen.signature import Array, Arrays
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.bundles.calibration import Calibration
from models.engine import Engine
from models.inference.quantities.levels import GROUP, MAX_SAMPLES, fit_levels
from models.inference.run import Run
from models.surrogates.base import Surrogate
from models.trust.guard import load_guard


def with_levels(
    bundle: Bundle, held_out: Sequence[tuple[Surrogate, Dataset]], device: str | torch.device
) -> Bundle:
    """For a calibrated bundle. Each dataset comes with a surrogate that did not train on it."""
    signature, calibration = (
        bundle.signature,
        bundle.manifest.calibration and Calibration.model_validate(bundle.manifest.calibration),
    )
    assert calibration is not None
    stride = -(-sum(len(data) for _, data in held_out) // MAX_SAMPLES)
    parts = [(model, Subset(data, np.arange(0, len(data), stride))) for model, data in held_out]

    def answers() -> Iterator[tuple[Arrays, Arrays, Array]]:
        for surrogate, data in parts:
            engine = Engine(surrogate, device, bundle.manifest.precision)
            guard = load_guard(bundle, engine)
            for chunk in data.chunks():
                inputs = {variable.name: chunk[variable.name] for variable in signature.inputs}
                run = Run(engine, guard, Batch(inputs, signature.steps_of(chunk)))
                run.advance()
                outputs = {v.name: run.results[v.name] for v in signature.outputs}
                yield outputs, chunk, run.verdict().bounds

    count = sum(len(data) for _, data in parts)
    levels = fit_levels(signature, calibration.measure, answers(), count)
    return replace(bundle, groups=bundle.groups | {GROUP: levels})
