"""One QUIC connection of a listener. It joins the shared socket, aioquic, the application protocol and a session."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import Any

from aioquic.quic import events
from aioquic.quic.connection import get_transport_parameters
from aioquic.quic.packet import QuicErrorCode, QuicFrameType

from boundary.items import Answer, Client
from boundary.pauses import SHORTEST, postponed
from boundary.session import Session, Wait
from boundary.states import Ending, State
from boundary.waiting import Alarm
from transports.endpoint import Endpoint
from transports.quic_engine import ACK_DELAY, CLOCK_TICK, QuicServerEngine
from transports.server.allowance import Allowance
from transports.server.frontend import Frontend
from transports.server.quic.application import ProtocolViolation, QuicApplication
from transports.server.quic.connections import ConnectionTable, Datagram
from transports.server.quic.handshake import QuicHandshake
from transports.server.quic.packets import is_initial, without_spent_initial
from transports.server.quic.requests import STREAM_EVENTS, RequestStreams, StreamEvent
from transports.server.quic.responses import ResponseStreams

KEEPALIVE_PING, SHUTDOWN_PING = range(2)
SHORTEST_KEEPALIVE, LONGEST_PROBE_PAUSE = 0.02, 1.0
STREAM_BYTES = 1024
"""The memory that an open stream costs beside its data. One frame can open many streams."""
FRAMES_PER_ANSWER = 8
"""The control frames, such as window updates and PINGs, that a client earns by reading an answer or a part of one."""
MOST_INITIALS = 64
"""How many datagrams with an Initial packet a connection takes. A handshake needs a few, but anyone can repeat one."""

_CLOSED, _CLOSING, _MESSAGE, _READER = State.CLOSED, State.CLOSING, Wait.MESSAGE, Wait.READER
"""Each datagram looks at these, and an enum's members are slow to reach."""


class QuicLink:
    """An answer counts as delivered once the client has acknowledged all of it, and we do not close before that."""

    def __init__(
        self,
        endpoint: Endpoint,
        frontend: Frontend,
        connections: ConnectionTable,
        application: type[QuicApplication],
        engine: QuicServerEngine,
        handshake: QuicHandshake,
        address: str,
    ) -> None:
        self._endpoint = endpoint
        self._frontend = frontend
        self._connections = connections
        self._application = application
        self._engine = engine
        self._handshake = handshake
        self._address = address
        self._requests: RequestStreams | None = None
        """None until the handshake is complete."""
        self._violation: ProtocolViolation | None = None
        self._admitted = False
        self._initials = 1
        self._incomplete_bytes = 0
        self._ping_interval = 0.0
        self._stop_acknowledged = False
        """Whether the client has acknowledged the PING with which we began to stop."""
        self._loop = asyncio.get_running_loop()
        self._now = self._sent_at = self._loop.time()
        self._awaiting_since = math.inf
        """Since when a response has been on its way without an acknowledgement."""
        self._allowance = Allowance(frontend, self._now)
        self._timer: Alarm | None = None
        self._timer_at = self._due_at = math.inf

    # The listener's side.

    def open(self, data: bytes, route: Any, admit: Callable[[], Session | None]) -> None:
        """Takes a client's first datagram. If that decrypts, `admit` gives the link its session, or refuses it."""
        engine = self._engine
        engine.admit = partial(self._attach, admit)
        try:
            engine.receive_datagram(data, route, self._now)
        except Exception:
            if not self._admitted:
                raise
            self.session.fail()
            return
        if not self._admitted:
            self._connections.send(engine.closing_datagrams(self._now))
            engine.discard()
        else:
            self._receive([])

    def receive(self, datagrams: list[Datagram]) -> None:
        datagrams = [each for each in datagrams if not is_initial(each[0]) or self._takes_initial()]
        if datagrams:
            self._receive(datagrams)

    def _receive(self, datagrams: list[Datagram]) -> None:
        if self.session.state is _CLOSED:
            return
        try:
            engine, now, in_handshake = self._engine, self._tick(), not self._requests
            for data, route in datagrams:
                if in_handshake and is_initial(data):
                    data = without_spent_initial(data)
                engine.receive_datagram(data, route, now)
            self._incomplete_bytes = engine.incomplete_bytes
            self._handle_events()
            responses = self._responses
            progress = responses.report_acknowledged() if responses.unacknowledged else 0
            if engine.is_closing():
                self._handle_close()
                return
            if progress:
                self.session.received(_READER)
                self._allowance.left += FRAMES_PER_ANSWER + progress // 128
            # Mere queries and acknowledgements need no reply of their own: what is due can go with the next answer.
            # So can the end of the handshake, if the first query came with it or is right behind it.
            # Half a ClientHello can wait for the other half in the same way.
            urgent = responses.unsent or engine.short_of_streams or not (self._requests or self._incomplete_bytes)
            if engine.wasted_frames:
                urgent = urgent or not in_handshake
                self._charge()
            if urgent:
                self._transmit()
            else:
                self._connections.delay(self)
                if in_handshake and not self.session.pending:
                    self._loop.call_soon(self._loop.call_soon, self._go_on_with_handshake)  # after the loop's next poll
            self._review()
        except Exception:
            self.session.fail()

    def flush(self) -> None:
        if self.session.state is not _CLOSED:
            try:
                self._tick()
                self._transmit()
                self._review()
            except Exception:
                self.session.fail()

    # The session's side: boundary.session.SessionLink.

    def send(self, answers: list[Answer]) -> None:
        assert self._requests
        engine, response = self._engine, self._requests.application.response
        for stream_id, wire, lifetime in answers:
            engine.resolving.remove(stream_id)
            self._responses.add(stream_id, response(wire, lifetime), True)
        self._tick()
        self._transmit()
        self._review()

    def stop_input(self) -> None:
        """The PING's acknowledgement shows that the queries sent before it have had time to arrive."""
        assert self._requests
        self._requests.application.go_away()
        self._engine.send_ping(SHUTDOWN_PING)
        self.session.expect(Wait.LAST_QUERIES)
        self._connections.delay(self)
        self._arm(self._tick())  # it is sent in the next tick, since we may be in the middle of a read

    def finish(self) -> None:
        assert self._requests
        self._requests.reject_arriving()
        self._requests.application.go_away(self._requests.first_unaccepted)
        self._tick()
        self._transmit()
        self._review()

    def release(self) -> None:
        if self._timer:
            self._timer.disarm()
            self._timer = None
        closing: list[Datagram] = []
        try:
            closing = self._close_connection()
        finally:
            self._connections.remove(self, closing)
            self._engine.discard()

    # Input.

    def _attach(self, admit: Callable[[], Session | None]) -> bool:
        if (session := admit()) is None:
            return False
        self.session, self._admitted = session, True
        self._responses = ResponseStreams(self._engine, session)
        return True

    def _takes_initial(self) -> bool:
        self._initials += 1
        if self._initials > MOST_INITIALS:
            self.session.gate.ledger.limits["quic_initials"] += 1
        return self._initials <= MOST_INITIALS

    def _handle_events(self) -> None:
        while event := self._engine.next_event():
            if isinstance(event, STREAM_EVENTS):
                self._handle_stream(event)
            elif isinstance(event, events.HandshakeCompleted):
                self._begin()
            elif isinstance(event, events.ConnectionIdIssued):
                self._connections.add_id(self, event.connection_id)
            elif isinstance(event, events.ConnectionIdRetired):
                self._connections.remove_id(self, event.connection_id)
            elif isinstance(event, events.PingAcknowledged) and event.uid == SHUTDOWN_PING:
                self._stop_acknowledged = True
        if self._requests:
            self._requests.submit()

    def _begin(self) -> None:
        endpoint, handshake = self._endpoint, self._handshake
        self._connections.unproven.discard(self)
        self.session.established()
        self._engine.send_tls_message(handshake.new_ticket(self._engine.tls))
        name, key = handshake.server_name, handshake.client_key(self._engine.tls)
        client = Client(self._address, endpoint.scheme, True, False, False, endpoint.path, name, key)
        application = self._application(self._engine, self.session, client, endpoint, self._frontend)
        self._requests = RequestStreams(self._engine, self.session, application, self._responses)

    def _handle_stream(self, event: StreamEvent) -> None:
        assert self._requests  # 0-RTT is off
        try:
            self._requests.handle(event)
        except ProtocolViolation as violation:
            self._give_up(violation, Ending.PROTOCOL_ERROR)

    def _handle_close(self) -> None:
        """Ends the session after the client has closed the connection, or broken the rules of QUIC."""
        if self._engine.closed_by_us:
            self.session.close(Ending.PROTOCOL_ERROR)
            return
        if self.session.unacknowledged and self._close_acknowledges():
            self._responses.assume_acknowledged()
        self.session.close(Ending.CLIENT_CLOSE if self._requests else Ending.HANDSHAKE_ABORTED)

    def _close_acknowledges(self) -> bool:
        """Tells whether the client has closed because its last answer arrived. kdig does so, and sends no ACK frame.

        Such a close has no error, leaves no query open, and comes a round trip after the last answer left, or left
        again. Up to 20 ms are taken off that, because the handshake's samples include the client's cryptography.
        """
        engine, recovery = self._engine, self._engine.recovery
        if self.session.pending or engine.client_error_code not in (0, self._application.CODES.no_error):
            return False
        path = engine.get_statistics()
        if path.min_rtt is None or path.smoothed_rtt is None:
            return False
        waited = engine.received_at - max(self._responses.sent_at, recovery.resent_at)
        if recovery.acknowledgement_is_overdue and waited > path.smoothed_rtt + recovery.max_ack_delay:
            return False  # it would have acknowledged the copy by now, so it has given up
        return waited >= path.min_rtt - min(path.min_rtt / 2, ACK_DELAY) - ACK_DELAY

    def _charge(self) -> None:
        """Takes the frames that brought no query out of the client's allowance, and ends a flood of them."""
        waste, self._engine.wasted_frames = self._engine.wasted_frames, 0
        if self._allowance.spend(waste, self._now):
            return
        if not self._violation:
            self.session.gate.ledger.limits["control_frames"] += 1
            self._give_up(ProtocolViolation(self._application.CODES.excessive_load, "too many frames"), Ending.FLOOD)
        # It goes on, and unlike a TCP connection it cannot be left unread.
        if self._allowance.left < -self._frontend.limits.control_frames:
            self.session.close(Ending.FLOOD)

    def _give_up(self, violation: ProtocolViolation, ending: Ending) -> None:
        """Accepts no more queries. The answers that are owed still go out, and then the error."""
        self._violation = self._violation or violation.with_traceback(None)
        self.session.end_input(ending)

    # Output.

    def _go_on_with_handshake(self) -> None:
        """Sends what we have kept back during the handshake, unless an answer is coming. The client may wait for it."""
        if self in self._connections.delayed and not self.session.pending:
            self.flush()

    def _transmit(self) -> None:
        """A datagram that the system refuses is lost like any other, and repaired like any other."""
        self._connections.delayed.pop(self, None)
        if datagrams := self._engine.datagrams_to_send(self._now):
            self._connections.send(datagrams)
            self._sent_at = self._now
        self._handle_events()  # new connection IDs
        if self._responses.unsent:
            self._responses.report_sent(self._now)

    def _close_connection(self) -> list[Datagram]:
        """Returns the datagrams of our CONNECTION_CLOSE. There is none after the client's own or the idle timeout."""
        codes = self._application.CODES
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
        return self._engine.closing_datagrams(self._tick())

    def _review(self) -> None:
        """Brings the state, the deadlines and the count of held bytes in line with what is buffered."""
        engine, session, requests, responses = self._engine, self.session, self._requests, self._responses
        if session.state is _CLOSED:
            return
        closing = session.state is _CLOSING
        if closing and not responses.unacknowledged:
            session.close(Ending.SHUTDOWN)
            return
        arriving = self._incomplete_bytes + (requests.arriving_bytes if requests else 0)
        if self._stop_acknowledged and not arriving:
            session.end_input()
        if arriving and session.accepting:
            session.expect(_MESSAGE)
        else:
            session.received(_MESSAGE)
        if responses.unsent or closing:
            session.expect(_READER)
        else:
            session.received(_READER)
        awaiting = responses.unacknowledged and engine.recovery.bytes_in_flight
        self._awaiting_since = min(self._awaiting_since, self._now) if awaiting else math.inf
        if self not in self._connections.delayed:  # otherwise the flush is soon enough for whatever is due
            self._arm(min(engine.get_timer() or math.inf, self._ping_at(), self._vanishes_at()))
        spare_streams = max(0, engine.open_requests - len(engine.resolving))
        session.gate.hold(session, arriving + responses.held_bytes + spare_streams * STREAM_BYTES)

    # Time. As in the session, the timer is moved only to an earlier time.

    def _tick(self) -> float:
        self._now = max(self._now, self._loop.time())
        return self._now

    def _ping_at(self) -> float:
        """While answers are owed, neither side's idle timeout may pass (RFC 9000 §10.1.2).

        While one goes unacknowledged, PINGs show when the link is back. QUIC's own probes soon grow too rare for that.
        """
        if self._responses.unacknowledged and self._engine.recovery.acknowledgement_is_overdue:
            return self._sent_at + min(LONGEST_PROBE_PAUSE, self._ping_interval or math.inf)
        if not self.session.pending:
            return math.inf
        if not self._ping_interval:  # a session that gets only quick answers never needs it
            ours = self._engine.configuration.idle_timeout
            theirs = get_transport_parameters(self._engine.tls.received_extensions or []).max_idle_timeout
            self._ping_interval = max(min(ours, theirs / 1000 if theirs else ours) / 3, SHORTEST_KEEPALIVE)
        return self._sent_at + self._ping_interval

    def _vanishes_at(self) -> float:
        """Returns when a client that owes us an acknowledgement, and stays silent, counts as gone."""
        when = max(self._awaiting_since, self._engine.received_at) + self.session.gate.times.write_timeout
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
        if session.state is _CLOSED:
            return
        if self._due_at > self._now:
            self._arm(self._due_at)
            return
        try:
            engine.get_timer()  # aioquic brings its loss timer up to date only here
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
        return Ending.VANISHED if self.session.pending or self._responses.unacknowledged else Ending.IDLE
