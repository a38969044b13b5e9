"""Runs the surrogates: one thread per device, each taking whatever waits for one model and shape.

Nothing waits for a batch to fill. Batches form from the requests that came during the last pass.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable
from dataclasses import dataclass, field

import numpy as np
import torch

from app.errors import EngineFailed, Overloaded
from app.runtime.logs import log, log_failure
from app.runtime.memory import Extent, measure
from app.runtime.metrics import Metrics
from app.runtime.served import Served
from data_gen.arrays import join
from data_gen.errors import FieldcastError
from data_gen.validation import Batch
from models.inference.predictor import Prediction

PASS_CELLS = 2**24
MERGE_CELLS = 2**21
"""This fills a GPU. Merging more would only add a copy, and stop transfers overlapping passes."""
STUCK_SECONDS = 300
PROBE_SECONDS = 1


@dataclass(eq=False)
class Ticket:
    """One request's samples on their way through the engine."""

    model: Served
    batch: Batch
    count: int
    extent: Extent
    cost: float
    """The seconds that it adds to the backlog."""
    future: "asyncio.Future[Prediction]"
    since: float = field(default_factory=time.perf_counter)
    taken: int = 0
    parts: dict[int, Prediction] = field(default_factory=dict)
    answered: int = 0


Share = tuple[Ticket, slice]
Outcome = tuple[Ticket, Prediction | FieldcastError]
Queues = dict[tuple[Served, Extent], deque[Ticket]]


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
        self._loop = asyncio.get_running_loop()
        for worker in self.workers:
            worker.start()

    def check(self) -> None:
        if self.backlog > self.max_wait:
            raise Overloaded("The engine has all the work it can take.", self.backlog / 2)

    def submit(self, model: Served, batch: Batch, background: bool) -> Awaitable[Prediction]:
        """The surrogate's estimate. Cancelling the future drops the samples not yet begun."""
        count, extent = len(batch), measure(model.signature, batch)
        cost = 0.0
        if not background:
            # A long request takes turns with the others, so alone it must not shut them out.
            seconds = count * model.times.seconds(extent) / len(self.workers)
            cost = min(seconds, self.max_wait / 4)
        ticket = Ticket(model, batch, count, extent, cost, self._loop.create_future())
        with self._changed:
            queues = self._background if background else self._interactive
            queues.setdefault((model, extent), deque()).append(ticket)
            self.waiting += 1
            self.backlog += cost
            self._changed.notify_all()
        return ticket.future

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
        """Wait for samples to run. Empty means that a broken device is due another probe."""
        with self._changed:
            while not self._stopping:
                # A broken device leaves the work to the others, if there are any.
                if worker.suspect is None or self.fault():
                    shares = self._take(self._interactive) or self._take(self._background)
                    if shares:
                        return shares
                if not self._changed.wait(PROBE_SECONDS if worker.suspect else None):
                    return []
        return None

    def collect(self, ticket: Ticket, samples: slice, part: Prediction) -> Prediction | None:
        """The ticket's whole answer, if this was the last part of it."""
        with self._changed:
            # A pass that fails after this point is run again.
            ticket.answered += 0 if samples.start in ticket.parts else samples.stop - samples.start
            ticket.parts[samples.start] = part
            if ticket.answered < ticket.count:
                return None
        return join_predictions([ticket.parts[start] for start in sorted(ticket.parts)])

    def resolve(self, outcomes: list[Outcome]) -> None:
        """Wakes the event loop once for a whole pass."""
        self._loop.call_soon_threadsafe(_resolve, outcomes)

    def _take(self, queues: Queues) -> list[Share]:
        """Queues take turns, and so do the requests that need more than one pass."""
        shares: list[Share] = []
        while queues and not shares:
            key = next(iter(queues))
            (model, extent), queue = key, queues.pop(key)
            fitting = min(PASS_CELLS / extent.cells, model.times.samples_in_pass(extent))
            room, merging = max(1, int(fitting)), MERGE_CELLS // extent.cells
            # A request is split only if it is too long for a pass of its own.
            while queue and not (shares and queue[0].count - queue[0].taken > min(room, merging)):
                ticket = queue.popleft()
                if not ticket.future.done():
                    count = min(room, ticket.count - ticket.taken)
                    shares.append((ticket, slice(ticket.taken, ticket.taken + count)))
                    ticket.taken += count
                    room, merging = room - count, merging - count
                    if ticket.taken < ticket.count:
                        queue.append(ticket)
                        break
                self.waiting -= 1
                self.backlog = self.backlog - ticket.cost if self.waiting else 0.0
            if queue:
                queues[key] = queue
        return shares


class Worker(threading.Thread):
    """Runs one device's passes. No failure ends it."""

    def __init__(self, batcher: Batcher, index: int, device: torch.device) -> None:
        super().__init__(name=f"engine-{index}", daemon=True)
        self.batcher = batcher
        self.metrics = batcher.metrics
        self.index = index
        self.device = device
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
            if shares and self._run_apart_on_failure(shares):
                self._probe(shares[0][0].model)
            elif self.suspect:
                self._probe(self.suspect)
            self._busy_since = None
            del shares  # An idle worker must not keep the last requests' arrays alive.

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
        self.batcher.resolve([(shares[0][0], failure)])
        return isinstance(failure, EngineFailed)

    def _run(self, shares: list[Share]) -> None:
        first = shares[0][0]
        batch = _join_batches(shares)
        began = time.perf_counter()
        estimate = first.model.predictors[self.index].estimate(batch)
        seconds = time.perf_counter() - began
        first.model.times.observe(first.extent, seconds / len(batch))
        self.metrics.batch_size.labels(first.model.name).observe(len(batch))
        self.metrics.engine_seconds.labels(self.device).inc(seconds)
        stop, finished = 0, list[Outcome]()
        for ticket, samples in shares:
            if samples.start == 0:
                self.metrics.waits.observe(began - ticket.since)
            start, stop = stop, stop + samples.stop - samples.start
            if whole := self.batcher.collect(ticket, samples, estimate[start:stop]):
                finished.append((ticket, whole))
        self.batcher.resolve(finished)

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


def _resolve(outcomes: list[Outcome]) -> None:
    for ticket, outcome in outcomes:
        if ticket.future.done():
            continue
        if isinstance(outcome, Prediction):
            ticket.future.set_result(outcome)
        else:
            ticket.future.set_exception(outcome)


def join_predictions(parts: list[Prediction]) -> Prediction:
    if len(parts) == 1:
        return parts[0]
    return Prediction(
        join([part.outputs for part in parts]),
        np.concatenate([part.source for part in parts]),
        np.concatenate([part.error_bound for part in parts]),
        [reason for part in parts for reason in part.reasons],
    )


def _join_batches(shares: list[Share]) -> Batch:
    inputs = join(ticket.batch[samples].inputs for ticket, samples in shares)
    return Batch(inputs, shares[0][0].batch.steps)
