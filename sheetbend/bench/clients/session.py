"""A client's session over one of the forwarder's connections. Each query gets one outcome, and is never sent again."""

import asyncio
import socket
import time
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any, NamedTuple

from boundary.exchange import Failure, Outcome
from sheetbend.bench.clients.causes import CLOSED, REFUSED_BY_GOAWAY, TIMED_OUT, SessionError, cause_of
from sheetbend.bench.clients.peer import BenchPeer
from sheetbend.bench.plan import ClientEnding
from sheetbend.bench.questions import answers
from transports.client.connection import ConnectionOwner, UpstreamConnection

UNLIMITED = 65_536


class SentQuery(NamedTuple):
    query: bytes
    due: float
    """When the query should have been sent. Latency counts from here."""
    sent: float


OnOutcome = Callable[[SentQuery, bytes | str], None]
"""A function that is given each query with its answer, or with the cause of its loss."""


class BenchConnection(UpstreamConnection):
    """What the benchmark needs of a connection, beyond what a forwarder does."""

    pending: dict[int, Any]
    resumed = False
    prepare: Callable[[socket.socket], None] | None = None
    """If it is set, it gets the socket before that connects. QUIC connections do not call it."""
    _last_id = 0

    @abstractmethod
    def flush(self) -> None:
        """Sends the queries that are queued."""

    def end(self, ending: ClientEnding) -> None:
        """Sends what is queued, and the ending right behind it."""
        self.flush()

    def abort(self) -> None:
        """Drops the connection without a goodbye. It may be called at any time, and more than once."""
        self.close()

    def cancel(self, key: int) -> None:
        """Gives up one query's stream, where there are streams."""
        self.abandon(key)

    async def stall(self, seconds: float, query: bytes) -> None:
        """Reads nothing for that long, then sends one more message, whose answer does not count, and reads on."""
        raise NotImplementedError

    def replied(self, key: int, reply: bytes, *, final: bool = True, age: int = 0) -> None:
        if key in self.pending:
            self.owner.settle(self, key, reply)  # the session checks the reply, to count a wrong one as a loss

    def numbered(self, query: bytes) -> tuple[int, bytes]:
        """Gives the query the next message ID, so that a late answer is not taken for a newer query's."""
        self._last_id = (self._last_id + 1) & 0xFFFF
        while self._last_id in self.pending:
            self._last_id = (self._last_id + 1) & 0xFFFF
        return self._last_id, self._last_id.to_bytes(2) + query[2:]


Connect = Callable[[ConnectionOwner, BenchPeer], BenchConnection]


class LoadSession:
    """Owns one connection. It waits the target's `timeout` for the handshake, and `late_wait` longer for an answer."""

    def __init__(self, connect: Connect, peer: BenchPeer, outcome: OnOutcome) -> None:
        self.connection, target = connect(self, peer), peer.target
        self.pending: dict[int, SentQuery] = self.connection.pending
        self.flush = self.connection.flush
        self.last_answer = 0.0
        self.on_read: Callable[[], None] = lambda: None
        """Called after each batch of outcomes."""
        self._outcome, self._timeout, self._patience = outcome, target.timeout, target.timeout + target.late_wait
        self._failure, self._closed = "", False
        self._opened, self._drained = asyncio.Event(), asyncio.Event()

    @property
    def usable(self) -> bool:
        """Whether the session takes more queries."""
        return not (self._failure or self.connection.retired)

    def room(self, wanted: int) -> int:
        """Returns how many queries may be added to have `wanted` in flight. Overdue ones hold only their streams."""
        overdue = self._sent_before(time.monotonic() - self._timeout)
        return max(0, min(wanted + len(overdue), self.connection.limit) - len(self.pending)) if self.usable else 0

    async def open(self) -> None:
        """Waits for the handshake, which began when the session was made. Raises SessionError."""
        try:
            await wait_for_event(self._opened, self._timeout)
            if not self._opened.is_set() or not self.room(1):
                refusal = "the server takes no queries" if self._opened.is_set() else f"handshake {TIMED_OUT}"
                raise SessionError(self._failure or refusal)
        except BaseException:
            self.connection.abort()
            raise

    def ask(self, query: bytes, due: float) -> None:
        """Queues a query, which leaves at the next `flush` or `end`."""
        asked = SentQuery(query, due, time.monotonic())
        if self.usable:
            self.pending[self.connection.transmit(query)] = asked
        else:
            self._outcome(asked, self._failure or CLOSED)

    def end(self, ending: ClientEnding) -> int:
        """Sends what is queued, and the ending right behind it. Returns the number of answers given up."""
        given_up = list(self.pending)[: {ClientEnding.ABORT: None, ClientEnding.RESET: 1}.get(ending, 0)]
        for key in given_up:
            del self.pending[key]
            if ending is ClientEnding.RESET:
                self.connection.cancel(key)
        if not self._failure:
            self.connection.end(ending)
        return len(given_up)

    async def stall(self, seconds: float, query: bytes) -> None:
        """Plays the slow reader. Its own pause counts neither as latency nor towards the timeout."""
        for key, asked in self.pending.items():
            self.pending[key] = SentQuery(asked.query, asked.due + seconds, asked.sent + seconds)
        await self.connection.stall(seconds, query)

    async def drain(self) -> None:
        """Waits until each query has its outcome."""
        while self.pending:
            self._drained.clear()
            oldest = next(iter(self.pending.values()))
            await wait_for_event(self._drained, oldest.sent + self._patience - time.monotonic())
            self.expire()

    def expire(self) -> None:
        for key in self._sent_before(time.monotonic() - self._patience):
            self._settle(key, TIMED_OUT)
            self.connection.cancel(key)

    def close(self) -> None:
        """Closes the connection with its protocol's goodbye, and waits for nothing."""
        if not self._closed:
            self._closed = True
            self.connection.close()

    # The connection calls the next five methods, as it would call a forwarder's multiplexer.

    def welcome(self, connection: UpstreamConnection) -> None:
        self._opened.set()

    def dispatch(self) -> None:
        self.on_read()
        self.flush()

    def settle(self, connection: UpstreamConnection, key: int, outcome: Outcome) -> None:
        self._settle(key, cause_of(outcome) if isinstance(outcome, Failure) else outcome)

    def requeue(self, connection: UpstreamConnection, key: int) -> None:
        self._settle(key, REFUSED_BY_GOAWAY)

    def drop(self, connection: UpstreamConnection, failure: Failure) -> None:
        self._failure = self._failure or cause_of(failure)
        self.close()
        self._opened.set()
        for key in list(self.pending):
            self._settle(key, self._failure)
        self.on_read()

    def _sent_before(self, limit: float) -> list[int]:
        return list(takewhile(lambda key: self.pending[key].sent <= limit, self.pending))

    def _settle(self, key: int, result: bytes | str) -> None:
        if asked := self.pending.pop(key, None):
            if isinstance(result, bytes):
                self.last_answer = time.monotonic()
                result = result if answers(asked.query, result) else "not an answer to the question"
            self._outcome(asked, result)
            if not self.pending:
                self._drained.set()


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(max(0.001, seconds)):
            await event.wait()
