"""The routes under /api/, which the guard lets only the token's holder reach. docs/settings.md describes them."""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect, Request

from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.stored import CONFIGURING, KINDS, RuleAction
from sheetbend.console import backup, connecting, upstreams
from sheetbend.console.timeline import SPANS, Timeline
from sheetbend.console.trying import Trying
from sheetbend.control.history import search
from sheetbend.control.plane import ControlPlane

BODY_BYTES = 2**20
LONGEST_PAGE = 10000
SEARCH_SECONDS = 0.08
"""After so long, the page gets the rows that have been found, and asks again for the rest."""

Handlers = dict[str, Callable[[Request], Any]]
"""The function for each method and path. It returns a response, a value to send as JSON, or an awaitable of either."""


class Api:
    def __init__(self, plane: ControlPlane, timeline: Timeline) -> None:
        self._plane, self._timeline = plane, timeline
        self._reading = asyncio.Semaphore(2)

    def handlers(self) -> Handlers:
        plane, trying = self._plane, Trying(self._plane)
        return {
            "GET /frame": self._frame,
            "GET /timeline": lambda request: self._timeline.document(_span(request)),
            "GET /history": self._history,
            "DELETE /history": lambda _: plane.history.erase(),
            "GET /queries": self._queries,
            "GET /top": self._top,
            "GET /upstreams": lambda _: upstreams.states(plane),
            "POST /probe": lambda _: upstreams.probe(plane),
            "POST /explain": lambda request: trying.explain(*_texts(request, "name type client group device")),
            "POST /trace": lambda request: trying.trace(*_texts(request, "name type")),
            "POST /refresh": lambda _: plane.refresh(),
            "GET /setup": partial(connecting.setup, plane),
            "GET /backup": lambda _: backup.download(plane),
            "POST /restore": partial(backup.restore, plane),
            **_settings_handlers(plane),
        }

    async def _frame(self, _: Request) -> dict[str, Any]:
        """Returns what every view of the page needs."""
        config, views = self._plane.config, self._plane.views
        return {
            "keep": config.history.keep or 0,
            "groups": config.local.group_names,
            "pauses": [pause for pause in await views.show("pauses") if pause["in_force"]],
            "clock": await views.clock(),
        }

    async def _history(self, request: Request) -> list[dict[str, Any]]:
        return (await self._search(request, math.inf)).rows

    async def _queries(self, request: Request) -> dict[str, Any]:
        return (await self._search(request, SEARCH_SECONDS))._asdict()

    async def _search(self, request: Request, seconds: float) -> search.HistoryPage:
        wanted = search.parse_filter(time.time(), *_texts(request, "name client verdict since until"))
        if not 0 < (limit := _number(request, "limit", search.PAGE)) <= LONGEST_PAGE:
            raise UserError(f"limit must be from 1 to {LONGEST_PAGE}; go on with before, the lowest id so far")
        wanted = wanted._replace(after=_number(request, "after", 0), before=_number(request, "before", wanted.before))
        async with self._reading:
            wanted = wanted._replace(since=max(wanted.since, time.time() - await self._plane.history.write()))
            return await in_thread(lambda: search.search_for(seconds, self._plane.config.state_dir, wanted, limit))

    async def _top(self, request: Request) -> dict[str, Any]:
        async with self._reading:
            since = time.time() - min(SPANS[_span(request)][0], await self._plane.history.write())
            return await in_thread(lambda: search.top(self._plane.config.state_dir, since))


def _settings_handlers(plane: ControlPlane) -> Handlers:
    rules, entries, views = plane.rules, plane.entries, plane.views

    def rule(action: RuleAction, request: Request) -> Awaitable[object]:
        return rules.add(action, *_texts(request, "name service group for between client device"))

    def show(kind: str, _: Request) -> Awaitable[object]:
        return views.show(kind)

    def remove(kind: str, request: Request) -> Awaitable[object]:
        return entries.remove(kind, _key(request))

    async def add(kind: str, request: Request) -> object:
        return await entries.add(kind, await _body(request))

    async def edit(kind: str, request: Request) -> object:
        return await entries.edit(kind, _key(request), await _body(request))

    async def verdicts(request: Request) -> object:
        return await plane.verdicts.of_rows(await _body(request))

    handlers: Handlers = {
        "POST /block": partial(rule, "block"),
        "POST /allow": partial(rule, "allow"),
        "POST /undo": lambda request: rules.undo(*_texts(request, "name service group")),
        "POST /pause": lambda request: rules.pause(*_texts(request, "seconds group")),
        "POST /resume": lambda request: rules.resume(*_texts(request, "group")),
        "GET /changes": lambda _: plane.settings.changes(),
        "POST /revert": lambda request: plane.settings.revert(_change(request)),
        "GET /services": lambda _: views.services(),
        "GET /clock": lambda _: views.clock(),
        "POST /verdicts": verdicts,
    }
    for kind in KINDS:
        handlers |= {f"GET /{kind}": partial(show, kind), f"DELETE /{kind}": partial(remove, kind)}
    for kind in CONFIGURING:
        handlers |= {f"POST /{kind}": partial(add, kind), f"PATCH /{kind}": partial(edit, kind)}
    return handlers


def _texts(request: Request, keys: str) -> list[str]:
    """Returns the values in the query string of the keys, which spaces separate. A missing one is empty."""
    return [request.query_params.get(key, "").strip() for key in keys.split()]


def _key(request: Request) -> str:
    if "key" not in request.query_params:
        raise UserError("give the entry's key")
    return request.query_params["key"]


def _change(request: Request) -> int:
    if not (number := _number(request, "change", 0)):
        raise UserError("change must be the number of a change")
    return number


async def _body(request: Request) -> object:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > BODY_BYTES:
                raise UserError(f"the body is larger than {BODY_BYTES} bytes")
        document = json.loads(body)
        json.dumps(document, ensure_ascii=False).encode()  # half a surrogate pair could not be stored or sent back
    except (ValueError, RecursionError, ClientDisconnect):
        raise UserError("the body must be JSON") from None
    return document


def _number(request: Request, key: str, default: int) -> int:
    text = request.query_params.get(key, str(default)).strip()
    if not (text.isdecimal() and len(text) < 20 and int(text) <= 2**62):
        raise UserError(f"{key} must be a whole number")
    return int(text)


def _span(request: Request) -> str:
    if (span := request.query_params.get("span", "hour")) not in SPANS:
        raise UserError(f"span must be one of {', '.join(SPANS)}")
    return span
