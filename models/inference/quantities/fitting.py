"""Calibrates a model's levels on the samples that calibrated its bound."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from data_gen.datasets.dataset import Dataset
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.engine import Engine
from models.inference.quantities.levels import GROUP, MAX_SAMPLES, fit_levels
from models.surrogates.base import Surrogate
from models.trust.guards import load_guard
from models.trust.trials import Trials


def with_levels(
    bundle: Bundle, held_out: Sequence[tuple[Surrogate, Dataset]], device: str | torch.device
) -> Bundle:
    """For a calibrated bundle. Each dataset comes with a surrogate that did not train on it."""
    precision = bundle.manifest.precision
    trials = Trials(
        [(Engine(model, device, precision), data) for model, data in held_out], MAX_SAMPLES
    )
    guard = load_guard(bundle, trials.parts[0][0])
    answers = (
        (results, batch.inputs | truth, guard.judge(batch, results).bounds)
        for batch, truth, results in trials.predictions(
            guard.observer(Batch(next(trials.chunks())))
        )
    )
    levels = fit_levels(bundle.signature, guard.measure, answers, len(trials))
    return replace(bundle, groups=bundle.groups | {GROUP: levels})
