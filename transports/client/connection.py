"""A connection to a server, as each protocol provides it to the multiplexer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

from boundary.aged import Aged
from boundary.exchange import Accept, Cause, Failure, Outcome
from boundary.waiting import Alarm

IN_FLIGHT = 256
"""Requests on one connection, unless the server allows fewer."""
CROWD = 8
"""A connection with this many unanswered requests is tested before it is doubted: the names may be to blame."""


class UpstreamRequest:
    """One query to an upstream, which may have been sent on several connections."""

    __slots__ = ("accept", "deadline", "done", "places", "sent", "timer", "wire")
    sent: float

    def __init__(self, wire: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]) -> None:
        self.wire = wire
        self.deadline = deadline
        self.timer: Alarm | None = None
        self.accept = accept
        self.done = done
        self.places: dict[UpstreamConnection, int] = {}
        """Where it has been sent, and under which key."""


class ConnectionOwner(Protocol):
    """The calls by which a connection reports to the multiplexer that opened it."""

    def welcome(self, connection: "UpstreamConnection") -> None:
        """Reports that the connection is ready for requests."""

    def dispatch(self) -> None:
        """Reports that a connection's limit on requests may have changed."""

    def settle(self, connection: "UpstreamConnection", key: int, outcome: Outcome) -> None: ...

    def requeue(self, connection: "UpstreamConnection", key: int) -> None:
        """Hands back a request that the server has not begun on, and will not."""

    def drop(self, connection: "UpstreamConnection", failure: Failure) -> None: ...


class UpstreamConnection(ABC):
    """The base of each protocol's connection to an upstream.

    It starts to connect when it is made, and reports only later, from the event loop.
    """

    MOST = 0
    """In place of the multiplexer's CONNECTIONS, for a protocol that does not multiplex."""

    def __init__(self, owner: ConnectionOwner) -> None:
        self.owner = owner
        self.loop = asyncio.get_running_loop()
        self.pending: dict[int, UpstreamRequest] = {}
        """By message ID or stream ID."""
        self.ready = False
        self.retired = False
        """It finishes what it has, and takes no more."""
        self.silent = False
        self.tested = False
        """Since its last reply."""
        self.last_used = self.loop.time()
        self.unanswered_since: float | None = self.last_used
        """When the handshake began, or the first request since the last reply was sent."""

    @property
    @abstractmethod
    def limit(self) -> int:
        """The number of requests that may be pending on this connection now."""

    @property
    def places(self) -> int:
        """The limit on requests, less one that is kept for testing whether the connection still works."""
        limit = self.limit
        return limit - (limit > CROWD)

    @abstractmethod
    def transmit(self, wire: bytes) -> int:
        """Sends a request, and returns the key under which its outcome will be reported."""

    @abstractmethod
    def abandon(self, key: int) -> None:
        """Gives up a request whose reply nobody waits for any longer."""

    @abstractmethod
    def close(self) -> None:
        """Closes the socket, and ends every task and timer, at once."""

    def established(self) -> None:
        self.ready = True
        self.heard()
        self.owner.welcome(self)

    def heard(self) -> None:
        self.unanswered_since = None
        self.silent = self.tested = False

    def replied(self, key: int, reply: bytes, *, final: bool = True, age: int = 0) -> None:
        """Takes a reply. With `final`, no other can come under this key, so a wrong one is a failure."""
        self.heard()
        if request := self.pending.get(key):
            reply = request.wire[:2] + reply[2:]
            if request.accept(reply):
                self.owner.settle(self, key, Aged(reply, age) if age else reply)
            elif final:
                self.failed(key, Failure(Cause.BAD_REPLY, "not an answer to the question"))

    def failed(self, key: int, failure: Failure) -> None:
        if key in self.pending:
            self.owner.settle(self, key, failure)

    def going_away(self, last_key: int) -> None:
        """Takes the server's notice that it will answer up to this key, and has not begun on the rest.

        A negative key means that it answers nothing.
        """
        self.retired = True
        for key in [key for key in self.pending if key > last_key]:
            self.abandon(key)
            if last_key >= 0:  # every such connection gets something done, so asking again cannot spin
                self.owner.requeue(self, key)
            else:
                self.failed(key, Failure(Cause.INTERRUPTED, "the server is going away"))
        self.owner.dispatch()

    def ended(self, failure: Failure) -> None:
        self.owner.drop(self, failure)
