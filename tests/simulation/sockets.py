"""The kernel's part, in memory. asyncio's own transports and the real listeners run on these sockets."""

import asyncio
import errno
import math
import socket
import struct
from collections import deque
from itertools import count
from types import SimpleNamespace

from tests.simulation.loop import DIGITS
from transports.server import send_queue
from transports.server.options import SO_MEMINFO

_FIRST_DESCRIPTOR = 1_000_000
_descriptors = count(_FIRST_DESCRIPTOR)
SEGMENT = 1400
"""Bytes that a slow link carries at a time. Fewer take as long, or TLS tickets of varying size would spoil a replay."""


class _Socket:
    family, proto = socket.AF_INET, 0
    writable = True
    retired_at = retired_in = math.inf
    """When, and in which turn of the loop, a reload or the shutdown began that closes this listener."""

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
        return self._backlog

    def connect(self, client):
        """The client's side. Returns the server's end of a new connection, or None if it is refused."""
        if self.closed:
            return None
        self._backlog.append(Connection(self.address, client))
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


class Peer:
    """All that a Connection needs of its client. This one has a perfect link, and ignores what it reads."""

    plan = SimpleNamespace(window=2**20, rate=0)
    latency, reading, left = 0, True, False

    def __init__(self, address):
        self.peer, self._loop = (address, 1), asyncio.get_running_loop()

    def dark_until(self):
        return 0

    def later(self, seconds, callback, *args):
        if not self._loop.is_closed():  # the collector may close a socket that a test has left open
            self._loop.call_later(seconds, callback, *args)

    def arrived(self, data):
        """Is told of the bytes that it reads."""

    def ended(self, how):
        """Is told of the server's "FIN" or "reset"."""


class Connection(_Socket):
    """The server's end of a TCP connection, and the way back to its client.

    What the server sends waits in the send queue until the link and the client's window let it go. It then travels,
    lies in the client's buffer until that reads, and is acknowledged. A reset empties the send queue.
    """

    type = socket.SOCK_STREAM

    def __init__(self, address, client):
        """`client` is a Peer or a StreamVisitor. Its window is also the size of the send queue."""
        super().__init__(address)
        self.peer = client.peer
        self.accepted = False
        self.unacknowledged = 0
        """Bytes, as TIOCOUTQ counts them."""
        self.broken = False
        self.held_up = False
        """Whether anything has ever had to wait in the send queue."""
        self._client = client
        self._size = self._window = client.plan.window
        self._incoming, self._queue, self._unread = bytearray(), bytearray(), bytearray()
        self._link_free_at = 0.0
        self._fin_received = self._fin_queued = self._fin_sent = self._waiting = False
        self._ending = None
        """What the client will see once it has read everything."""

    # The client's side.

    def feed(self, data):
        if self.closed:
            self._reset()
        elif not self.broken:
            self._incoming += data

    def feed_fin(self):
        self._fin_received = True

    def feed_reset(self):
        self.broken = True
        self._queue.clear()

    def read(self):
        """Hands the client what lies in its buffer."""
        client = self._client
        if data := bytes(self._unread):
            self._unread.clear()
            client.later(client.latency, self._open_window, len(data))
            client.arrived(data)
        if self._ending:
            how, self._ending = self._ending, None
            client.ended(how)

    # The server's side.

    def getpeername(self):
        return self.peer

    @property
    def readable(self):
        return self._incoming or self._fin_received or self.broken

    @property
    def writable(self):
        return len(self._queue) < self._size or self.broken

    def recv(self, size):
        if not self.readable:
            raise BlockingIOError
        if self.broken and not self._incoming:
            raise ConnectionResetError
        data = bytes(self._incoming[:size])
        del self._incoming[:size]
        return data

    def send(self, data):
        if self.broken or self._fin_queued:
            raise BrokenPipeError
        if not self.writable:
            raise BlockingIOError
        taken = data[: self._size - len(self._queue)]
        self._queue += taken
        self.unacknowledged += len(taken)
        self.held_up |= len(taken) < len(data)
        self._transmit()
        return len(taken)

    def sendmsg(self, buffers):
        return self.send(b"".join(buffers))

    def shutdown(self, how):
        if self.broken:
            raise OSError(errno.ENOTCONN, "not connected")
        if not self._fin_queued:
            self.unacknowledged += send_queue.FIN_BYTES
            self._fin_queued = True
            self._transmit()

    def close(self):
        """The kernel goes on sending the queue, unless there is input that nobody will read, now or later."""
        super().close()
        if self._incoming:
            self._reset()
        elif not self.broken:
            self.shutdown(socket.SHUT_WR)

    # The way back.

    def _reset(self):
        if not self.broken:
            self.feed_reset()
            self._send(max(self._link_free_at, self._client.dark_until()), b"", "reset")

    def _transmit(self):
        client, now = self._client, self._loop.time()
        while not (self.broken or self._waiting or self._fin_sent):
            size = min(len(self._queue), self._window, SEGMENT if client.plan.rate else math.inf)
            if not size and (self._queue or not self._fin_queued):
                break
            if (opens := max(self._link_free_at, client.dark_until())) > now:
                self._waiting = True
                client.later(opens - now, self._resume)
                break
            data, self._queue = bytes(self._queue[:size]), self._queue[size:]
            self._window -= size
            self._fin_sent = self._fin_queued and not self._queue
            if client.plan.rate:
                self._link_free_at, self.held_up = round(now + SEGMENT / client.plan.rate, DIGITS), True
            self._send(self._link_free_at, data, "FIN" if self._fin_sent else None)
        self.held_up |= bool(self._queue)

    def _send(self, leaves, data, ending):
        client = self._client
        client.later(max(0, leaves - self._loop.time()) + client.latency, self._arrive, data, ending)

    def _resume(self):
        self._waiting = False
        self._transmit()

    def _arrive(self, data, ending):
        client = self._client
        if not client.left:
            self._unread += data
            self._ending = ending or self._ending
            client.later(client.latency, self._acknowledge, len(data) + send_queue.FIN_BYTES * (ending == "FIN"))
            if client.reading:
                self.read()

    def _acknowledge(self, size):
        if not self.broken:
            self.unacknowledged -= size

    def _open_window(self, size):
        self._window += size
        self._transmit()


def _stand_in(name, attribute):
    """Makes a function of `send_queue` work on these sockets too."""
    real = getattr(send_queue, name)
    setattr(send_queue, name, lambda sock: getattr(sock, attribute) if isinstance(sock, Connection) else real(sock))


_stand_in("unacknowledged", "unacknowledged")
_stand_in("is_broken", "broken")


class Datagrams(_Socket):
    type = socket.SOCK_DGRAM
    ROOM = 10_000
    """Datagrams that the receive buffer holds."""

    def __init__(self, address):
        super().__init__(address)
        self.clients = {}
        """By socket address. Each is told of `arrived(data)`."""
        self._incoming = deque()

    def feed(self, data, peer):
        if len(self._incoming) < self.ROOM:
            self._incoming.append((data, peer))

    def getsockopt(self, level, option, size):
        assert (level, option) == (socket.SOL_SOCKET, SO_MEMINFO)
        return struct.pack("II", len(self._incoming), self.ROOM)

    @property
    def readable(self):
        return self._incoming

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
