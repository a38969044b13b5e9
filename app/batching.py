"""Runs the surrogates: one thread per device, each taking whatever waits for one model and shape.

Nothing waits for a batch to fill. Batches form from the requests that came during the last pass.
"""

import threading
import time
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from app.errors import EngineFailed, Overloaded
from app.logs import log, log_failure
from app.metrics import Metrics
from app.served import Served
from data_gen.errors import FieldcastError
from data_gen.validation import Batch, cells
from models.predictor import Prediction

T = TypeVar("T")

PASS_SECONDS = 0.05
"""Batches are merged or split to take about this long, so that no request holds up the others."""
PASS_CELLS = 2**24
STUCK_SECONDS = 300
PROBE_SECONDS = 1


@dataclass(eq=False)
class Ticket:
    """One request's samples on their way through the engine."""

    model: Served
    batch: Batch
    sample_cells: int
    cost: float
    """The seconds that it adds to the backlog."""
    future: "Future[Prediction]" = field(default_factory=Future)
    since: float = field(default_factory=time.perf_counter)
    taken: int = 0
    parts: dict[int, Prediction] = field(default_factory=dict)
    answered: int = 0


Share = tuple[Ticket, slice]
Queues = dict[Hashable, deque[Ticket]]


class Batcher:
    def __init__(self, devices: list[torch.device], max_wait: float, metrics: Metrics) -> None:
        self.max_wait = max_wait
        self.metrics = metrics
        self.waiting = 0
        self.backlog = 0.0
        """Estimated seconds until the interactive requests now waiting are done."""
        self.workers = [Worker(self, index, device) for index, device in enumerate(devices)]
        self._interactive: Queues = {}
        self._background: Queues = {}
        self._changed = threading.Condition()
        self._stopping = False

    def start(self) -> None:
        for worker in self.workers:
            worker.start()

    def check(self) -> None:
        if self.backlog > self.max_wait:
            raise Overloaded("The engine has all the work it can take.", self.backlog / 2)

    def submit(self, model: Served, batch: Batch, background: bool = False) -> "Future[Prediction]":
        """The surrogate's estimate. Cancelling the future drops the samples not yet begun."""
        sample_cells = cells(model.signature, batch.inputs, batch.steps) // len(batch)
        cost = 0.0
        if not background:
            # A long request takes turns with the others, so alone it must not shut them out.
            seconds = len(batch) * sample_cells * model.seconds_per_cell / len(self.workers)
            cost = min(seconds, self.max_wait / 4)
        ticket = Ticket(model, batch, sample_cells, cost)
        key = (model, batch.steps, *(value.shape[1:] for value in batch.inputs.values()))
        with self._changed:
            queues = self._background if background else self._interactive
            queues.setdefault(key, deque()).append(ticket)
            self.waiting += 1
            self.backlog += cost
            self._changed.notify_all()
        return ticket.future

    def on_each_device(self, function: Callable[[torch.device], T]) -> list[T]:
        """Run between passes, as a GPU cannot capture a graph while its engine is at work."""
        futures: list[Future[T]] = [Future() for _ in self.workers]
        with self._changed:
            for worker, future in zip(self.workers, futures, strict=True):
                worker.errands.append((function, future))
            self._changed.notify_all()
        return [future.result() for future in futures]

    def fault(self) -> str | None:
        """Why no device can work, if none can."""
        faults = [worker.fault() for worker in self.workers]
        return faults[0] if all(faults) else None

    def close(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        for worker in self.workers:
            worker.join()

    def next_pass(self, worker: "Worker") -> list[Share] | None:
        """Wait for samples to run. Empty means that the worker has something else to do."""
        with self._changed:
            while not self._stopping:
                if worker.errands:
                    return []
                # A broken device leaves the work to the others, if there are any.
                if worker.suspect is None or self.fault():
                    shares = self._take(self._interactive) or self._take(self._background)
                    if shares:
                        return shares
                if not self._changed.wait(PROBE_SECONDS if worker.suspect else None):
                    return []
        return None

    def deliver(self, ticket: Ticket, samples: slice, part: Prediction) -> None:
        with self._changed:
            ticket.parts[samples.start] = part
            ticket.answered += len(part)
            if ticket.answered < len(ticket.batch):
                return
        whole = join_predictions([ticket.parts[start] for start in sorted(ticket.parts)])
        with suppress(InvalidStateError):
            ticket.future.set_result(whole)

    def _take(self, queues: Queues) -> list[Share]:
        """Queues take turns, and so do the requests that need more than one pass."""
        shares: list[Share] = []
        while queues and not shares:
            key = next(iter(queues))
            queue = queues.pop(key)
            allowed = min(PASS_CELLS, PASS_SECONDS / queue[0].model.seconds_per_cell)
            room = max(1, int(allowed // queue[0].sample_cells))
            while queue and room:
                ticket = queue.popleft()
                if not ticket.future.done():
                    count = min(room, len(ticket.batch) - ticket.taken)
                    shares.append((ticket, slice(ticket.taken, ticket.taken + count)))
                    ticket.taken += count
                    room -= count
                    if ticket.taken < len(ticket.batch):
                        queue.append(ticket)
                        break
                self.waiting -= 1
                self.backlog = self.backlog - ticket.cost if self.waiting else 0.0
            if queue:
                queues[key] = queue
        return shares


class Worker(threading.Thread):
    """The only thread that calls one device's engines. No failure ends it."""

    def __init__(self, batcher: Batcher, index: int, device: torch.device) -> None:
        super().__init__(name=f"engine-{index}", daemon=True)
        self.batcher = batcher
        self.metrics = batcher.metrics
        self.index = index
        self.device = device
        self.errands: deque[tuple[Callable[[torch.device], Any], Future[Any]]] = deque()
        self.suspect: Served | None = None
        """A model that cannot even answer its own example here."""
        self._busy_since: float | None = None

    def fault(self) -> str | None:
        since = self._busy_since
        if not self.is_alive():
            return f"the engine on {self.device} has stopped"
        if since is not None and time.perf_counter() - since > STUCK_SECONDS:
            return f"the engine on {self.device} has not answered for {STUCK_SECONDS} s"
        return None if self.suspect is None else f"the engine on {self.device} is failing"

    def run(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        while (shares := self.batcher.next_pass(self)) is not None:
            self._busy_since = time.perf_counter()
            self._run_errands()
            if shares and self._run_apart_on_failure(shares):
                self._probe(shares[0][0].model)
            elif self.suspect:
                self._probe(self.suspect)
            self._busy_since = None
            del shares  # An idle worker must not keep the last requests' arrays alive.

    def _run_errands(self) -> None:
        while self.errands:
            function, future = self.errands.popleft()
            try:
                future.set_result(function(self.device))
            except Exception as error:
                future.set_exception(error)

    def _run_apart_on_failure(self, shares: list[Share]) -> bool:
        """Answer each share or fail its request. True if the engine itself failed on one."""
        try:
            self._run(shares)
            return False
        except Exception as error:
            # A fresh error, so that the failed pass's tensors are freed before the next.
            failure = self._translate(error, shares[0][0].model)
        if len(shares) > 1:
            return sum(self._run_apart_on_failure([share]) for share in shares) > 0
        with suppress(InvalidStateError):
            shares[0][0].future.set_exception(failure)
        return isinstance(failure, EngineFailed)

    def _run(self, shares: list[Share]) -> None:
        first = shares[0][0]
        batch = _join_batches([ticket.batch[samples] for ticket, samples in shares])
        began = time.perf_counter()
        estimate = first.model.predictors[self.index].estimate(batch)
        seconds = time.perf_counter() - began
        first.model.observe(seconds, len(batch) * first.sample_cells)
        self.metrics.batch_size.labels(first.model.name).observe(len(batch))
        self.metrics.engine_seconds.labels(self.device).inc(seconds)
        stop = 0
        for ticket, samples in shares:
            if samples.start == 0:
                self.metrics.waits.observe(began - ticket.since)
            start, stop = stop, stop + samples.stop - samples.start
            self.batcher.deliver(ticket, samples, estimate[start:stop])

    def _translate(self, error: Exception, model: Served) -> FieldcastError:
        if isinstance(error, FieldcastError):
            return error.with_traceback(None)
        self.metrics.engine_failures.labels(self.device).inc()
        log_failure("engine_failed", error, model=model.name, device=self.device)
        return EngineFailed.of(error)

    def _probe(self, model: Served) -> None:
        """Tell one request's failure from a broken engine, by an input that has worked before."""
        suspect = None
        if not model.retired:
            try:
                model.predictors[self.index].estimate(model.probe)
            except Exception:
                suspect = model
        if (suspect is None) != (self.suspect is None):
            event = ("engine_broken", "error") if suspect else ("engine_recovered", "info")
            log(*event, model=model.name, device=self.device)
        self.suspect = suspect


def join_predictions(parts: list[Prediction]) -> Prediction:
    if len(parts) == 1:
        return parts[0]
    return Prediction(
        {name: np.concatenate([part.outputs[name] for part in parts]) for name in parts[0].outputs},
        np.concatenate([part.source for part in parts]),
        np.concatenate([part.error_bound for part in parts]),
        [reason for part in parts for reason in part.reasons],
    )


def _join_batches(parts: list[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    names = parts[0].inputs
    inputs = {name: np.concatenate([part.inputs[name] for part in parts]) for name in names}
    return Batch(inputs, parts[0].steps)
