"""One multiplexed connection to a server, and another only while that one is full or failing."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter, OrderedDict
from collections.abc import Callable

from boundary.aged import Aged
from boundary.exchange import Accept, Cause, Failure, Outcome

IN_FLIGHT = 256
"""Requests on one connection, unless the server allows fewer."""
CONNECTIONS = 8
"""To one server. When all are full, requests wait for room."""
SILENCE = 1.75
"""A connection that brings no reply at all for this long after a request is doubted."""
CONNECT_TIMEOUT = 5.0
IDLE_TIMEOUT = 30.0
_ROUNDS = 0.25
"""How often connections are inspected. One slow timer costs less than one that each reply must move."""


class Request:
    __slots__ = ("accept", "done", "places", "timer", "wire")
    timer: asyncio.TimerHandle

    def __init__(self, wire: bytes, accept: Accept, done: Callable[[Outcome], None]) -> None:
        self.wire = wire
        self.accept = accept
        self.done = done
        self.places: dict[Connection, int] = {}
        """Where it has been sent, and under which key."""


class Connection(ABC):
    """What a protocol provides. It starts to connect when it is made, and reports only later, from the event loop."""

    def __init__(self, owner: "Multiplexer") -> None:
        self.owner = owner
        self.loop = asyncio.get_running_loop()
        self.pending: dict[int, Request] = {}
        """By message ID or stream ID."""
        self.ready = False
        self.retired = False
        """It finishes what it has, and takes no more."""
        self.silent = False
        self.last_used = self.loop.time()
        self.unanswered_since: float | None = self.last_used
        """When the handshake began, or the first request since the last reply was sent."""

    @property
    @abstractmethod
    def has_room(self) -> bool: ...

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
        self.owner.dispatch()

    def heard(self) -> None:
        self.unanswered_since = None
        self.silent = False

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
        self.capacity = CONNECTIONS * IN_FLIGHT
        self._limits = limits
        self._connect = connect
        self._connections: list[Connection] = []
        self._waiting: OrderedDict[Request, None] = OrderedDict()
        self._inspection: asyncio.TimerHandle | None = None
        self._may_connect = True
        self._closed = False

    def send(self, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]) -> None:
        entry = Request(request, accept, done)
        entry.timer = asyncio.get_running_loop().call_at(deadline, self._expire, entry)
        self._waiting[entry] = None
        self.dispatch()
        if len(self._connections) >= CONNECTIONS and entry in self._waiting and self._limits is not None:
            self._limits["upstream_connections"] += 1

    def close(self) -> None:
        self._closed = True
        self.dispatch()

    def dispatch(self) -> None:
        """Gives waiting requests to connections with room, opens one if need be, and closes those that are spent."""
        for connection in self._connections:
            if self._waiting and connection.ready and not (connection.silent or connection.retired):
                self._fill(connection)
        for connection in [each for each in self._connections if not each.pending and self._spent(each)]:
            self._remove(connection)
        if self._waiting and self._may_connect and len(self._connections) < CONNECTIONS and not self._opening():
            self._connections.append(self._connect(self))
        if self._connections and not self._inspection:
            self._inspection = asyncio.get_running_loop().call_later(_ROUNDS, self._inspect)

    def settle(self, connection: Connection, key: int, outcome: Outcome) -> None:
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
                self._may_connect = False  # the server wants no more connections, so wait for room in those we have
            else:
                stranded = [request for request in self._waiting if not request.places]
                self._waiting.clear()
        for key in list(connection.pending):
            self._release(connection, key, failure)
        for request in stranded:
            self._finish(request, failure)
        self.dispatch()

    def _fill(self, connection: Connection) -> None:
        while self._waiting and connection.has_room:
            request, _ = self._waiting.popitem(last=False)
            if connection in request.places:
                continue
            request.places[connection] = key = connection.transmit(request.wire)
            connection.pending[key] = request
            connection.last_used = connection.loop.time()
            if connection.unanswered_since is None:
                connection.unanswered_since = connection.last_used

    def _opening(self) -> bool:
        return any(not (connection.ready or connection.silent) for connection in self._connections)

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
                connection.silent = True
                for request in connection.pending.values():  # every round, as the repeat may have been lost too
                    if all(place.silent for place in request.places):
                        self._waiting[request] = None
            elif not connection.pending and now - connection.last_used >= IDLE_TIMEOUT:
                connection.retired = True
        self.dispatch()
