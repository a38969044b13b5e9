"""The user's solver as the equation of a model, so that it stands wherever a solver does."""

import math
from collections.abc import Mapping
from contextlib import closing
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import PrivateAttr

from data_gen.arrays import sample_count
from data_gen.choices import in_words
from data_gen.equations.base import Equation, Solution
from data_gen.errors import SolverError
from data_gen.own_solver.exchange import Exchange, as_argument
from data_gen.own_solver.processes import Pool, RunFailed, pool_of
from data_gen.own_solver.solver import OwnSolver
from data_gen.signature import Arrays, Signature
from data_gen.tensors import Tensors, to_arrays, to_tensors


class OwnEquation(Equation):
    """Its answers are the truth that the model learned, so they state no bound."""

    name: ClassVar[str] = "own-solver"
    cheap_samples: ClassVar[bool] = False

    _pool: Pool = PrivateAttr()
    _exchange: Exchange = PrivateAttr()

    @classmethod
    def of(
        cls, solver: OwnSolver, signature: Signature, trained_on: Mapping[str, Any]
    ) -> "OwnEquation":
        """Fails at once if the solver does not load, or does not take the model's inputs."""
        equation = cls()
        equation._pool = pool_of(solver)
        equation._exchange = Exchange(signature, trained_on, equation._pool.parameters)
        return equation

    @property
    def signature(self) -> Signature:
        return self._exchange.signature

    @property
    def at_once(self) -> int:
        return self._pool.solver.workers

    def sample(self, rng: np.random.Generator) -> Arrays:
        raise SolverError("A solver alone draws no inputs. Give --vary or --table.")

    def solve(self, inputs: Tensors, steps: int | None = None) -> Tensors:
        solution = self.bounded_solve(inputs, steps)
        for failure in solution.failures.values():
            raise SolverError(failure)
        return solution.outputs

    def bounded_solve(
        self, inputs: Tensors, steps: int | None = None, tolerance: float | None = None
    ) -> Solution:
        arrays, exchange, failures = to_arrays(inputs), self._exchange, {}
        count, shapes = sample_count(inputs), self.signature.output_shapes(arrays, steps)
        outputs = {
            v.name: np.full((count, *shapes[v.name]), np.nan, v.float_type)
            for v in self.signature.outputs
        }

        def run(index: int) -> Arrays:
            return {name: values[index, ...] for name, values in arrays.items()}

        runs = ((index, exchange.arguments(run(index), steps)) for index in range(count))
        with closing(self._pool.map(runs)) as results:
            for index, result in results:
                try:
                    if isinstance(result, RunFailed):
                        raise result
                    for name, values in exchange.outputs(result, run(index), steps).items():
                        outputs[name][index] = values
                except RunFailed as failure:
                    failures[index] = str(failure)
                    self._pool.report(described(in_words(self.signature, run(index))), failure)
        return Solution(to_tensors(outputs), torch.full((count,), math.nan), failures)


def described(run: Arrays, name: str = "The run") -> str:
    """By its numbers and words, with which the operator can try it again."""
    single = {key: as_argument(value) for key, value in run.items() if not value.ndim}
    given = [f"{key}={x}" if isinstance(x, str) else f"{key}={x:.7g}" for key, x in single.items()]
    return f"{name} with {', '.join(given[:12])}" if given else name
