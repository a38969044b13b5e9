"""Wraps every request: an id, the access check, errors in its protocol's form, a log, metrics."""

import asyncio
import itertools
import re
import secrets
import time
from collections.abc import Callable, Mapping

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.http.access import Access
from app.http.answers import Answer, Problem
from app.http.call import Call
from app.logs import log, log_failure
from app.service import Service
from data_gen.errors import FieldcastError

CLIENT_LEFT = 499
"""The status that logs and metrics give a request whose client did not wait, as nginx's do."""
_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")

ErrorForms = Mapping[str, Callable[[Problem], Answer]]
"""How errors are written under a path's first segment, where not as problem documents."""


class Gateway:
    """Plain ASGI middleware, which costs microseconds."""

    def __init__(
        self, app: ASGIApp, service: Service, is_public: Callable[[str], bool], forms: ErrorForms
    ) -> None:
        self.app = app
        self.service = service
        self.is_public = is_public
        self.forms = forms
        self.access = Access(service.settings)
        self._prefix = secrets.token_hex(4)
        self._numbers = itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        scope["call"] = call = Call(self.service, scope, receive)
        given = call.headers.get(b"x-request-id", b"")
        call.id = given.decode() if _REQUEST_ID.fullmatch(given) else self._new_id()
        status, detail = CLIENT_LEFT, None

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", call.id.encode())]
            await send(message)

        try:
            self._admit(call)
            await self.app(scope, receive, answer)
        except (ClientDisconnect, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and not call.left:
                raise
        except Exception as error:
            if not isinstance(error, FieldcastError | HTTPException):
                log_failure("request_failed", error, request_id=call.id)
            if status == CLIENT_LEFT:
                problem = Problem.of(error)
                detail = problem.detail
                form = self.forms.get(scope["path"][1:].partition("/")[0], Problem.answer)
                await form(problem)(scope, receive, answer)
        finally:
            call.close()
            # The call refers to the scope too, and a cycle would wait for the collector.
            del scope["call"]
            self._record(call, status, detail)

    def _new_id(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def _admit(self, call: Call) -> None:
        try:
            call.owner = self.access.owner(call.headers, (call.scope.get("server") or [""])[0])
        except FieldcastError:
            if not self.is_public(call.scope["path"]):
                raise

    def _record(self, call: Call, status: int, detail: str | None) -> None:
        seconds = time.perf_counter() - call.began
        self.service.metrics.count_request(call.route, status, seconds)
        path = call.scope["path"]
        if self.service.settings.access_log and (status >= 400 or not self.is_public(path)):
            log(
                "request",
                "error" if status == 500 else "info",
                request_id=call.id,
                method=call.scope["method"],
                path=path[:200],
                status=status,
                ms=round(1000 * seconds, 2),
                model=call.model_name,
                error=detail,
            )
