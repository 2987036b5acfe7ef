"""DNS over TCP and TLS (RFC 7766, 7858)."""

import ssl

from sheetbend.bench.clients.base import MessageIds, Outcome
from sheetbend.bench.clients.stream import StreamClient
from sheetbend.bench.clients.trust import Tickets
from sheetbend.bench.plan import Target
from transports.framing import frame, split


class TcpClient(StreamClient):
    def __init__(
        self, target: Target, outcome: Outcome, context: ssl.SSLContext | None, tickets: Tickets[ssl.SSLSession]
    ) -> None:
        super().__init__(target, outcome, context, tickets)
        self._ids = MessageIds(self.pending)
        self._queued: list[bytes] = []
        self._partial = b""

    def _begin(self) -> None:
        self._opened.set()

    def _send(self, query: bytes) -> int:
        key = self._ids.take()
        self._queued.append(frame(key.to_bytes(2) + query[2:]))
        return key

    def _output(self) -> bytes:
        queued, self._queued = self._queued, []
        return b"".join(queued)

    def _receive(self, data: bytes) -> None:
        messages, self._partial = split(self._partial + data)
        for message in messages:
            self._settle(int.from_bytes(message[:2]), message)
