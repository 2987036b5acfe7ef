"""The built-in upstream, which gives every name an address after a set delay, over UDP and TCP."""

import asyncio
import os
import socket
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing
from typing import Any, Self, cast

from sheetbend.base.errors import UserError
from sheetbend.bench.questions import ADDRESS, HEADER, LOOPBACK, OPT
from sheetbend.bench.server import free_port
from sheetbend.bench.tally import FRESH_KEPT
from transports.endpoint import Endpoint
from transports.framing import frame, split

_A_RECORD = bytes.fromhex("c00c 0001 0001 00015180 0004")  # the question's name, a day's TTL
_AAAA_RECORD = bytes.fromhex("c00c 001c 0001 00015180 0010 20010db8 00000000 00000000")  # the address follows
_SOA_RECORD = bytes.fromhex("c00c 0006 0001 00015180 0018 c00c c00c" + "00015180" * 5)  # lets NODATA be cached
_RECORDS = {b"\0\1\0\1": _A_RECORD, b"\0\x1c\0\1": _AAAA_RECORD}


class BuiltinUpstream(asyncio.DatagramProtocol):
    """Answers queries, and remembers what it was asked. Its delay and its address may change while it serves."""

    def __init__(self, delay: float = 0, host: str = LOOPBACK, port: int = 0) -> None:
        self.delay, self.address = delay, ADDRESS
        self._host, self.port = host, port or free_port()
        self.endpoint = Endpoint("udp", {"0.0.0.0": LOOPBACK, "::": "::1"}.get(host, host), self.port)
        self.queries = self.owed = 0
        self.connections: set[asyncio.BaseTransport] = set()
        self._seen: OrderedDict[bytes, None] = OrderedDict()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[Self]:
        loop, where = asyncio.get_running_loop(), (self._host, self.port)
        with ExitStack() as stack:
            try:
                stack.enter_context(closing(await loop.create_server(lambda: UpstreamStream(self), *where)))
                self._transport, _ = await loop.create_datagram_endpoint(lambda: self, local_addr=where)
            except OSError as error:
                code = error.errno or getattr(error.__cause__, "errno", None)  # uvloop wraps the error of a UDP bind
                cause = os.strerror(code) if code else error
                raise UserError(f"the upstream cannot listen on {self._host}, port {self.port}: {cause}") from None
            self._transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)
            try:
                yield self
            finally:
                for transport in (self._transport, *self.connections):
                    transport.close()

    def was_asked(self, query: bytes) -> bool:
        """Tells whether the query's question is among the latest that arrived."""
        return query[len(HEADER) :].lower() in self._seen

    def records(self, question: bytes, dnssec_ok: bool) -> tuple[list[bytes], list[bytes]]:
        """Returns the answer section and the authority section for a question in wire form."""
        record = _RECORDS.get(question[-4:])
        return ([record + self.address], []) if record else ([], [_SOA_RECORD])

    def datagram_received(self, data: bytes, address: Any) -> None:
        self.answer(data, self._transport, lambda reply: self._transport.sendto(reply, address))

    def answer(self, query: bytes, transport: asyncio.BaseTransport, send: Callable[[bytes], None]) -> None:
        end = query.find(0, len(HEADER)) + 5  # no label of a benchmark's names holds a zero byte
        if not len(HEADER) < end <= len(query) or query[2] & 0x80:
            return
        question = query[len(HEADER) : end]
        self.queries += 1
        self._seen[question.lower()] = None
        if len(self._seen) > 10 * FRESH_KEPT:
            self._seen.popitem(last=False)
        dnssec_ok = query[end + 7 : end + 8] >= b"\x80"
        opt = OPT[:7] + (b"\x80" if dnssec_ok else b"\0") + OPT[8:] if query[11] else b""
        answers, authorities = self.records(question, dnssec_ok)
        counts = bytes((0, 1, 0, len(answers), 0, len(authorities), 0, bool(opt)))
        reply = b"".join([query[:2], b"\x81\x80", counts, question, *answers, *authorities, opt])
        self.owed += 1
        if self.delay:
            asyncio.get_running_loop().call_later(self.delay, self._pay, transport, send, reply)
        else:
            self._pay(transport, send, reply)

    def _pay(self, transport: asyncio.BaseTransport, send: Callable[[bytes], None], reply: bytes) -> None:
        self.owed -= 1
        if not transport.is_closing():
            send(reply)


class UpstreamStream(asyncio.Protocol):
    """One TCP connection to the upstream. It has no task, so a server may leave it open when the benchmark ends."""

    def __init__(self, upstream: BuiltinUpstream) -> None:
        self._upstream, self._partial = upstream, b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._upstream.connections.add(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._upstream.connections.remove(self._transport)

    def data_received(self, data: bytes) -> None:
        queries, self._partial = split(self._partial + data)
        for query in queries:
            self._upstream.answer(query, self._transport, lambda reply: self._transport.write(frame(reply)))
