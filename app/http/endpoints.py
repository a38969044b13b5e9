"""Declares routes. A handler takes only the `Request`, so nothing pays for dependency injection."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from app.http.request import Request
from app.runtime.served import Served
from data_gen.settings import Settings

Handler = Callable[[Request], Awaitable[ASGIApp]]
Content = Mapping[str, Mapping[str, Any]]
"""A JSON schema for each media type."""


@dataclass(frozen=True)
class Endpoint:
    """A handler and what OpenAPI says of it. The handler's docstring is its description."""

    method: str
    path: str
    tag: str
    handler: Handler
    query: type[Settings] | None = None
    body: Content = field(default_factory=dict)
    answer: Content = field(default_factory=dict)
    status: int = 200
    example: Callable[[Served], Any] | None = None
    """A JSON body that works for the model."""


class Endpoints(list[Endpoint]):
    def __init__(self, tag: str, prefixes: tuple[str, ...] = ("",)) -> None:
        """Each route is served under every one of the `prefixes`."""
        self.tag = tag
        self.prefixes = prefixes

    def add(self, method: str, path: str, **details: Any) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            for prefix in self.prefixes:
                self.append(Endpoint(method, prefix + path, self.tag, handler, **details))
            return handler

        return register


class Resource:
    """The handlers of one path, as an ASGI application."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.handlers: dict[str, Handler] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request: Request = scope["request"]
        request.route = self.path
        method = "GET" if scope["method"] == "HEAD" else scope["method"]
        response = await self.handlers[method](request)
        await response(scope, receive, send)


def build_routes(endpoints: list[Endpoint]) -> list[Route]:
    resources = {endpoint.path: Resource(endpoint.path) for endpoint in endpoints}
    for endpoint in endpoints:
        resources[endpoint.path].handlers[endpoint.method] = endpoint.handler
    return [Route(path, each, methods=list(each.handlers)) for path, each in resources.items()]
