"""One client's TCP connection, with or without TLS. It joins the socket, an application protocol and a session."""

from collections import deque
from collections.abc import Sequence

from boundary.items import Answer, Client, Ticket
from boundary.session import Session, Wait
from boundary.states import Ending, State
from transports.endpoint import Endpoint
from transports.h2_engine import PREFACE
from transports.server.application import StreamApplication
from transports.server.frontend import Frontend
from transports.server.http1 import Http1Application
from transports.server.http2 import Http2Application
from transports.server.prefixed import LengthPrefixed
from transports.server.receipts import Receipts
from transports.server.tcp_socket import TcpSocket
from transports.server.tls import ACME_PROTOCOL, TlsSession, answers_hello

ALPN = {"tls": (b"dot",), "https": (b"h2", b"http/1.1", b"http/1.0")}
BULKY_BYTES = 1024
"""From so many in one read, input takes turns with other sessions'. A few dozen such would make a turn too long."""
_ABUSES = (Ending.FLOOD, Ending.PROTOCOL_ERROR)
_CLOSING, _CLOSED, _FIN, _CLOSE_NOTIFY = State.CLOSING, State.CLOSED, Ending.FIN, Ending.CLOSE_NOTIFY
"""Each session looks at these, and an enum's members are slow to reach."""


class StreamLink:
    """The link of a TCP, DoT or DoH session. Input is handled in the loop's callbacks, and the task writes answers."""

    session: Session

    def __init__(self, endpoint: Endpoint, frontend: Frontend, sock: TcpSocket, address: str) -> None:
        """`address` is the client's, which behind a proxy is not that of the socket's peer."""
        self.endpoint = endpoint
        self.frontend = frontend
        self._scheme = endpoint.scheme
        self._address = address
        self._socket = sock
        self._receipts: Receipts
        self._check_due = False
        """Whether `_check` is in the gate's next round."""
        self._tls: TlsSession | None = None
        self._application: StreamApplication | None = None
        self._opening = b""
        """The first bytes of plain HTTP, until they show the version."""
        self._awaits_hello = self._scheme in ALPN
        """Input may cost a key exchange and a signature, so it goes through the gate's queue."""
        self._is_bulky = False
        """The last read was large. So is the next, in effect, since it may complete a large TLS record."""
        self._queued = b""
        """Input that waits for its turn in one of the gate's queues. The socket is not read meanwhile."""
        self._listening = True
        """Input still means something. Otherwise it is read only so that closing sends no reset."""
        self._peer_done = False
        self._encumbered = False
        """Bytes or a deadline may be on the books, so `_review` must look even if all is calm now."""
        self._blocked: deque[tuple[bytes, int, Sequence[Ticket]]] | None = None
        """While the kernel takes no more: the writes that wait, each with the answers that it completes."""
        self._blocked_bytes = 0

    def start(self, data: bytes = b"") -> None:
        """Opens the session, or closes the socket if the gate has no room. `data` has already been read from it."""
        session = self.frontend.gate.open(self, self._scheme, self._address)
        if session is None:
            self._socket.close()
            return
        self.session = session
        self._receipts = Receipts(self._socket, session)
        session.confirm = self._receipts.collect
        try:
            if self._awaits_hello:
                assert self.frontend.tls
                self._tls = self.frontend.tls.accept(ALPN[self._scheme])
            elif self._scheme == "tcp":
                self._begin(LengthPrefixed)
            self._read(True)
            if data:
                self._input(data)
            elif self._awaits_hello:
                self._readable()  # the ClientHello is usually here already
        except Exception:
            session.fail()

    # The session's side: boundary.session.SessionLink.

    def send(self, answers: list[Answer]) -> None:
        assert self._application
        self._application.send(answers)
        self._review()

    def stop_input(self) -> None:
        assert self._application
        self._take_queued()  # it came before our request to stop
        if self.session.state is State.STOPPING:
            self._application.stop()
            self._review()

    def finish(self) -> None:
        assert self._application
        goodbye = self._application.goodbye()
        self._listening = False
        if self._blocked is None:
            self._hang_up(goodbye)
        elif goodbye:
            self.write(goodbye)
        if self.session.state is not _CLOSED:
            self.session.expect(Wait.GOODBYE)
            self.session.expect(Wait.ACKNOWLEDGEMENT)
            self._check_later()

    def release(self) -> None:
        if self._check_due:
            self.session.gate.rounds.discard(self._check)
        self._queued = b""
        self._tls = self._application = self._blocked = None
        self._socket.close()

    # The application's side: transports.server.application.ByteStream.

    def write(self, data: bytes, answers: int = 0, tickets: Sequence[Ticket] = ()) -> None:
        if self._blocked is not None:
            self._blocked.append((data, answers, tickets))
            self._blocked_bytes += len(data)
        elif self._put(self._tls.encrypt(data) if self._tls else data) and answers:
            if self._blocked is None:
                self._receipts.expect(answers, tickets)
                self._check_later()
            else:
                self._blocked.append((b"", answers, tickets))

    # The socket's side.

    def _readable(self) -> None:
        try:
            data = self._socket.receive()
            if data:
                self._input(data)
            elif self._socket.broken:
                self._note_reset()
            elif data is not None:
                self._end_input(self._ending_for(_FIN))
        except Exception:
            self.session.fail()

    def _input(self, data: bytes) -> None:
        self._check_later()  # a reset may hide behind this input
        was_bulky, self._is_bulky = self._is_bulky, len(data) >= BULKY_BYTES
        if self._awaits_hello:
            self._queued = data
            self.frontend.gate.begin_handshake(self._address, self._take_queued, self._refuse)
        elif (was_bulky or self._is_bulky) and self.session.state is State.OPEN:
            self._queued = data
            self.frontend.gate.take_bulk(self._address, self._take_queued)
            self.session.note_input(bool(self._queued))
        else:
            self._take(data)
        if self._queued:
            self._read(False)
            self._encumbered = True
            self.session.gate.hold(self.session, len(data))
            self._review()

    def _take_queued(self) -> None:
        data, self._queued = self._queued, b""
        try:
            if data and self.session.state is not _CLOSED:
                self._take(data)
                self.session.note_input(False)
        except Exception:
            self.session.fail()

    def _refuse(self) -> None:
        self.session.close(Ending.EVICTED)

    def _take(self, data: bytes) -> None:
        if not self._listening:
            if self.session.state is _CLOSING and self.session.ending not in _ABUSES:
                self._linger()  # it may still be reading, and a reset makes some systems discard what is unread
            return
        if self._tls is not None:
            self._receive_records(self._tls, data)
        else:
            self._receive(data)
        if self._application is not None:
            self._review()
        else:
            self._read(True)

    def _put(self, data: bytes) -> bool:
        """Sends bytes as they are, and returns whether the session has survived that."""
        self._socket.send(data)
        if self._socket.broken:
            self._note_reset()
            return False
        if self._tls is not None and self._tls.failed:
            self.session.close(self._ending_for(Ending.PROTOCOL_ERROR))
            return False
        if self._socket.unsent:
            if self._blocked is None:
                self._blocked = deque()
            self._socket.await_room(self._unblock)
            self._check_later()
        return True

    def _note_reset(self) -> None:
        self.session.close(self._ending_for(Ending.RESET))

    def _begin(self, application: type[StreamApplication]) -> StreamApplication:
        self.session.established()
        name, key = self._tls.shown() if self._tls else ("", b"")
        keepalive = application is LengthPrefixed
        client = Client(self._address, self._scheme, bool(self._tls), False, keepalive, self.endpoint.path, name, key)
        self._application = application(self, client)
        return self._application

    def _receive_records(self, tls: TlsSession, data: bytes) -> None:
        plain = tls.decrypt(data)
        if begins := tls.established and not self._application:
            self._begin(
                LengthPrefixed
                if self._scheme == "tls"
                else Http2Application
                if tls.protocol == b"h2"
                else Http1Application
            )
            if tls.protocol == ACME_PROTOCOL:  # the handshake was all that it is for (RFC 8737 §4)
                self._put(tls.output())
                self._end_input(Ending.CLIENT_CLOSE)
                return
        if plain:
            self._receive(plain)
        # Tickets leave with the first answer, or with our reply to HTTP/2's preface, which saves a write.
        tickets_can_wait = begins and (self.session.pending or (tls.protocol == b"h2" and tls.is_version_1_3))
        output = b"" if tickets_can_wait and not tls.failed else tls.output()
        if self._awaits_hello and not tls.failed and (tls.established or answers_hello(output)):
            self._awaits_hello = False
        if output or tls.failed:
            self._put(output)
        if tls.closed:
            self._end_input(self._ending_for(_CLOSE_NOTIFY))

    def _receive(self, data: bytes) -> None:
        application = self._application
        if not application:
            data = self._opening = self._opening + data
            if len(data) < len(PREFACE) and PREFACE.startswith(data):
                return
            application, self._opening = (
                self._begin(Http2Application if data.startswith(PREFACE) else Http1Application),
                b"",
            )
        application.receive(data)

    def _ending_for(self, seen: Ending) -> Ending:
        """A client that rejects our certificate sends an alert, or just closes. Both count as the same ending."""
        has_certificate = self._tls is not None and not self._tls.established and not self._awaits_hello
        return Ending.HANDSHAKE_ABORTED if has_certificate else seen

    def _end_input(self, ending: Ending) -> None:
        self._peer_done, self._listening = True, False
        if self.session.state is _CLOSING and self._blocked is None:
            if self._delivered():
                self.session.close(ending)
        elif self._application:
            self._application.end_input(ending)
            self._review()
        else:
            self.session.end_input(ending)

    def _unblock(self) -> None:
        if self._socket.broken:
            self._note_reset()
            return
        try:
            assert self._blocked is not None
            self.session.received(Wait.READER)
            waiting, self._blocked = self._blocked, None
            while waiting and (self._blocked is None or not waiting[0][0]):
                data, answers, tickets = waiting.popleft()
                self._blocked_bytes -= len(data)
                self.write(data, answers, tickets)
            if self._blocked is not None:
                self._blocked += waiting
            elif self.session.state is _CLOSING:
                self._hang_up()
            self._review()
        except Exception:
            self.session.fail()

    def _hang_up(self, goodbye: bytes = b"") -> None:
        """Ends our half of the connection. The application's last bytes and the close_notify share one write."""
        if self._tls:
            goodbye = self._tls.encrypt(goodbye) + self._tls.close_notify()
        if (goodbye or self._tls) and not self._put(goodbye):
            return
        self._tls = None
        if self._peer_done and self._blocked is None and self._delivered():
            self.session.close(_FIN)
        elif self._blocked is None:
            # Closing with unread input would send a reset, which can destroy answers that are still on their way.
            self._read(True)
            self._socket.send_fin()
            if self._socket.broken:
                self._note_reset()

    def _delivered(self) -> bool:
        """Returns whether the client has acknowledged every answer that was sent."""
        if self.session.unacknowledged:
            self._receipts.collect()
        return not self.session.unacknowledged

    def _linger(self) -> None:
        self.session.received(Wait.GOODBYE)
        self.session.expect(Wait.GOODBYE)

    def _check_later(self) -> None:
        """Plans `_check`. That is urgent only if a deadline, the end of the session or the history waits for it."""
        gate, urgent = self.session.gate, self._is_held_up() or self.session.state is _CLOSING
        if urgent or not self._check_due:
            self._check_due = True
            gate.rounds.add(self._check, urgent or gate.ledger.witness is not None)

    def _check(self) -> None:
        """Counts the answers that were acknowledged, gives more time to a client that progresses, and finds a reset."""
        self._check_due, session = False, self.session
        if session.state is _CLOSED:
            return
        try:
            if self._is_sending() and self._receipts.collect():
                self._note_progress()
            if self._socket.was_reset():
                if self._application is not None:
                    self._take_queued()  # its queries are still resolved, for the client's next session
                self._note_reset()
            elif self._is_sending():
                self._check_later()
            elif session.state is _CLOSING and self._peer_done:
                session.close(_FIN)
        except Exception:
            session.fail()

    def _is_sending(self) -> bool:
        return bool(self.session.unacknowledged) or self._is_held_up()

    def _is_held_up(self) -> bool:
        """Returns whether answers wait for the link. A client grants no credit for bytes still on their way."""
        stalled = self._application is not None and self._application.stalled
        return self._blocked is not None or (stalled and self._receipts.are_outstanding())

    def _note_progress(self) -> None:
        session = self.session
        if self._is_held_up():
            session.received(Wait.READER)
            session.expect(Wait.READER)
        if session.state is _CLOSING:
            session.received(Wait.ACKNOWLEDGEMENT)
            session.expect(Wait.ACKNOWLEDGEMENT)
            self._linger()

    def _review(self) -> None:
        """Brings reading, the deadlines and the count of held bytes in line with what is buffered."""
        application, session = self._application, self.session
        if not application or not (
            application.held or application.full or self._blocked is not None or self._encumbered
        ):
            return
        if application.full and session.room():
            application.receive(b"")
        blocked = self._blocked is not None
        held = application.held + self._blocked_bytes + len(self._socket.unsent) + len(self._queued)
        self._encumbered = bool(held or blocked or application.full)
        if application.stalled:
            self._check_later()
        reading = not blocked and not application.full and not self._queued
        if session.state is not _CLOSING:
            self._read(reading)
        for wait, waiting in (
            (Wait.MESSAGE, reading and application.partial),
            (Wait.READER, blocked or application.stalled),
        ):
            if waiting:
                session.expect(wait)
            else:
                session.received(wait)
        session.gate.hold(session, held)

    def _read(self, wanted: bool) -> None:
        if wanted == self._socket.reading or self._peer_done:
            return
        if wanted:
            self._socket.start_reading(self._readable)
        else:
            self._socket.stop_reading()
