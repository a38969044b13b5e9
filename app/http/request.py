"""One request: its headers, its body within the limits, and the memory that it holds."""

import asyncio
import math
import time
import zlib
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeVar, cast
from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope

from app.errors import NotAcceptable, TimedOut, TooLarge, UnsupportedMedia
from app.http.connection import STALL_SECONDS, Caller
from app.runtime.front import Front, Offer
from app.settings import MB
from data_gen.errors import FormatError, InputError
from data_gen.settings import Settings

if TYPE_CHECKING:  # A front process does not load torch.
    from app.runtime.served import Served
    from app.runtime.service import Service

T = TypeVar("T")
Query = TypeVar("Query", bound=Settings)
Scalars = tuple[tuple[str, bool], ...]
"""The inputs that a query may give, and whether each is a word rather than a number."""

OVERHEAD_BYTES = 2**16
"""Charged to each request that has a body, so that their number is bounded too."""
CHUNK_BYTES = 128
INLINE_SECONDS = 0.001
"""Work shorter than this stays on the event loop, as a thread would cost more than it saves."""
INLINE_REQUESTS = 32
COPY_SECONDS = 5e-10


class Request:
    def __init__(
        self, front: Front, scope: Scope, receive: Receive, parameters: Mapping[str, str]
    ) -> None:
        self.front = front
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.began = time.perf_counter()
        self.id = ""
        self.owner: str | None = None
        """None on a route that is open to all, if the caller would not get past the others."""
        self.model: Offer | None = None
        self.caller: Caller = scope.get("state", {}).get("caller") or Caller()
        self._on_leave: Callable[[], Any] | None = None
        self._receive = receive
        self.declared_size = int(self.headers.get(b"content-length", 0))
        self._parameters = parameters
        front.memory.open(self)

    @property
    def service(self) -> "Service":
        return cast("Service", self.front)

    def header(self, name: str) -> str:
        return self.headers.get(name.encode(), b"").decode("latin-1")

    def path(self, name: str) -> str:
        return self._parameters.get(name, "")

    async def find_model(self, name: str | None = None, version: str | None = None) -> "Served":
        """The model itself, which no front process has."""
        return cast("Served", await self.find_offer(name, version))

    async def find_offer(self, name: str | None = None, version: str | None = None) -> Offer:
        """By default, the model in the path, at the query's version or else the current one."""
        name = self.path("name") if name is None else name
        if version is None and b"version=" in (query := self.scope["query_string"]):
            version = dict(parse_qsl(query.decode(errors="replace"))).get("version")
        self.model = model = await self.front.find(name, version)
        return model

    def query(
        self, kind: type[Query], others: Scalars = ()
    ) -> tuple[Query, dict[str, float | str]]:
        """The options, and any of the `others` that came with them.

        An option whose default is an empty tuple may be repeated.
        """
        return parse_query(kind, self.scope["query_string"], others)

    def choose(self, *offered: str) -> str:
        """The offered media type that `Accept` likes best; the first, if it does not mind."""
        return _choose(self.headers.get(b"accept") or b"*/*", offered)

    def reserve(self, size: int) -> None:
        """Count bytes against the server's budget until this request ends. Any thread may."""
        self.front.memory.take(self, size)

    def inflate(self, size: int) -> None:
        """Reserve room for a body's contents once they are decompressed."""
        self.check_size(size, self.front.settings.max_body_mb, "once decompressed, ")
        self.reserve(size)

    async def run(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Call a codec that takes about `seconds`, on a thread unless that is negligible."""
        short = seconds < INLINE_SECONDS
        if short and (seconds < INLINE_SECONDS / 10 or self.front.waiting <= INLINE_REQUESTS):
            return function(*arguments)
        return await self.front.codecs.run(function, *arguments)

    async def chunks(self, limit_mb: float) -> AsyncIterator[bytes]:
        """The body as it comes."""
        self.check_size(self.declared_size, limit_mb)
        size, more = 0, True
        while more:
            chunk, more = await self._next_chunk()
            size += len(chunk)
            self.check_size(size, limit_mb)
            yield chunk

    async def body(self) -> bytearray:
        """The whole body, decompressed. From here on a client that leaves cancels the request."""
        limit = self.front.settings.max_body_mb
        self.check_size(self.declared_size, limit)
        self.check_encoding("gzip", "deflate")
        self.front.memory.take(self, OVERHEAD_BYTES, promised=self.declared_size)
        chunks, size, more = [], 0, True
        while more:
            chunk, more = await self._next_chunk()
            size += len(chunk)
            self.check_size(size, limit)
            self.reserve(len(chunk) + CHUNK_BYTES)
            chunks.append(chunk)
        task = asyncio.current_task()
        assert task is not None
        self.caller.on_leave = self._on_leave = task.cancel
        if len(chunks) == 1:
            body = bytearray(chunk)
        else:
            # One copy, which a long join makes without the GIL. A growing buffer would make more.
            body = await self.run(size * COPY_SECONDS, bytearray().join, chunks)
        if self.headers.get(b"content-encoding", b"").lower() not in (b"", b"identity"):
            return await self.front.codecs.run(self._decompress, body)
        return body

    def check_encoding(self, *supported: str) -> None:
        encoded = b"content-encoding" in self.headers
        if encoded and self.header("content-encoding").lower() not in ("", "identity", *supported):
            options = " or ".join(supported) or "none"
            raise UnsupportedMedia(f"This Content-Encoding is not supported here; use {options}.")
        if self.headers.get(b"content-type", b"")[:10].lower() == b"multipart/":
            raise UnsupportedMedia("Send the file itself as the body: curl --data-binary @FILE.")

    def close(self) -> None:
        if self.caller.on_leave is self._on_leave:
            self.caller.on_leave = None
        self.front.memory.close(self)

    async def _next_chunk(self) -> tuple[bytes, bool]:
        """A piece of the body, and whether more follow."""
        if self.caller.sending:
            try:
                async with asyncio.timeout(STALL_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                raise TimedOut(f"No more of the body came for {STALL_SECONDS:g} s.") from None
        else:
            message = await self._receive()
        if self.caller.gone or message["type"] == "http.disconnect":
            raise ClientDisconnect
        return message.get("body", b""), message.get("more_body", False)

    def _decompress(self, packed: bytearray) -> bytearray:
        body = bytearray()
        # These window bits accept both the gzip and the zlib header.
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
        try:
            for start in range(0, len(packed), 2**12):
                piece = inflater.decompress(packed[start : start + 2**12])
                limit = self.front.settings.max_body_mb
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
def parse_query(kind: type[Query], text: bytes, others: Scalars) -> tuple[Query, Any]:
    values: dict[str, Any] = {}
    is_word = dict(others)
    for name, value in parse_qsl(text.decode(errors="replace"), keep_blank_values=True):
        if name in kind.model_fields and kind.model_fields[name].default == ():
            values.setdefault(name, []).append(value)
            continue
        if name in values:
            raise InputError(name, "it twice", "each query parameter once")
        if name not in kind.model_fields and name not in is_word:
            known = ", ".join([*kind.model_fields, *is_word]) or "no parameters"
            raise InputError(name, "an unknown query parameter", known)
        values[name] = value
    for name, field in kind.model_fields.items():
        if field.is_required() and name not in values:
            raise InputError(name, "nothing", f"?{name}=... in the address")
    options = {name: values.pop(name) for name in kind.model_fields if name in values}
    return kind.parse(options), {n: x if is_word[n] else _number(n, x) for n, x in values.items()}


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
