"""Plain DNS on one connected UDP socket, which stands in for a session."""

import socket
from contextlib import suppress

from sheetbend.bench.clients.session import UNLIMITED, BenchConnection
from sheetbend.bench.plan import Destination
from transports.client.connection import ConnectionOwner
from transports.client.sockets import connected_socket, from_error
from transports.framing import LARGEST_MESSAGE


class BenchUdp(BenchConnection):
    """The forwarder's exchange would not do: it takes a new port for each query, and repeats what is lost."""

    limit = UNLIMITED
    _socket: socket.SocketType | None = None

    def __init__(self, owner: ConnectionOwner, target: Destination) -> None:
        super().__init__(owner)
        self._queued: list[bytes] = []
        try:
            self._socket = connected_socket(target.address, target.endpoint.port)
            self.loop.add_reader(self._socket.fileno(), self._read, self._socket)
            self.loop.call_soon(self.established)
        except OSError as error:
            self.loop.call_soon(self.ended, from_error(error))

    def transmit(self, wire: bytes) -> int:
        key, query = self.numbered(wire)
        self._queued.append(query)
        return key

    def abandon(self, key: int) -> None:
        """A datagram cannot be called back."""

    def flush(self) -> None:
        queued, self._queued = self._queued, []
        try:
            for query in queued:
                if self._socket:
                    with suppress(BlockingIOError):  # a lost datagram like any other
                        self._socket.send(query)
        except OSError as error:
            self.ended(from_error(error))

    def close(self) -> None:
        if self._socket:
            self.loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self._socket = None

    def _read(self, sock: socket.SocketType) -> None:
        try:
            with suppress(BlockingIOError):
                for _ in range(max(1, len(self.pending))):
                    data = sock.recv(LARGEST_MESSAGE)
                    self.replied(int.from_bytes(data[:2]), data)
        except OSError as error:
            self.ended(from_error(error))
        self.owner.dispatch()
