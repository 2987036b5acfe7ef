"""The admin listener: the status page, `/metrics`, `/healthz` and `/readyz`. Nothing here changes anything."""

import asyncio
import base64
import hashlib
import json
import re
import socket
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import h11

from sheetbend.admin.connections import Connections
from sheetbend.admin.metrics import Metrics

CONNECTIONS = 64
"""Beyond these the oldest is closed, so that idle ones cannot shut out a health check."""
REQUEST_SECONDS = 10
HEAD_BYTES = 16384
STATUS_PAGE = Path(__file__).with_name("status.html").read_bytes()


class Page(NamedTuple):
    status: int
    body: bytes
    kind: str = "text/plain; charset=utf-8"


class Web:
    def __init__(
        self,
        metrics: Callable[[], Awaitable[Metrics]],
        stats: Callable[[], Awaitable[dict[str, Any]]],
        ready: Callable[[], bool],
    ) -> None:
        self._metrics = metrics
        self._stats = stats
        self._ready = ready
        self._hosts: Collection[str] = ()
        self._socket: socket.socket | None = None
        self._server: asyncio.Server | None = None
        self._connections = Connections(self._serve)

    async def configure(self, sock: socket.socket | None, hosts: Collection[str]) -> None:
        """It listens on a copy of the socket, which lets it go on answering while the server stops."""
        self._hosts = {"localhost", *hosts}
        if sock is not self._socket:
            if self._server:
                self._server.close()
            self._socket = sock
            self._server = await asyncio.start_server(self._connections.accept, sock=sock.dup()) if sock else None

    async def close(self) -> None:
        await self.configure(None, ())
        await self._connections.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for oldest in self._connections.open[:-CONNECTIONS]:
            oldest.transport.abort()
        try:
            with suppress(OSError, h11.ProtocolError):
                async with asyncio.timeout(REQUEST_SECONDS):
                    await self._converse(reader, writer)
                    if not writer.is_closing():
                        writer.write_eof()
                    while await reader.read(HEAD_BYTES):  # closing with unread input would reset the connection
                        pass
        finally:
            writer.transport.abort()

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """One request for each connection."""
        http = h11.Connection(h11.SERVER, HEAD_BYTES)
        head_only = False
        try:
            while (request := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await reader.read(HEAD_BYTES))
            if not isinstance(request, h11.Request):
                return
            page, head_only = await self._respond(request), request.method == b"HEAD"
        except h11.RemoteProtocolError as error:
            page = Page(error.error_status_hint, b"malformed request\n")
        headers = {
            "content-type": page.kind,
            "content-length": str(len(page.body)),
            "content-security-policy": _policy(page),
            "x-content-type-options": "nosniff",
            "cache-control": "no-store",
            "allow": "GET, HEAD",
            "connection": "close",
        }
        if writer.is_closing():  # uvloop would raise
            return
        reason = HTTPStatus(page.status).phrase
        writer.write(http.send(h11.Response(status_code=page.status, reason=reason, headers=list(headers.items()))))
        writer.write(b"" if head_only else page.body)

    async def _respond(self, request: "h11.Request") -> Page:
        path = request.target.partition(b"?")[0]
        if request.method not in (b"GET", b"HEAD"):
            return Page(405, b"this page is read-only\n")
        if path == b"/healthz":
            return Page(200, b"ok\n")
        if path == b"/readyz":
            return Page(200, b"ready\n") if self._ready() else Page(503, b"not ready\n")
        if not self._is_ours(dict(request.headers).get(b"host", b"localhost")):
            return Page(403, b"this Host is not served; add the name to hosts in [admin]\n")
        if path == b"/":
            return Page(200, STATUS_PAGE, "text/html")
        if path == b"/stats.json":
            return Page(200, json.dumps(await self._stats()).encode(), "application/json")
        if path == b"/metrics":
            from sheetbend.admin import prometheus  # prometheus-client is slow to import

            return Page(200, prometheus.render(await self._metrics()), prometheus.CONTENT_TYPE)
        return Page(404, b"not found\n")

    def _is_ours(self, header: bytes) -> bool:
        """A web page can point a name of its own at this address (DNS rebinding), but cannot send another Host."""
        try:
            host = (urlsplit(f"//{header.decode()}").hostname or "").removesuffix(".")
            return host in self._hosts or bool(ip_address(host))
        except ValueError:
            return False


def _policy(page: Page) -> str:
    """Only the page's own script and style may run."""
    inline = re.findall(rb"<(script|style)>(.*?)</\1>", page.body, re.DOTALL) if page.kind == "text/html" else []
    own = [
        f"{tag.decode()}-src 'sha256-{base64.b64encode(hashlib.sha256(text).digest()).decode()}'"
        for tag, text in inline
    ]
    return "; ".join(["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'", *own])
