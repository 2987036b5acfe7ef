"""Sends single queries to authoritative servers. Resolutions that need the same query at the same time share it.

Nothing larger is shared during iteration. A query waits on the network alone, so no cycle of zones can deadlock.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from boundary.exchange import Cause, Dial, Failure, Outcome, Repeat
from resolver.recursion.servers import DEAD_AFTER, LEAST_PATIENCE, Health, Servers
from resolver.rrcache.delegation import Address
from resolver.wire.records import Key
from resolver.wire.requests import matches, write_query


class Query(NamedTuple):
    address: Address
    key: Key
    edns: bool = True
    stream: bool = False


Listener = Callable[[tuple[Query, Outcome]], None]


@dataclass(slots=True)
class Flight:
    """A query that awaits its outcome, on one socket."""

    health: Health
    overdue: float
    listeners: list[Listener]
    resend: Repeat | None = None

    def repeat(self) -> None:
        """Sends the datagram again, unless another listener has just done so."""
        if (now := asyncio.get_running_loop().time()) >= self.overdue - LEAST_PATIENCE / 2:
            self.overdue = now + self.health.patience
            if self.resend:
                self.resend()


class Queries:
    def __init__(self, dial: Dial, servers: Servers) -> None:
        self._dial = dial
        self._servers = servers
        self._flights: dict[Query, Flight] = {}

    def is_awaited(self, query: Query) -> bool:
        """Whether it has been sent, and its reply is not yet overdue."""
        flight = self._flights.get(query)
        return flight is not None and asyncio.get_running_loop().time() < flight.overdue

    def send(self, query: Query, deadline: float, listener: Listener) -> Flight:
        """Calls `listener` once, perhaps at once."""
        if self.is_awaited(query):
            self._flights[query].listeners.append(listener)
            return self._flights[query]
        loop = asyncio.get_running_loop()
        health, sent = self._servers.health(query.address), loop.time()
        flight = self._flights[query] = Flight(health, sent + health.patience, [listener])

        def done(outcome: Outcome) -> None:
            if self._flights.get(query) is flight:
                del self._flights[query]
            if not isinstance(outcome, Failure):
                health.replied(loop.time() - sent)
            elif outcome.cause is Cause.UNREACHABLE and not query.stream:
                health.silences = DEAD_AFTER
            for each in flight.listeners:
                each((query, outcome))

        exchange = self._dial(*query.address, stream=query.stream)
        request = write_query(query.key, edns=query.edns)
        flight.resend = exchange.send(request, deadline, partial(matches, query.key), done)
        return flight
