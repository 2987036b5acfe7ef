"""The built-in upstream: an address for every name, after a set delay, over UDP and TCP."""

import asyncio
import os
import socket
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from typing import Any, cast

from sheetbend.base.errors import UserError
from sheetbend.bench.questions import HEADER, OPT
from sheetbend.bench.server import LOOPBACK, free_port
from sheetbend.bench.tally import FRESH_KEPT
from transports.endpoint import Endpoint

ADDRESS = socket.inet_aton("192.0.2.1")
LATE_ADDRESS = socket.inet_aton("192.0.2.2")
_A_RECORD = bytes.fromhex("c00c 0001 0001 00015180 0004")  # the question's name, a day's TTL
_AAAA_RECORD = bytes.fromhex("c00c 001c 0001 00015180 0010 20010db8 00000000 00000000")  # the address follows
_SOA_RECORD = bytes.fromhex("c00c 0006 0001 00015180 0018 c00c c00c" + "00015180" * 5)  # lets NODATA be cached
_TYPE_A, _TYPE_AAAA = b"\0\1\0\1", b"\0\x1c\0\1"


class Upstream(asyncio.DatagramProtocol):
    def __init__(self, delay: float, host: str, port: int) -> None:
        self.endpoint = Endpoint("udp", LOOPBACK if host == "0.0.0.0" else "::1" if host == "::" else host, port)
        """Where this machine reaches it."""
        self.port = port
        self.delay = delay
        self.address = ADDRESS
        self.queries = 0
        self.owed = 0
        self._seen: OrderedDict[bytes, None] = OrderedDict()
        self._transport: asyncio.DatagramTransport

    def was_asked(self, query: bytes) -> bool:
        """Among the latest questions."""
        return query[len(HEADER) :].lower() in self._seen

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)
        transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**22)

    def datagram_received(self, data: bytes, address: Any) -> None:
        def send(reply: bytes) -> None:
            if not self._transport.is_closing():
                self._transport.sendto(reply, address)

        self._answer(data, send)

    async def serve_stream(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def send(reply: bytes) -> None:
            if not writer.is_closing():
                writer.write(len(reply).to_bytes(2) + reply)

        try:
            with suppress(asyncio.IncompleteReadError, OSError):
                while True:
                    self._answer(await reader.readexactly(int.from_bytes(await reader.readexactly(2))), send)
        finally:
            writer.close()

    def _answer(self, query: bytes, send: Callable[[bytes], None]) -> None:
        end = query.find(0, len(HEADER)) + 5  # no label of a benchmark's names holds a zero byte
        if not len(HEADER) < end <= len(query) or query[2] & 0x80:
            return
        question = query[len(HEADER) : end]
        self.queries += 1
        self._seen[question.lower()] = None
        if len(self._seen) > 10 * FRESH_KEPT:
            self._seen.popitem(last=False)
        if question.endswith(_TYPE_A):
            counts, record = b"\0\1\0\0", _A_RECORD + self.address
        elif question.endswith(_TYPE_AAAA):
            counts, record = b"\0\1\0\0", _AAAA_RECORD + self.address
        else:
            counts, record = b"\0\0\0\1", _SOA_RECORD
        opt = OPT if query[11] else b""
        reply = b"%b\x81\x80\0\1%b\0%c%b%b%b" % (query[:2], counts, bool(opt), question, record, opt)
        if self.delay:
            self.owed += 1
            asyncio.get_running_loop().call_later(self.delay, self._pay, send, reply)
        else:
            send(reply)

    def _pay(self, send: Callable[[bytes], None], reply: bytes) -> None:
        self.owed -= 1
        send(reply)


@asynccontextmanager
async def running_upstream(delay: float, host: str = LOOPBACK, port: int = 0) -> AsyncIterator[Upstream]:
    upstream = Upstream(delay, host, port or free_port())
    loop = asyncio.get_running_loop()
    with ExitStack() as stack:
        try:
            stack.enter_context(closing(await asyncio.start_server(upstream.serve_stream, host, upstream.port)))
            transport, _ = await loop.create_datagram_endpoint(lambda: upstream, local_addr=(host, upstream.port))
        except OSError as error:
            code = error.errno or getattr(error.__cause__, "errno", None)  # uvloop wraps the error of a UDP bind
            cause = os.strerror(code) if code else error
            raise UserError(f"the upstream cannot listen on {host}, port {upstream.port}: {cause}") from None
        with closing(transport):
            yield upstream
