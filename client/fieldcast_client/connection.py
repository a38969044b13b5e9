"""HTTP with retries. Every failure leaves here as a `FieldcastError`."""

import random
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any
from urllib.parse import quote

import httpx

from fieldcast_client.errors import FieldcastError, InputError, UnreachableError, from_response

BUSY = (429, 503)
"""Nothing was done, so any request may be sent again."""
GATEWAY = (502, 504)
LOOPBACK = ("127.0.0.1", "localhost", "::1")

Body = bytes | Callable[[], Iterable[bytes]] | None
"""A large body is a function, so that a retry can read it again."""


class Connection:
    def __init__(self, url: str, api_key: str | None, timeout: float, patience: float) -> None:
        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
        except httpx.InvalidURL as error:
            raise InputError(f"{url!r} is not a server's address: {error}") from None
        key = (api_key or "").strip()
        # Checked here because the HTTP library's own complaint would quote the key.
        if not (key.isascii() and key.isprintable()):
            raise InputError("The API key holds a character that is not printable ASCII.")
        self.patience = patience
        self.reached = False
        self.http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
            # A proxy named in the environment cannot reach this machine's loopback.
            trust_env=address.host not in LOOPBACK,
        )
        weakref.finalize(self, self.http.close)

    def json(self, method: str, path: str, **options: Any) -> Any:
        with self.open(method, path, **options) as response:
            response.read()
        try:
            return response.json()
        except ValueError:
            raise UnreachableError(f"{self.http.base_url} is not a fieldcast server.") from None

    def fetch(self, method: str, path: str, **options: Any) -> httpx.Response:
        """A whole answer. One that breaks off is asked for again."""
        return self._send(lambda: self._request(method, path, **options), False, True)

    @contextmanager
    def open(
        self, method: str, path: str, *, repeatable: bool = True, **options: Any
    ) -> Iterator[httpx.Response]:
        """An answer to read in pieces. `repeatable` says that doing the work twice is harmless."""
        response = self._send(lambda: self._request(method, path, **options), True, repeatable)
        try:
            with closing(response):
                yield response
        except httpx.TransportError as error:
            raise self._unreachable(error) from error

    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, Any] | None = None,
        body: Body = None,
        headers: dict[str, str] | None = None,
    ) -> httpx.Request:
        params = {name: value for name, value in (query or {}).items() if value is not None}
        content = body() if callable(body) else body
        return self.http.build_request(
            method, path, params=params, content=content, headers=headers
        )

    def _send(
        self, request: Callable[[], httpx.Request], stream: bool, repeatable: bool
    ) -> httpx.Response:
        deadline = None
        for attempt in count():
            failure: FieldcastError
            wait = min(0.1 * 2 ** min(attempt, 6), 5.0)
            try:
                response = self.http.send(request(), stream=stream)
                self.reached = True
                if response.is_success:
                    return response
                with closing(response):
                    response.read()
                failure = from_response(response)
                retry = response.status_code in (BUSY + GATEWAY if repeatable else BUSY)
                wait = max(wait, retry_after(response))
            except httpx.TransportError as error:
                failure = self._unreachable(error)
                unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                # A server that has answered before may be restarting; otherwise the address is
                # probably wrong. Work that timed out would only time out again.
                slow = isinstance(error, httpx.ReadTimeout)
                retry = self.reached and (unsent or repeatable) and not slow
            deadline = deadline or time.monotonic() + self.patience
            if not retry or time.monotonic() + wait > deadline:
                break
            # The jitter keeps clients that were turned away together from returning together.
            time.sleep(wait * random.uniform(1.0, 1.25))
        raise failure

    def _unreachable(self, error: httpx.TransportError) -> UnreachableError:
        slow = isinstance(error, httpx.ReadTimeout)
        remedy = "Raise `timeout`, or submit a job." if slow else "Is `fieldcast serve` running?"
        return UnreachableError(f"No answer from {self.http.base_url}: {error}. {remedy}")


def retry_after(response: httpx.Response) -> float:
    """The seconds that `Retry-After` asks for. It holds either a count or a date."""
    value = response.headers.get("Retry-After", "0")
    try:
        return float(value)
    except ValueError:
        pass
    try:
        return (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
    except (TypeError, ValueError):
        return 0.0


def route(*parts: str) -> str:
    return "/v1/" + "/".join(quote(part, safe="") for part in parts)
