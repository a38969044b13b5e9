"""The classical solver's share of a server: its threads, and each request's time on them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from app.errors import OutOfTime
from app.runtime.devices import NODE_BYTES
from app.runtime.extents import measure
from app.runtime.served import Served
from app.runtime.threads import Work, WorkThreads
from data_gen.equations.base import Equation
from data_gen.signature import Array, Signature
from data_gen.validation import Batch
from models.inference.predictor import Policy, Prediction
from models.inference.solving import forecast, solve_batch

SLICE_SECONDS = {"cpu": 0.25, "cuda": 4.0}
"""Slices grow until they take this long. On a GPU a batch costs about what one sample does."""
SLICE_SHARE, MOST_GROWTH = 1 / 16, 32
"""They also grow towards this share of the time that is left, as each has a fixed cost."""
FORECAST_MARGIN = 4
"""How many times faster than its forecast a solve may turn out to be."""
FORECAST_SAMPLES = 16


@dataclass(frozen=True)
class SolverQueue:
    """A `background` caller yields to all others, and has no cap on its time."""

    threads: WorkThreads
    codecs: WorkThreads
    device: torch.device
    seconds: float

    async def solve(self, equation: Equation, signature: Signature, batch: Batch) -> Prediction:
        if causes := await self.unsolvable(equation, batch):
            shapes = signature.output_shapes(batch.inputs, batch.steps)
            return await self.codecs.run(Prediction.refusals, shapes, causes)

        def solved(samples: slice) -> Prediction:
            return solve_batch(equation, batch[samples], self.device)

        every = np.ones(len(batch), bool)
        parts = await self._in_slices(solved, equation.at_once, signature, batch, every, False)
        if sum(map(len, parts)) < len(batch):
            raise OutOfTime(self.seconds)
        return await self.codecs.run(Prediction.joined, parts)

    async def settle(
        self, model: Served, batch: Batch, estimate: Prediction, policy: Policy, background: bool
    ) -> Prediction:
        """Solve the doubted samples, and refuse those that nothing solves in time."""

        def settle(policy: Policy, samples: slice) -> Prediction:
            return model.predictor.settle(batch[samples], estimate[samples], policy)

        equation = model.predictor.equation
        if policy.fallback != "solver" or equation is None:
            return await self.codecs.run(settle, policy, slice(None))
        solved, doubted = partial(settle, policy), model.predictor.doubted(estimate, policy)
        parts = await self._in_slices(
            solved, equation.at_once, model.signature, batch, doubted, background
        )
        if (done := sum(map(len, parts))) < len(batch):
            refusing = replace(policy, fallback="refuse")
            rest = await self.codecs.run(settle, refusing, slice(done, None))
            parts.append(with_notes(rest, [str(OutOfTime(self.seconds))] * len(rest)))
        return await self.codecs.run(Prediction.joined, parts)

    async def unsolvable(
        self, equation: Equation, batch: Batch, background: bool = False
    ) -> list[str]:
        """For a few rollouts of which the solver could answer none, why not for each."""
        if batch.steps is None or len(batch) > FORECAST_SAMPLES:
            return []
        # The times that are forecast are a CPU's.
        timed = self.device.type == "cpu" and not background
        longest = FORECAST_MARGIN * self.seconds if timed else math.inf

        def causes() -> list[str]:
            found = []
            for index in range(len(batch)):
                [refusal], [seconds] = forecast(equation, batch[index : index + 1])
                if not refusal and seconds <= longest:
                    return []
                found.append(refusal or str(OutOfTime(self.seconds)))
            return found

        with self._place(background):
            return await self.threads.run(causes, work=Work(background=background))

    async def _in_slices(
        self,
        solve: Callable[[slice], Prediction],
        count: int,
        signature: Signature,
        batch: Batch,
        costly: Array,
        background: bool,
    ) -> list[Prediction]:
        """Solve ever longer slices while the time lasts, so that little is lost if it runs out.

        The first has `count` costly samples, or all of them where there is no cap on the time.
        """
        count = len(batch) if background else count
        memory = measure(signature, batch).nodes * NODE_BYTES
        work = Work(math.inf if background else self.seconds, memory, background)
        pending = np.flatnonzero(costly)
        parts, done = [], 0
        with self._place(background), suppress(OutOfTime):
            while done < len(batch) and work.spent < work.allowance:
                pending = pending[count:]
                stop, before = int(pending[0]) if len(pending) else len(batch), work.spent
                parts.append(await self.threads.run(solve, slice(done, stop), work=work))
                done = stop
                seconds, left = work.spent - before, work.allowance - work.spent
                affordable = min(MOST_GROWTH, SLICE_SHARE * left / max(seconds, 1e-9))
                count *= max(4 if seconds < SLICE_SECONDS[self.device.type] else 1, int(affordable))
        return parts

    def _place(self, background: bool) -> AbstractContextManager[None]:
        return nullcontext() if background else self.threads.place()


def with_notes(prediction: Prediction, notes: list[str]) -> Prediction:
    """Each refused sample's note is added to its reason."""
    rows = zip(prediction.reasons, notes, prediction.source.tolist(), strict=True)
    reasons = [f"{why} {note}" if source == "refused" else why for why, note, source in rows]
    return replace(prediction, reasons=reasons)
