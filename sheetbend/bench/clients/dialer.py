"""Opens sessions to one server, over whichever transport its URL names."""

import socket
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from sheetbend.bench.clients.quic import BenchDoq, BenchHttp3, QuicServer
from sheetbend.bench.clients.session import BenchConnection, LoadSession, OnOutcome
from sheetbend.bench.clients.stream import BenchHttp2, BenchTcp
from sheetbend.bench.clients.tls import TlsClient
from sheetbend.bench.clients.udp import BenchUdp
from sheetbend.bench.plan import Destination
from transports.client.connection import ConnectionOwner

ALPN = {"tls": "dot", "https": "h2", "quic": "doq", "h3": "h3"}


class Dialer:
    def __init__(self, target: Destination, resume: bool = False) -> None:
        self._target, scheme = target, target.endpoint.scheme
        self._connect: Callable[[ConnectionOwner], BenchConnection] = partial(BenchUdp, target=target)
        if scheme in ("quic", "h3"):
            server = QuicServer(target, ALPN[scheme], resume)
            self._connect = partial(BenchDoq if scheme == "quic" else BenchHttp3, target=target, server=server)
        elif scheme != "udp":
            tls = TlsClient(target, ALPN[scheme], resume) if scheme in ALPN else None
            self._connect = partial(BenchTcp if scheme in ("tcp", "tls") else BenchHttp2, target=target, tls=tls)

    async def open(self, outcome: OnOutcome, prepare: Callable[[socket.socket], None] | None = None) -> LoadSession:
        """Returns a session that is ready for queries, or raises SessionError."""
        session = LoadSession(self._connect, outcome, self._target.timeout, self._target.late_wait)
        session.connection.prepare = prepare
        await session.open()
        return session

    async def ask_all(self, queries: Sequence[bytes], at_once: int = 50) -> dict[bytes, bytes | str]:
        """Returns each query's answer or the cause of its loss, outside any measurement. Raises SessionError."""
        results: dict[bytes, bytes | str] = {}
        waiting = list(queries)
        while waiting:
            with closing(await self.open(lambda asked, result: results.update({asked.query: result}))) as session:
                while count := min(session.room(at_once), len(waiting)):
                    for _ in range(count):
                        session.ask(waiting.pop(), time.monotonic())
                    session.flush()
                    await session.drain()
        return results

    async def ask(self, query: bytes) -> bytes | str:
        return (await self.ask_all([query]))[query]
