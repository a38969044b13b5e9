"""Puts the service behind HTTP, and runs it."""

import asyncio
import logging
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

import uvicorn
from fastapi import FastAPI

from app import web
from app.http.answers import Answer
from app.http.endpoints import Endpoint, build_routes
from app.http.gateway import Gateway
from app.http.openapi import build_openapi
from app.http.request import Request
from app.jobs.runner import JobRunner
from app.jobs.store import JobStore
from app.protocols import inference, umbridge
from app.routes import derivatives, equations, health, jobs, models, predictions, studies
from app.runtime.logs import JsonHandler, log, writing_logs
from app.runtime.memory import keep_freed_memory
from app.runtime.service import Service
from app.settings import DRAIN_SECONDS, ServerSettings
from data_gen.errors import FieldcastError

# Routes are tried in this order, so the busiest come first.
ENDPOINTS = [
    *predictions.endpoints,
    *health.endpoints,
    *inference.endpoints,
    *umbridge.endpoints,
    *derivatives.endpoints,
    *models.endpoints,
    *equations.endpoints,
    *jobs.endpoints,
    *studies.endpoints,
]
ERROR_FORMS = {
    endpoint.path.split("/")[1]: protocol.error_answer
    for protocol in (inference, umbridge)
    for endpoint in protocol.endpoints
}
OPEN_PATHS = {"/health/live", "/health/ready", "/v2/health/live", "/v2/health/ready"}


def create_app(settings: ServerSettings) -> Gateway:
    """Models are loaded and warmed when the application's lifespan begins."""
    service = Service(settings)
    store = JobStore(settings.state, 3600 * settings.job_ttl_hours)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with writing_logs(), closing(store):
            service.batcher.start()
            await asyncio.to_thread(service.catalogue.refresh)
            service.catalogue.watch()
            app.state.jobs = JobRunner(service, store)
            app.state.jobs.start()
            try:
                yield
            finally:
                await asyncio.to_thread(app.state.jobs.close)
                await asyncio.to_thread(service.close)
                log("stopped")

    routes = build_routes([*ENDPOINTS, Endpoint("GET", "/openapi.json", "", _openapi)])
    app = Gateway(service, routes, _is_public, ERROR_FORMS, lifespan)
    web.install(app)
    return app


def serve(settings: ServerSettings) -> None:
    # Bound before the models load, so that a port in use is reported at once.
    with _bind(settings.host, settings.port) as listener:
        app = create_app(settings)
        logging.basicConfig(level=logging.WARNING, handlers=[JsonHandler()], format="%(message)s")
        logging.captureWarnings(True)
        # The engine's thread takes the GIL back after each kernel, and waits this long for it.
        sys.setswitchinterval(0.0005)
        if app.service.devices[0].type == "cuda":
            keep_freed_memory()
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )
        # uvicorn raises the signal again once it has drained; an orderly stop is a success.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda number, frame: sys.exit(0))
        _Server(config).run([listener])


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        assert sockets and isinstance(self.config.app, Gateway)
        service = self.config.app.service
        host, port = sockets[0].getsockname()[:2]
        url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        names = list(service.catalogue.models)
        log("ready", url=url, models=names, devices=service.devices)
        print(f"Serving {len(names)} models at {url}", flush=True)


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    try:
        # On Windows this option would let two servers share a port.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, sys.platform != "win32")
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        reason = f"cannot listen on {host}:{port}: {error.strerror}"
        raise FieldcastError(f"{reason}. Choose another with --host or --port.") from None
    return listener


async def _openapi(request: Request) -> Answer:
    # The models' names and inputs are for those who may call them.
    visible = {} if request.owner is None else request.service.catalogue.models
    keyed = bool(request.service.settings.api_keys)

    def write() -> Answer:
        return Answer.json(build_openapi(ENDPOINTS, visible, keyed, ERROR_FORMS))

    return await request.service.codecs.run(write)


def _is_public(path: str) -> bool:
    return path in OPEN_PATHS or path == "/openapi.json" or web.is_public(path)
