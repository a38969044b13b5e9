"""The classical solver's answers, in the form of a prediction."""

import math

import numpy as np
import torch

from data_gen.arrays import finite_samples
from data_gen.equations.base import Equation
from data_gen.errors import FieldcastError, SolverError
from data_gen.signature import Arrays
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch
from models.inference.prediction import Prediction

SMALL_BATCH = 32


def solve_batch(equation: Equation, batch: Batch, device: str | torch.device = "cpu") -> Prediction:
    """Solve every sample. One whose solve fails is refused, with the cause; the rest are kept.

    Optional inputs that the batch lacks take the equation's defaults.
    """
    count, signature = len(batch), equation.signature
    inputs = dict(batch.inputs)
    for variable in signature.inputs:
        if variable.name not in inputs:
            default = variable.default_value()
            inputs[variable.name] = np.broadcast_to(default, (count, *default.shape))
    answer = Prediction.refusals(signature.output_shapes(inputs, batch.steps), [""] * count)

    def attempt(start: int, stop: int) -> None:
        try:
            outputs = _solve(equation, Batch(inputs, batch.steps)[start:stop], device)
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
        answer.error_bound[start:stop] = np.nan if equation.accuracy is None else equation.accuracy

    attempt(0, count)
    return answer


def _solve(equation: Equation, batch: Batch, device: str | torch.device) -> Arrays:
    try:
        with torch.no_grad():
            solved = equation.solve(to_tensors(batch.inputs, device), batch.steps)
    except (ArithmeticError, np.linalg.LinAlgError, torch.linalg.LinAlgError) as error:
        # A user's own solver may fail on odd input in its libraries' terms.
        raise SolverError(f"{equation.name}: {type(error).__name__}.") from error
    outputs = to_arrays({name: value.float() for name, value in solved.items()})
    if not finite_samples(outputs).all():
        raise SolverError(f"{equation.name}: the solution is not finite.")
    return outputs
