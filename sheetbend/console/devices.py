"""Connecting a device: what `sheetbend setup` prints, with downloads and a QR code."""

import secrets
import time
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

import segno
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response

from sheetbend.base.ca_files import read_authorities
from sheetbend.base.errors import UserError
from sheetbend.control.devices.recipes import RECIPES
from sheetbend.control.devices.target import Target, url_of
from sheetbend.control.plane import ControlPlane

LINK_SECONDS = 600
LINKS = 64
PROFILE, CA = "sheetbend.mobileconfig", "sheetbend-ca.crt"
TYPES = {PROFILE: "application/x-apple-aspen-config", CA: "application/x-x509-ca-cert"}


class Download(NamedTuple):
    text: str
    expires: float


class Devices:
    """A download has a secret link that lasts a few minutes, so a phone needs no token to follow the QR code."""

    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        self._downloads: dict[tuple[str, str], Download] = {}

    async def setup(self, request: Request) -> Response:
        given = request.query_params
        if (kind := given.get("kind", "")) not in RECIPES:
            raise UserError(f"kind must be one of {', '.join(RECIPES)}")
        target = self._target(given.get("address", "").strip(), given.get("client", ""), request)
        text = RECIPES[kind](target)
        notes = list(target.notes)
        files = {PROFILE: text} if kind == "apple" else {}
        files |= {CA: read_authorities(target.ca_file)} if target.ca_file else {}
        links = {name: self._offer(name, content) for name, content in files.items()}
        code = None
        if kind == "apple" and not _is_loopback(request.url.hostname or ""):
            scheme = "https" if request.headers.get("referer", "").startswith("https:") else "http"  # behind a proxy
            code = f"{scheme}://{request.url.netloc}/{links[PROFILE]}"
        elif kind == "android":
            code = target.reach("tls", by_name=True).server_name
        else:
            with suppress(UserError):
                server = target.reach("https", by_name=True)
                code = url_of(server, server.server_name)
        image = code and segno.make_qr(code, error="m").svg_data_uri(scale=5, light="#fff")
        return JSONResponse({"text": text, "notes": notes, "downloads": links, "code": code, "image": image})

    async def download(self, request: Request) -> Response:
        key, name = request.path_params["key"], request.path_params["name"]
        if not (found := self._downloads.get((key, name))) or found.expires < time.monotonic():
            return PlainTextResponse("this link has expired; open Connect in the console again\n", 404)
        return Response(found.text, media_type=TYPES[name])

    def _target(self, address: str, name: str, request: Request) -> Target:
        config = self._plane.config
        client = next((each for each in config.clients if each.name == name), None)
        if name and not client:
            raise UserError(f"there is no client {name!r} in [[clients]]")
        try:
            address = address and str(ip_address(address))
        except ValueError:
            raise UserError(f"{address!r} is not an IP address") from None
        # A device on the same network reaches the server where the browser did.
        here = request.scope["server"][0]
        if not (address or client or _is_loopback(here)) and any(
            each.host in ("0.0.0.0", "::") for each in config.listen
        ):
            address = here
        return Target(config, address or None, client=client)

    def _offer(self, name: str, text: str) -> str:
        key = secrets.token_urlsafe(16)
        self._downloads[key, name] = Download(text, time.monotonic() + LINK_SECONDS)
        if len(self._downloads) > LINKS:
            del self._downloads[next(iter(self._downloads))]
        return f"download/{key}/{name}"


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
