"""The routes under /api/, which the guard lets only the token's holder reach. All arguments are in the query string."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.console import upstreams
from sheetbend.console.timeline import SPANS, Timeline
from sheetbend.console.trying import Trying
from sheetbend.control.history import search
from sheetbend.control.plane import ControlPlane

LONGEST_PAGE = 10000
SEARCH_SECONDS = 0.08
"""After so long, the page gets the rows that have been found, and asks again for the rest."""

Handler = Callable[[QueryParams], Awaitable[object]]


class Api:
    def __init__(self, plane: ControlPlane, timeline: Timeline) -> None:
        self._plane, self._timeline = plane, timeline
        self._reading = asyncio.Semaphore(2)

    @property
    def routes(self) -> list[Route]:
        plane, trying = self._plane, Trying(self._plane)
        handlers: dict[str, Handler] = {
            "GET /frame": self._frame,
            "GET /timeline": self._counts,
            "GET /history": self._history,
            "DELETE /history": lambda _: plane.history.erase(),
            "GET /queries": self._queries,
            "GET /top": self._top,
            "GET /upstreams": lambda _: upstreams.states(plane),
            "POST /probe": lambda _: upstreams.probe(plane),
            "POST /explain": lambda given: trying.explain(*_texts(given, "name", "type", "client", "group", "device")),
            "POST /trace": lambda given: trying.trace(*_texts(given, "name", "type")),
            "POST /refresh": lambda _: plane.refresh(),
        }
        return [_route(key, handler) for key, handler in handlers.items()]

    async def _frame(self, _: QueryParams) -> dict[str, Any]:
        """Returns what every view of the page needs."""
        config, views = self._plane.config, self._plane.views
        return {
            "keep": config.history.keep or 0,
            "groups": [group.name for group in config.local.groups],
            "pauses": [pause for pause in await views.show("pauses") if pause["in_force"]],
            "clock": await views.clock(),
        }

    async def _counts(self, given: QueryParams) -> dict[str, Any]:
        return self._timeline.document(_span(given))

    async def _history(self, given: QueryParams) -> list[dict[str, Any]]:
        return (await self._search(given, math.inf)).rows

    async def _queries(self, given: QueryParams) -> dict[str, Any]:
        return (await self._search(given, SEARCH_SECONDS))._asdict()

    async def _search(self, given: QueryParams, seconds: float) -> search.HistoryPage:
        wanted = search.parse_filter(time.time(), *_texts(given, "name", "client", "verdict", "since", "until"))
        if not 0 < (limit := _number(given, "limit", search.PAGE)) <= LONGEST_PAGE:
            raise UserError(f"limit must be from 1 to {LONGEST_PAGE}; go on with before, the lowest id so far")
        wanted = wanted._replace(after=_number(given, "after", 0), before=_number(given, "before", wanted.before))
        async with self._reading:
            wanted = wanted._replace(since=max(wanted.since, time.time() - await self._plane.history.write()))
            return await in_thread(lambda: search.search_for(seconds, self._plane.config.state_dir, wanted, limit))

    async def _top(self, given: QueryParams) -> dict[str, Any]:
        async with self._reading:
            since = time.time() - min(SPANS[_span(given)][0], await self._plane.history.write())
            return await in_thread(lambda: search.top(self._plane.config.state_dir, since))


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
