"""A client over one of the forwarder's connections. It owns that connection, and never retries as a forwarder would."""

from abc import abstractmethod
from collections.abc import Callable

from boundary.exchange import Failure
from boundary.exchange import Outcome as Reply
from sheetbend.bench.clients.base import Client, Outcome, cause_of
from sheetbend.bench.plan import ClientEnding, Destination
from transports.client.connection import Connection, Owner, Request

UNLIMITED = 65_536
_AWAITED = Request(b"", bool, lambda _: None)
"""Marks a key as pending in a connection. The client keeps the query."""


class Ends(Connection):
    """What the benchmark needs of a connection, beyond what a forwarder does."""

    @property
    @abstractmethod
    def resumed(self) -> bool: ...

    @abstractmethod
    def flush(self) -> None: ...

    @abstractmethod
    def end(self, ending: ClientEnding) -> None:
        """Sends what is queued, and the ending right behind it."""

    @abstractmethod
    def abort(self) -> None:
        """Leaves at once. Safe at any time, and more than once."""

    def replied(self, key: int, reply: bytes, *, final: bool = True, age: int = 0) -> None:
        """The client checks the reply itself, to count a wrong one as a loss."""
        if key in self.pending:
            self.owner.settle(self, key, reply)

    def cancel(self, key: int) -> None:
        self.abandon(key)


class Session(Client):
    def __init__(self, target: Destination, connect: Callable[[Owner], Ends], outcome: Outcome) -> None:
        super().__init__(target, outcome)
        self._closed = False
        self._connection = connect(self)

    def flush(self) -> None:
        self._connection.flush()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._connection.close()

    def abort(self) -> None:
        self._connection.abort()

    def _send(self, query: bytes) -> int:
        key = self._connection.transmit(query)
        self._connection.pending[key] = _AWAITED
        return key

    def _signal(self, ending: ClientEnding) -> None:
        self._connection.end(ending)

    def _cancel(self, key: int) -> None:
        if self._connection.pending.pop(key, None):
            self._connection.cancel(key)

    def welcome(self, connection: Connection) -> None:
        self.resumed, self.capacity = self._connection.resumed, connection.limit
        self._opened.set()

    def dispatch(self) -> None:
        self.capacity = self._connection.limit
        if self._connection.retired:
            self.usable = False
        self.on_read()
        self._connection.flush()

    def settle(self, connection: Connection, key: int, outcome: Reply) -> None:
        del connection.pending[key]
        self._settle(key, cause_of(outcome) if isinstance(outcome, Failure) else outcome)

    def requeue(self, connection: Connection, key: int) -> None:
        del connection.pending[key]
        self._settle(key, "refused by GOAWAY")

    def drop(self, connection: Connection, failure: Failure) -> None:
        self.close()
        connection.pending.clear()
        self._fail(cause_of(failure))
