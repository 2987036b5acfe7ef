"""The web application. Its routes outside /api/ need no token, change nothing, and show no name and no client."""

from collections.abc import Callable
from functools import partial
from inspect import isawaitable
from itertools import starmap
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from sheetbend.base.errors import UserError
from sheetbend.console import connecting
from sheetbend.console.api import Api, Handlers
from sheetbend.console.timeline import Timeline
from sheetbend.control.plane import ControlPlane
from sheetbend.observe import prometheus
from sheetbend.observe.metrics import as_document, series

STATIC = Path(__file__).with_name("static")
TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
    ".txt": "text/plain",
}
FILES = {f"/{path.relative_to(STATIC)}": path.read_bytes() for path in STATIC.rglob("*") if path.suffix in TYPES}
"""The page's files. They are read at once, since the account named by `user` may be unable to read them."""


def application(plane: ControlPlane, timeline: Timeline) -> Starlette:
    async def metrics(_: Request) -> Response:
        return Response(prometheus.render(await plane.status.metrics()), media_type=prometheus.CONTENT_TYPE)

    async def sessions(_: Request) -> dict[str, Any]:
        counts = await plane.status.metrics()
        tables = {
            name: [[*labels, count] for labels, count in series(counts, name).items() if count]
            for name in ("sessions_ended", "answers_after_close")
        }
        return as_document(counts) | {"tables": tables}

    public: Handlers = {
        "GET /healthz": lambda _: PlainTextResponse("ok\n"),
        "GET /readyz": lambda _: PlainTextResponse("ready\n") if plane.ready else PlainTextResponse("not ready\n", 503),
        "GET /metrics": metrics,
        "GET /stats.json": lambda _: plane.status.stats(),
        "GET /timeline.json": lambda _: timeline.document("hour"),  # longer spans show when people are at home
        "GET /sessions.json": sessions,
        "GET /download/{key}/{name}": partial(connecting.download, plane),
        **{f"GET {path}": _file for path in ("/", *FILES)},
    }
    guarded = Mount("/api", routes=[*starmap(_route, Api(plane, timeline).handlers().items())])
    app = Starlette(routes=[guarded, *starmap(_route, public.items())])
    app.router.redirect_slashes = False
    return app


def _route(key: str, handler: Callable[[Request], Any]) -> Route:
    async def endpoint(request: Request) -> Response:
        try:
            result = await pending if isawaitable(pending := handler(request)) else pending
        except UserError as error:
            return JSONResponse({"error": str(error)}, 400)
        return result if isinstance(result, Response) else JSONResponse(result)

    method, path = key.split()
    return Route(path, endpoint, methods=[method])


def _file(request: Request) -> Response:
    path = request.scope["path"] if request.scope["path"] in FILES else "/index.html"
    return Response(FILES[path], media_type=TYPES[Path(path).suffix])
