"""Opens sessions to one server, over whichever transport its URL names."""

import ssl
import time
from collections.abc import Callable, Sequence
from functools import partial

from aioquic.tls import SessionTicket

from sheetbend.bench.clients.base import Asked, Client, Outcome
from sheetbend.bench.clients.http2 import Http2Client
from sheetbend.bench.clients.quic import DoqClient, Http3Client
from sheetbend.bench.clients.tcp import TcpClient
from sheetbend.bench.clients.trust import Tickets, quic_configuration, tls_context
from sheetbend.bench.clients.udp import UdpClient
from sheetbend.bench.plan import Target


class Dialer:
    def __init__(self, target: Target, resume: bool = False) -> None:
        scheme = target.endpoint.scheme
        self._client: Callable[[Outcome], Client]
        if scheme == "udp":
            self._client = partial(UdpClient, target)
        elif scheme in ("quic", "h3"):
            over_quic = DoqClient if scheme == "quic" else Http3Client
            configuration, quic_tickets = quic_configuration(target), Tickets[SessionTicket](resume)
            self._client = lambda outcome: over_quic(target, outcome, configuration, quic_tickets)
        else:
            over_tcp = TcpClient if scheme in ("tcp", "tls") else Http2Client
            context = tls_context(target) if target.endpoint.encrypted else None
            tickets = Tickets[ssl.SSLSession](resume)
            self._client = lambda outcome: over_tcp(target, outcome, context, tickets)

    async def open(self, outcome: Outcome) -> Client:
        """Raises SessionError."""
        client = self._client(outcome)
        await client.open()
        return client

    async def ask_all(self, queries: Sequence[bytes], at_once: int = 50) -> dict[bytes, bytes | str]:
        """Each query's answer or the cause of its loss, outside any measurement. Raises SessionError."""
        results: dict[bytes, bytes | str] = {}

        def outcome(asked: Asked, result: bytes | str) -> None:
            results[asked.query] = result

        waiting = list(queries)
        while waiting:
            client = await self.open(outcome)
            try:
                while waiting and client.usable:
                    for _ in range(min(at_once, client.capacity, len(waiting))):
                        client.ask(waiting.pop(), time.monotonic())
                    client.flush()
                    await client.drain()
            finally:
                client.close()
        return results
