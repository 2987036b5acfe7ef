"""The script's requests as DNS queries, and a real server whose upstream does the script's work."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import dns.message

from boundary.gate import Gate
from boundary.tasks import Tasks
from sheetbend.bench.questions import LOOPBACK, make_query
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.demo.script import PATIENCE, Script
from sheetbend.server import Server


def query(number: int) -> bytes:
    return make_query(f"{number}.demo.example")


def number_of(message: bytes) -> int:
    return int(dns.message.from_wire(message).question[0].name[0])


class DemoServer(Server):
    """A server that lets the demo see its sessions, and open one."""

    @property
    def gate(self) -> Gate:
        return self._node.gate


class _ScriptedUpstream(BuiltinUpstream):
    """Does each request's work once, however often a slow machine makes the server repeat it."""

    def __init__(self, script: Script) -> None:
        super().__init__()
        self._script, self._tasks = script, Tasks()
        self._work: dict[int, asyncio.Task[None]] = {}

    def answer(self, query: bytes, transport: asyncio.BaseTransport, send: Callable[[bytes], None]) -> None:
        reply = partial(super().answer, query, transport, send)
        name = dns.message.from_wire(query).question[0].name
        if not (name[0].isdigit() and name.labels[1:] == (b"demo", b"example", b"")):  # a probe
            return reply()
        if (number := int(name[0])) not in self._work:
            self._work[number] = self._tasks.spawn(self._script.work(number), "the script's work")
        return self._work[number].add_done_callback(lambda _: reply())


@asynccontextmanager
async def running_server(script: Script, folder: Path | None = None) -> AsyncIterator[DemoServer]:
    """Runs a server that forwards to the script. Given a `folder` for its state, it listens for DoT."""
    upstream = _ScriptedUpstream(script)
    config: dict[str, Any] = {
        "listen": [],
        "forward": [{"upstreams": [str(upstream.endpoint)]}],
        "dnssec": {"validate": False},
        "cache": {"save_interval": 0},
        "session": {"idle_timeout": PATIENCE, "handshake_timeout": PATIENCE},
        "limits": {"resolution_time": PATIENCE},
    }
    if folder:
        config |= {"listen": [f"tls://{LOOPBACK}:0"], "state_dir": folder}
    async with upstream.serving(), DemoServer(config) as server:
        yield server
