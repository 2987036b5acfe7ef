"""The routes under /api/ for the settings store. docs/settings.md describes them."""

import json
from collections.abc import Awaitable, Callable
from functools import partial

from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from sheetbend.base.errors import UserError
from sheetbend.config.stored import CONFIGURING, KINDS, RuleAction
from sheetbend.console import backup
from sheetbend.control.plane import ControlPlane

BODY_BYTES = 2**20

Handler = Callable[[Request], Awaitable[object]]


def routes(plane: ControlPlane) -> list[Route]:
    rules, entries, views = plane.rules, plane.entries, plane.views

    def rule(action: RuleAction, request: Request) -> Awaitable[object]:
        return rules.add(action, *_texts(request, "name", "service", "group", "for", "between", "client", "device"))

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

    handlers: dict[str, Handler] = {
        "POST /block": partial(rule, "block"),
        "POST /allow": partial(rule, "allow"),
        "POST /undo": lambda request: rules.undo(*_texts(request, "name", "service", "group")),
        "POST /pause": lambda request: rules.pause(*_texts(request, "seconds", "group")),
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
    return [*(_route(key, handler) for key, handler in handlers.items()), *backup.routes(plane)]


def _route(key: str, handler: Handler) -> Route:
    async def endpoint(request: Request) -> Response:
        return JSONResponse(await handler(request))

    method, path = key.split()
    return Route(path, endpoint, methods=[method])


def _texts(request: Request, *keys: str) -> list[str]:
    return [request.query_params.get(key, "").strip() for key in keys]


def _key(request: Request) -> str:
    if "key" not in request.query_params:
        raise UserError("give the entry's key")
    return request.query_params["key"]


def _change(request: Request) -> int:
    (text,) = _texts(request, "change")
    if not (text.isdecimal() and len(text) < 18 and int(text)):
        raise UserError("change must be the number of a change")
    return int(text)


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
