"""Turns the admin port on and off as the configuration says. While it is off, the web framework is not imported."""

from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from cryptography.hazmat.primitives.hashes import SHA256

from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.host_network import FAR_AWAY, is_own, source_address
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import CA_FILE
from sheetbend.control.plane import ControlPlane
from transports.endpoint import is_address

if TYPE_CHECKING:
    from sheetbend.console.listener import Console

REACHED_AT = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def console_url(config: Config) -> str:
    """Returns the page's URL, or nothing if it is off. With TLS, it is one that other machines can open."""
    if not (admin := config.admin.listen):
        return ""
    hosts: list[str | None] = [REACHED_AT.get(admin.host, admin.host)]
    if admin.encrypted and admin.host in REACHED_AT:
        is_ipv6 = ":" in admin.host
        certified = [name for name in config.tls.names if is_address(name) and (":" in name) == is_ipv6]
        hosts = [*filter(is_own, certified), source_address(FAR_AWAY[is_ipv6]), *hosts]
    if admin.encrypted and not config.tls.self_made:  # such a certificate is for names
        hosts = [*config.admin.hosts, *hosts]
    return f"{replace(admin, host=next(filter(None, hosts)))}/"


class AdminPort:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        plane.reloader.followers.append(self.follow)
        plane.control_socket.commands["console"] = self.link
        self._console: Console | None = None

    @property
    def token(self) -> str:
        return self._console.token if self._console else ""

    async def link(self) -> list[str]:
        """Returns the link that signs a browser in, and then any advice."""
        async with self._plane.lock:  # during the start, the token is not there yet
            config, token = self._plane.config, self.token
        if not (url := console_url(config)):
            raise UserError('the console is off; set listen = "127.0.0.1:8080" in [admin], and reload')
        if not token:
            raise UserError("the server is starting or stopping; try again")
        if not (url.startswith("https:") and config.tls.self_made):
            return [f"{url}#token={token}"]
        certificate = self._plane.running.tls.certificates[0].chain[0]
        return [
            f"{url}#token={token}",
            f"Your browser warns of the certificate until you install {config.state_dir / CA_FILE}.",
            f"Before you go on, compare its SHA-256: {certificate.fingerprint(SHA256()).hex(':').upper()}",
        ]

    async def follow(self) -> None:
        """Starts, moves or stops the console to match the configuration. The caller holds the control plane's lock."""
        plane, sock = self._plane, self._plane.sockets.admin
        if plane.stopping:
            return
        if sock and not self._console:
            module = await in_thread(lambda: import_module("sheetbend.console.listener"))
            self._console = None if plane.stopping else module.Console(plane)
        if self._console and sock:
            await self._console.configure(sock, plane.config.admin)
        elif self._console:
            self._console.stop()
            plane.tasks.spawn(self._console.close(), "closing the console")  # a request may be waiting for the lock
            self._console = None

    async def close(self) -> None:
        if self._console:
            await self._console.close()
