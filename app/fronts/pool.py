"""Starts the front processes, deals connections to them, replaces any that dies, and stops them."""

import asyncio
import mmap
import os
import pickle
import socket
import subprocess
import sys
import time
from collections import deque
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from starlette.types import ASGIApp

from app.fronts.ends import Host, RemoteFront
from app.fronts.link import Link, LinkLost
from app.fronts.shelf import SHELF_BYTES, shared_memory
from app.runtime.logs import log
from app.runtime.memory import SLOT_BYTES
from app.settings import DRAIN_SECONDS

if TYPE_CHECKING:
    from app.runtime.service import Service

MOST_BY_DEFAULT = {"cuda": 6, "cpu": 4}
"""A request costs a front up to six times what it costs the engine's process."""
CORES_EACH = {"cuda": 2, "cpu": 4}
"""A CPU's engine needs most of the cores itself."""
SILENT_SECONDS = 60
"""A front that does not answer its host for this long is replaced."""
REPORT_SECONDS = 1
EXIT_SECONDS = 5
LONGEST_PAUSE = 60


def default_fronts(device_type: str, cores: int) -> int:
    """A lone front would only add a copy of each array to what one process does."""
    count = min(MOST_BY_DEFAULT[device_type], cores // CORES_EACH[device_type])
    return count if count > 1 and sys.platform == "linux" else 0


class Ledger:
    """Memory that a server's processes share: a slot for the engine's, and one for each front."""

    def __init__(self, fronts: int) -> None:
        self.fronts = fronts
        size = SLOT_BYTES * (1 + fronts)
        self.descriptor = shared_memory("ledger", size) if fronts else -1
        self.view = memoryview(mmap.mmap(self.descriptor, size))


@dataclass(eq=False)
class FrontProcess:
    link: Link
    doorway: socket.socket
    """Connections go through this, as file descriptors."""


class Fronts:
    """While no front is running, the engine's process answers by itself."""

    def __init__(self, service: "Service", app: ASGIApp, ledger: Ledger) -> None:
        self.service, self.app, self.ledger = service, app, ledger
        self.running: deque[FrontProcess] = deque()
        self._tried = [asyncio.Event() for _ in range(ledger.fronts)]
        self._stopping = asyncio.Event()
        self._keepers = [asyncio.create_task(self._keep(1 + i)) for i in range(ledger.fronts)]
        loop = asyncio.get_running_loop()
        service.catalogue.on_change = lambda: loop.call_soon_threadsafe(self._forget)
        service.metrics.fronts.set_function(lambda: len(self.running))

    async def started(self) -> None:
        for tried in self._tried:
            await tried.wait()

    def deal(self, descriptor: int) -> bool:
        """Give a connection to the next front that can take it."""
        for _ in range(0 if self._stopping.is_set() else len(self.running)):
            self.running.rotate()
            with suppress(OSError):
                socket.send_fds(self.running[0].doorway, [b"."], [descriptor])
                return True
        return False

    async def gather_counts(self) -> None:
        """Bring the metrics up to date, without waiting long for any one front."""
        reports = [front.link.call(RemoteFront.report) for front in self.running]
        with suppress(TimeoutError):
            async with asyncio.timeout(REPORT_SECONDS):
                await asyncio.gather(*reports, return_exceptions=True)

    async def stop(self) -> None:
        """Each answers the requests that it has accepted, and then exits."""
        self._stopping.set()
        await asyncio.gather(*self._keepers)

    def _forget(self) -> None:
        for front in self.running:
            front.link.tell(RemoteFront.forget)

    async def _keep(self, slot: int) -> None:
        pause = 0.0
        while not self._stopping.is_set():
            began = time.monotonic()
            try:
                cause = f"exit status {await self._run(slot)}"
            except OSError as error:
                cause = str(error)
            self.service.memory.ledger[slot] = 0
            self._tried[slot - 1].set()
            if not self._stopping.is_set():
                log("front_failed", "error", front=slot, error=cause)
                self.service.metrics.front_failures.inc()
                lasted = time.monotonic() - began > LONGEST_PAUSE
                pause = 0.1 if lasted else min(2 * pause + 0.1, LONGEST_PAUSE)
                await _first_of([self._stopping], pause)

    async def _run(self, slot: int) -> int:
        """One process, from its start to its exit status."""
        with ExitStack() as stack:
            ours, theirs = zip(socket.socketpair(), socket.socketpair(), strict=True)
            for end in (*ours, *theirs):
                stack.enter_context(end)
            shelves = shared_memory("shelves", 2 * SHELF_BYTES)
            stack.callback(os.close, shelves)
            descriptors = [*(end.fileno() for end in theirs), self.ledger.descriptor, shelves]
            process = _start((self.service.settings, slot, *descriptors), descriptors)
            stack.callback(process.wait)
            stack.callback(process.kill)
            for end in theirs:
                end.close()
            ours[1].setblocking(False)
            host = Host(self.service, self.app, shelves)
            stack.callback(host.close)
            await host.link.loop.connect_accepted_socket(lambda: host.link, ours[0])
            try:
                await self._supervise(slot, FrontProcess(host.link, ours[1]))
            except (LinkLost, TimeoutError):
                process.kill()
            finally:
                host.link.transport.abort()
            with suppress(subprocess.TimeoutExpired):
                await asyncio.to_thread(process.wait, EXIT_SECONDS)
        return process.returncode

    async def _supervise(self, slot: int, front: FrontProcess) -> None:
        link = front.link
        await asyncio.wait_for(link.call(RemoteFront.report), SILENT_SECONDS)
        self.running.append(front)
        self._tried[slot - 1].set()
        try:
            while not self._stopping.is_set():
                await _first_of([self._stopping, link.lost], REPORT_SECONDS)
                await asyncio.wait_for(link.call(RemoteFront.report), SILENT_SECONDS)
            await asyncio.wait_for(link.call(RemoteFront.drain), DRAIN_SECONDS + 1)
        finally:
            self.running.remove(front)


def _start(arguments: tuple[object, ...], descriptors: list[int]) -> "subprocess.Popen[bytes]":
    alone = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "app.fronts"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        pass_fds=descriptors,
        env=os.environ | alone | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert process.stdin is not None
    # Not on the command line, where anyone could read the keys.
    with suppress(BrokenPipeError), process.stdin:
        pickle.dump(arguments, process.stdin)
    return process


async def _first_of(events: list[asyncio.Event], seconds: float) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    try:
        await asyncio.wait(waits, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
