"""uvicorn, with the limits on a connection that it lacks and word of a client that leaves."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from app.settings import DRAIN_SECONDS

STALL_SECONDS = 30.0
"""How long a client may leave a body unsent, or an answer unread."""
IDLE_SECONDS = 75
"""How long a connection may go without a complete head. Most proxies keep theirs for 60 s."""
MAX_HEAD_BYTES = 2**17
JOINED_BYTES = 2**16
"""More is sent at once, so that a slow reader holds its writer back."""
HEAD_TOO_LARGE = (
    b"HTTP/1.1 431 Request Header Fields Too Large\r\n"
    b"content-length: 0\r\nconnection: close\r\n\r\n"
)
HTTP_2_OFFER = b"\r\nUpgrade: h2c\r\n"

Deal = Callable[[int], bool]
"""Offered a new connection's file descriptor. True if another process has taken it."""


@dataclass(slots=True)
class Caller:
    """What a request knows of its connection, as `scope["state"]["caller"]`.

    ASGI alone would take two timers and a task for each request to find this out.
    """

    sending: bool = True
    """Whether more of a body may have to be waited for."""
    gone: bool = False
    on_leave: Callable[[], object] | None = None

    def leave(self) -> None:
        self.gone = True
        if self.on_leave:
            self.on_leave()


class JoiningTransport:
    """Sends what one turn of the event loop has written together, once that turn is over.

    Each write costs a tenth of a request, and less where a pass's answers leave back to back.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport, self._loop = transport, loop
        self._unsent = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        first = not self._unsent
        self._unsent += data
        if len(self._unsent) > JOINED_BYTES:
            self._flush()
        elif first:
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, b""
        if unsent and not self._transport.is_closing():
            self._transport.write(unsent)


class Connection(HttpToolsProtocol):
    """It overrides only the callbacks of asyncio and of the parser."""

    def __init__(self, deal: Deal | None, app_state: object = None, **arguments: Any) -> None:
        self._caller = Caller(sending=False)
        super().__init__(app_state={"caller": self._caller}, **arguments)
        self._deal = deal
        self._head_bytes: int | None = None
        """None unless a head has begun and not ended."""
        self._head_timer: asyncio.TimerHandle | None = None
        self._write_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, JoiningTransport(transport, self.loop)))
        if self._deal and self._deal(transport.get_extra_info("socket").fileno()):
            transport.abort()  # Only this process's descriptor is closed.
        else:
            self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        for timer in (self._head_timer, self._write_timer):
            if timer:
                timer.cancel()
        self._caller.leave()

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)  # Copies only a view.
        begins = self._head_bytes is None and not self._caller.sending
        if begins and data.find(HTTP_2_OFFER, 0, data.find(b"\r\n\r\n") + 2) > 0:
            # Java's client and `curl --http2` make it, and the parser would then drop the body.
            data = data.replace(HTTP_2_OFFER, b"\r\n", 1)
        if self._head_bytes is not None:
            self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes is None or self.transport.is_closing():
            return
        self._await_head()
        if self._head_bytes > MAX_HEAD_BYTES:
            self.transport.write(HEAD_TOO_LARGE)
            self.transport.close()

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes, self._caller.sending = None, True
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._caller.sending = False
        super().on_message_complete()
        if not self.pipeline:
            # A long body's last piece pauses reading, and only reading shows that a client left.
            self.flow.resume_reading()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._write_timer = self.loop.call_later(STALL_SECONDS, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._write_timer:
            self._write_timer.cancel()

    def _await_head(self) -> None:
        if self._head_timer is None:
            self._head_timer = self.loop.call_later(IDLE_SECONDS, self.shutdown)


class HttpServer(uvicorn.Server):
    """One process's connections. Signals and the application's lifespan are left to its owner."""

    def __init__(
        self, app: ASGIApp, ready: Callable[[], None] = lambda: None, deal: Deal | None = None
    ) -> None:
        config = uvicorn.Config(
            app,
            http=partial(Connection, deal),  # type: ignore[arg-type]
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=IDLE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        super().__init__(config)
        self._ready = ready
        self._adopting = set[asyncio.Task[object]]()

    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._ready()

    def adopt(self, client: socket.socket) -> None:
        """Serve a connection that another process has accepted."""
        loop = asyncio.get_running_loop()
        connection = partial(Connection, None, config=self.config, server_state=self.server_state)
        task = loop.create_task(loop.connect_accepted_socket(connection, client))
        self._adopting.add(task)
        task.add_done_callback(self._adopting.discard)
