"""Connecting a device: what `sheetbend setup` prints, with downloads and a QR code."""

import hmac
import json
import time
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from ipaddress import ip_address

import segno
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from sheetbend.base.ca_files import read_ca_file
from sheetbend.base.errors import UserError
from sheetbend.control.devices.recipes import RECIPES, apple
from sheetbend.control.devices.target import SetupTarget, url_of
from sheetbend.control.plane import ControlPlane
from transports.endpoint import DEFAULT_PORTS, is_loopback

LINK_SECONDS = 3600
PROFILE, CA = "sheetbend.mobileconfig", "sheetbend-ca.crt"
TYPES = {PROFILE: "application/x-apple-aspen-config", CA: "application/x-x509-ca-cert"}


def router(target: SetupTarget) -> str:
    """Returns the address for plain DNS, which every device in the network can use."""
    server = target.reach("udp", elsewhere=True)
    target.need_network()
    if server.port != DEFAULT_PORTS["udp"]:
        target.need(f"Routers and phones ask port 53 only, but the server listens on {server.port}; change `listen`.")
    target.notes += [
        "In the router's settings for DHCP or the local network, enter this address as the only DNS server.",
        "Devices take it up when they next join the network. For just one device, enter it in its Wi-Fi settings.",
        "Have the router give this server a fixed address.",
    ]
    return server.host


KINDS = {"router": router, **RECIPES}


def setup(plane: ControlPlane, request: Request) -> dict[str, object]:
    """Returns the settings for one kind of device, or else what the server needs before it can serve that device."""
    given = request.query_params
    if (kind := given.get("kind", "")) not in KINDS:
        raise UserError(f"kind must be one of {', '.join(KINDS)}")
    name = "" if kind == "router" else given.get("client", "")
    target = _target(plane, given.get("address", "").strip() or _address_reached(plane, request, name), name)
    text = KINDS[kind](target)
    if target.needs:
        return {"needs": target.needs}
    files = [PROFILE] * (kind == "apple") + [CA] * bool(target.ca_file and kind != "router")
    key = _key(target, int(time.time()) + LINK_SECONDS, request.scope["token"])
    links = {file: f"download/{key}/{file}" for file in files}
    code = None
    if kind == "apple" and not is_loopback(request.url.hostname or ""):
        behind_tls = request.headers.get("referer", "").startswith("https:")  # a proxy may have ended it
        code = f"{'https' if behind_tls else request.url.scheme}://{request.url.netloc}/{links[PROFILE]}"
    elif kind == "android":
        code = target.reach("tls", by_name=True).server_name
    elif kind in ("firefox", "chrome"):
        server = target.reach("https", by_name=True)
        code = url_of(server, server.server_name)
    image = code and segno.make_qr(code, error="m").svg_data_uri(scale=5, light="#fff")
    notes = [note.replace(str(target.ca_file), CA) if target.ca_file else note for note in target.notes]
    notes = list(dict.fromkeys(notes))
    return {"needs": [], "text": text, "notes": notes, "downloads": links, "code": code, "image": image}


def download(plane: ControlPlane, request: Request) -> Response:
    """Serves a file whose link is signed. A phone can follow the QR code without the token, even after a restart."""
    key, file = request.path_params["key"], request.path_params["name"]
    with suppress(ValueError, TypeError, RecursionError, UserError):
        expires, address, name = json.loads(urlsafe_b64decode(key.partition(".")[0]))
        target = _target(plane, str(address), str(name))
        if hmac.compare_digest(key, _key(target, expires, request.scope["token"])) and time.time() < expires:
            if file == PROFILE:
                return Response(apple(target), media_type=TYPES[file])
            if file == CA and target.ca_file:
                return Response(read_ca_file(target.ca_file), media_type=TYPES[file])
    return PlainTextResponse("This link has expired. Open Connect in the console again.\n", 404)


def _address_reached(plane: ControlPlane, request: Request, client: str) -> str:
    """Returns the address at which the browser reached us, if the device can too. A roaming one needs our name."""
    here: str = request.scope["server"][0]
    listens_there = any(each.host in ("0.0.0.0", "::") for each in plane.config.listen)
    return here if listens_there and not (client or is_loopback(here)) else ""


def _target(plane: ControlPlane, address: str, name: str) -> SetupTarget:
    config = plane.config
    client = next((each for each in config.clients if each.name == name), None)
    if name and not client:
        raise UserError(f"there is no device {name!r}")
    try:
        return SetupTarget(config, str(ip_address(address)) if address else None, client=client)
    except ValueError:
        raise UserError(f"{address!r} is not an IP address") from None


def _key(target: SetupTarget, expires: int, token: str) -> str:
    """Returns the secret part of a link. The signature covers the device's ID, so revoking that ends the link."""
    name, secret = (target.client.name, target.client.id) if target.client else ("", "")
    subject = urlsafe_b64encode(json.dumps([expires, target.address or "", name]).encode()).decode()
    return f"{subject}.{hmac.new(token.encode(), f'download {subject} {secret}'.encode(), 'sha256').hexdigest()[:32]}"
