"""The connections that share one QUIC socket, by connection ID."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Any, Protocol

from transports.quic_engine import ACK_DELAY, CLOCK_TICK

REMEMBERED_IDS, REMEMBERED_FOR = 16384, 60
"""How many IDs of closed connections are kept, and for how many seconds. By then their clients have given up."""
CLOSE_REPEATS = 3
"""How often a CONNECTION_CLOSE is sent again to a client that goes on sending."""

Datagram = tuple[bytes, Any]
"""A datagram's bytes, and the route by which it came or is to go. To aioquic, the route is the client's address."""


class TableEntry(Protocol):
    def receive(self, datagrams: list[Datagram]) -> None: ...

    def flush(self) -> None: ...


class ConnectionTable:
    """The listener looks datagrams up here, and each connection keeps its own entries up to date."""

    def __init__(self, send: Callable[[list[Datagram]], None], emptied: Callable[[], None]) -> None:
        self.send = send
        self.by_id: dict[bytes, TableEntry] = {}
        self.unproven: set[TableEntry] = set()
        """Handshakes whose address may be forged."""
        self.delayed: dict[TableEntry, float] = {}
        """The connections that keep an acknowledgement back for an answer to join, and until when."""
        self._flush_timer: asyncio.TimerHandle | None = None
        self._loop = asyncio.get_running_loop()
        self._emptied = emptied
        self._ids: dict[TableEntry, set[bytes]] = {}
        self._closed: OrderedDict[bytes, tuple[float, Iterator[Datagram]]] = OrderedDict()

    def add_id(self, connection: TableEntry, connection_id: bytes) -> None:
        self._ids.setdefault(connection, set()).add(connection_id)
        self.by_id[connection_id] = connection

    def remove_id(self, connection: TableEntry, connection_id: bytes) -> None:
        self._ids[connection].discard(connection_id)
        self.by_id.pop(connection_id, None)

    def delay(self, connection: TableEntry) -> None:
        """Flushes a connection after `ACK_DELAY`, unless it leaves `delayed` first. Most do, so they share a timer."""
        if connection not in self.delayed:
            self.delayed[connection] = due = self._loop.time() + ACK_DELAY
            if self._flush_timer is None:
                self._flush_timer = self._loop.call_at(due, self._flush)

    def _flush(self) -> None:
        now = self._loop.time() + CLOCK_TICK  # a timer may fire a little early
        for connection in [each for each, due in self.delayed.items() if due <= now]:
            del self.delayed[connection]
            connection.flush()
        self._flush_timer = self._loop.call_at(min(self.delayed.values()), self._flush) if self.delayed else None

    def remove(self, connection: TableEntry, closing: list[Datagram]) -> None:
        """Forgets a connection, sends the datagrams of its CONNECTION_CLOSE, and keeps them for `repeat_close`."""
        if closing:
            self.send(closing)
        now, closed = self._loop.time(), self._closed
        while closed and next(iter(closed.values()))[0] < now - REMEMBERED_FOR:
            closed.popitem(last=False)
        repeats = now, chain.from_iterable(repeat(closing, CLOSE_REPEATS))
        for connection_id in self._ids.pop(connection):
            del self.by_id[connection_id]
            self._closed[connection_id] = repeats
        while len(self._closed) > REMEMBERED_IDS:
            self._closed.popitem(last=False)
        self.unproven.discard(connection)
        self.delayed.pop(connection, None)
        if not self.by_id:
            if self._flush_timer:
                self._flush_timer.cancel()
                self._flush_timer = None
            self._emptied()

    def repeat_close(self, connection_id: bytes, received_bytes: int) -> bool:
        """Returns whether the ID is a closed connection's, and if so sends its close again (RFC 9000 §10.2.1)."""
        if connection_id not in self._closed:
            return False
        closing = next(self._closed[connection_id][1], None)
        if closing and len(closing[0]) <= 3 * received_bytes:
            self.send([closing])
        return True
