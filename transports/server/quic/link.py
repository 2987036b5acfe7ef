"""One QUIC connection. It joins the shared socket, a dialect and a session."""

import asyncio
import math

from aioquic.quic import events
from aioquic.quic.packet import QuicErrorCode, QuicFrameType

from boundary.items import Answer, Client
from boundary.pauses import SHORTEST, postponed
from boundary.session import Session, Wait
from boundary.states import Ending, State
from boundary.waiting import Alarm
from transports.endpoint import Endpoint
from transports.server.allowance import Allowance
from transports.server.frontend import Frontend
from transports.server.quic.connections import Connections
from transports.server.quic.dialect import Dialect, Violation
from transports.server.quic.engine import ACK_DELAY, CLOCK_TICK, Engine
from transports.server.quic.packets import is_initial
from transports.server.quic.requests import Requests, StreamEvent
from transports.server.udp_socket import Route

KEEPALIVE_PING, FAREWELL_PING = range(2)
SHORTEST_KEEPALIVE = 0.02
STREAM_BYTES = 1024
"""What an open stream costs beside its data. One frame can open many."""
FRAMES_PER_ANSWER = 8
"""What reading an answer, or a part of one, earns the client: window updates, PINGs, a late cancellation."""
MOST_INITIALS = 64
"""Datagrams that begin with an Initial packet. A handshake needs a few; anyone can repeat one without end."""


class QuicLink:
    """An answer counts as delivered once the client has acknowledged all of it, and we do not close before that."""

    session: Session

    def __init__(
        self,
        endpoint: Endpoint,
        frontend: Frontend,
        connections: Connections,
        dialect: type[Dialect],
        engine: Engine,
        address: str,
    ) -> None:
        self._endpoint = endpoint
        self._frontend = frontend
        self._connections = connections
        self._dialect = dialect
        self._engine = engine
        self._address = address
        self._requests: Requests | None = None
        """From the end of the handshake."""
        self._violation: Violation | None = None
        self._initials = 0
        self._last_call = False
        """The client has acknowledged our request to stop."""
        self._loop = asyncio.get_running_loop()
        self._now = self._sent_at = self._loop.time()
        self._awaiting_since = math.inf
        """Since when a response has been on its way without an acknowledgement."""
        self._allowance = Allowance(frontend, self._now)
        self._timer: Alarm | None = None
        self._timer_at = self._due_at = self._transmit_at = math.inf

    # The listener's side.

    def receive(self, datagrams: list[tuple[bytes, Route]]) -> None:
        datagrams = [each for each in datagrams if not is_initial(each[0]) or self._takes_initial()]
        if self.session.state is State.CLOSED or not datagrams:
            return
        try:
            engine, now = self._engine, self._tick()
            for data, route in datagrams:
                engine.receive_datagram(data, route, now)  # to aioquic, an address is anything that can be compared
            self._handle_events()
            if self.session.unacknowledged:
                self._report_outcomes()
            if engine.is_closing():
                closed = Ending.CLIENT_CLOSE if self._requests else Ending.HANDSHAKE_ABORTED
                self.session.close(closed if engine.closed_by_client else Ending.PROTOCOL_ERROR)
                return
            if engine.unacknowledged and (progress := engine.collect_acknowledged()):
                self.session.received(Wait.READER)
                self._allowance.left += FRAMES_PER_ANSWER + progress // 128
            # Mere queries and acknowledgements need no reply of their own: what is due can go with the next answer.
            urgent = engine.waste or engine.unsent or engine.short_of_streams or not self._requests
            if engine.waste:
                self._charge()
            if urgent:
                self._transmit()
            else:
                self._transmit_at = min(self._transmit_at, now + ACK_DELAY)
            self._review()
        except Exception:
            self.session.fail()

    # The session's side: boundary.session.Link.

    def send(self, answers: list[Answer]) -> None:
        assert self._requests
        engine, response = self._engine, self._requests.dialect.response
        for stream_id, wire, lifetime in answers:
            engine.owed.remove(stream_id)
            if not engine.respond(stream_id, response(wire, lifetime), answer=True):
                self.session.withheld(1, Ending.STREAM_RESET, [stream_id])
        engine.acknowledge_now(self._tick())
        self._transmit()
        self._review()

    def stop_input(self) -> None:
        """The PING's acknowledgement shows that the queries sent before it have had time to arrive."""
        assert self._requests
        self._requests.dialect.go_away()
        self._engine.send_ping(FAREWELL_PING)
        self.session.expect(Wait.LAST_QUERIES)
        self._transmit_at = self._tick()  # not now: we may be in the middle of a read
        self._arm(self._now)

    def finish(self) -> None:
        assert self._requests
        self._requests.reject_arriving()
        self._requests.dialect.go_away(self._requests.first_unaccepted)
        self._engine.acknowledge_now(self._tick())
        self._transmit()
        self._review()

    def release(self) -> None:
        if self._timer:
            self._timer.disarm()
        farewell: list[tuple[bytes, Route]] = []
        try:
            farewell = self._farewell()
        finally:
            self._connections.remove(self, farewell)

    # Input.

    def _takes_initial(self) -> bool:
        self._initials += 1
        if self._initials > MOST_INITIALS:
            self.session.gate.ledger.limits["quic_initials"] += 1
        return self._initials <= MOST_INITIALS

    def _handle_events(self) -> None:
        while event := self._engine.next_event():
            if isinstance(event, StreamEvent):
                self._handle_stream(event)
            elif isinstance(event, events.HandshakeCompleted):
                self._begin()
            elif isinstance(event, events.ConnectionIdIssued):
                self._connections.add_id(self, event.connection_id)
            elif isinstance(event, events.ConnectionIdRetired):
                self._connections.remove_id(self, event.connection_id)
            elif isinstance(event, events.PingAcknowledged) and event.uid == FAREWELL_PING:
                self._last_call = True
        if self._requests:
            self._requests.submit()

    def _begin(self) -> None:
        endpoint = self._endpoint
        self._connections.unproven.discard(self)
        self.session.established()
        self._engine.issue_ticket()
        client = Client(self._address, endpoint.scheme, True, False, False, endpoint.path, *self._engine.shown())
        dialect = self._dialect(self._engine, self.session, client, endpoint, self._frontend)
        self._requests = Requests(self._engine, self.session, dialect)

    def _handle_stream(self, event: StreamEvent) -> None:
        assert self._requests  # 0-RTT is off
        try:
            self._requests.handle(event)
        except Violation as violation:
            self._give_up(violation, Ending.PROTOCOL_ERROR)

    def _charge(self) -> None:
        """For frames that made us work and brought no query."""
        waste, self._engine.waste = self._engine.waste, 0
        if self._allowance.spend(waste, self._now):
            return
        if not self._violation:
            self.session.gate.ledger.limits["control_frames"] += 1
            self._give_up(Violation(self._dialect.CODES.excessive_load, "too many frames"), Ending.FLOOD)
        # It goes on, and unlike a TCP connection it cannot be left unread.
        if self._allowance.left < -self._frontend.limits.control_frames:
            self.session.close(Ending.FLOOD)

    def _give_up(self, violation: Violation, ending: Ending) -> None:
        """Accepts no more. The answers that are owed still go out, and then the error."""
        self._violation = self._violation or violation.with_traceback(None)
        self.session.end_input(ending)

    # Output.

    def _transmit(self) -> None:
        """A datagram that the system refuses is lost like any other, and repaired like any other."""
        engine, send = self._engine, self._connections.udp.send
        self._transmit_at = math.inf
        for data, route in engine.datagrams_to_send(self._now):
            send(data, route)
            self._sent_at = self._now
        self._handle_events()  # new connection IDs
        if engine.unsent:
            sent, cancelled = engine.collect_sent(self._now)
            if sent:
                self.session.sent(len(sent))
            if cancelled:
                self.session.withheld(len(cancelled), Ending.STREAM_RESET, cancelled)

    def _report_outcomes(self) -> None:
        acknowledged, cancelled = self._engine.collect_outcomes(self._dialect.CODES.no_error)
        if acknowledged:
            self.session.acknowledged(len(acknowledged), acknowledged)
        if cancelled:
            self.session.lost(len(cancelled), Ending.STREAM_RESET, cancelled)

    def _farewell(self) -> list[tuple[bytes, Route]]:
        """Our CONNECTION_CLOSE. There is none after the client's own, or after QUIC's idle timeout."""
        codes = self._dialect.CODES
        if not self._requests:
            self._engine.close(QuicErrorCode.CONNECTION_REFUSED, QuicFrameType.PADDING)
        elif self._violation:
            self._engine.close(self._violation.code, reason_phrase=self._violation.reason)
        elif self.session.ending in (Ending.INTERNAL_ERROR, Ending.CANCELLED):
            self._engine.close(codes.internal_error)
        elif self.session.ending in (Ending.EVICTED, Ending.UNREAD):
            self._engine.close(codes.excessive_load, reason_phrase=str(self.session.ending))
        else:
            self._engine.close(codes.no_error)
        return self._engine.last_datagrams(self._tick())

    def _review(self) -> None:
        """Brings the state, the deadlines and the count of held bytes in line with what is buffered."""
        engine, session, requests = self._engine, self.session, self._requests
        if session.state is State.CLOSED:
            return
        closing = session.state is State.CLOSING
        if closing and not engine.unacknowledged:
            session.close(Ending.SHUTDOWN)
            return
        arriving = engine.disordered_bytes + (requests.arriving_bytes if requests else 0)
        if self._last_call and not arriving:
            session.end_input()
        (session.expect if arriving and session.accepting else session.received)(Wait.MESSAGE)
        (session.expect if engine.unsent or closing else session.received)(Wait.READER)
        awaiting = engine.unacknowledged and engine.in_flight
        self._awaiting_since = min(self._awaiting_since, self._now) if awaiting else math.inf
        self._arm(min(engine.get_timer() or math.inf, self._transmit_at, self._ping_at(), self._vanishes_at()))
        spare_streams = max(0, engine.open_requests - len(engine.owed))
        session.gate.hold(session, arriving + engine.unacknowledged_bytes + spare_streams * STREAM_BYTES)

    # Time. As in the session, the timer is moved only to an earlier time.

    def _tick(self) -> float:
        self._now = max(self._now, self._loop.time())
        return self._now

    def _ping_at(self) -> float:
        """While answers are owed, neither side's idle timeout may pass (RFC 9000 §10.1.2)."""
        if not self.session.pending:
            return math.inf
        return self._sent_at + max(self._engine.agreed_idle_timeout / 3, SHORTEST_KEEPALIVE)

    def _vanishes_at(self) -> float:
        when = max(self._awaiting_since, self._engine.heard_at) + self.session.gate.times.write_timeout
        return when if when > self._now else postponed(when)

    def _arm(self, when: float) -> None:
        self._due_at = when
        when = max(when, self._now + CLOCK_TICK)
        if when < self._timer_at or self._timer_at < self._now - SHORTEST:  # a pause has postponed that alarm
            if self._timer:
                self._timer.disarm()
            self._timer_at = when
            self._timer = Alarm(when, self._ring)

    def _ring(self) -> None:
        self._now = max(self._tick(), self._timer_at)  # a timer may fire a little early
        self._timer_at = math.inf
        engine, session = self._engine, self.session
        if session.state is State.CLOSED:
            return
        if self._due_at > self._now:
            self._arm(self._due_at)
            return
        try:
            engine.handle_timer(self._now)
            if engine.is_closing() or self._now >= self._vanishes_at():
                session.close(self._silence_means())
                return
            if self._now >= self._ping_at():
                engine.send_ping(KEEPALIVE_PING)
                self._sent_at = self._now
            self._transmit()
            self._review()
        except Exception:
            session.fail()

    def _silence_means(self) -> Ending:
        if not self._requests:
            return Ending.HANDSHAKE_TIMEOUT
        return Ending.VANISHED if self.session.pending or self._engine.unacknowledged else Ending.IDLE
