"""Turns the admin port on and off as the configuration says. While it is off, the web framework is not imported."""

from importlib import import_module
from typing import TYPE_CHECKING

from sheetbend.base.threads import in_thread
from sheetbend.control.plane import ControlPlane

if TYPE_CHECKING:
    from sheetbend.console.listener import Console


class AdminPort:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane = plane
        plane.followers.append(self.follow)
        self._console: Console | None = None

    @property
    def token(self) -> str:
        return self._console.token if self._console else ""

    async def follow(self) -> None:
        """The caller holds the control plane's lock."""
        plane, sock = self._plane, self._plane.sockets.admin
        if plane.stopping:
            return
        if sock and not self._console:
            module = await in_thread(lambda: import_module("sheetbend.console.listener"))
            self._console = None if plane.stopping else module.Console(plane)
        if self._console and sock:
            await self._console.configure(sock, plane.config.admin.hosts)
        elif self._console:
            self._console.stop()
            plane.tasks.spawn(self._console.close(), "closing the console")  # a request may be waiting for the lock
            self._console = None

    async def close(self) -> None:
        if self._console:
            await self._console.close()
