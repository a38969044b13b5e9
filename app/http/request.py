"""One request: its headers, its body within the limits, and the memory that it holds."""

import asyncio
import math
import time
import zlib
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from app.errors import NotAcceptable, TimedOut, TooLarge, UnsupportedMedia
from app.http.answers import STALL_SECONDS
from app.runtime.served import Served
from app.runtime.service import Service
from app.settings import MB
from data_gen.errors import FormatError, InputError
from data_gen.settings import Settings

T = TypeVar("T")
Query = TypeVar("Query", bound=Settings)

OVERHEAD_BYTES = 2**16
"""Charged to each request that has a body, so that their number is bounded too."""
CHUNK_BYTES = 128
INLINE_SECONDS = 0.001
"""Work shorter than this stays on the event loop, as a thread would cost more than it saves."""
INLINE_REQUESTS = 32
COPY_SECONDS = 5e-10
WATCH_SECONDS = 0.02


class Request:
    def __init__(self, service: Service, scope: Scope, receive: Receive) -> None:
        self.service = service
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.began = time.perf_counter()
        self.id = ""
        self.owner: str | None = None
        """None on a route that is open to all, if the caller would not get past the others."""
        self.route = "other"
        self.model_name: str | None = None
        self.left = False
        """Whether the client has gone."""
        self._receive = receive
        self._watch: asyncio.TimerHandle | asyncio.Task[None] | None = None
        service.memory.open(self)

    def header(self, name: str) -> str:
        return self.headers.get(name.encode(), b"").decode("latin-1")

    def path(self, name: str) -> str:
        return self.scope["path_params"].get(name, "")

    async def find_model(self, name: str | None = None, version: str | None = None) -> Served:
        """By default, the model in the path, at the query's version or else the current one."""
        name = self.path("name") if name is None else name
        if version is None and b"version=" in (query := self.scope["query_string"]):
            version = dict(parse_qsl(query.decode(errors="replace"))).get("version")
        model = await self.service.catalogue.find(name, version)
        self.model_name = model.name
        return model

    def query(
        self, kind: type[Query], others: tuple[str, ...] = ()
    ) -> tuple[Query, dict[str, float]]:
        """The options, and any of the `others`, which are numbers, that came with them.

        An option whose default is an empty tuple may be repeated.
        """
        return _parse_query(kind, self.scope["query_string"], others)

    def choose(self, *offered: str) -> str:
        """The offered media type that `Accept` likes best; the first, if it does not mind."""
        return _choose(self.headers.get(b"accept") or b"*/*", offered)

    def reserve(self, size: int) -> None:
        """Count bytes against the server's budget until this request ends. Any thread may."""
        self.service.memory.take(self, size)

    def inflate(self, size: int) -> None:
        """Reserve room for a body's contents once they are decompressed."""
        self.check_size(size, self.service.settings.max_body_mb, "once decompressed, ")
        self.reserve(size)

    async def run(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Call a codec that takes about `seconds`, on a thread unless that is negligible."""
        crowded = self.service.batcher.waiting > INLINE_REQUESTS
        if seconds < (INLINE_SECONDS / 10 if crowded else INLINE_SECONDS):
            return function(*arguments)
        return await self.service.codecs.run(function, *arguments)

    async def chunks(self, limit_mb: float) -> AsyncIterator[bytes]:
        """The body as it comes."""
        self.check_size(self.declared_size, limit_mb)
        size, more = 0, True
        while more:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise TimedOut(f"No more of the body came for {STALL_SECONDS} s.") from None
            if message["type"] == "http.disconnect":
                raise ClientDisconnect
            chunk, more = message.get("body", b""), message.get("more_body", False)
            size += len(chunk)
            self.check_size(size, limit_mb)
            yield chunk

    async def body(self) -> bytearray:
        """The whole body, decompressed. From here on a client that leaves cancels the request."""
        limit = self.service.settings.max_body_mb
        self.check_size(self.declared_size, limit)
        self.check_encoding("gzip", "deflate")
        # What is promised must fit, but only what has come is counted: promises cost nothing.
        self.service.memory.check(self, self.declared_size)
        self.reserve(OVERHEAD_BYTES)
        chunks = []
        async for chunk in self.chunks(limit):
            self.reserve(len(chunk) + CHUNK_BYTES)
            chunks.append(chunk)
        # One copy, which a long join makes without the GIL. A growing buffer would make several.
        body = await self.run(sum(map(len, chunks)) * COPY_SECONDS, bytearray().join, chunks)
        task = asyncio.current_task()
        assert task is not None
        self._watch = asyncio.get_running_loop().call_later(WATCH_SECONDS, self._watch_client, task)
        if self.headers.get(b"content-encoding", b"identity").lower() != b"identity":
            return await self.service.codecs.run(self._decompress, body)
        return body

    def check_encoding(self, *supported: str) -> None:
        if self.header("content-encoding").lower() not in ("", "identity", *supported):
            options = " or ".join(supported) or "none"
            raise UnsupportedMedia(f"This Content-Encoding is not supported here; use {options}.")
        if self.header("content-type").lower().startswith("multipart/"):
            raise UnsupportedMedia("Send the file itself as the body: curl --data-binary @FILE.")

    @property
    def declared_size(self) -> int:
        return int(self.headers.get(b"content-length", 0))

    def close(self) -> None:
        if self._watch is not None:
            self._watch.cancel()
        self.service.memory.close(self)

    def _watch_client(self, task: "asyncio.Task[None]") -> None:
        # Most requests are answered before this is due, and so never pay for a second task.
        async def watch() -> None:
            await self._receive()
            self.left = True
            task.cancel()

        self._watch = asyncio.create_task(watch())

    def _decompress(self, packed: bytearray) -> bytearray:
        body = bytearray()
        # These window bits accept both the gzip and the zlib header.
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
        try:
            for start in range(0, len(packed), 2**12):
                piece = inflater.decompress(packed[start : start + 2**12])
                limit = self.service.settings.max_body_mb
                self.check_size(len(body) + len(piece), limit, "once decompressed, ")
                self.reserve(len(piece))
                body += piece
                if inflater.eof:
                    return body
        except zlib.error:
            pass
        raise FormatError("body: not the complete gzip or deflate stream that its header promises.")

    def check_size(self, size: int, limit_mb: float, when: str = "") -> None:
        if size > limit_mb * MB:
            raise TooLarge(
                f"body: {when}it is over the limit of {limit_mb:g} MB. Split the batch, or submit"
                " it as jobs.",
                field="body",
            )


@lru_cache(256)
def _parse_query(kind: type[Query], text: bytes, others: tuple[str, ...]) -> tuple[Query, Any]:
    values: dict[str, Any] = {}
    for name, value in parse_qsl(text.decode(errors="replace"), keep_blank_values=True):
        if name in kind.model_fields and kind.model_fields[name].default == ():
            values.setdefault(name, []).append(value)
            continue
        if name in values:
            raise InputError(name, "it twice", "each query parameter once")
        if name not in kind.model_fields and name not in others:
            known = ", ".join([*kind.model_fields, *others]) or "no parameters"
            raise InputError(name, "an unknown query parameter", known)
        values[name] = value
    for name, field in kind.model_fields.items():
        if field.is_required() and name not in values:
            raise InputError(name, "nothing", f"?{name}=... in the address")
    options = {name: values.pop(name) for name in kind.model_fields if name in values}
    return kind.parse(options), {name: _number(name, text) for name, text in values.items()}


def _number(name: str, text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    raise InputError(name, repr(text), "a finite number")


@lru_cache(64)
def _choose(accept: bytes, offered: tuple[str, ...]) -> str:
    weights = {}
    for entry in accept.decode("latin-1").lower().replace(" ", "").split(","):
        media, *parameters = entry.split(";")
        quality = next((p[2:] for p in parameters if p.startswith("q=")), "1")
        try:
            weights[media] = float(quality)
        except ValueError:
            weights[media] = 1.0

    def liking(media: str) -> tuple[float, bool]:
        anything = weights.get("application/*", weights.get("*/*", 0.0))
        return weights.get(media, anything), media in weights

    best = max(offered, key=liking)
    if not liking(best)[0] > 0:
        raise NotAcceptable(f"Accept: this can be answered as {', '.join(dict.fromkeys(offered))}.")
    return best
