"""Turns the admin port on and off as the configuration says. While it is off, the web framework is not imported."""

import socket
from importlib import import_module
from typing import TYPE_CHECKING

from boundary.tasks import Tasks
from sheetbend.base.threads import in_thread

if TYPE_CHECKING:
    from sheetbend.console.listener import Console
    from sheetbend.control.plane import ControlPlane


class AdminPort:
    def __init__(self, plane: "ControlPlane", tasks: Tasks) -> None:
        self._plane, self._tasks = plane, tasks
        self._console: Console | None = None

    @property
    def token(self) -> str:
        return self._console.token if self._console else ""

    async def follow(self, sock: socket.socket | None) -> None:
        plane = self._plane
        if plane.stopping:
            return
        if sock and not self._console:
            module = await in_thread(lambda: import_module("sheetbend.console.listener"))
            self._console = None if plane.stopping else module.Console(plane)
        if self._console and sock:
            await self._console.configure(sock, plane.config.admin.hosts)
        elif self._console:
            self._console.stop()
            self._tasks.spawn(self._console.close(), "closing the console")  # a request may be waiting for the lock
            self._console = None

    async def close(self) -> None:
        if self._console:
            await self._console.close()
