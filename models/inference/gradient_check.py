"""Measures a surrogate's derivatives against those of its solver."""

import numpy as np
import torch

from data_gen.arrays import join
from data_gen.datasets.dataset import Dataset, Subset
from data_gen.equations.base import Equation
from data_gen.errors import FieldcastError
from data_gen.signature import Array, Arrays, Signature
from data_gen.validation import Batch, during
from models.bundles.gradients import Agreement, GradientQuality
from models.inference.derivatives import Solver, differentiate, differentiate_solver
from models.inference.solving import forecast
from models.surrogates.base import Surrogate

SAMPLES = 4
MEMORY = 2**30
MAX_SOLVER_SECONDS = 2.0
"""For the solves alone. Their derivatives take about ten times as long."""
BEST_ANSWER = 0.01
"""Any tolerance asks the solver for the answer that a fallback gets."""


def gradient_quality(
    surrogate: Surrogate,
    equation: Equation | None,
    held_out: Dataset,
    device: str | torch.device = "cpu",
) -> GradientQuality | None:
    """None where nothing can tell: there is no solver to differentiate, or it costs too much.

    Differences between a dataset's samples are too large to stand in for derivatives.
    """
    if equation is None or not equation.differentiable_inputs or len(held_out) < 2:
        return None
    signature = surrogate.signature
    batch = _spread_samples(signature, held_out)
    names = set(equation.differentiable_inputs) - {v.name for v in signature.inputs if v.domain}
    tangents = _differences({name: x for name, x in batch.inputs.items() if name in names})
    solver = Solver(equation, device, BEST_ANSWER)
    try:
        if not tangents or sum(forecast(equation, batch).seconds) > MAX_SOLVER_SECONDS:
            return None
        # With this change as the cotangent, the gradient is that of the misfit to a nearby target.
        change = join(differentiate_solver(solver, batch, MEMORY, tangents=tangents))
        change = {v.name: change[v.name] for v in signature.outputs}
        gradient = join(differentiate_solver(solver, batch, MEMORY, change, wanted=tangents))
        own_change = join(differentiate(surrogate, batch, MEMORY, tangents=tangents))
        own_gradient = join(differentiate(surrogate, batch, MEMORY, change, wanted=tangents))
    except FieldcastError:
        return None
    outputs = _agreements(own_change, change).values()
    if not outputs:
        return None
    worst = max(outputs, key=lambda agreement: agreement.relative_error)
    inputs = _agreements(own_gradient, gradient)
    return GradientQuality(samples=len(batch), directional=worst, gradient=inputs)


def _spread_samples(signature: Signature, data: Dataset) -> Batch:
    """From across the set, as neighbours may be windows of one run."""
    indices = np.unique(np.linspace(0, len(data) - 1, SAMPLES).astype(int))
    arrays = join(Subset(data, indices).chunks())
    inputs = {variable.name: arrays[variable.name] for variable in signature.inputs}
    return Batch(during(signature, inputs, 0, 1), 1 if signature.stepping else None)


def _differences(inputs: Arrays) -> Arrays:
    """From each sample to another, for the inputs that vary."""
    steps = {name: np.nan_to_num(np.roll(x, 1, 0) - x) for name, x in inputs.items()}
    return {name: step for name, step in steps.items() if step.any()}


def _agreements(found: Arrays, truth: Arrays) -> dict[str, Agreement]:
    return {name: _agreement(found[name], value) for name, value in truth.items() if value.any()}


def _agreement(found: Array, truth: Array) -> Agreement:
    found, truth = (array.ravel().astype(np.float64) for array in (found, truth))
    size = np.linalg.norm(truth)
    return Agreement(
        relative_error=float(np.linalg.norm(found - truth) / size),
        cosine=float(found @ truth / (size * np.linalg.norm(found))) if found.any() else 0.0,
    )
