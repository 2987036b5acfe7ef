"""Sends single queries to authoritative servers. Resolutions that need the same query at the same time share it."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from boundary.exchange import Cause, Dial, Failure, Outcome, UdpRequest
from boundary.pauses import paused_since
from resolver.recursion.servers import DEAD_AFTER, Servers, ServerStats
from resolver.rrcache.delegation import Address
from resolver.rrcache.effort import Budget
from resolver.wire.records import Key
from resolver.wire.requests import matches, write_query

MOST_CREDIT, CREDIT_PER_QUERY = 256.0, 0.5
"""Each query that is needed earns this much credit, and each that only may save time costs one."""

_NEVER = math.inf


@dataclass
class OutgoingQuery:
    address: Address
    key: Key
    edns: bool = True
    stream: bool = False

    def __hash__(self) -> int:
        return hash(self.address) ^ hash(self.key)


@dataclass
class Arrival:
    query: OutgoingQuery
    outcome: Outcome


class PendingQuery:
    """A query that awaits its outcome on one socket, and those who listen for it."""

    __slots__ = ("_first_sent", "_pending", "_query", "_stats", "datagram", "listeners", "overdue", "sent")

    def __init__(
        self, query: OutgoingQuery, stats: ServerStats, now: float, pending: "dict[OutgoingQuery, PendingQuery]"
    ) -> None:
        self._query, self._stats, self._pending = query, stats, pending
        self._first_sent = self.sent = now
        self.overdue = now + self._stats.patience() * (2 if self._query.stream else 1)
        self.listeners: list[Callable[[Arrival], None]] = []
        self.datagram: UdpRequest | None = None
        self._stats.asked = min(self._stats.asked, self.sent)

    def repeat(self, now: float) -> None:
        """Sends the datagram again, unless another listener has just done so."""
        if now >= (self.sent + self.overdue) / 2:
            self.sent, self.overdue = now, now + self._stats.patience()
            if self.datagram:
                self.datagram.repeat()

    def leave(self, listener: Callable[[Arrival], None]) -> None:
        """Removes a listener. With none left, its outcome only tells of the server, and nobody may count on it."""
        self.listeners.remove(listener)
        if not self.listeners and self.datagram:
            self._unlist()
            self.datagram.abandon()

    def _unlist(self) -> None:
        if self._pending.get(self._query) is self:
            del self._pending[self._query]

    def finish(self, outcome: Outcome) -> None:
        query, stats, now = self._query, self._stats, asyncio.get_running_loop().time()
        self._unlist()
        if not isinstance(outcome, Failure):
            # A reply to a repeated datagram may answer either copy. If it fits the last, it is taken to answer that.
            fits_last = stats.rtt / 2 < now - self.sent < stats.rtt * 2
            rtt = max(1e-6, now - (self.sent if fits_last else self._first_sent))
            stats.replied(0 if query.stream or paused_since(self._first_sent) else rtt, now)
        else:
            stats.asked = _NEVER
            if outcome.cause is Cause.UNREACHABLE and not query.stream:
                stats.missed(now, now)
                stats.silences = max(stats.silences, DEAD_AFTER)
            elif outcome.cause is Cause.TIMEOUT and now >= self.overdue:
                stats.missed(self.sent, now)
        arrival, self.datagram = Arrival(query, outcome), None  # it leads back here, and would make a cycle
        for listener in self.listeners:
            listener(arrival)


class Queries:
    """The queries in flight, and the credit that bounds how many are sent only to save time."""

    def __init__(self, dial: Dial, servers: Servers) -> None:
        self._dial = dial
        self._servers = servers
        self._pending: dict[OutgoingQuery, PendingQuery] = {}
        self._credit = MOST_CREDIT

    def afford_extra(self, budget: Budget) -> bool:
        """Pays for one query that may save time but is not needed, if both the credit and the question allow it."""
        if self._credit < 1 or not budget.has_plenty:
            return False
        self._credit -= 1 + CREDIT_PER_QUERY  # which sending it gives back
        return True

    def awaited(self, query: OutgoingQuery, now: float) -> PendingQuery | None:
        """Returns the same query if it has been sent already, and its reply is not yet overdue."""
        pending = self._pending.get(query)
        return pending if pending and now < pending.overdue else None

    def send(
        self, query: OutgoingQuery, now: float, deadline: float, listener: Callable[[Arrival], None]
    ) -> PendingQuery:
        """Calls `listener` once, perhaps at once."""
        self._credit = min(MOST_CREDIT, self._credit + CREDIT_PER_QUERY)
        pending = self._pending[query] = PendingQuery(query, self._servers.stats(query.address), now, self._pending)
        pending.listeners.append(listener)
        host, port = query.address[:]
        exchange = self._dial(host, port, stream=query.stream)
        request = write_query(query.key, 0, query.edns)
        pending.datagram = exchange.send(request, deadline, partial(matches, query.key), pending.finish)
        return pending
