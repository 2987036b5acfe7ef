"""Sends single queries to authoritative servers. Resolutions that need the same query at the same time share it.

Nothing larger is shared during iteration. A query waits on the network alone, so no cycle of zones can deadlock.
"""

import asyncio
import struct
from collections.abc import Callable
from typing import NamedTuple

import dns.flags
import dns.rcode
from dns.rdatatype import RdataType

from boundary.exchange import Cause, Dial, Failure, Outcome
from resolver.cache.packing import HEADER
from resolver.lookup.routing import Address
from resolver.recursion.servers import DEAD_AFTER, Servers

EDNS_SIZE = 1232
_OPT = struct.pack("!BHHIH", 0, RdataType.OPT, EDNS_SIZE, dns.flags.DO, 0)
_QUESTIONLESS = (dns.rcode.FORMERR, dns.rcode.NOTIMP, dns.rcode.REFUSED)
"""A server may give these without repeating the question. None of them carries data that we would use."""


class Query(NamedTuple):
    address: Address
    question: bytes
    """As on the wire, in lower case."""
    edns: bool = True
    stream: bool = False

    def to_wire(self) -> bytes:
        return HEADER.pack(0, 0, 1, 0, 0, self.edns) + self.question + (_OPT if self.edns else b"")

    def is_answered_by(self, reply: bytes) -> bool:
        if len(reply) < HEADER.size or reply[2] & 0xF8 != 0x80:
            return False
        if reply[4:6] == b"\0\0":
            return reply[3] & 0xF in _QUESTIONLESS or bool(reply[2] << 8 & dns.flags.TC)
        echoed = reply[HEADER.size : HEADER.size + len(self.question)]
        return reply[4:6] == b"\0\1" and echoed[:-4].lower() + echoed[-4:] == self.question


Listener = Callable[[tuple[Query, Outcome]], None]


class _Flight(NamedTuple):
    overdue: float
    listeners: list[Listener]


class Queries:
    def __init__(self, dial: Dial, servers: Servers) -> None:
        self._dial = dial
        self._servers = servers
        self._flights: dict[Query, _Flight] = {}

    def is_awaited(self, query: Query) -> bool:
        """Whether it has been sent, and its reply is not yet overdue."""
        flight = self._flights.get(query)
        return flight is not None and asyncio.get_running_loop().time() < flight.overdue

    def send(self, query: Query, deadline: float, listener: Listener) -> float:
        """Calls `listener` once, perhaps at once. Returns the time from which the reply is overdue."""
        if self.is_awaited(query) and listener not in (flight := self._flights[query]).listeners:
            flight.listeners.append(listener)
            return flight.overdue
        loop = asyncio.get_running_loop()
        health, sent = self._servers.health(query.address), loop.time()
        flight = self._flights[query] = _Flight(sent + health.patience, [listener])

        def done(outcome: Outcome) -> None:
            if self._flights.get(query) is flight:
                del self._flights[query]
            if not isinstance(outcome, Failure):
                health.replied(loop.time() - sent)
            elif outcome.cause is Cause.UNREACHABLE and not query.stream:
                health.silences = DEAD_AFTER
            for each in flight.listeners:
                each((query, outcome))

        self._dial(*query.address, stream=query.stream).send(query.to_wire(), deadline, query.is_answered_by, done)
        return flight.overdue
