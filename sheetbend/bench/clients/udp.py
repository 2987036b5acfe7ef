"""Plain DNS on one connected UDP socket, which stands in for a session."""

import asyncio
from typing import Any, cast

from sheetbend.bench.clients.base import Client, MessageIds, Outcome, cause_of
from sheetbend.bench.plan import Ending, Target


class UdpClient(Client, asyncio.DatagramProtocol):
    def __init__(self, target: Target, outcome: Outcome) -> None:
        super().__init__(target, outcome)
        self._ids = MessageIds(self.pending)
        self._queued: list[bytes] = []
        self._transport: asyncio.DatagramTransport | None = None

    def flush(self) -> None:
        queued, self._queued = self._queued, []
        for query in queued:
            if self._transport and not self._transport.is_closing():
                self._transport.sendto(query)

    def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        if self._transport:
            self._transport.close()

    async def _connect(self) -> None:
        remote = (self.target.address, self.target.endpoint.port)
        await asyncio.get_running_loop().create_datagram_endpoint(lambda: self, remote_addr=remote)

    def _send(self, query: bytes) -> int:
        key = self._ids.take()
        self._queued.append(key.to_bytes(2) + query[2:])
        return key

    def _signal(self, ending: Ending) -> None:
        self.flush()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)
        self._opened.set()

    def datagram_received(self, data: bytes, address: Any) -> None:
        self._settle(int.from_bytes(data[:2]), data)
        self.on_read()
        self.flush()

    def error_received(self, error: Exception) -> None:
        self._fail(cause_of(error))
