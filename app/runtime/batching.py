"""Runs the surrogates: one thread per device, each taking whatever waits for one model and shape.

Nothing waits for a batch to fill. Batches form from the requests that came during the last pass,
or that the event loop has in hand. A long rollout pauses every few steps, and shares its device
evenly with what has come since.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from typing import Any, TypeVar

import torch

from app.errors import EngineFailed, Overloaded
from app.runtime.extents import Extent
from app.runtime.logs import log, log_failure
from app.runtime.metrics import Metrics
from app.runtime.passes import Pass, Share, Ticket
from app.runtime.served import Served
from data_gen.errors import FieldcastError
from data_gen.validation import Batch
from models.engine.cores import dismiss_team
from models.inference.predictor import Policy, Prediction

PASS_CELLS = 2**24
MERGE_CELLS = 2**21
"""This fills a GPU. Merging more would only add a copy, and stop transfers overlapping passes."""
QUIET_TURNS = 2
"""Of the event loop: one reads a request, and the next decodes it."""
GATHER_SECONDS = 0.01
STUCK_SECONDS = 300
PROBE_SECONDS = 1

T = TypeVar("T")
Outcome = tuple[Ticket, Prediction | FieldcastError]
Queues = dict[tuple[Served, Extent], deque[Ticket]]


class Errands(Executor):
    """Brief calls for an engine's thread, which makes one after each of its passes.

    On a CPU, any other thread would start OpenMP threads of its own, which costs more than they do.
    """

    def __init__(self, changed: threading.Condition) -> None:
        self._changed = changed
        self.waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()

    def submit(self, call: Callable[..., T], /, *arguments: Any, **options: Any) -> Future[T]:
        future: Future[T] = Future()
        with self._changed:
            self.waiting.append((future, partial(call, *arguments, **options)))
            self._changed.notify_all()
        return future

    def run_one(self) -> None:
        try:
            future, call = self.waiting.popleft()
        except IndexError:
            return
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call())
            except Exception as error:
                future.set_exception(error)


class Batcher:
    def __init__(self, devices: list[torch.device], max_wait: float, metrics: Metrics) -> None:
        self.max_wait = max_wait
        self.metrics = metrics
        self.waiting = 0
        self._backlog: dict[str, float] = {}
        """For each model, the estimated seconds of the interactive requests that wait for it."""
        self.workers = [Worker(self, index, device) for index, device in enumerate(devices)]
        self._interactive: Queues = {}
        self._background: Queues = {}
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self.errands = Errands(self._changed)
        self._stopping = self._waking = False

    def start(self) -> None:
        self._loop = asyncio.get_running_loop()
        for worker in self.workers:
            worker.start()

    def check(self, model: Served) -> None:
        """Models take turns, so one model's queue does not shut out another's requests."""
        if (backlog := self._backlog.get(model.name, 0.0)) > self.max_wait:
            raise Overloaded("The engine has all the work it can take.", backlog / 2)

    def submit(
        self, model: Served, batch: Batch, extent: Extent, policy: Policy, background: bool
    ) -> Ticket:
        """Its future is the selected estimate. Cancelling that drops the work still to come."""
        count = len(batch)
        cost = 0.0
        if not background:
            # A long request takes turns with the others, so alone it must not shut them out.
            seconds = count * model.times.seconds(extent) / len(self.workers)
            cost = min(seconds, self.max_wait / 4)
        future = self._loop.create_future()
        ticket = Ticket(model, batch, policy, count, extent, background, cost, future)
        with self._lock:  # Entering the condition would take two more calls.
            queues = self._background if background else self._interactive
            if (queue := queues.get((model, extent))) is None:
                queue = queues[model, extent] = deque()
            queue.append(ticket)
            self.waiting += 1
            self._backlog[model.name] = self._backlog.get(model.name, 0.0) + cost
        if not self._waking:
            self._waking = True
            self._loop.call_soon(self._wake, ticket.since + GATHER_SECONDS)
        return ticket

    def make_way(self) -> None:
        """Have an idle engine give up its OpenMP team, which would slow another thread's."""
        if not (self.waiting or self.errands.waiting):
            self.errands.submit(dismiss_team)

    def outstanding(self) -> tuple[int, float]:
        """The requests that wait or are midway through a rollout, and the seconds they need."""
        with self._changed:
            begun = [each for worker in self.workers for each in worker.paused]
            tickets = {t for each in begun for t, _ in each.shares if t.taken == t.count}
            seconds = sum(self._backlog.values()) + sum(each.seconds_left for each in begun)
            return self.waiting + len(tickets), seconds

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

    def next_turn(self, worker: "Worker") -> list[Pass] | None:
        """Wait for one pass to run. Empty means an errand, or a probe of a broken device."""
        with self._changed:
            while not self._stopping:
                if worker.paused:
                    worker.paused = [each for each in worker.paused if not each.abandoned]
                if chosen := self._choose(worker, False) or self._choose(worker, True):
                    return [chosen]
                if self.errands.waiting:
                    return []
                if not self._changed.wait(PROBE_SECONDS if worker.suspect else None):
                    return []
        return None

    def collect(self, ticket: Ticket, samples: slice, part: Prediction) -> Prediction | None:
        """The ticket's whole answer, if this was the last part of it."""
        if samples.stop - samples.start == ticket.count:
            return part
        with self._changed:
            # A pass that fails after this point is run again.
            ticket.answered += 0 if samples.start in ticket.parts else samples.stop - samples.start
            ticket.parts[samples.start] = part
            if ticket.answered < ticket.count:
                return None
        return Prediction.joined([ticket.parts[start] for start in sorted(ticket.parts)])

    def resolve(self, outcomes: list[Outcome]) -> None:
        """Wakes the event loop once for a whole pass."""
        self._loop.call_soon_threadsafe(_resolve, outcomes)

    def _wake(self, latest: float, seen: int = 0, quiet: int = 0) -> None:
        """Once the loop has run out of requests, as a pass beside it would fight it for the GIL."""
        quiet = quiet + 1 if seen == self.waiting else 0
        if quiet < QUIET_TURNS and time.perf_counter() < latest:
            self._loop.call_soon(self._wake, latest, self.waiting, quiet)
            return
        self._waking = False
        with self._changed:
            self._changed.notify_all()

    def _choose(self, worker: "Worker", background: bool) -> Pass | None:
        queues = self._background if background else self._interactive
        if not (queues or worker.paused):
            return None
        paused = [each for each in worker.paused if each.background == background]
        # A broken device leaves new work to the others, if there are any.
        may_begin = (worker.owed > 0 or not paused) and (worker.suspect is None or self.fault())
        under_way = {(each.model, each.extent) for each in paused}
        if may_begin and (shares := self._take(queues, under_way)):
            return Pass(shares)
        return paused[0] if paused else None

    def _take(self, queues: Queues, under_way: set[tuple[Served, Extent]]) -> list[Share]:
        """Queues take turns. One whose last pass is still `under_way` fills up for its next."""
        for key in list(queues):
            queue = queues.pop(key)
            shares = [] if key in under_way else self._take_from(queue)
            if key in under_way:
                for ticket in [ticket for ticket in queue if ticket.future.done()]:
                    queue.remove(ticket)
                    self._dequeued(ticket)
            if queue:
                queues[key] = queue
            if shares:
                return shares
        return []

    def _take_from(self, queue: deque[Ticket]) -> list[Share]:
        """The requests that need more than one pass take turns too."""
        model, extent = queue[0].model, queue[0].extent
        fitting = min(PASS_CELLS / extent.cells, model.times.samples_in_pass(extent))
        room, merging = max(1, int(fitting)), MERGE_CELLS // extent.cells
        shares: list[Share] = []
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
            self._dequeued(ticket)
        return shares

    def _dequeued(self, ticket: Ticket) -> None:
        self.waiting -= 1
        self._backlog[ticket.model.name] -= ticket.cost
        if not self.waiting:
            self._backlog.clear()  # Of rounding errors.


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
        self.paused: list[Pass] = []
        """Rollouts with steps to go, next first. Replaced whole, as the metrics read it."""
        self.owed = 0.0
        """The seconds that new passes may take before a paused one has another turn."""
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
        while (chosen := self.batcher.next_turn(self)) is not None:
            self._busy_since = time.perf_counter()
            if chosen and self._run_apart_on_failure(chosen[0]):
                self._probe(chosen[0].model)
            elif self.suspect:
                self._probe(self.suspect)
            self.batcher.errands.run_one()
            self._busy_since = None
            del chosen  # An idle worker must not keep the last requests' arrays alive.

    def _run_apart_on_failure(self, work: Pass) -> bool:
        """Give each share its turn or fail its request. True if the engine itself failed on one."""
        try:
            self._run(work)
            return False
        except Exception as error:
            # A fresh error, so that the failed pass's tensors are freed before the next.
            failure = self._translate(error, work.model)
        self.paused = [each for each in self.paused if each is not work]
        work.attempt = None
        if len(work.shares) > 1:
            return sum(self._run_apart_on_failure(Pass([share])) for share in work.shares) > 0
        self.batcher.resolve([(work.shares[0][0], failure)])
        return isinstance(failure, EngineFailed)

    def _run(self, work: Pass) -> None:
        began, resumed = time.perf_counter(), work.attempt is not None
        parts = work.take_turn(work.model.predictors[self.index])
        seconds = time.perf_counter() - began
        self.owed = seconds if resumed else self.owed - seconds
        self.metrics.labelled(self.metrics.engine_seconds, self.device).inc(seconds)
        if not resumed:
            self.metrics.labelled(self.metrics.batch_size, work.model.name).observe(work.count)
            for ticket, samples in work.shares:
                if samples.start == 0:
                    self.metrics.waits.observe(began - ticket.since)
        if work.attempt is not None:
            others = [each for each in self.paused if each is not work]
            self.paused = others if parts else [*others, work]
        finished = list[Outcome]()
        for (ticket, samples), part in zip(work.shares, parts, strict=False):
            if whole := self.batcher.collect(ticket, samples, part):
                finished.append((ticket, whole))
        if finished:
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
