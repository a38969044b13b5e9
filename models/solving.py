"""The classical solver's answers, in the form of a prediction."""

import numpy as np
import torch

from data_gen.equations.base import Equation
from data_gen.errors import FieldcastError, SolverError
from data_gen.signature import Arrays
from data_gen.tensors import to_arrays, to_tensors
from data_gen.validation import Batch
from models.prediction import Prediction, finite_samples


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

    def attempt(samples: slice) -> str:
        """Fill in these samples, or say why not."""
        try:
            outputs = _solve(equation, Batch(inputs, batch.steps)[samples], device)
        except FieldcastError as error:
            return str(error)
        except (ArithmeticError, np.linalg.LinAlgError, torch.linalg.LinAlgError) as error:
            # A user's own solver may fail on odd input in its libraries' terms.
            return f"{equation.name}: {type(error).__name__}."
        for name, value in answer.outputs.items():
            value[samples] = outputs[name]
        answer.source[samples] = "solver"
        answer.error_bound[samples] = np.nan if equation.accuracy is None else equation.accuracy
        return ""

    if count == 1 or attempt(slice(None)):
        answer.reasons[:] = [attempt(slice(index, index + 1)) for index in range(count)]
    return answer


def _solve(equation: Equation, batch: Batch, device: str | torch.device) -> Arrays:
    with torch.no_grad():
        solved = equation.solve(to_tensors(batch.inputs, device), batch.steps)
    outputs = to_arrays({name: value.float() for name, value in solved.items()})
    if not finite_samples(outputs).all():
        raise SolverError(f"{equation.name}: the solution is not finite.")
    return outputs
