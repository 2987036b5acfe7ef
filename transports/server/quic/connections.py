"""The connections that share one QUIC socket, by connection ID."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from itertools import chain, repeat
from typing import Protocol

from transports.server.udp_socket import Route, UdpSocket

REMEMBERED_IDS, REMEMBERED_FOR = 16384, 60
"""Of closed connections, and the seconds after which their clients have given up."""
FAREWELL_REPEATS = 3


class Connection(Protocol):
    def receive(self, datagrams: list[tuple[bytes, Route]]) -> None: ...


class Connections:
    """The listener looks datagrams up here, and each connection keeps its own entries up to date."""

    def __init__(self, udp: UdpSocket, emptied: Callable[[], None]) -> None:
        self.udp = udp
        self.by_id: dict[bytes, Connection] = {}
        self.unproven: set[Connection] = set()
        """Handshakes whose address may be forged."""
        self._emptied = emptied
        self._ids: dict[Connection, set[bytes]] = {}
        self._departed: OrderedDict[bytes, tuple[float, Iterator[tuple[bytes, Route]]]] = OrderedDict()

    def add_id(self, connection: Connection, connection_id: bytes) -> None:
        self._ids.setdefault(connection, set()).add(connection_id)
        self.by_id[connection_id] = connection

    def remove_id(self, connection: Connection, connection_id: bytes) -> None:
        self._ids[connection].discard(connection_id)
        self.by_id.pop(connection_id, None)

    def remove(self, connection: Connection, farewell: list[tuple[bytes, Route]]) -> None:
        """Sends its last datagrams, and keeps them for `repeat_farewell`."""
        for data, route in farewell:
            self.udp.send(data, route)
        now, departed = asyncio.get_running_loop().time(), self._departed
        while departed and next(iter(departed.values()))[0] < now - REMEMBERED_FOR:
            departed.popitem(last=False)
        repeats = now, chain.from_iterable(repeat(farewell, FAREWELL_REPEATS))
        for connection_id in self._ids.pop(connection):
            del self.by_id[connection_id]
            self._departed[connection_id] = repeats
        while len(self._departed) > REMEMBERED_IDS:
            self._departed.popitem(last=False)
        self.unproven.discard(connection)
        if not self.by_id:
            self._emptied()

    def repeat_farewell(self, connection_id: bytes, received_bytes: int) -> bool:
        """Returns whether the ID is a closed connection's. Its CONNECTION_CLOSE may be lost (RFC 9000 §10.2.1)."""
        if connection_id not in self._departed:
            return False
        farewell = next(self._departed[connection_id][1], None)
        if farewell and len(farewell[0]) <= 3 * received_bytes:
            self.udp.send(*farewell)
        return True
