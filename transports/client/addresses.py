"""A server that is known by name, and reached at whichever of its addresses works."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from boundary.exchange import Accept, Cause, Exchange, Failure, Outcome, UdpRequest
from boundary.pauses import postponed
from boundary.tasks import Tasks
from boundary.waiting import Alarm

Find = Callable[[], Awaitable[tuple[Sequence[str], float] | Failure]]
"""Gives at least one address, and the seconds for which they hold. It ends by itself, and never raises."""

HEAD_START = 1.25
"""Silence after which the next address is tried too. It leaves time for a probe to show that only the name is slow."""
RETRY_INTERVAL = 1.0
"""Between look-ups that failures bring about."""
UNKNOWN_CAPACITY = 512
"""Until there is an address. Every kind of exchange starts with more."""


class NamedExchange:
    """An exchange with a server that is known by name. Expired addresses stay in use until new ones are found."""

    def __init__(self, find: Find, exchange_at: Callable[[str], Exchange], *, encrypted: bool) -> None:
        self.encrypted = encrypted
        self.last_reply = -math.inf
        self._find = find
        self._exchange_at = exchange_at
        self._exchanges: dict[str, Exchange] = {}
        self._preferred: Exchange | None = None
        self._found_at = self._expires = -math.inf
        self._finding = False
        self._waiting: list[_Request] = []
        self._tasks = Tasks()
        self._closed = False

    @property
    def capacity(self) -> int:
        """The number of requests that the first address can have in flight."""
        return self._in_order()[0].capacity if self._exchanges else UNKNOWN_CAPACITY

    def send(
        self, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]
    ) -> UdpRequest | None:
        entry = _Request(self, request, deadline, accept, done)
        if not self._finding and (not self._exchanges or entry.loop.time() >= self._expires):
            self._finding = True
            self._tasks.spawn(self._look_up(), "find an upstream's address")
        if self._exchanges:
            entry.start(self._in_order())
        else:
            self._waiting.append(entry)
        return entry if entry.datagrams else None

    def close(self) -> None:
        self._closed = True
        for exchange in self._exchanges.values():
            exchange.close()

    def answered(self, exchange: Exchange, now: float) -> None:
        self._preferred = exchange
        self.last_reply = now

    def unreachable(self) -> None:
        """Notes that an address did not work, which may mean that the server has moved."""
        self._expires = min(self._expires, self._found_at + RETRY_INTERVAL)

    def _in_order(self) -> list[Exchange]:
        return sorted(self._exchanges.values(), key=lambda exchange: exchange is not self._preferred)

    async def _look_up(self) -> None:
        found = await self._find()
        self._finding = False
        self._found_at = asyncio.get_running_loop().time()
        waiting, self._waiting = self._waiting, []
        if isinstance(found, Failure):
            self._expires = self._found_at + RETRY_INTERVAL
            for entry in waiting:
                entry.finish(found)
            return
        addresses, lifetime = found
        self._expires = self._found_at + lifetime
        old = self._exchanges
        self._exchanges = {each: old.pop(each) if each in old else self._exchange_at(each) for each in addresses}
        for exchange in old.values():
            exchange.close()
        if self._closed:
            self.close()
        for entry in waiting:
            entry.start(self._in_order())


class _Request:
    def __init__(
        self, server: NamedExchange, wire: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self._server = server
        self._wire = wire
        self._deadline = deadline
        self._accept = accept
        self._done: Callable[[Outcome], None] | None = done
        self.datagrams: list[UdpRequest] = []
        self._untried: list[Exchange] = []
        self._in_flight = 0
        self._failure: Failure | None = None
        self._timer = Alarm(postponed(deadline), self.finish, Failure(Cause.TIMEOUT, "its address was not found"))

    def start(self, exchanges: list[Exchange]) -> None:
        if self._done:
            self._untried = exchanges
            self._try_next()

    def repeat(self) -> None:
        for datagram in self.datagrams if self._done else ():
            datagram.repeat()

    def abandon(self) -> None:
        self._untried = []
        self._timer.disarm()
        for datagram in self.datagrams:
            datagram.abandon()

    def finish(self, outcome: Outcome) -> None:
        if done := self._done:
            self._done = None
            self.abandon()  # the requests to its other addresses
            done(outcome)

    def _try_next(self) -> None:
        exchange = self._untried.pop(0)
        self._timer.disarm()
        if self._untried:
            now = self.loop.time()
            self._timer = Alarm(now + HEAD_START, self._overdue, now)
        self._in_flight += 1
        if datagram := exchange.send(self._wire, self._deadline, self._accept, partial(self._ended, exchange)):
            self.datagrams.append(datagram)

    def _overdue(self, sent: float) -> None:
        if self._server.last_reply < sent:
            self._try_next()

    def _ended(self, exchange: Exchange, outcome: Outcome) -> None:
        self._in_flight -= 1
        if isinstance(outcome, bytes):
            if self._done:
                self._server.answered(exchange, self.loop.time())
            self.finish(outcome)
            return
        if self._failure is None or self._failure.cause is Cause.UNREACHABLE:  # which says least
            self._failure = outcome
        wrong_address = outcome.cause in (Cause.UNREACHABLE, Cause.UNTRUSTED)
        if self._done and self._untried and wrong_address:
            self._try_next()
        elif self._done and not self._in_flight:
            if wrong_address or outcome.cause is Cause.TIMEOUT:
                self._server.unreachable()
            self.finish(self._failure)
