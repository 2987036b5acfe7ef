"""Counts the requests in flight to other servers, so that an embedded server's stop can wait for their sockets.

A request can outlive its resolution: a probe does, and so does one that another server's reply has overtaken.
"""

import asyncio
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from boundary.exchange import Accept, Exchange, Outcome, UdpRequest
from sheetbend.node.wiring.environment import SYSTEM
from transports.client.ports import running_ports
from transports.client.trust import CertificateTrust
from transports.endpoint import Endpoint


class UpstreamRequests:
    def __init__(self) -> None:
        self.environment = replace(SYSTEM, dial=self._dial, exchanges_with=self._exchanges_with)
        self._in_flight = 0
        self._none_left = asyncio.Event()

    async def finished(self) -> None:
        """Waits for every outcome, and closes the spare UDP sockets."""
        while self._in_flight:
            self._none_left.clear()
            await self._none_left.wait()
        running_ports().close_spare()
        await asyncio.sleep(0.01)  # the loop closes TCP connections in its next turns

    def track(self, done: Callable[[Outcome], None]) -> Callable[[Outcome], None]:
        """Counts one request until the returned callback has its outcome."""

        def counted(outcome: Outcome) -> None:
            self._in_flight -= 1
            if not self._in_flight:
                self._none_left.set()
            done(outcome)

        self._in_flight += 1
        return counted

    def _dial(self, address: str, port: int, *, stream: bool = False) -> Exchange:
        return _Counted(SYSTEM.dial(address, port, stream=stream), self)

    def _exchanges_with(
        self, server: Endpoint, trust: CertificateTrust, limits: Counter[str] | None
    ) -> Callable[[str], Exchange]:
        exchange_at = SYSTEM.exchanges_with(server, trust, limits)
        return lambda address: _Counted(exchange_at(address), self)


class _Counted:
    def __init__(self, exchange: Exchange, requests: UpstreamRequests) -> None:
        self.encrypted = exchange.encrypted
        self._exchange = exchange
        self._requests = requests

    @property
    def capacity(self) -> int:
        return self._exchange.capacity

    def send(
        self, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]
    ) -> UdpRequest | None:
        return self._exchange.send(request, deadline, accept, self._requests.track(done))

    def close(self) -> None:
        self._exchange.close()
