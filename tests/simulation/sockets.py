"""The kernel's part, in memory. asyncio's own transports and the real listeners run on these sockets."""

import asyncio
import errno
import math
import socket
from collections import deque
from itertools import count

from transports.server import send_queue

_FIRST_DESCRIPTOR = 1_000_000
_descriptors = count(_FIRST_DESCRIPTOR)


class _Socket:
    family, proto = socket.AF_INET, 0
    writable = True
    retired_at = math.inf
    """When a reload or the shutdown began that closes this listener."""

    def __init__(self, address):
        self.address = address
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._descriptor = next(_descriptors)
        self._loop.sockets[self._descriptor] = self

    def fileno(self):
        return -1 if self.closed else self._descriptor

    def getsockname(self):
        return self.address

    def setblocking(self, flag):
        assert not flag

    def setsockopt(self, *option):
        """No option changes what these sockets do."""

    def close(self):
        assert not self._loop.watches(self._descriptor), "a socket was closed while the loop watched it"
        self.closed = True
        self._loop.sockets.pop(self._descriptor, None)


class Listening(_Socket):
    type = socket.SOCK_STREAM

    def __init__(self, address):
        super().__init__(address)
        self._backlog = deque()

    @property
    def readable(self):
        return bool(self._backlog)

    def connect(self, peer, window, client):
        """The client's side. Returns the server's end of a new connection, or None if it is refused."""
        if self.closed:
            return None
        self._backlog.append(Connection(self.address, peer, window, client))
        return self._backlog[-1]

    def listen(self, backlog):
        """The backlog never fills."""

    def accept(self):
        if not self._backlog:
            raise BlockingIOError
        connection = self._backlog.popleft()
        connection.accepted = True
        return connection, connection.peer

    def close(self):
        super().close()
        while self._backlog:
            self._backlog.popleft().close()


class Connection(_Socket):
    """The server's end of a TCP connection. `client` is told of `arrived(data)` and `ended(how)`."""

    type = socket.SOCK_STREAM

    def __init__(self, address, peer, window, client):
        """`window` is how many bytes the kernel takes before the client has read them."""
        super().__init__(address)
        self.peer = peer
        self.accepted = False
        self._window = window
        self._client = client
        self._incoming = bytearray()
        self._outgoing = bytearray()
        self._fin_received = self._fin_sent = self._reset = self._told = self._carrying = False
        self._client_reads = True
        self._taken = self._acknowledged = 0

    # The client's side.

    def feed(self, data):
        if self.closed:
            self._break()
        elif not self._reset:
            self._incoming += data

    def feed_fin(self):
        self._fin_received = True

    def feed_reset(self):
        self._reset = self._told = True
        self._outgoing.clear()

    def let_read(self, reads):
        self._client_reads = reads
        self._carry_soon()

    # The server's side.

    def getpeername(self):
        return self.peer

    @property
    def readable(self):
        return bool(self._incoming) or self._fin_received or self._reset

    @property
    def writable(self):
        return len(self._outgoing) < self._window or self._reset

    @property
    def unacknowledged(self):
        return self._taken - self._acknowledged

    @property
    def broken(self):
        return self._reset

    def recv(self, size):
        if not self.readable:
            raise BlockingIOError
        if self._reset and not self._incoming:
            raise ConnectionResetError
        data = bytes(self._incoming[:size])
        del self._incoming[:size]
        return data

    def send(self, data):
        if self._reset or self._fin_sent:
            raise BrokenPipeError
        if not self.writable:
            raise BlockingIOError
        taken = data[: self._window - len(self._outgoing)]
        self._outgoing += taken
        self._taken += len(taken)
        self._carry_soon()
        return len(taken)

    def sendmsg(self, buffers):
        return self.send(b"".join(buffers))

    def shutdown(self, how):
        if self._reset:
            raise OSError(errno.ENOTCONN, "not connected")
        self._taken += send_queue.FIN_BYTES
        self._fin_sent = True
        self._carry_soon()

    def close(self):
        super().close()
        if self._incoming:
            self._break()
        self._fin_sent = True
        self._carry_soon()

    def _break(self):
        """Input that nobody will read makes the kernel send a reset, and drop what it has not delivered."""
        self._reset = True
        self._outgoing.clear()
        self._carry_soon()

    def _carry_soon(self):
        if not (self._carrying or self._loop.is_closed()):
            self._carrying = True
            self._loop.call_later(self._client.latency, self._carry)

    def _carry(self):
        self._carrying = False
        if self._told or not self._client_reads:
            return
        if not self._reset:
            self._acknowledged = self._taken
        if data := bytes(self._outgoing):
            self._outgoing.clear()
            self._client.arrived(data)
        if self._reset or self._fin_sent:
            self._told = True
            self._client.ended("reset" if self._reset else "FIN")


def _stand_in(name, attribute):
    """Makes a function of `send_queue` work on these sockets too."""
    real = getattr(send_queue, name)
    setattr(send_queue, name, lambda sock: getattr(sock, attribute) if isinstance(sock, Connection) else real(sock))


_stand_in("unacknowledged", "unacknowledged")
_stand_in("is_broken", "broken")


class Datagrams(_Socket):
    type = socket.SOCK_DGRAM

    def __init__(self, address):
        super().__init__(address)
        self.clients = {}
        """By socket address. Each is told of `arrived(data)`."""
        self._incoming = deque()

    def feed(self, data, peer):
        self._incoming.append((data, peer))

    @property
    def readable(self):
        return bool(self._incoming)

    def recvfrom(self, size):
        if not self._incoming:
            raise BlockingIOError
        data, peer = self._incoming.popleft()
        return data[:size], peer

    def sendto(self, data, peer):
        if self.closed:
            raise OSError(errno.EBADF, "closed")
        self.clients[peer].carry(bytes(data))
        return len(data)
