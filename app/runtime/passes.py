"""Requests' samples on their way through the engine."""

import asyncio
import time
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from app.runtime.extents import Extent
from app.runtime.served import PASS_SECONDS, Served
from data_gen.arrays import join
from data_gen.numerics.interruption import Stopped, supervised
from data_gen.validation import Batch
from models.inference.attempt import Attempt
from models.inference.predictor import Policy, Prediction, Predictor


@dataclass(eq=False, slots=True)
class Ticket:
    """One request."""

    model: Served
    batch: Batch
    policy: Policy
    count: int
    extent: Extent
    background: bool
    cost: float
    """The seconds that it adds to the backlog."""
    future: "asyncio.Future[Prediction]"
    since: float = field(default_factory=time.perf_counter)
    taken: int = 0
    parts: dict[int, Prediction] = field(default_factory=dict)
    answered: int = 0
    trusted: bool = False
    """Whether its pass has found that none of its samples is doubted."""


Share = tuple[Ticket, slice]


class Pass:
    """Samples of one model and shape that run together: in one turn, or a few steps a turn."""

    def __init__(self, shares: list[Share]) -> None:
        self.shares = shares
        first = shares[0][0]
        self.model, self.extent, self.background = first.model, first.extent, first.background
        self.count = sum(samples.stop - samples.start for _, samples in shares)
        self.attempt: Attempt | None = None
        """None unless it takes several turns."""
        self.done = self._judged = 0
        self._step_seconds = self.count * self.model.times.seconds(self.extent) / self.extent.steps

    @property
    def abandoned(self) -> bool:
        return all(ticket.future.done() for ticket, _ in self.shares)

    @property
    def seconds_left(self) -> float:
        return (self.extent.steps - self.done) * self._step_seconds

    def take_turn(self, predictor: Predictor) -> list[Prediction]:
        """After its last turn, each share's selected estimate; until then, nothing."""
        began, steps = time.perf_counter(), self._steps_in_turn()
        if steps == self.extent.steps:
            estimate = predictor.estimate(batch := self._batch())
            self._note(steps, began)
            return self._selected(predictor, batch, estimate)
        self.attempt = self.attempt or predictor.begin(self._batch())
        try:
            # A hybrid's solver may take long over one step.
            with supervised(self._stop_if_abandoned):
                predictor.advance(self.attempt, steps)
        except Stopped:
            return []
        self._note(steps, began)
        if self.attempt.finished:
            return self._selected(predictor, self.attempt.batch, predictor.conclude(self.attempt))
        return self._refusals(predictor, self.attempt)

    def _selected(
        self, predictor: Predictor, batch: Batch, estimate: Prediction
    ) -> list[Prediction]:
        """Quantities are taken here, so that a long request never holds all of its fields."""
        policy, *others = (ticket.policy for ticket, _ in self.shares)
        # One request's query points would change the bounds on another's quantities.
        apart = not policy.selection.plain and predictor.signature.geometry == "points"
        if others and (apart or others.count(policy) < len(others)):
            return [
                predictor.select(ticket.batch[samples], part, ticket.policy)
                for (ticket, samples), part in zip(self.shares, self._split(estimate), strict=True)
            ]
        # One look at the whole pass costs what a look at each request would.
        selected = predictor.select(batch, estimate, policy)
        trusted = not predictor.doubted(selected, policy).any()
        for ticket, samples in self.shares:
            ticket.trusted = trusted and samples.stop - samples.start == ticket.count
        return self._split(selected) if others else [selected]

    def _refusals(self, predictor: Predictor, attempt: Attempt) -> list[Prediction]:
        """End a rollout that no solver would answer as soon as every sample is doubted."""
        policy = self.shares[0][0].policy
        solvable = policy.fallback == "solver" and predictor.equation is not None
        # Judging takes every step so far, so it is done ever more rarely.
        if solvable or self.done < 2 * self._judged:
            return []
        self._judged = self.done
        alike = all(ticket.policy == policy for ticket, _ in self.shares)
        # `within` would doubt a refused sample again, if others of its request need settling.
        whole = self.count == sum(ticket.count for ticket, _ in self.shares)
        final = whole or not policy.selection.within
        refusals = predictor.foregone(attempt, policy) if alike and final else None
        return self._split(refusals) if refusals else []

    def _split(self, whole: Prediction) -> list[Prediction]:
        stops = accumulate((samples.stop - samples.start for _, samples in self.shares), initial=0)
        return [whole[start:stop] for start, stop in pairwise(stops)]

    def _stop_if_abandoned(self) -> None:
        if self.abandoned:
            raise Stopped

    def _steps_in_turn(self) -> int:
        if self.seconds_left <= 2 * PASS_SECONDS:
            return self.extent.steps - self.done
        # A power of two, as a GPU records a graph for each number of frames.
        fitting = max(1, int(PASS_SECONDS / self._step_seconds))
        return 1 << fitting.bit_length() - 1

    def _note(self, steps: int, began: float) -> None:
        self.done += steps
        self._step_seconds = (time.perf_counter() - began) / steps
        self.model.times.observe(self.extent, self._step_seconds * self.extent.steps / self.count)

    def _batch(self) -> Batch:
        parts = [
            ticket.batch if samples.stop - samples.start == ticket.count else ticket.batch[samples]
            for ticket, samples in self.shares
        ]
        return Batch(join([part.inputs for part in parts]), parts[0].steps)
