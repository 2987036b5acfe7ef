"""The routes under /api/, which the guard lets only the token's holder reach. All arguments are in the query string."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.console.timeline import SPANS, Timeline
from sheetbend.control.devices.recipes import RECIPES
from sheetbend.control.history import search
from sheetbend.control.plane import ControlPlane
from sheetbend.node.explanation import question_of

LONGEST_PAGE = 10000

Handler = Callable[[QueryParams], Awaitable[object]]


class Api:
    def __init__(self, plane: ControlPlane, timeline: Timeline) -> None:
        self._plane, self._timeline = plane, timeline
        self._reading, self._tracing = asyncio.Semaphore(2), asyncio.Lock()

    @property
    def routes(self) -> list[Route]:
        plane = self._plane
        handlers: dict[str, Handler] = {
            "GET /settings": self._settings,
            "GET /timeline": self._counts,
            "GET /history": self._history,
            "DELETE /history": lambda _: plane.history.erase(),
            "GET /top": self._top,
            "POST /explain": lambda given: plane.explain(*_texts(given, "name", "type", "client", "group")),
            "POST /trace": self._trace,
            "POST /refresh": lambda _: plane.refresh(),
        }
        return [_route(key, handler) for key, handler in handlers.items()]

    async def _settings(self, _: QueryParams) -> dict[str, Any]:
        config = self._plane.config
        return {
            "keep": config.history.keep or 0,
            "groups": [group.name for group in config.local.groups],
            "clients": [client.name for client in config.clients if client.id],
            "kinds": list(RECIPES),
            "rules": await self._plane.views.show("rules"),
        }

    async def _counts(self, given: QueryParams) -> dict[str, Any]:
        return self._timeline.document(_span(given))

    async def _history(self, given: QueryParams) -> list[dict[str, Any]]:
        wanted = search.parse_filter(time.time(), *_texts(given, "name", "client", "verdict", "since", "until"))
        if not 0 < (limit := _number(given, "limit", search.PAGE)) <= LONGEST_PAGE:
            raise UserError(f"limit must be from 1 to {LONGEST_PAGE}; go on with before, the lowest id so far")
        wanted = wanted._replace(after=_number(given, "after", 0), before=_number(given, "before", wanted.before))
        async with self._reading:
            wanted = wanted._replace(since=max(wanted.since, time.time() - await self._plane.history.write()))
            return await in_thread(lambda: search.search(self._plane.config.state_dir, wanted, limit))

    async def _top(self, given: QueryParams) -> dict[str, Any]:
        async with self._reading:
            since = time.time() - min(SPANS[_span(given)][0], await self._plane.history.write())
            return await in_thread(lambda: search.top(self._plane.config.state_dir, since))

    async def _trace(self, given: QueryParams) -> dict[str, Any]:
        from sheetbend.node.trace import run_traced  # it needs the upstreams' transports

        async with self._tracing:
            return await run_traced(self._plane.config, question_of(*_texts(given, "name", "type")))


def _route(key: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        return JSONResponse(await handler(request.query_params))

    method, path = key.split()
    return Route(path, endpoint, methods=[method])


def _texts(given: QueryParams, *keys: str) -> list[str]:
    return [given.get(key, "").strip() for key in keys]


def _number(given: QueryParams, key: str, default: int) -> int:
    text = given.get(key, str(default))
    if not (text.isdecimal() and len(text) < 20 and int(text) <= 2**62):
        raise UserError(f"{key} must be a whole number")
    return int(text)


def _span(given: QueryParams) -> str:
    if (span := given.get("span", "hour")) not in SPANS:
        raise UserError(f"span must be one of {', '.join(SPANS)}")
    return span
