"""The script's requests as DNS queries, and a real server whose upstream does the script's work."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, cast

import dns.message
import dns.rrset

from boundary.gate import Gate
from boundary.tasks import Tasks
from sheetbend.base.errors import UserError
from sheetbend.bench.questions import make_query
from sheetbend.demo.script import PATIENCE, Script
from sheetbend.server import Server

LOOPBACK = "127.0.0.1"


def query(number: int) -> bytes:
    return make_query(f"{number}.demo.example")


def number_of(message: bytes) -> int:
    return int(dns.message.from_wire(message).question[0].name[0])


def bind(kind: socket.SocketKind) -> socket.socket:
    sock = socket.socket(type=kind)
    try:
        sock.bind((LOOPBACK, 0))
    except OSError as error:
        sock.close()
        raise UserError(f"the demo cannot listen on {LOOPBACK}: {error.strerror}") from None
    return sock


class DemoServer(Server):
    """Lets the demo see its sessions, and open one."""

    @property
    def gate(self) -> Gate:
        return self._gate


class _Upstream(asyncio.DatagramProtocol):
    """Does each request's work once, however often a slow machine makes the server repeat it."""

    def __init__(self, script: Script) -> None:
        self._script = script
        self._tasks = Tasks()
        self._work: dict[int, asyncio.Task[None]] = {}

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)

    def datagram_received(self, data: bytes, address: Any) -> None:
        reply = dns.message.make_response(dns.message.from_wire(data), recursion_available=True)
        name = reply.question[0].name
        if not (name[0].isdigit() and name.labels[1:] == (b"demo", b"example", b"")):  # a probe
            self._transport.sendto(reply.to_wire(), address)
            return
        number = int(name[0])
        reply.answer.append(dns.rrset.from_text(name, 60, "IN", "A", f"192.0.2.{number}"))
        if number not in self._work:
            self._work[number] = self._tasks.spawn(self._script.work(number), "the script's work")
        self._work[number].add_done_callback(lambda _: self._transport.sendto(reply.to_wire(), address))


@asynccontextmanager
async def running_server(script: Script, folder: Path | None = None) -> AsyncIterator[DemoServer]:
    """With `folder` for its state, it listens for DoT."""
    sock = bind(socket.SOCK_DGRAM)
    config: dict[str, Any] = {
        "listen": [],
        "forward": [{"upstreams": [f"udp://{LOOPBACK}:{sock.getsockname()[1]}"]}],
        "dnssec": {"validate": False},
        "cache": {"save_interval": 0},
        "session": {"idle_timeout": PATIENCE, "handshake_timeout": PATIENCE},
        "limits": {"resolution_time": PATIENCE},
    }
    if folder:
        config |= {"listen": [f"tls://{LOOPBACK}:0"], "state_dir": folder}
    upstream, _ = await asyncio.get_running_loop().create_datagram_endpoint(lambda: _Upstream(script), sock=sock)
    with closing(upstream):
        async with DemoServer(config) as server:
            yield server
