"""Plain DNS on one connected UDP socket, which stands in for a session."""

import asyncio
from contextlib import suppress

from sheetbend.bench.clients.base import Client, Outcome, cause_of, next_id
from sheetbend.bench.plan import ClientEnding, Destination
from transports.client.sockets import connected_socket, from_error
from transports.framing import LARGEST_MESSAGE


class UdpClient(Client):
    """The forwarder's exchange would not do: it takes a new port for each query, and repeats what is lost."""

    def __init__(self, target: Destination, outcome: Outcome) -> None:
        super().__init__(target, outcome)
        self._last_id = 0
        self._queued: list[bytes] = []
        self._socket = None
        try:
            self._socket = connected_socket(target.address, target.endpoint.port)
            asyncio.get_running_loop().add_reader(self._socket.fileno(), self._read)
            self._opened.set()
        except OSError as error:
            self._fail(cause_of(from_error(error)))

    def flush(self) -> None:
        queued, self._queued = self._queued, []
        try:
            for query in queued:
                if self._socket:
                    with suppress(BlockingIOError):  # a lost datagram like any other
                        self._socket.send(query)
        except OSError as error:
            self._fail(cause_of(from_error(error)))

    def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        if self._socket:
            asyncio.get_running_loop().remove_reader(self._socket.fileno())
            self._socket.close()
            self._socket = None

    def _send(self, query: bytes) -> int:
        self._last_id = key = next_id(self._last_id, self.pending)
        self._queued.append(key.to_bytes(2) + query[2:])
        return key

    def _signal(self, ending: ClientEnding) -> None:
        self.flush()

    def _read(self) -> None:
        assert self._socket
        try:
            for _ in range(max(1, len(self.pending))):
                data = self._socket.recv(LARGEST_MESSAGE)
                self._settle(int.from_bytes(data[:2]), data)
        except BlockingIOError:
            pass
        except OSError as error:
            self._fail(cause_of(from_error(error)))
        self.on_read()
        self.flush()
