"""The routes that need no token. They change nothing, and show no queried name and no client."""

from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from sheetbend.base.errors import UserError
from sheetbend.console import editing
from sheetbend.console.api import Api
from sheetbend.console.connecting import Connecting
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
"""Read now, since `user` may be unable to."""


def application(plane: ControlPlane, timeline: Timeline) -> Starlette:
    async def healthz(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def readyz(_: Request) -> Response:
        return PlainTextResponse("ready\n") if plane.ready else PlainTextResponse("not ready\n", 503)

    async def metrics(_: Request) -> Response:
        return Response(prometheus.render(await plane.status.metrics()), media_type=prometheus.CONTENT_TYPE)

    async def stats(_: Request) -> Response:
        return JSONResponse(await plane.status.stats())

    async def hour(_: Request) -> Response:
        """Longer spans show when people are at home, so they need the token."""
        return JSONResponse(timeline.document("hour"))

    async def sessions(_: Request) -> Response:
        counts = await plane.status.metrics()
        tables: dict[str, Any] = {
            name: [[*labels, count] for labels, count in series(counts, name).items() if count]
            for name in ("sessions_ended", "answers_after_close")
        }
        return JSONResponse(as_document(counts) | {"tables": tables})

    connecting = Connecting(plane)
    guarded = [
        *Api(plane, timeline).routes,
        *editing.routes(plane),
        Route("/setup", connecting.setup),
    ]
    routes = [
        Route("/healthz", healthz),
        Route("/readyz", readyz),
        Route("/metrics", metrics),
        Route("/stats.json", stats),
        Route("/timeline.json", hour),
        Route("/sessions.json", sessions),
        Route("/download/{key}/{name}", connecting.download),
        Mount("/api", routes=guarded),
        *(Route(path, _file) for path in ("/", *FILES)),
    ]
    app = Starlette(routes=routes, exception_handlers={UserError: _refused})
    app.router.redirect_slashes = False
    return app


async def _file(request: Request) -> Response:
    path = request.scope["path"] if request.scope["path"] in FILES else "/index.html"
    return Response(FILES[path], media_type=TYPES[Path(path).suffix])


async def _refused(_: Request, error: Exception) -> Response:
    return JSONResponse({"error": str(error)}, 400)
