"""Opens and closes a node's listeners, at the start and at each reload."""

import asyncio
import socket
from typing import TYPE_CHECKING, NamedTuple, cast

from transports.endpoint import BindAddress, Endpoint
from transports.server.frontend import Frontend, Listener
from transports.server.listen import listen

if TYPE_CHECKING:
    from transports.server.quic.listener import QuicListener


class _Bound(NamedTuple):
    endpoint: Endpoint
    socket: socket.socket
    listener: Listener


class Listeners:
    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend
        self._changing = asyncio.Lock()
        self._ended = False
        self._open: dict[Endpoint, _Bound] = {}
        self._closed: list[_Bound] = []
        """Over UDP, a closed listener keeps its socket until its sessions have ended."""

    def addresses(self) -> set[BindAddress]:
        """Returns the addresses at which this node holds a socket."""
        return {bound.endpoint.bind_address for bound in (*self._open.values(), *self._still_bound())}

    async def change_to(self, sockets: dict[Endpoint, socket.socket]) -> None:
        """Listens on exactly these sockets, and takes them over. The sessions of a removed listener go on."""
        async with self._changing:
            for endpoint in [each for each in self._open if each not in sockets]:
                bound = self._open.pop(endpoint)
                bound.listener.close()
                if endpoint.over_udp:
                    self._closed.append(bound)
            for endpoint, sock in sockets.items():
                if endpoint in self._open or self._ended or self._reopen(endpoint):
                    sock.close()
                else:
                    self._open[endpoint] = _Bound(endpoint, sock, await listen(endpoint, sock, self._frontend))

    async def close(self) -> None:
        """Closes all listeners for good, so that a reload that is under way opens no other."""
        self._ended = True
        await self.change_to({})

    def _reopen(self, endpoint: Endpoint) -> bool:
        """Reopens a closed QUIC listener that still reads this address, since two would split the datagrams."""
        for bound in self._still_bound():
            if bound.endpoint.encrypted and bound.endpoint.bind_address == endpoint.bind_address:
                quic = cast("QuicListener", bound.listener)
                if endpoint.encrypted:
                    quic.open(endpoint)
                    self._closed.remove(bound)
                    self._open[endpoint] = bound._replace(endpoint=endpoint)
                    return True
                quic.stop_reading()
        return False

    def _still_bound(self) -> list[_Bound]:
        self._closed = [bound for bound in self._closed if bound.socket.fileno() >= 0]
        return self._closed
