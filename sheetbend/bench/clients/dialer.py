"""Opens sessions to one server, over whichever transport its URL names."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from sheetbend.bench.clients.base import Asked, Client, Outcome
from sheetbend.bench.clients.quic import Doq, Http3, QuicServer
from sheetbend.bench.clients.session import Session
from sheetbend.bench.clients.stream import Http2, Tcp
from sheetbend.bench.clients.tls import TlsClient
from sheetbend.bench.clients.udp import UdpClient
from sheetbend.bench.plan import Destination

ALPN = {"tls": "dot", "https": "h2", "quic": "doq", "h3": "h3"}


class Dialer:
    def __init__(self, target: Destination, resume: bool = False) -> None:
        scheme = target.endpoint.scheme
        self._client: Callable[[Outcome], Client]
        if scheme == "udp":
            self._client = partial(UdpClient, target)
        elif scheme in ("quic", "h3"):
            over_quic, server = Doq if scheme == "quic" else Http3, QuicServer(target, ALPN[scheme], resume)
            self._client = partial(Session, target, lambda owner: over_quic(owner, target, server))
        else:
            over_tcp, tls = Tcp if scheme in ("tcp", "tls") else Http2, None
            if target.endpoint.encrypted:
                tls = TlsClient(target, ALPN[scheme], resume)
            self._client = partial(Session, target, lambda owner: over_tcp(owner, target, tls))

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
