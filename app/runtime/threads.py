"""Threads for slow work, so that it holds up neither the event loop nor the engine."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from app.errors import Overloaded

T = TypeVar("T")


def on_passing_thread(work: Callable[[], T]) -> T:
    """OpenMP keeps a team for each thread that has used torch, until that thread ends.

    While there is a second team, even an idle one, the engine's stops spinning between operations,
    and a model of many small ones takes twice as long.
    """
    with ThreadPoolExecutor(1, threading.current_thread().name) as thread:
        return thread.submit(work).result()


class WorkThreads:
    """Threads for one kind of slow work, and a cap on the requests that may wait for them."""

    def __init__(self, name: str, threads: int, places: int, passing: bool = False) -> None:
        self.name = name
        self.passing = passing
        self.places = places
        self.taken = 0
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

    async def run(self, function: Callable[..., T], *arguments: Any) -> T:
        """Cancelling this drops work that has not begun."""
        work = partial(function, *arguments)
        work = partial(on_passing_thread, work) if self.passing else work
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
