"""Starts the right listener on a bound socket."""

import asyncio
import socket

from transports.endpoint import Endpoint
from transports.server.datagram import DatagramLink
from transports.server.frontend import Frontend, Listener
from transports.server.proxy import ProxyHeader
from transports.server.stream import StreamLink

BACKLOG = 4096
UNSENT_BYTES = 65536
"""In the kernel, for one connection. Beyond it we see that the client does not read, and how it progresses."""


async def listen(endpoint: Endpoint, sock: socket.socket, frontend: Frontend) -> Listener:
    """The listener takes over the socket."""
    sock.setblocking(False)
    if endpoint.scheme == "udp":
        return DatagramLink(sock, frontend)
    if endpoint.over_udp:
        from transports.server.quic.listener import QuicListener  # aioquic is slow to import

        return QuicListener(endpoint, sock, frontend)

    def connection() -> asyncio.Protocol:
        if frontend.proxy.protocol_from:
            return ProxyHeader(frontend, lambda address: StreamLink(endpoint, frontend, address))
        return StreamLink(endpoint, frontend)

    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, UNSENT_BYTES)
    return await asyncio.get_running_loop().create_server(connection, sock=sock, backlog=BACKLOG)
