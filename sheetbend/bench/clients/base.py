"""What the clients of all transports share: the queries in flight, and exactly one outcome for each."""

import asyncio
import errno
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Container
from typing import NamedTuple

from boundary.exchange import Cause, Failure
from sheetbend.bench.plan import ClientEnding, Destination
from sheetbend.bench.questions import answers

OUT_OF_PORTS = "client out of ports"
OUT_OF_DESCRIPTORS = "client out of descriptors"
UNTRUSTED = "certificate not trusted"
TIMED_OUT = "timed out"
CLOSED = "closed by the server"
_CAUSES = {
    "": CLOSED,
    "the server reset the stream": "stream reset by the server",
    **{os.strerror(code): os.strerror(code).lower() for code in errno.errorcode},
    **{os.strerror(code): OUT_OF_PORTS for code in (errno.EADDRNOTAVAIL, errno.EADDRINUSE, errno.EAGAIN)},
    **{os.strerror(code): OUT_OF_DESCRIPTORS for code in (errno.EMFILE, errno.ENFILE)},
}


class SessionError(Exception):
    """A session did not open. The message is a short cause, fit to count by."""


class Asked(NamedTuple):
    query: bytes
    due: float
    """Latency counts from here."""
    sent: float


Outcome = Callable[[Asked, bytes | str], None]
"""Receives the answer, or the cause of its loss."""


class Client(ABC):
    capacity = 65_536
    """Queries that may be in flight."""

    def __init__(self, target: Destination, outcome: Outcome) -> None:
        self.target = target
        self.pending: dict[int, Asked] = {}
        self.usable = True
        """Whether the session takes more queries."""
        self.resumed = False
        self.last_answer = 0.0
        """When it came."""
        self.on_read: Callable[[], None] = lambda: None
        """Called after each batch of outcomes."""
        self._outcome = outcome
        self._failure = ""
        self._opened = asyncio.Event()
        self._drained = asyncio.Event()

    async def open(self) -> None:
        """Waits for the handshake, which began when the client was made."""
        timer = asyncio.get_running_loop().call_later(self.target.timeout, self._fail, f"handshake {TIMED_OUT}")
        try:
            await self._opened.wait()
        except asyncio.CancelledError:
            self.abort()
            raise
        finally:
            timer.cancel()
        if self._failure or not self.usable or not self.capacity:
            self.abort()
            raise SessionError(self._failure or "the server takes no queries")

    def ask(self, query: bytes, due: float) -> None:
        """The query leaves at the next `flush` or `end`."""
        asked = Asked(query, due, time.monotonic())
        if self.usable:
            self.pending[self._send(query)] = asked
        else:
            self._outcome(asked, self._failure or CLOSED)

    def end(self, ending: ClientEnding) -> int:
        """Sends what is queued, and the ending right behind it. Returns the number of answers given up."""
        before = len(self.pending)
        if ending is ClientEnding.ABORT:
            self.pending.clear()
        elif ending is ClientEnding.RESET and self.pending:
            first = next(iter(self.pending))
            del self.pending[first]
            self._cancel(first)
        given_up = before - len(self.pending)
        if not self._failure:
            self._signal(ending)
        return given_up

    async def drain(self) -> None:
        """Stays until each query has its outcome."""
        while self.pending:
            self._drained.clear()
            left = next(iter(self.pending.values())).sent + self.target.timeout - time.monotonic()
            timer = asyncio.get_running_loop().call_later(max(0.001, left), self._drained.set)
            await self._drained.wait()
            timer.cancel()
            self.expire()

    def expire(self) -> None:
        limit = time.monotonic() - self.target.timeout
        while self.pending and self.pending[key := next(iter(self.pending))].sent <= limit:
            self._settle(key, TIMED_OUT)
            self._cancel(key)

    @abstractmethod
    def flush(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Leaves politely, and waits for nothing."""

    @abstractmethod
    def abort(self) -> None:
        """Leaves at once. Safe at any time, and more than once."""

    @abstractmethod
    def _send(self, query: bytes) -> int:
        """Queues a query, and returns the message or stream ID that its answer will bear."""

    @abstractmethod
    def _signal(self, ending: ClientEnding) -> None: ...

    def _cancel(self, key: int) -> None:  # noqa: B027
        """Gives up one query's stream, where there are streams."""

    def _settle(self, key: int, result: bytes | str) -> None:
        if asked := self.pending.pop(key, None):
            wrong = isinstance(result, bytes) and not answers(asked.query, result)
            if isinstance(result, bytes):
                self.last_answer = time.monotonic()
            self._outcome(asked, "not an answer to the question" if wrong else result)
            if not self.pending:
                self._drained.set()

    def _fail(self, cause: str) -> None:
        self._failure = self._failure or cause
        self.usable = False
        self._opened.set()
        for key in list(self.pending):
            self._settle(key, cause)
        self.on_read()


def next_id(last: int, pending: Container[int]) -> int:
    """Numbers queries in turn, so that a late answer is not taken for a newer query's."""
    while (last := (last + 1) & 0xFFFF) in pending:
        pass
    return last


def cause_of(failure: Failure) -> str:
    if failure.cause is Cause.UNTRUSTED:
        return f"{UNTRUSTED}: {failure.detail}"
    return _CAUSES.get(failure.detail, failure.detail)
