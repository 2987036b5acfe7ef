"""Serves the application with uvicorn's HTTP/1.1, on the control plane's own loop and socket."""

import asyncio
import socket
from ipaddress import ip_address
from typing import Any, cast

from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from boundary.networks import within
from boundary.tasks import Tasks
from boundary.waiting import Alarm
from sheetbend.config.operating import AdminConfig
from sheetbend.config.schema import Config as ServerConfig
from sheetbend.console.encryption import OptionalTls
from sheetbend.console.guard import Guard
from sheetbend.console.routes import application
from sheetbend.console.timeline import Timeline
from sheetbend.console.token import read_token
from sheetbend.control.plane import ControlPlane
from sheetbend.node.running import RunningConfig

CONNECTIONS = 64
"""The most connections. Beyond them the oldest is closed, so that idle ones cannot shut out a health check."""
CLIENT_SECONDS = 10
"""The time that a client has to send its request, and again to read the response."""
HEAD_BYTES = 16384


class Console:
    def __init__(self, plane: ControlPlane) -> None:
        timeline = Timeline(plane.config.state_dir, plane.health)
        self._plane = plane
        self._guard = Guard(application(plane, timeline))
        self._settings = Config(
            self._guard,
            http=_Connection,
            ws="none",
            lifespan="off",
            interface="asgi3",
            proxy_headers=False,
            log_config=None,
            access_log=False,
            h11_max_incomplete_event_size=HEAD_BYTES,
        )
        self._state = ServerState()
        self._open: list[_Connection] = []
        self._socket: socket.socket | None = None
        self._server: asyncio.Server | None = None
        self._tasks = Tasks(plane.health.task_failed)
        self._sampling = self._tasks.spawn(timeline.run(), "the console's timeline")

    @property
    def token(self) -> str:
        return self._guard.token

    async def configure(self, sock: socket.socket, admin: AdminConfig) -> None:
        """Applies `[admin]`. It listens on a copy of the socket, so that it can answer while the server stops."""
        self._guard.hosts, self._guard.token = {"localhost", *admin.hosts}, read_token(self._plane.config.state_dir)
        self._guard.needs_tls = bool(admin.listen and admin.listen.encrypted)
        if sock is not self._socket:
            if self._server:
                self._server.close()
            self._socket = sock
            self._server = await asyncio.get_running_loop().create_server(self._accept, sock=sock.dup())

    def stop(self) -> None:
        if self._server:
            self._server.close()
        for connection in self._open:
            connection.transport.abort()
        self._sampling.cancel()

    async def close(self) -> None:
        """Stops, and waits for the requests under way."""
        self.stop()
        await self._tasks.finished()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks)

    def _accept(self) -> asyncio.Protocol:
        connection = _Connection(self._settings, self._state, {})
        connection.others = self._open
        connection.running = self._plane.running if self._guard.needs_tls else None
        return connection


class _Connection(H11Protocol):
    """Carries one request. uvicorn itself would wait for that for ever, and refuse the newest of too many."""

    others: list["_Connection"]
    """All open connections, the oldest first."""
    running: RunningConfig | None
    """On a port with TLS, this has the certificates and the networks that are served."""
    _has_drained = False

    def connection_made(self, transport: Any) -> None:
        self._tls = OptionalTls(transport, self.running.tls if self.running else None)
        super().connection_made(cast(asyncio.Transport, self._tls))
        self.others.append(self)
        self._timer = Alarm(self.loop.time() + CLIENT_SECONDS, self._expire)
        if self.running and not (self.client and _is_served(self.client[0], self.running.components.config)):
            transport.abort()
            return
        for oldest in self.others[:-CONNECTIONS]:
            oldest.transport.abort()

    def data_received(self, data: bytes) -> None:
        if plain := self._tls.receive(data):
            self.scheme = "https" if self._tls.session else "http"
            super().data_received(plain)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._has_drained = True

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.others.remove(self)
        self._timer.disarm()

    def eof_received(self) -> Any:
        """A client that has half-closed still gets its response."""
        return bool(self.cycle)

    def _expire(self) -> None:
        """Drops a slow client. A download, such as a backup, goes on for as long as the client keeps reading."""
        if self.cycle and (self._has_drained or not self.cycle.response_started):
            self._has_drained = False
            self._timer = Alarm(self.loop.time() + CLIENT_SECONDS, self._expire)
        else:
            self.transport.abort()


def _is_served(address: str, config: ServerConfig) -> bool:
    """Tells whether a client may use the console, which a public address must not open to the whole Internet."""
    return ip_address(address).is_loopback or (within(address, config.allow) and not within(address, config.deny))
