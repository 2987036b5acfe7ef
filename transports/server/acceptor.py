"""A listening TCP socket: takes each connection from the kernel, and refuses it or gives it a link."""

import asyncio
import errno
import math
import socket
import sys
from contextlib import suppress
from functools import partial

from boundary.networks import within
from transports.endpoint import Endpoint
from transports.server.frontend import Frontend
from transports.server.options import BACKLOG, TCP_DEFER_ACCEPT, TCP_NOTSENT_LOWAT
from transports.server.proxy import ProxyHeader
from transports.server.stream import StreamLink
from transports.server.tcp_socket import TcpSocket

UNSENT_BYTES = 65536
"""In the kernel, for one connection. Beyond it we see that the client does not read, and how it progresses."""
BATCH = 64
"""Connections for each wake-up."""
SPARE_DESCRIPTORS = 8
"""For connections that are accepted before another session has made room for them."""
BEHIND_SECONDS = 0.05
"""A backlog that has not been empty for this long is a standing queue."""
PAUSE_SECONDS = 0.05
DEFER_SECONDS = 1
"""The kernel holds a TLS connection until its ClientHello comes, which saves a wake-up, but for no longer than this."""


class Acceptor:
    """Accepts the connections of one TCP listener, in place of the event loop's own server.

    uvloop's takes one connection in each turn, so a flood waits in the kernel's one queue, and everybody behind it.
    With no descriptor left it resets all that wait there, and asyncio's logs a traceback for each.
    """

    def __init__(self, endpoint: Endpoint, sock: socket.socket, frontend: Frontend) -> None:
        self._endpoint = endpoint
        self._socket = sock
        self._frontend = frontend
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        self._full_since = math.inf
        """Since when connections have been left in the backlog."""
        self._batches = 0
        self._proxied: set[ProxyHeader] = set()
        """Connections whose PROXY header has not come. They have no session yet, so nothing else would end them."""
        # Connections inherit both.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):  # without it, a client that does not read is noticed later
            sock.setsockopt(socket.IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_BYTES)
        if endpoint.encrypted and sys.platform == "linux":
            with suppress(OSError):
                sock.setsockopt(socket.IPPROTO_TCP, TCP_DEFER_ACCEPT, DEFER_SECONDS)
        sock.listen(BACKLOG)
        self._loop.add_reader(sock, self._accept)

    def close(self) -> None:
        if self._pause:
            self._pause.cancel()
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket)
            self._socket.close()
        for header in list(self._proxied):
            header.close()

    def _accept(self) -> None:
        gate, now = self._frontend.gate, self._loop.time()
        self._full_since = min(self._full_since, now)
        self._batches += 1
        behind = now - self._full_since > BEHIND_SECONDS
        room = max(0, gate.descriptors - len(gate.sessions)) + SPARE_DESCRIPTORS // 2  # room takes two turns to make
        for _ in range(BATCH):
            try:
                connection, peer = self._socket.accept()
            except BlockingIOError:
                self._full_since = math.inf
                return
            except ConnectionError:  # it was reset while it waited
                continue
            except OSError as error:
                self._wait_out(error)
                return
            if gate.stopping or gate.sheds(peer[0]):
                connection.close()
            elif behind and gate.takes_most(peer[0]):
                gate.ledger.limits["tcp_backlog"] += 1
                connection.close()
            else:
                self._attach(TcpSocket(connection, self._loop), peer[0])
                if not (room := room - 1):
                    break
        self._loop.call_soon(self._loop.call_soon, self._check_emptied, self._batches)

    def _check_emptied(self, batches: int) -> None:
        """Notes that the kernel's backlog is empty, if a whole turn of the loop has brought no new connection."""
        if batches == self._batches:
            self._full_since = math.inf

    def _wait_out(self, error: OSError) -> None:
        """Pauses accepting after an error.

        The socket stays readable, so trying again at once would spin. Clients keep their place in the backlog.
        """
        if error.errno in (errno.EMFILE, errno.ENFILE):
            self._frontend.gate.ledger.limits["descriptors"] += 1
        self._loop.remove_reader(self._socket)
        self._pause = self._loop.call_later(PAUSE_SECONDS, self._loop.add_reader, self._socket, self._accept)

    def _attach(self, sock: TcpSocket, peer: str) -> None:
        proxies = self._frontend.proxy.protocol_from
        if proxies and within(peer, proxies):
            ProxyHeader(self._frontend, sock, self._proxied, partial(self._attach_proxied, sock, peer))
        else:
            StreamLink(self._endpoint, self._frontend, sock, peer).start()

    def _attach_proxied(self, sock: TcpSocket, proxy: str, client: str | None, data: bytes) -> None:
        if client and self._frontend.gate.sheds(client):  # `_accept` saw only the proxy's address
            sock.close()
        else:
            StreamLink(self._endpoint, self._frontend, sock, client or proxy).start(data)
