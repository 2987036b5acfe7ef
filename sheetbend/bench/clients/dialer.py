"""Opens sessions to one server, over whichever transport its URL names."""

import socket
import time
from collections.abc import Callable, Sequence
from contextlib import closing

from sheetbend.bench.clients.causes import SessionError
from sheetbend.bench.clients.peer import BenchPeer
from sheetbend.bench.clients.quic import BenchDoq, BenchHttp3
from sheetbend.bench.clients.session import Connect, LoadSession, OnOutcome
from sheetbend.bench.clients.stream import BenchHttp2, BenchTcp
from sheetbend.bench.clients.udp import BenchUdp
from sheetbend.bench.plan import Destination

CONNECTIONS: dict[str, Connect] = {
    "udp": BenchUdp,
    "tcp": BenchTcp,
    "tls": BenchTcp,
    "http": BenchHttp2,
    "https": BenchHttp2,
    "quic": BenchDoq,
    "h3": BenchHttp3,
}


class Dialer:
    def __init__(self, target: Destination, resume: bool = False) -> None:
        self._peer = BenchPeer(target, resume)

    async def open(self, outcome: OnOutcome, prepare: Callable[[socket.socket], None] | None = None) -> LoadSession:
        """Returns a session that is ready for queries, or raises SessionError."""
        session = LoadSession(CONNECTIONS[self._peer.target.endpoint.scheme], self._peer, outcome)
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
        """Asks in a session of its own. Returns the answer, or the cause if none came or the session did not open."""
        try:
            return (await self.ask_all([query]))[query]
        except SessionError as error:
            return str(error)
