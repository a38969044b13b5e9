"""Wraps every request: an id, the access check, errors in its protocol's form, a log, metrics."""

import asyncio
import itertools
import re
import secrets
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from fastapi import FastAPI
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.routing import Route
from starlette.types import ASGIApp, Lifespan, Message, Receive, Scope, Send

from app.http.access import Access
from app.http.answers import Answer, Problem
from app.http.request import Request
from app.runtime.logs import log, log_failure
from app.runtime.service import Service
from data_gen.errors import FieldcastError

CLIENT_LEFT = 499
"""The status that logs and metrics give a request whose client did not wait, as nginx's do."""
_REQUEST_ID = re.compile(rb"[\w.:-]{1,64}")

ErrorForms = Mapping[str, Callable[[Problem], Answer]]
"""How errors are written under a path's first segment, where not as problem documents."""


class Gateway(FastAPI):
    """Requests for `routes` skip FastAPI's layers, which cost as much as a GPU's prediction."""

    def __init__(
        self,
        service: Service,
        routes: list[Route],
        is_public: Callable[[str], bool],
        forms: ErrorForms,
        lifespan: Lifespan[Any],
    ) -> None:
        super().__init__(routes=[*routes], lifespan=lifespan, openapi_url=None)
        self.router.redirect_slashes = False
        self.add_exception_handler(HTTPException, self._answer_framework_error)
        self.service = service
        self.is_public = is_public
        self.forms = forms
        self.access = Access(service.settings)
        self._own_routes = routes
        self._match = lru_cache(256)(self._look_up)
        self._prefix = secrets.token_hex(4)
        self._numbers = itertools.count(1)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await super().__call__(scope, receive, send)
        scope["request"] = request = Request(self.service, scope, receive)
        given = request.headers.get(b"x-request-id", b"")
        request.id = given.decode() if _REQUEST_ID.fullmatch(given) else self._new_id()
        status, detail = CLIENT_LEFT, None

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-request-id", request.id.encode())]
            await send(message)

        try:
            self._admit(request)
            route, parameters = self._match(scope["method"], scope["path"])
            scope.update(app=self, path_params=parameters.copy())
            await (route or super().__call__)(scope, receive, answer)
        except (ClientDisconnect, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and not request.left:
                raise
        except Exception as error:
            if not isinstance(error, FieldcastError):
                log_failure("request_failed", error, request_id=request.id)
            if status == CLIENT_LEFT:
                problem = Problem.of(error)
                detail = problem.detail
                await self._in_form(scope, problem)(scope, receive, answer)
        finally:
            request.close()
            # The request refers to the scope too, and a cycle would wait for the collector.
            del scope["request"]
            self._record(request, status, detail)

    def _look_up(self, method: str, path: str) -> tuple[ASGIApp | None, dict[str, str]]:
        for route in self._own_routes:
            if method in (route.methods or ()) and (match := route.path_regex.fullmatch(path)):
                return route.app, match.groupdict()
        return None, {}

    def _in_form(self, scope: Scope, problem: Problem) -> Answer:
        return self.forms.get(scope["path"][1:].partition("/")[0], Problem.answer)(problem)

    async def _answer_framework_error(self, connection: HTTPConnection, error: Exception) -> Any:
        return self._in_form(connection.scope, Problem.of(error))

    def _new_id(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"

    def _admit(self, request: Request) -> None:
        try:
            request.owner = self.access.owner(
                request.headers, (request.scope.get("server") or [""])[0]
            )
        except FieldcastError:
            if not self.is_public(request.scope["path"]):
                raise

    def _record(self, request: Request, status: int, detail: str | None) -> None:
        seconds = time.perf_counter() - request.began
        self.service.metrics.count_request(request.route, status, seconds)
        path = request.scope["path"]
        if self.service.settings.access_log and (status >= 400 or not self.is_public(path)):
            log(
                "request",
                "error" if status == 500 else "info",
                request_id=request.id,
                method=request.scope["method"],
                path=path[:200],
                status=status,
                ms=round(1000 * seconds, 2),
                model=request.model_name,
                error=detail,
            )
