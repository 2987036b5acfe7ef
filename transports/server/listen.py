"""Starts the right listener on a bound socket."""

import socket
from collections.abc import Iterable
from importlib import import_module

from transports.endpoint import Endpoint
from transports.server.acceptor import Acceptor
from transports.server.datagram import DatagramLink
from transports.server.frontend import Frontend, Listener


def import_listeners(endpoints: Iterable[Endpoint]) -> None:
    """Does the slow imports of `listen` beforehand, so that an event loop that serves need not."""
    if any(endpoint.encrypted and endpoint.over_udp for endpoint in endpoints):
        import_module("transports.server.quic.listener")


async def listen(endpoint: Endpoint, sock: socket.socket, frontend: Frontend) -> Listener:
    """Starts serving a bound socket, which the listener takes over."""
    sock.setblocking(False)
    if endpoint.scheme == "udp":
        return DatagramLink(sock, frontend)
    if endpoint.over_udp:
        from transports.server.quic.listener import QuicListener  # aioquic is slow to import

        return QuicListener(endpoint, sock, frontend)
    return Acceptor(endpoint, sock, frontend)
