"""Decides who may ask for what. No cookie is used, so a browser never adds the token to another site's request."""

import secrets
from collections.abc import Collection
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

PROBES = ("/healthz", "/readyz")
FOR_MONITORS = (*PROBES, "/metrics", "/stats.json")
"""These paths show nothing private, and so stay open to plain HTTP on a port that has TLS."""
HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "cross-origin-resource-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
    "connection": "close",
}


class Guard:
    hosts: Collection[str]
    token: str
    needs_tls = False

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        scope["token"] = self.token  # it signs the links to downloads
        await (self._refusal(scope) or self._app)(scope, receive, send_guarded)

    def _refusal(self, scope: Scope) -> Response | None:
        path, headers = scope["path"], Headers(scope=scope)
        host = headers.get("host", "localhost")
        if path not in PROBES and not self._is_ours(host):
            return PlainTextResponse("this Host is not served; add the name to hosts in [admin]\n", 403)
        if self.needs_tls and scope["scheme"] == "http" and path not in FOR_MONITORS and not _is_from_here(scope):
            if path.startswith("/api/"):
                return JSONResponse({"error": "from another machine, use https://"}, 403)
            return RedirectResponse(f"https://{host}/")
        if not path.startswith("/api/"):
            return None
        if not _is_same_origin(headers, host):
            return JSONResponse({"error": "requests from other sites are refused"}, 403)
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not secrets.compare_digest(given.strip().encode(), self.token.encode()):
            error = "this needs the text of admin-token in the state directory, as a bearer token"
            return JSONResponse({"error": error}, 401, {"www-authenticate": "Bearer"})
        return None

    def _is_ours(self, header: str) -> bool:
        """Checks the Host header. A web page can point its own name at us (DNS rebinding), but cannot hide that."""
        try:
            host = (urlsplit(f"//{header}").hostname or "").removesuffix(".")
            return host in self.hosts or bool(ip_address(host))
        except ValueError:
            return False


def _is_from_here(scope: Scope) -> bool:
    return bool(scope.get("client")) and ip_address(scope["client"][0]).is_loopback


def _is_same_origin(headers: Headers, host: str) -> bool:
    """Goes by Sec-Fetch-Site, since a proxy may have changed Host, or by Origin where browsers send no such header."""
    if site := headers.get("sec-fetch-site"):
        return site in ("same-origin", "none")
    return headers.get("origin", f"//{host}").partition("//")[2].lower() == host.lower()
