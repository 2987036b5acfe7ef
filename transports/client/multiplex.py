"""One multiplexed connection to a server, and others only while that one is busy or failing."""

import asyncio
from collections import Counter, OrderedDict
from collections.abc import Callable

from boundary.exchange import Accept, Cause, Failure, Outcome
from boundary.pauses import postponed
from boundary.waiting import Alarm
from transports.client.connection import CROWD, IN_FLIGHT, UpstreamConnection, UpstreamRequest

CONNECTIONS = 8
"""That take requests, to one server. As many again may be finishing theirs."""
BUSY = 64
"""With this many requests, or half of what it can take, a connection is passed over for another.

A server may stop reading a pipeline at a limit that it does not tell, and a handshake is best made before it is needed.
"""
SILENCE = 1.75
"""A connection that brings no reply at all for this long after a request is doubted."""
CONNECT_TIMEOUT = 5.0
IDLE_TIMEOUT = 30.0
REOPENINGS = 8
"""How often in a row a connection that the server closes as idle is opened again, to be ready for the next request.

Every two requests earn one, so a lone request causes none. They end IDLE_TIMEOUT after the last request.
"""
_SHORTEST_IDLE = 0.5
"""A server that closes an idle connection sooner wants none to be kept."""
_PROMPT = 0.5
"""A request that was answered within this time is fit to test a connection with."""
_FULL = Failure(Cause.EXHAUSTED, "every connection is full")
_ROUNDS = 0.25
"""The least time between inspections. One slow timer costs less than one that each reply must move."""


class Multiplexer:
    """An exchange with one server that spreads requests over connections, and opens and closes them as needed.

    A silent connection may be dead or only slow, so its requests are repeated on a new one while it is still
    listened to. It still serves after `close`, but then keeps no connection that has nothing to do.
    """

    def __init__(
        self,
        connect: Callable[["Multiplexer"], UpstreamConnection],
        *,
        encrypted: bool,
        limits: Counter[str] | None = None,
    ) -> None:
        self.encrypted = encrypted
        self.hedges = True
        """Whether what a silent connection holds is repeated on another."""
        self._limits = limits
        self._connect = connect
        self._connections: list[UpstreamConnection] = []
        self._waiting: OrderedDict[UpstreamRequest, None] = OrderedDict()
        """For a connection that is being made."""
        self._places = IN_FLIGHT - 1
        """What a new connection is expected to take."""
        self._most = CONNECTIONS
        self._answerable: bytes | None = None
        self._inspection: Alarm | None = None
        self._inspection_at = 0.0
        self._untimed: dict[UpstreamRequest, None] = {}
        """Requests that get a timer only if they last until the next inspection."""
        self._resting = False
        """The next inspection is far off, since no connection had anything to do."""
        self._may_connect = True
        self._refused = False
        """The last connection could not be made, though others work."""
        self._closed = False
        self._reopenings = 0.0
        self._last_request = 0.0

    @property
    def capacity(self) -> int:
        places = serving = 0
        for each in self._connections:
            if each.ready and not (each.silent or each.retired):
                places, serving = places + each.places, serving + 1
        further = 0 if self._refused and serving else max(0, self._most - serving)
        return places + further * self._places

    def send(self, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]) -> None:
        sole = self._sole_connection()
        if not sole and self._is_full():
            if self._limits is not None:
                self._limits["upstream_connections"] += 1
            done(_FULL)
            return
        entry = UpstreamRequest(request, deadline, accept, done)
        self._reopenings = min(self._reopenings + 0.5, REOPENINGS)
        self._untimed[entry] = None
        if sole:
            self._transmit(sole, entry)
            self._last_request = entry.sent
        else:
            self._last_request, self._waiting[entry] = asyncio.get_running_loop().time(), None
        if not sole or self._resting or not self._inspection:
            self.dispatch()
        if entry in self._untimed and (not self._inspection or deadline <= self._inspection_at):
            self._time(entry)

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
        if self._connections and (self._resting or not self._inspection):
            self._plan_inspection()

    def welcome(self, connection: UpstreamConnection) -> None:
        self._places = connection.places or self._places
        self._most = connection.MOST or CONNECTIONS
        self._refused = False
        self.dispatch()

    def settle(self, connection: UpstreamConnection, key: int, outcome: Outcome) -> None:
        request = connection.pending[key]
        if isinstance(outcome, bytes) and connection.loop.time() - request.sent < _PROMPT:
            self._answerable = request.wire
        self._release(connection, key, outcome)
        if not self._sole_connection():
            self.dispatch()

    def requeue(self, connection: UpstreamConnection, key: int) -> None:
        request = connection.pending.pop(key)
        del request.places[connection]
        self._waiting[request] = None

    def drop(self, connection: UpstreamConnection, failure: Failure) -> None:
        if connection not in self._connections:
            return
        self._remove(connection)
        if self._is_worth_reopening(connection):
            self._reopenings -= 1
            self._open(0)
        stranded: list[UpstreamRequest] = []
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

    def _is_worth_reopening(self, ended: UpstreamConnection) -> bool:
        now = ended.loop.time()
        was_idle = ended.ready and not ended.pending and now - ended.last_used >= _SHORTEST_IDLE
        in_use = self._reopenings >= 1 and now - self._last_request < IDLE_TIMEOUT
        return was_idle and in_use and not (self._connections or self._closed)

    def _sole_connection(self) -> UpstreamConnection | None:
        """Returns the only connection if it serves and has ample room. Then there is nothing to dispatch."""
        if len(self._connections) != 1 or self._waiting or self._closed:
            return None
        sole = self._connections[0]
        is_serving = sole.ready and not (sole.silent or sole.retired)
        return sole if is_serving and not _busy(sole, 1) else None

    def _is_full(self) -> bool:
        serving = self._serving()
        if not self._waiting and any(len(connection.pending) < connection.places for connection in serving):
            return False
        return len(self._waiting) + sum(min(len(each.pending), each.places) for each in serving) >= self.capacity

    def _serving(self) -> list[UpstreamConnection]:
        return [each for each in self._connections if each.ready and not (each.silent or each.retired)]

    def _fill(self, serving: list[UpstreamConnection]) -> None:
        for connection in serving:
            while self._waiting and not _busy(connection):
                self._transmit(connection, self._waiting.popitem(last=False)[0])
        while self._waiting and (roomy := [each for each in serving if len(each.pending) < each.places]):
            self._transmit(min(roomy, key=lambda each: len(each.pending)), self._waiting.popitem(last=False)[0])

    def _transmit(self, connection: UpstreamConnection, request: UpstreamRequest) -> None:
        if connection in request.places:
            return
        request.places[connection] = key = connection.transmit(request.wire)
        connection.pending[key] = request
        request.sent = connection.last_used = connection.loop.time()
        if connection.unanswered_since is None:
            connection.unanswered_since = connection.last_used

    def _open(self, serving: int) -> None:
        """Opens one connection or, once the server is known to accept several, enough for all waiting requests."""
        opening = sum(not (connection.ready or connection.silent) for connection in self._connections)
        wanted = 1 + len(self._waiting) // self._places if serving and not self._refused else 1
        for _ in range(min(wanted, self._most - serving) - opening):
            if len(self._connections) < 2 * self._most:
                self._connections.append(self._connect(self))

    def _spent(self, connection: UpstreamConnection) -> bool:
        if connection.ready and (connection.retired or connection.silent):
            return True
        return self._closed and not self._waiting

    def _remove(self, connection: UpstreamConnection) -> None:
        self._connections.remove(connection)
        connection.close()
        self._may_connect = True
        if self._inspection and not self._connections:
            self._inspection.disarm()
            self._inspection = None
            self._time_all()

    def _release(self, connection: UpstreamConnection, key: int, outcome: Outcome) -> None:
        request = connection.pending.pop(key)
        del request.places[connection]
        if isinstance(outcome, bytes) or not (request.places or request in self._waiting):
            self._finish(request, outcome)

    def _expire(self, request: UpstreamRequest) -> None:
        connected = request.places or any(connection.ready for connection in self._connections)
        self._finish(request, Failure(Cause.TIMEOUT, "" if connected else "no connection could be made"))
        self.dispatch()

    def _finish(self, request: UpstreamRequest, outcome: Outcome) -> None:
        if request.timer:
            request.timer.disarm()
        self._untimed.pop(request, None)
        self._waiting.pop(request, None)
        for connection, key in request.places.items():
            del connection.pending[key]
            connection.abandon(key)
        request.done(outcome)

    def _plan_inspection(self) -> None:
        if self._inspection:
            self._inspection.disarm()
        now = when = asyncio.get_running_loop().time()
        self._resting = not self._waiting and all(map(_is_idle, self._connections))
        if self._resting:
            when = min(each.last_used for each in self._connections) + IDLE_TIMEOUT
        elif self._may_connect:  # no connection is doubted sooner
            since = [each.unanswered_since for each in self._connections if each.unanswered_since is not None]
            when = min(since, default=now) + min(SILENCE / 3, CONNECT_TIMEOUT)
        self._inspection_at = max(when, now + _ROUNDS)
        self._inspection = Alarm(self._inspection_at, self._inspect)

    def _time(self, request: UpstreamRequest) -> None:
        self._untimed.pop(request, None)
        request.timer = Alarm(postponed(request.deadline), self._expire, request)

    def _time_all(self) -> None:
        for request in list(self._untimed):
            self._time(request)

    def _inspect(self) -> None:
        self._inspection = None
        self._time_all()
        self._may_connect = True
        now = asyncio.get_running_loop().time()
        for connection in list(self._connections):
            if not connection.ready and _silent_for(connection, CONNECT_TIMEOUT, now):
                self.drop(connection, Failure(Cause.UNREACHABLE, "no answer to the handshake"))
            elif _silent_for(connection, SILENCE, now) and self.hedges:
                self._doubt(connection)
            elif _silent_for(connection, SILENCE / 3, now) and len(connection.pending) >= CROWD:
                self._test(connection, now)
            elif not connection.pending and now - connection.last_used >= IDLE_TIMEOUT:
                connection.retired = True
        if len(self._connections) >= 2 * self._most and (silent := [each for each in self._connections if each.silent]):
            self.drop(silent[0], Failure(Cause.TIMEOUT))  # to make way for one that may work
        self.dispatch()

    def _doubt(self, connection: UpstreamConnection) -> None:
        connection.silent = True
        self._refused |= not connection.ready
        for request in connection.pending.values():  # every round, as the repeat may have been lost too
            if all(place.silent for place in request.places):
                self._waiting[request] = None

    def _test(self, connection: UpstreamConnection, now: float) -> None:
        """Tests a connection by repeating a query that the server has lately answered.

        Unlike a PING, that shows that the server reads and serves.
        """
        if self._answerable and not (connection.tested or connection.retired):
            connection.tested = len(connection.pending) < connection.limit
            if connection.tested:
                test = UpstreamRequest(self._answerable, now + SILENCE, bool, lambda _: None)
                self._time(test)
                self._transmit(connection, test)


def _silent_for(connection: UpstreamConnection, seconds: float, now: float) -> bool:
    since = connection.unanswered_since
    return since is not None and now >= postponed(since + seconds, since)


def _is_idle(connection: UpstreamConnection) -> bool:
    return connection.ready and not connection.pending and connection.unanswered_since is None


def _busy(connection: UpstreamConnection, further: int = 0) -> bool:
    pending = len(connection.pending) + further
    return pending >= BUSY or 2 * pending >= connection.places
