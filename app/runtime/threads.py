"""Threads for slow work, which can be paused or stopped where it allows an interruption."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from app.errors import OutOfTime, Overloaded
from data_gen.numerics.interruption import Stopped, supervised

T = TypeVar("T")
TURN_SECONDS = 0.1


def on_passing_thread(work: Callable[[], T]) -> T:
    """OpenMP keeps a team for each thread that has used torch, until that thread ends.

    While there are two teams, even if one is idle, neither spins between operations, and a model
    of many small ones takes up to twice as long.
    """
    with ThreadPoolExecutor(1, threading.current_thread().name) as thread:
        return thread.submit(work).result()


@dataclass(eq=False)
class Work:
    """What one request asks of some threads, over however many calls."""

    allowance: float = math.inf
    """The seconds that it may run for. Waiting for a turn does not count."""
    memory: int = 0
    """The bytes that a call may hold from its start to its end."""
    background: bool = False
    spent: float = 0.0
    abandoned: bool = False
    turn_began: float = 0.0
    may_run: threading.Event = field(default_factory=threading.Event)


class Turns:
    """Lets a few calls run at once, and prefers those whose requests have had the least time.

    A short call therefore passes any number of long ones. `spare` more may run if they have only
    just come, as a user's own solver may never allow an interruption.
    """

    def __init__(self, slots: float = math.inf, spare: int = 0, memory: float = math.inf) -> None:
        self.slots, self.spare, self.memory = slots, spare, memory
        self._waiting: list[Work] = []
        self._running: set[Work] = set()
        self._begun: set[Work] = set()
        self._lock = threading.Lock()

    def take(self, work: Work, function: Callable[[], T]) -> T:
        try:
            self._wait(work)
            with supervised(partial(self._interrupt, work)):
                result = function()
            work.spent += time.perf_counter() - work.turn_began
            return result
        except Stopped:
            raise OutOfTime(work.allowance) from None
        finally:
            with self._lock:
                self._running.discard(work)
                self._begun.discard(work)
                self._dispatch()

    def abandon(self, work: Work) -> None:
        with self._lock:
            work.abandoned = True
            if work in self._waiting:
                self._waiting.remove(work)
                work.may_run.set()

    def _interrupt(self, work: Work) -> None:
        seconds = time.perf_counter() - work.turn_began
        if work.abandoned or work.spent + seconds > work.allowance:
            raise Stopped
        if seconds > TURN_SECONDS:
            work.spent += seconds
            self._wait(work)

    def _wait(self, work: Work) -> None:
        with self._lock:
            if work.abandoned:
                raise Stopped
            work.may_run.clear()
            self._running.discard(work)
            self._waiting.append(work)
            self._dispatch()
        work.may_run.wait()
        if work.abandoned:
            raise Stopped
        work.turn_began = time.perf_counter()

    def _dispatch(self) -> None:
        while fitting := self._fitting():
            first = min(fitting, key=lambda work: (work.background, work.spent))
            if len(self._running) >= self.slots + (0 if first.spent else self.spare):
                return
            self._waiting.remove(first)
            self._running.add(first)
            self._begun.add(first)
            first.may_run.set()

    def _fitting(self) -> list[Work]:
        """A paused call keeps its memory, so a new one begins only if there is room beside it."""
        room = self.memory - sum(work.memory for work in self._begun) if self._begun else math.inf
        return [work for work in self._waiting if work in self._begun or work.memory <= room]


class WorkThreads:
    """Threads for one kind of slow work, and a cap on the requests that may wait for them.

    With `make_way`, each call follows that, and is made on a passing thread.
    """

    def __init__(
        self,
        name: str,
        threads: int,
        places: int,
        make_way: Callable[[], None] | None = None,
        turns: Turns | None = None,
    ) -> None:
        self.name = name
        self.make_way = make_way
        self.places = places
        self.taken = 0
        self.busy: set[object] = set()
        """The calls that are on a thread, whether or not anyone still waits for them."""
        self._turns = turns or Turns()
        self._threads = ThreadPoolExecutor(threads, name)

    def check(self) -> None:
        if self.taken >= self.places:
            raise Overloaded(f"Too many requests are waiting for the {self.name}.", 2)

    @contextmanager
    def place(self) -> Iterator[None]:
        self.check()
        self.taken += 1
        try:
            yield
        finally:
            self.taken -= 1

    async def run(
        self,
        function: Callable[..., T],
        *arguments: Any,
        work: Work | None = None,
        on: Executor | None = None,
    ) -> T:
        """Cancelling this stops the call when it next allows that, as does `OutOfTime`.

        A call `on` another thread than these still takes its turn among them.
        """
        work = work or Work()
        call = partial(self._call, work, partial(function, *arguments))
        if self.make_way and not on:
            self.make_way()
            call = partial(on_passing_thread, call)
        try:
            return await asyncio.get_running_loop().run_in_executor(on or self._threads, call)
        except asyncio.CancelledError:
            self._turns.abandon(work)
            raise

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)

    def _call(self, work: Work, function: Callable[[], T]) -> T:
        self.busy.add(work)
        try:
            return self._turns.take(work, function)
        finally:
            self.busy.discard(work)
