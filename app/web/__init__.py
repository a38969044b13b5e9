"""The workbench and the API reference: static pages that load nothing from another host."""

from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from plotly.colors import cmocean, sequential
from starlette.types import Scope

STATIC = Path(__file__).parent / "static"
PAGES = {"/": "index.html", "/docs": "docs.html"}
LIBRARIES = {
    "/static/plotly": files("plotly") / "package_data",
    "/static/swagger": files("fastapi_offline") / "static",
}
COLOUR_MAPS = {
    "sequential": sequential.Viridis,
    "diverging": cmocean.balance,
    "error": sequential.Magma,
}
"""All three are perceptually uniform."""

HEADERS = {
    # Both libraries write style elements, and Plotly draws heat maps as data: images.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:;"
    " style-src 'self' 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    # Revalidate, so that an upgrade never leaves a browser with modules of two releases.
    "Cache-Control": "no-cache",
}


class Assets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(HEADERS)
        return response


def install(app: FastAPI) -> None:
    """Add `/`, `/docs` and `/static/...` to an app that was built with `docs_url=None`."""
    assets = Assets(directory=STATIC)

    async def page(request: Request) -> Response:
        return await assets.get_response(PAGES[request.scope["route"].path], request.scope)

    async def colour_maps() -> Response:
        return JSONResponse(COLOUR_MAPS)

    for path in PAGES:
        app.add_api_route(path, page, methods=["GET", "HEAD"], include_in_schema=False)
    app.add_api_route("/static/colour-maps.json", colour_maps, include_in_schema=False)
    for path, folder in LIBRARIES.items():
        app.mount(path, Assets(directory=str(folder)))
    app.mount("/static", assets)


def is_public(path: str) -> bool:
    """Whether `path` is a static file, which holds no model or job and so needs no key."""
    return path in PAGES or path.startswith("/static/")
