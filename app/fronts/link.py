"""Calls between two of a server's processes, over a socket that only they hold."""

import asyncio
import io
import itertools
import pickle
import struct
import weakref
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np

from app.errors import as_reported
from app.fronts.shelf import Shelf
from app.runtime.logs import log_failure
from data_gen.errors import FieldcastError
from data_gen.signature import Array

P = ParamSpec("P")
T = TypeVar("T")
APART_BYTES = 2**15
"""A larger array is not copied into the pickle. It goes on a shelf, or else through the socket."""
HEAD = struct.Struct("qq")
"""Comes before each piece: its size, and its place on the shelf or its kind."""
PICKLE, ARRAY = -1, -2
"""An array belongs to the next pickle."""


class Verb(IntEnum):
    TELL, CALL, CANCEL, RETURN, RAISE, FREE = range(6)


class LinkLost(ConnectionError):
    """The other process has gone."""


class Link(asyncio.BufferedProtocol):
    """Each end has one object, whose methods the other end calls, in order.

    All that is sent in one turn of the event loop goes in one pickle.
    """

    transport: asyncio.Transport

    def __init__(self, own: object, sent: Shelf, received: Shelf) -> None:
        self.own = own
        self._sent, self._received = sent, received
        self.loop = asyncio.get_running_loop()
        self.lost = asyncio.Event()
        self.calls: dict[int, asyncio.Future[Any]] = {}
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._numbers = itertools.count()
        self._outgoing: list[tuple[Verb, int, Any]] = []
        self._buffers = self._read()
        self._unfilled = next(self._buffers)

    def tell(
        self, method: Callable[Concatenate[Any, P], None], *args: P.args, **_: P.kwargs
    ) -> None:
        self._post(Verb.TELL, 0, (method, args))

    async def call(
        self, method: Callable[Concatenate[Any, P], Awaitable[T]], *args: P.args, **_: P.kwargs
    ) -> T:
        """Cancelling this cancels the method."""
        if self.lost.is_set():
            raise LinkLost
        number = next(self._numbers)
        self.calls[number] = future = self.loop.create_future()
        self._post(Verb.CALL, number, (method, args))
        try:
            return await future
        finally:
            if self.calls.pop(number, None) is not None:
                self._post(Verb.CANCEL, number, None)
            del future  # A failure would hold itself through this frame, and with it the arrays.

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        self.transport = transport

    def connection_lost(self, error: Exception | None) -> None:
        self.lost.set()
        for task in self._tasks.values():
            task.cancel()
        for number in list(self.calls):
            self._take(Verb.RAISE, number, LinkLost())

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._unfilled

    def buffer_updated(self, nbytes: int) -> None:
        self._unfilled = self._unfilled[nbytes:] or next(self._buffers)

    def _read(self) -> Iterator[memoryview]:
        """Gives each buffer that is to be filled, and goes on once it is."""
        head, pieces = memoryview(bytearray(HEAD.size)), []
        while True:
            yield head
            size, place = HEAD.unpack(head)
            if place in (PICKLE, ARRAY):
                pieces.append(np.empty(size, np.uint8))
                yield pieces[-1].data
            else:
                pieces.append(self._received.at(place, size))
                weakref.finalize(pieces[-1], self._give_back, place).atexit = False
            if place == PICKLE:
                self._take_all(pickle.loads(pieces.pop().data, buffers=pieces))
                pieces = []

    def _give_back(self, place: int) -> None:
        """From whichever thread let go last, which may be after the loop has closed."""
        with suppress(RuntimeError):
            self.loop.call_soon_threadsafe(self._post, Verb.FREE, place, None)

    def _take_all(self, messages: list[tuple[Verb, int, Any]]) -> None:
        for message in messages:
            self._take(*message)

    def _take(self, verb: Verb, number: int, content: Any) -> None:
        if verb is Verb.CALL:
            self._tasks[number] = self.loop.create_task(self._serve(number, *content))
        elif verb is Verb.TELL:
            method, arguments = content
            method(self.own, *arguments)
        elif verb is Verb.FREE:
            self._sent.free(number)
        elif verb is Verb.CANCEL:
            if task := self._tasks.pop(number, None):
                task.cancel()
        elif (future := self.calls.pop(number, None)) and not future.done():
            (future.set_result if verb is Verb.RETURN else future.set_exception)(content)

    async def _serve(self, number: int, method: Callable[..., Any], arguments: Any) -> None:
        try:
            self._post(Verb.RETURN, number, await method(self.own, *arguments))
        except Exception as error:
            if not isinstance(error, FieldcastError):
                log_failure("request_failed", error)
            self._post(Verb.RAISE, number, as_reported(error))
        finally:
            self._tasks.pop(number, None)

    def _post(self, verb: Verb, number: int, content: Any) -> None:
        if not self._outgoing:
            self.loop.call_soon(self._write)
        self._outgoing.append((verb, number, content))

    def _write(self) -> None:
        messages, self._outgoing = self._outgoing, []
        if self.transport.is_closing():
            return
        try:
            self.transport.writelines(_pieces(messages, self._sent))
        except Exception:
            self.transport.abort()  # Or the calls that were lost would be awaited for ever.
            raise


class _Pickler(pickle.Pickler):
    @staticmethod
    def _reduce(array: Array) -> tuple[Any, ...]:
        """Several times faster than NumPy's own way. An input that samples share goes once."""
        if not array.flags.c_contiguous:
            if array.strides[0] == 0:
                return np.broadcast_to, (array[0, ...], array.shape)
            array = np.ascontiguousarray(array)
        return np.ndarray, (array.shape, array.dtype, pickle.PickleBuffer(array))  # type: ignore[arg-type]

    dispatch_table = {np.ndarray: _reduce}  # noqa: RUF012


def _pieces(messages: object, shelf: Shelf) -> list[bytes | memoryview]:
    pieces: list[bytes | memoryview] = []

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        raw = buffer.raw()
        if len(raw) >= APART_BYTES:
            place = shelf.put(raw)
            head = HEAD.pack(len(raw), ARRAY if place is None else place)
            pieces.extend([head, raw] if place is None else [head])
        return len(raw) < APART_BYTES

    _Pickler(file := io.BytesIO(), 5, buffer_callback=is_small).dump(messages)
    return [*pieces, HEAD.pack(file.tell(), PICKLE), file.getvalue()]
