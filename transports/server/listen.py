"""Starts the right listener on a bound socket."""

import socket

from transports.endpoint import Endpoint
from transports.server.acceptor import BACKLOG, Acceptor
from transports.server.datagram import DatagramLink
from transports.server.frontend import Frontend, Listener

__all__ = ["BACKLOG", "listen"]


async def listen(endpoint: Endpoint, sock: socket.socket, frontend: Frontend) -> Listener:
    """The listener takes over the socket."""
    sock.setblocking(False)
    if endpoint.scheme == "udp":
        return DatagramLink(sock, frontend)
    if endpoint.over_udp:
        from transports.server.quic.listener import QuicListener  # aioquic is slow to import

        return QuicListener(endpoint, sock, frontend)
    return Acceptor(endpoint, sock, frontend)
