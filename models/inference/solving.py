"""The classical solver's answers, in the form of a prediction."""

import math
import os
from collections.abc import Mapping

import numpy as np
import torch

from data_gen.arrays import finite_samples
from data_gen.equations.base import Equation, Forecast, Solution
from data_gen.equations.registry import FILES_VARIABLE
from data_gen.errors import FieldcastError, SolverError
from data_gen.numerics.batching import batch_size
from data_gen.numerics.interruption import allow_interruption
from data_gen.signature import Array, Arrays
from data_gen.tensors import Tensors, to_arrays, to_tensors
from data_gen.validation import Batch
from models.bundles.bundle import Bundle
from models.inference.prediction import Prediction
from models.training.metrics import ErrorMeasure

SMALL_BATCH = 32


def solve_batch(
    equation: Equation,
    batch: Batch,
    device: str | torch.device = "cpu",
    tolerance: float | None = None,
    measure: ErrorMeasure | None = None,
) -> Prediction:
    """Solve every sample. One whose solve fails is refused, with the cause; the rest are kept.

    Each answer has its own bound, which may be over `tolerance`: that only tells the solver how
    hard to try. The bound is in a model's `measure`, if one is given. Optional inputs that the
    batch lacks take the equation's defaults. An interruption's `Stopped` ends the whole call.
    """
    first = equation.with_defaults(to_tensors(batch[:1].inputs), batch.steps)
    shapes = equation.signature.output_shapes(first, batch.steps)
    answer = Prediction.refusals(shapes, [""] * len(batch))
    for variable in equation.signature.outputs:
        values = answer.outputs[variable.name]
        answer.outputs[variable.name] = values.astype(variable.float_type, copy=False)

    def attempt(start: int, stop: int) -> None:
        allow_interruption()
        try:
            outputs, bounds, failures = _solve(equation, batch[start:stop], device, tolerance)
        except FieldcastError as error:
            if stop - start == 1:
                answer.reasons[start] = str(error)
                return
            # Halving would run a failing sample to its cap many times; singles lose all batching.
            size = math.isqrt(stop - start) if stop - start > SMALL_BATCH else 1
            for first in range(start, stop, size):
                attempt(first, min(first + size, stop))
            return
        for name, value in answer.outputs.items():
            value[start:stop] = outputs[name]
        answer.source[start:stop] = "solver"
        answer.error_bound[start:stop] = (
            _in_measure(bounds, outputs, measure) if measure else bounds
        )
        for index, reason in failures.items():
            answer.source[start + index], answer.reasons[start + index] = "refused", reason

    for samples in _pieces(batch, torch.device(device)):
        attempt(samples.start, samples.stop)
    return answer


def forecast(equation: Equation, batch: Batch) -> Forecast:
    """Which samples `solve_batch` can only refuse, and roughly how long the others take."""
    whole = Forecast([], [])
    for samples in _pieces(batch, torch.device("cpu")):
        allow_interruption()
        inputs = equation.with_defaults(to_tensors(batch[samples].inputs), batch.steps)
        refusals, seconds = equation.forecast(inputs, batch.steps)
        whole.refusals.extend(refusals)
        whole.seconds.extend(seconds)
    return whole


def missing_solver(bundle: Bundle) -> str:
    """Why a model has no solver, where its user has reason to expect one; or else empty."""
    if bundle.equation is not None:
        return ""
    if named := bundle.manifest.equation:
        cause = f"its equation, {named.name}, is not installed"
        return f"The model has no solver, as {cause}. Name its file in {FILES_VARIABLE}."
    if os.environ.get(FILES_VARIABLE, "").strip():
        return (
            f"{FILES_VARIABLE} is set, but the model has no solver, as its data names no equation"
            " that was installed then. Give it one with --solver."
        )
    return ""


def solve_tensors(
    equation: Equation, inputs: Tensors, steps: int | None, tolerance: float | None
) -> Solution:
    try:
        return equation.bounded_solve(equation.with_defaults(inputs, steps), steps, tolerance)
    except (ArithmeticError, np.linalg.LinAlgError, torch.linalg.LinAlgError) as error:
        # A user's own solver may fail on odd input in its libraries' terms.
        raise SolverError(f"{equation.name}: {type(error).__name__}.") from error


def _pieces(batch: Batch, device: torch.device) -> list[slice]:
    """Small enough that the work which a solver does on a whole piece at once is brief."""
    size = 4 * batch_size(max(value[:1].size for value in batch.inputs.values()), device)
    return [slice(start, min(start + size, len(batch))) for start in range(0, len(batch), size)]


def _in_measure(bounds: Array, outputs: Arrays, measure: ErrorMeasure) -> Array:
    """The same miss is a larger share of an output's variation about an offset than of its norm."""
    if not any(measure.scale(name).offset for name in outputs):
        return bounds
    doubled = {name: 2 * value for name, value in outputs.items()}
    return bounds * np.maximum(measure.errors(doubled, outputs), 1)


def _solve(
    equation: Equation, batch: Batch, device: str | torch.device, tolerance: float | None
) -> tuple[Arrays, Array, Mapping[int, str]]:
    with torch.no_grad():
        solved = solve_tensors(equation, to_tensors(batch.inputs, device), batch.steps, tolerance)
    precise = {v.name for v in equation.signature.outputs if v.dtype == "float64"}
    outputs = to_arrays({n: x if n in precise else x.float() for n, x in solved.outputs.items()})
    finite = finite_samples(outputs, equation.signature.with_gaps)
    if not np.delete(finite, list(solved.failures)).all():
        raise SolverError(f"{equation.name}: the solution is not finite.")
    return outputs, solved.error_bound.cpu().numpy(), solved.failures
