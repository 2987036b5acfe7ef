"""Plain DNS on one connected UDP socket, which stands in for a session."""

import socket
from contextlib import suppress

from sheetbend.bench.clients.peer import BenchPeer
from sheetbend.bench.clients.session import UNLIMITED, BenchConnection
from transports.client.connection import ConnectionOwner
from transports.client.sockets import connect, family_of, from_error
from transports.framing import LARGEST_MESSAGE


class BenchUdp(BenchConnection):
    """Keeps one port, and never repeats a query. The forwarder's UDP client does neither, so it would not do."""

    limit = UNLIMITED
    _socket: socket.socket | None = None

    def __init__(self, owner: ConnectionOwner, peer: BenchPeer) -> None:
        super().__init__(owner)
        self._queued: list[bytes] = []
        self._opening = self.loop.call_soon(self._open, peer.target.address, peer.port)

    def _open(self, address: str, port: int) -> None:
        try:
            self._socket = sock = socket.socket(family_of(address), socket.SOCK_DGRAM)
            sock.setblocking(False)
            if self.prepare:
                self.prepare(sock)
            connect(sock, address, port)
            self.loop.add_reader(sock.fileno(), self._read, sock)
            self.established()
        except OSError as error:
            self.ended(from_error(error))

    def transmit(self, wire: bytes) -> int:
        key, query = self.numbered(wire)
        self._queued.append(query)
        return key

    def abandon(self, key: int) -> None:
        """Does nothing, since a datagram cannot be called back."""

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
        self._opening.cancel()
        if self._socket:
            self.loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self._socket = None

    def _read(self, sock: socket.socket) -> None:
        try:
            with suppress(BlockingIOError):
                for _ in range(max(1, len(self.pending))):
                    data = sock.recv(LARGEST_MESSAGE)
                    self.replied(int.from_bytes(data[:2]), data)
        except OSError as error:
            self.ended(from_error(error))
        self.owner.dispatch()
