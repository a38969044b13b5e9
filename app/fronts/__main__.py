"""One front process. It ends when its link closes, and at no signal that can be caught."""

import asyncio
import gc
import mmap
import pickle
import signal
import socket
import sys

from starlette.types import Receive, Scope, Send

from app.fronts.ends import RemoteFront
from app.http.connection import HttpServer
from app.http.gateway import Gateway
from app.protocols import inference, umbridge
from app.routes import predictions
from app.runtime.event_loop import run_loop
from app.runtime.logs import writing_logs
from app.runtime.memory import MemoryBudget
from app.settings import MB, ServerSettings
from data_gen.allocator import keep_freed_memory


async def serve(
    settings: ServerSettings, slot: int, link: int, doorway: int, ledger: int, shelves: int
) -> None:
    """The last four are file descriptors. Connections come through the `doorway`."""
    loop, shared = asyncio.get_running_loop(), memoryview(mmap.mmap(ledger, 0))
    memory = MemoryBudget(int(settings.max_queue_mb * MB), shared, slot)
    front = RemoteFront(settings, memory, shelves)
    endpoints = [*predictions.endpoints, *inference.endpoints, *umbridge.endpoints]
    own = [endpoint for endpoint in endpoints if endpoint.in_front]
    gateway = Gateway(front, own, lambda path: False, front.relay)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        endpoint, _ = gateway.match(scope["method"], scope["path"])
        await (gateway if endpoint else front.relay)(scope, receive, send)

    ready = asyncio.Event()
    server = HttpServer(app, ready.set)
    serving = asyncio.create_task(server.serve([]))

    async def drain() -> None:
        server.should_exit = True
        await serving

    front.on_drain = drain
    await ready.wait()
    await loop.connect_accepted_socket(lambda: front.link, socket.socket(fileno=link))
    with socket.socket(fileno=doorway) as door:

        def admit() -> None:
            sign, descriptors, _, _ = socket.recv_fds(door, 1, 1)
            for descriptor in descriptors:
                server.adopt(socket.socket(fileno=descriptor))
            if not sign:
                loop.remove_reader(door)

        loop.add_reader(door, admit)
        await front.link.lost.wait()
        loop.remove_reader(door)


if __name__ == "__main__":
    # A terminal or a service manager signals every process, but the engine's leads the stop.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    keep_freed_memory()
    gc.freeze()
    with writing_logs():
        run_loop(serve(*pickle.load(sys.stdin.buffer)))
