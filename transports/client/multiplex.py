"""One multiplexed connection to a server, and others only while that one is busy or failing."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable
from typing import Protocol

from boundary.aged import Aged
from boundary.exchange import Accept, Cause, Failure, Outcome

IN_FLIGHT = 256
"""Requests on one connection, unless the server allows fewer."""
CONNECTIONS = 8
"""That take requests, to one server. As many again may be finishing theirs."""
BUSY = 64
"""With this many requests, or half of what it can take, a connection is passed over for another.

A server may stop reading a pipeline at a limit that it does not tell, and a handshake is best made before it is needed.
"""
CROWD = 8
"""A connection with this many unanswered requests is tested before it is doubted: the names may be to blame."""
SILENCE = 1.75
"""A connection that brings no reply at all for this long after a request is doubted."""
CONNECT_TIMEOUT = 5.0
IDLE_TIMEOUT = 30.0
_PROMPT = 0.5
"""A request that was answered within this time is fit to test a connection with."""
_FULL = Failure(Cause.EXHAUSTED, "every connection is full")
_ROUNDS = 0.25
"""How often connections are inspected. One slow timer costs less than one that each reply must move."""


class Request:
    __slots__ = ("accept", "done", "places", "sent", "timer", "wire")
    timer: asyncio.TimerHandle
    sent: float

    def __init__(self, wire: bytes, accept: Accept, done: Callable[[Outcome], None]) -> None:
        self.wire = wire
        self.accept = accept
        self.done = done
        self.places: dict[Connection, int] = {}
        """Where it has been sent, and under which key."""


class Owner(Protocol):
    """What a connection reports to."""

    def welcome(self, connection: "Connection") -> None:
        """It has become ready."""

    def dispatch(self) -> None:
        """Its limit may have changed."""

    def settle(self, connection: "Connection", key: int, outcome: Outcome) -> None: ...

    def requeue(self, connection: "Connection", key: int) -> None:
        """The server has not begun on this request, and will not."""

    def drop(self, connection: "Connection", failure: Failure) -> None: ...


class Connection(ABC):
    """What a protocol provides. It starts to connect when it is made, and reports only later, from the event loop."""

    MOST = 0
    """In place of CONNECTIONS, for a protocol that does not multiplex."""

    def __init__(self, owner: Owner) -> None:
        self.owner = owner
        self.loop = asyncio.get_running_loop()
        self.pending: dict[int, Request] = {}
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
        """How many requests it may have pending now."""

    @property
    def places(self) -> int:
        """Its limit, but for one place that is kept for a test."""
        limit = self.limit
        return limit - (limit > CROWD)

    @abstractmethod
    def transmit(self, wire: bytes) -> int:
        """Sends a request, and returns the key under which its outcome will be reported."""

    @abstractmethod
    def abandon(self, key: int) -> None:
        """Nobody waits for this reply any longer."""

    @abstractmethod
    def close(self) -> None:
        """Lets go of the socket, and of every task and timer, at once."""

    def established(self) -> None:
        self.ready = True
        self.heard()
        self.owner.welcome(self)

    def heard(self) -> None:
        self.unanswered_since = None
        self.silent = self.tested = False

    def replied(self, key: int, reply: bytes, *, final: bool = True, age: int = 0) -> None:
        """With `final`, no other reply can come under this key, so a wrong one is a failure."""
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
        """The server will answer up to this key, and has not begun on the rest. If negative, it answers nothing."""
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


class Multiplexer:
    """An exchange over connections of one kind.

    A silent connection may be dead or only slow, so its requests are repeated on a new one while it is still
    listened to. It still serves after `close`, but then keeps no connection that has nothing to do.
    """

    def __init__(
        self, connect: Callable[["Multiplexer"], Connection], *, encrypted: bool, limits: Counter[str] | None = None
    ) -> None:
        self.encrypted = encrypted
        self._limits = limits
        self._connect = connect
        self._connections: list[Connection] = []
        self._waiting: OrderedDict[Request, None] = OrderedDict()
        """For a connection that is being made."""
        self._places = IN_FLIGHT - 1
        """What a new connection is expected to take."""
        self._most = CONNECTIONS
        self._answerable: bytes | None = None
        self._inspection: asyncio.TimerHandle | None = None
        self._may_connect = True
        self._refused = False
        """The last connection could not be made, though others work."""
        self._closed = False

    @property
    def capacity(self) -> int:
        serving = self._serving()
        further = 0 if self._refused and serving else max(0, self._most - len(serving))
        return sum(connection.places for connection in serving) + further * self._places

    def send(self, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]) -> None:
        serving = self._serving()
        if self._waiting or not any(len(connection.pending) < connection.places for connection in serving):
            in_flight = len(self._waiting) + sum(min(len(each.pending), each.places) for each in serving)
            if in_flight >= self.capacity:
                if self._limits is not None:
                    self._limits["upstream_connections"] += 1
                done(_FULL)
                return
        entry = Request(request, accept, done)
        entry.timer = asyncio.get_running_loop().call_at(deadline, self._expire, entry)
        self._waiting[entry] = None
        self.dispatch()

    def close(self) -> None:
        self._closed = True
        self.dispatch()

    def dispatch(self) -> None:
        """Gives waiting requests to connections with room, opens one if need be, and closes those that are spent."""
        if self._waiting:
            serving = self._serving()
            self._fill(serving)
            if self._may_connect and (self._waiting or (not self._closed and all(map(_busy, serving)))):
                self._open(len(serving))
        for connection in [each for each in self._connections if not each.pending and self._spent(each)]:
            self._remove(connection)
        if self._connections and not self._inspection:
            self._inspection = asyncio.get_running_loop().call_later(_ROUNDS, self._inspect)

    def welcome(self, connection: Connection) -> None:
        self._places = connection.places or self._places
        self._most = connection.MOST or CONNECTIONS
        self._refused = False
        self.dispatch()

    def settle(self, connection: Connection, key: int, outcome: Outcome) -> None:
        request = connection.pending[key]
        if isinstance(outcome, bytes) and connection.loop.time() - request.sent < _PROMPT:
            self._answerable = request.wire
        self._release(connection, key, outcome)
        self.dispatch()

    def requeue(self, connection: Connection, key: int) -> None:
        request = connection.pending.pop(key)
        del request.places[connection]
        self._waiting[request] = None

    def drop(self, connection: Connection, failure: Failure) -> None:
        if connection not in self._connections:
            return
        self._remove(connection)
        stranded: list[Request] = []
        if not connection.ready:
            if any(not (other.silent or other.retired) for other in self._connections):
                self._may_connect = False  # the server wants no more connections, so make do with those we have
                self._refused = True
            else:
                stranded = [request for request in self._waiting if not request.places]
                self._waiting.clear()
        while connection.pending:  # an outcome's callback may end other requests
            self._release(connection, next(iter(connection.pending)), failure)
        for request in stranded:
            self._finish(request, failure)
        self.dispatch()

    def _serving(self) -> list[Connection]:
        return [each for each in self._connections if each.ready and not (each.silent or each.retired)]

    def _fill(self, serving: list[Connection]) -> None:
        for connection in serving:
            while self._waiting and not _busy(connection):
                self._transmit(connection, self._waiting.popitem(last=False)[0])
        while self._waiting and (roomy := [each for each in serving if len(each.pending) < each.places]):
            self._transmit(min(roomy, key=lambda each: len(each.pending)), self._waiting.popitem(last=False)[0])

    def _transmit(self, connection: Connection, request: Request) -> None:
        if connection in request.places:
            return
        request.places[connection] = key = connection.transmit(request.wire)
        connection.pending[key] = request
        request.sent = connection.last_used = connection.loop.time()
        if connection.unanswered_since is None:
            connection.unanswered_since = connection.last_used

    def _open(self, serving: int) -> None:
        """One connection, or, once the server is known to take them, enough for all that wait."""
        opening = sum(not (connection.ready or connection.silent) for connection in self._connections)
        wanted = 1 + len(self._waiting) // self._places if serving and not self._refused else 1
        for _ in range(min(wanted, self._most - serving) - opening):
            if len(self._connections) < 2 * self._most:
                self._connections.append(self._connect(self))

    def _spent(self, connection: Connection) -> bool:
        if connection.ready and (connection.retired or connection.silent):
            return True
        return self._closed and not self._waiting

    def _remove(self, connection: Connection) -> None:
        self._connections.remove(connection)
        connection.close()
        self._may_connect = True
        if self._inspection and not self._connections:
            self._inspection.cancel()
            self._inspection = None

    def _release(self, connection: Connection, key: int, outcome: Outcome) -> None:
        request = connection.pending.pop(key)
        del request.places[connection]
        if isinstance(outcome, bytes) or not (request.places or request in self._waiting):
            self._finish(request, outcome)

    def _expire(self, request: Request) -> None:
        connected = request.places or any(connection.ready for connection in self._connections)
        self._finish(request, Failure(Cause.TIMEOUT, "" if connected else "no connection could be made"))
        self.dispatch()

    def _finish(self, request: Request, outcome: Outcome) -> None:
        request.timer.cancel()
        self._waiting.pop(request, None)
        for connection, key in request.places.items():
            del connection.pending[key]
            connection.abandon(key)
        request.done(outcome)

    def _inspect(self) -> None:
        self._inspection = None
        self._may_connect = True
        now = asyncio.get_running_loop().time()
        for connection in list(self._connections):
            waited = 0.0 if connection.unanswered_since is None else now - connection.unanswered_since
            if not connection.ready and waited >= CONNECT_TIMEOUT:
                self.drop(connection, Failure(Cause.UNREACHABLE, "no answer to the handshake"))
            elif waited >= SILENCE:
                self._doubt(connection)
            elif waited >= SILENCE / 3 and len(connection.pending) >= CROWD:
                self._test(connection, now)
            elif not connection.pending and now - connection.last_used >= IDLE_TIMEOUT:
                connection.retired = True
        if len(self._connections) >= 2 * self._most and (silent := [each for each in self._connections if each.silent]):
            self.drop(silent[0], Failure(Cause.TIMEOUT))  # to make way for one that may work
        self.dispatch()

    def _doubt(self, connection: Connection) -> None:
        connection.silent = True
        self._refused |= not connection.ready
        for request in connection.pending.values():  # every round, as the repeat may have been lost too
            if all(place.silent for place in request.places):
                self._waiting[request] = None

    def _test(self, connection: Connection, now: float) -> None:
        """Asks again what the server has lately answered. Unlike a PING, that shows that it reads and serves."""
        if self._answerable and not (connection.tested or connection.retired):
            connection.tested = len(connection.pending) < connection.limit
            if connection.tested:
                test = Request(self._answerable, bool, lambda _: None)
                test.timer = connection.loop.call_at(now + SILENCE, self._expire, test)
                self._transmit(connection, test)


def _busy(connection: Connection) -> bool:
    pending = len(connection.pending)
    return pending >= BUSY or 2 * pending >= connection.places
