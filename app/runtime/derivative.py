"""One request's derivative, whose samples the surrogate and the solver may share."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from app.runtime.devices import NODE_BYTES
from app.runtime.extents import measure
from app.runtime.served import PASS_SECONDS, Served
from data_gen.arrays import join, overwritten
from data_gen.numerics.interruption import supervised
from data_gen.signature import Array, Arrays
from data_gen.validation import Batch
from models.inference.derivatives import (
    PIECE_BYTES,
    Solver,
    differentiate,
    differentiate_solver,
    varied,
)
from models.inference.predictor import Policy, Prediction

TAPE_BYTES = 8 * NODE_BYTES
"""Memory allowed for each node and step of a tape."""
BRIEF_SECONDS = 2 * PASS_SECONDS
BRIEF_KINDS = 8


@dataclass(frozen=True)
class Derivative:
    model: Served
    batch: Batch
    policy: Policy
    wanted: Collection[str]
    directions: Mapping[str, Arrays]
    memory: int
    """The most that one sample's tape may take."""

    @property
    def memory_needed(self) -> int:
        extent = measure(self.model.signature, self.batch)
        tape = TAPE_BYTES * max(extent.nodes * extent.steps, extent.outputs)
        return min(self.memory, max(tape, PIECE_BYTES * (len(self.batch) > 1)))

    @property
    def brief(self) -> bool:
        """Whether the last of its kind was. An optimiser asks for thousands of a few kinds."""
        return self._kind in self.model.brief_derivatives

    def of_surrogate(self) -> tuple[Arrays, Prediction]:
        """For all samples, with the selected estimate that the same forward pass gives."""
        began, kind = time.perf_counter(), self._kind
        others = tuple(each for each in self.model.brief_derivatives if each != kind)
        self.model.brief_derivatives = others
        surrogate = self.model.differentiable(order=len(self.directions))
        predictor, estimates = self.model.predictor, list[Prediction]()

        def judge(piece: Batch, outputs: Arrays) -> Array:
            with supervised(lambda: None):  # It holds the engine, so it must not pause.
                estimate = predictor.judged(piece, outputs)
            estimates.append(predictor.select(piece, estimate, self.policy))
            return ~predictor.doubted(estimates[-1], self.policy)

        products = partial(differentiate, surrogate, judge=judge)
        result = self._of(products, self.batch, self.directions)
        if time.perf_counter() - began <= BRIEF_SECONDS:
            self.model.brief_derivatives = (kind, *others)[:BRIEF_KINDS]
        return result, Prediction.joined(estimates)

    def of_solver(self, samples: Array) -> Arrays:
        predictor = self.model.predictor
        assert predictor.equation is not None
        tolerance = predictor.acceptance(self.policy).tolerance
        solver = Solver(predictor.equation, predictor.engine.device, tolerance)
        directions = {
            kind: {name: value[samples] for name, value in arrays.items()}
            for kind, arrays in self.directions.items()
        }
        return self._of(partial(differentiate_solver, solver), self.batch[samples], directions)

    @property
    def _kind(self) -> object:
        extent = measure(self.model.signature, self.batch)
        inputs = varied(self.wanted, **self.directions)
        return extent, len(self.batch), set(self.directions), inputs, self.policy.selection

    def _of(
        self,
        products: Callable[..., Iterable[Arrays]],
        batch: Batch,
        directions: Mapping[str, Arrays],
    ) -> Arrays:
        pieces = products(
            batch, self.memory, selection=self.policy.selection, wanted=self.wanted, **directions
        )
        return join({name: piece[name] for name in self.wanted} for piece in pieces)


def replaced(of_surrogate: Arrays, solved: Array, of_solver: Arrays) -> Arrays:
    return {name: overwritten(x, solved, of_solver[name]) for name, x in of_surrogate.items()}
