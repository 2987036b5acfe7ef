"""A worker's listeners, through reloads."""

import socket
from typing import TYPE_CHECKING, NamedTuple, cast

from sheetbend.service.sockets import Place, place_of
from transports.endpoint import Endpoint
from transports.server.frontend import Frontend, Listener
from transports.server.listen import listen

if TYPE_CHECKING:
    from transports.server.quic.listener import QuicListener


class _Post(NamedTuple):
    endpoint: Endpoint
    socket: socket.socket
    listener: Listener


class Listeners:
    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend
        self._open: dict[Endpoint, _Post] = {}
        self._closed: list[_Post] = []
        """Over UDP, a closed listener keeps its socket until its sessions have ended."""

    def places(self) -> set[Place]:
        """Where this worker holds a socket."""
        self._closed = [post for post in self._closed if post.socket.fileno() >= 0]
        return {place_of(post.endpoint) for post in (*self._open.values(), *self._closed)}

    async def change_to(self, sockets: dict[Endpoint, socket.socket]) -> None:
        """Takes over the sockets. The sessions of a listener that goes are served to their end."""
        for endpoint in self._open.keys() - sockets.keys():
            post = self._open.pop(endpoint)
            post.listener.close()
            if endpoint.over_udp:
                self._closed.append(post)
        for endpoint, sock in sockets.items():
            if endpoint in self._open or self._frontend.gate.stopping or self._reopen(endpoint):
                sock.close()
            else:
                self._open[endpoint] = _Post(endpoint, sock, await listen(endpoint, sock, self._frontend))

    def _reopen(self, endpoint: Endpoint) -> bool:
        """A closed QUIC listener still reads, and two readers of one socket would take each other's datagrams."""
        for post in self._closed:
            if post.endpoint.encrypted and place_of(post.endpoint) == place_of(endpoint) and post.socket.fileno() >= 0:
                quic = cast("QuicListener", post.listener)
                if endpoint.encrypted:
                    quic.open(endpoint)
                    self._closed.remove(post)
                    self._open[endpoint] = post._replace(endpoint=endpoint)
                    return True
                quic.stop_reading()
        return False
