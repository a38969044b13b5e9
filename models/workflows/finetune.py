"""Phase 2 of Hyper-LR-PINN: specialise a trained model to one value of its parameters."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from data_gen.errors import InputError, TrainingError
from data_gen.tensors import to_arrays, to_tensors
from models.architectures.pinn.hyper_lr import HyperLRPINN, LowRankNetwork, TunedNetwork
from models.bundles.bundle import Bundle
from models.bundles.manifest import Training
from models.surrogates.points import PointSurrogate
from models.training.metrics import relative_errors
from models.training.stage import Task
from models.training.trainer import Budget
from models.workflows.defaults import from_equation
from models.workflows.fit import FitSpec
from models.workflows.recipes.base import Split, solved
from models.workflows.train import ModelSpec

TRAINING = {"batch": 1, "points": 1024, "learning_rate": 3e-4}


def specialise(
    parent: Bundle, values: Mapping[str, Any], budget: Budget, device: torch.device
) -> FitSpec:
    """A spec that starts from exactly the parent's answer at these values."""
    architecture, source = parent.architecture, parent.surrogate
    if not isinstance(architecture, HyperLRPINN) or architecture.ranks is not None:
        got = "a fine-tuned model" if isinstance(architecture, HyperLRPINN) else architecture.name
        raise InputError("model", got, "a hyper-lr-pinn that covers a range")
    assert isinstance(source, PointSurrogate) and isinstance(source.network, LowRankNetwork)
    equation = source.equation.replace(**values)
    _check_values(source, equation.ranges, architecture.margin)
    with torch.no_grad():
        scaled = source.scale(to_tensors(equation.samples(0, [0])))
        ranks = tuple(source.network.ranks(scaled)[0].tolist())
    if not all(ranks):
        raise TrainingError("A layer has rank 0 at these values, so there is nothing to tune.")
    tuned = architecture.replace(ranks=ranks, **TRAINING)
    surrogate = tuned.build(equation.signature, equation)
    assert isinstance(surrogate.network, TunedNetwork)
    surrogate.ansatz.load_state_dict(source.ansatz.state_dict())
    surrogate.network.inherit(source.network, scaled)
    return FitSpec(tuned, Task(device, equation), budget, surrogate=surrogate)


def _check_values(
    parent: PointSurrogate, wanted: dict[str, tuple[float, float]], margin: float
) -> None:
    """Phase 2 keeps phase 1's bases, which cannot express solutions that it never saw."""
    reach = torch.tensor([[-1 - margin], [1 + margin]])
    seen = parent.scale.invert(reach)
    for name, (value, high) in wanted.items():
        if value != high:
            got = f"the range {value:g} to {high:g}"
            raise InputError(name, got, "one value", f"Give it as --set {name}=VALUE.")
        if not math.isclose(value, np.clip(value, *seen[name].tolist()), rel_tol=1e-6):
            trained = "{:g} to {:g}".format(*parent.equation.ranges[name])
            remedy = f"For another range, run `fieldcast train {parent.equation.name}`."
            raise InputError(name, f"{value:g}", f"a value in the trained range, {trained}", remedy)


def from_parent(
    parent: Bundle, values: Mapping[str, Any], budget: Budget, device: torch.device
) -> ModelSpec:
    """The equation's solver serves only to compare the result with the parent, and to calibrate."""
    spec = from_equation(specialise(parent, values, budget, device))
    return replace(spec, review=partial(_if_better, parent))


def _if_better(parent: Bundle, bundle: Bundle) -> Bundle:
    equation = bundle.equation
    assert equation is not None
    truth = solved(equation, Split.TEST, 1, torch.device("cpu"))
    before, after = (
        float(relative_errors(to_arrays(model.surrogate(to_tensors(truth))), truth)[0])
        for model in (parent, bundle)
    )
    if not after < before:
        raise TrainingError(
            f"Fine-tuning did not help: the error went from {before:.3g} to {after:.3g}."
            " Raise --steps, or keep using the model as it is."
        )
    where = ", ".join(f"{name} = {low:g}" for name, (low, _) in bundle.manifest.ranges.items())
    record = Training(parent=parent.version, error_before=before, error_after=after)
    manifest = bundle.manifest.replace(
        description=f"{equation.name}, fine-tuned for {where or 'its one solution'}.",
        training=bundle.manifest.training | record,
    )
    return replace(bundle, manifest=manifest)
