"""One client's TCP connection, with or without TLS. It joins the socket, an application protocol and a session."""

import asyncio
import socket
from collections import deque
from collections.abc import Sequence
from typing import cast

from boundary.items import Answer, Client, Ticket
from boundary.session import Session, Wait
from boundary.states import Ending, State
from transports.endpoint import Endpoint
from transports.h2_engine import PREFACE
from transports.server import send_queue
from transports.server.application import StreamApplication
from transports.server.frontend import Frontend
from transports.server.http1 import Http1Application
from transports.server.http2 import Http2Application
from transports.server.prefixed import LengthPrefixed
from transports.server.receipts import Receipts
from transports.server.tls import ACME_PROTOCOL, TlsSession, answers_hello

ALPN = {"tls": (b"dot",), "https": (b"h2", b"http/1.1", b"http/1.0")}
TURN_BYTES = 8192
"""Of one session's input, in one turn of the event loop. A whole read of tiny requests would stall it for seconds."""
_ABUSES = (Ending.FLOOD, Ending.PROTOCOL_ERROR)


class StreamLink:
    """The link of a TCP, DoT or DoH session. Input is handled in the loop's callbacks, and the task writes answers.

    It is an `asyncio.Protocol` in all but descent, which a compiled class cannot have.
    """

    session: Session

    def __init__(self, endpoint: Endpoint, frontend: Frontend, sock: socket.socket, address: str | None = None) -> None:
        """`address` is the client's, if a proxy has told us."""
        self.endpoint = endpoint
        self.frontend = frontend
        self._address = address
        self._connection = sock
        self._socket: asyncio.Transport
        self._receipts: Receipts
        self._check_due = False
        """Whether `_check` is in the gate's next round."""
        self._tls: TlsSession | None = None
        self._application: StreamApplication | None = None
        self._opening = b""
        """The first bytes of plain HTTP, until they show the version."""
        self._backlog = b""
        """Input that waits for its turn. The socket is not read meanwhile."""
        self._turn_due = False
        self._awaits_hello = endpoint.encrypted
        """Input may cost a key exchange and a signature, so it goes through the gate's queue."""
        self._live = False
        self._listening = True
        """Input still means something. Otherwise it is read only so that closing sends no reset."""
        self._peer_done = False
        self._paused = False
        self._encumbered = False
        """Bytes or a deadline may be on the books, so `_review` must look even if all is calm now."""
        self._blocked: deque[tuple[bytes, int, Sequence[Ticket]]] | None = None
        """While the kernel takes no more: the writes that wait, each with the answers that it completes."""
        self._blocked_bytes = 0

    # The event loop's side.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        peer = transport.get_extra_info("peername")  # None if the client has reset already
        gate = self.frontend.gate
        shed = self._address and gate.sheds(self._address)  # the listener saw only the proxy's address
        self._address = self._address or (peer and peer[0])
        session = not shed and self._address and gate.open(self, self.endpoint.scheme, self._address)
        if not session:
            self._socket.abort()
            return
        self.session, self._live = session, True
        self._receipts = Receipts(self._connection, session)
        session.confirm = self._receipts.collect
        self._socket.set_write_buffer_limits(0)  # so that we know which answers the kernel has taken
        try:
            if self.endpoint.encrypted:
                assert self.frontend.tls
                self._tls = self.frontend.tls.accept(ALPN[self.endpoint.scheme])
            elif self.endpoint.scheme == "tcp":
                self._begin(LengthPrefixed)
        except Exception:
            session.fail()

    def data_received(self, data: bytes) -> None:
        if not self._awaits_hello:
            self._take(data)
        elif self._live:
            assert self._address
            self._backlog, self._turn_due = data, True
            self.frontend.gate.begin_handshake(self._address, self._take_hello, self._refuse)
            if self._turn_due:
                self._read(False)
            if self._backlog:
                self._encumbered = True
                self.session.gate.hold(self.session, len(self._backlog))

    def eof_received(self) -> bool:
        if self._live:
            try:
                self._end_input(self._ending_for(Ending.FIN))
            except Exception:
                self.session.fail()
        return True  # keeps our half open

    def connection_lost(self, exc: Exception | None) -> None:
        if self._live:
            self.session.close(self._ending_for(Ending.RESET))

    def pause_writing(self) -> None:
        if self._blocked is None:
            self._blocked = deque()

    def resume_writing(self) -> None:
        # Not now: asyncio is in the middle of its own write.
        asyncio.get_running_loop().call_soon(self._unblock)

    # The session's side: boundary.session.SessionLink.

    def send(self, answers: list[Answer]) -> None:
        assert self._application
        self._application.send(answers)
        self._review()

    def stop_input(self) -> None:
        assert self._application
        self._application.stop()
        self._review()

    def finish(self) -> None:
        assert self._application
        goodbye = self._application.goodbye()
        self._listening, self._backlog = False, b""
        if self._blocked is None:
            self._hang_up(goodbye)
        elif goodbye:
            self.write(goodbye)
        self.session.expect(Wait.GOODBYE)
        self.session.expect(Wait.ACKNOWLEDGEMENT)

    def release(self) -> None:
        if self._check_due:
            self.frontend.gate.rounds.discard(self._check)
        self._live, self._backlog = False, b""
        self._tls = self._application = self._blocked = None
        self._socket.abort()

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

    def _take(self, data: bytes) -> None:
        if not self._live:
            return
        if not self._listening:
            if self.session.state is State.CLOSING and self.session.ending not in _ABUSES:
                self._linger()  # it may still be reading, and a reset makes some systems discard what is unread
            return
        if len(data) > TURN_BYTES:
            data, self._backlog, self._encumbered = data[:TURN_BYTES], data[TURN_BYTES:], True
        try:
            if self._tls:
                self._receive_records(self._tls, data)
            else:
                self._receive(data)
            if self._application:
                self._review()
            else:
                self._read(True)
        except Exception:
            self.session.fail()

    def _put(self, data: bytes) -> bool:
        if not self._socket.is_closing():
            self._socket.write(data)
        if self._socket.is_closing() or (self._tls and self._tls.failed):
            self.session.close(self._ending_for(Ending.RESET if self._socket.is_closing() else Ending.PROTOCOL_ERROR))
            return False
        self._receipts.written += len(data)
        if self._blocked is not None:
            self._receipts.buffered = self._socket.get_write_buffer_size()
            self._check_later()
        return True

    def _begin(self, application: type[StreamApplication]) -> StreamApplication:
        assert self._address
        scheme = self.endpoint.scheme
        self.session.established()
        name, key = self._tls.shown() if self._tls else ("", b"")
        keepalive = application is LengthPrefixed
        client = Client(self._address, scheme, bool(self._tls), False, keepalive, self.endpoint.path, name, key)
        self._application = application(self, client)
        return self._application

    def _receive_records(self, tls: TlsSession, data: bytes) -> None:
        plain = tls.decrypt(data)
        if begins := tls.established and not self._application:
            self._begin(
                LengthPrefixed
                if self.endpoint.scheme == "tls"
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
            self._end_input(self._ending_for(Ending.CLOSE_NOTIFY))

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
        self._peer_done = True
        self._listening, self._backlog = False, b""
        if self.session.state is State.CLOSING and self._blocked is None:
            if self._delivered():
                self.session.close(ending)
        elif self._application:
            self._application.end_input(ending)
            self._review()
        else:
            self.session.end_input(ending)

    def _unblock(self) -> None:
        if not self._live or self._blocked is None or self._socket.get_write_buffer_size():
            return
        try:
            self.session.received(Wait.READER)
            self._receipts.buffered = 0
            waiting, self._blocked = self._blocked, None
            while waiting and (self._blocked is None or not waiting[0][0]):
                data, answers, tickets = waiting.popleft()
                self._blocked_bytes -= len(data)
                self.write(data, answers, tickets)
            if self._blocked is not None:
                self._blocked += waiting
            elif self.session.state is State.CLOSING:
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
            self.session.close(Ending.FIN)
        elif self._blocked is None and not self._socket.is_closing():
            # Closing with unread input would send a reset, which can destroy answers that are still on their way.
            self._read(True)
            try:
                self._socket.write_eof()
                self._receipts.written += send_queue.FIN_BYTES
            except OSError:
                self.session.close(Ending.RESET)

    def _delivered(self) -> bool:
        """Returns whether the client has acknowledged every answer that was sent."""
        if self.session.unacknowledged:
            self._receipts.collect()
        return not self.session.unacknowledged

    def _linger(self) -> None:
        self.session.received(Wait.GOODBYE)
        self.session.expect(Wait.GOODBYE)

    def _check_later(self) -> None:
        if not self._check_due:
            self._check_due = True
            self.frontend.gate.rounds.add(self._check)

    def _check(self) -> None:
        """Counts the answers that were acknowledged, and gives more time to a client that makes progress."""
        self._check_due, session = False, self.session
        blocked = self._blocked is not None
        if session.state is State.CLOSED or not (session.unacknowledged or blocked) or self._socket.is_closing():
            return
        try:
            self._receipts.buffered = self._socket.get_write_buffer_size()
            if self._receipts.collect():
                self._note_progress()
            if session.unacknowledged and (self._peer_done or self._paused) and send_queue.is_broken(self._connection):
                session.close(Ending.RESET)
            elif session.unacknowledged or blocked:
                self._check_later()
            elif session.state is State.CLOSING and self._peer_done:
                session.close(Ending.FIN)
        except Exception:
            session.fail()

    def _note_progress(self) -> None:
        session = self.session
        if self._blocked is not None:
            session.received(Wait.READER)
            session.expect(Wait.READER)
        if session.state is State.CLOSING:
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
        if application.full and session.room:
            application.receive(b"")
        blocked = self._blocked is not None
        held = application.held + len(self._backlog) + self._blocked_bytes + self._socket.get_write_buffer_size()
        self._encumbered = bool(held or blocked or application.full)
        reading = not blocked and not application.full
        if session.state is not State.CLOSING:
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

    def _take_turn(self) -> None:
        data, self._backlog, self._turn_due = self._backlog, b"", False
        self.data_received(data)

    def _take_hello(self) -> None:
        data, self._backlog, self._turn_due = self._backlog, b"", False
        if self.session.state is not State.CLOSED:
            self._take(data)

    def _refuse(self) -> None:
        self.session.close(Ending.EVICTED)

    def _read(self, wanted: bool) -> None:
        if wanted and self._backlog:
            if not self._turn_due:
                self._turn_due = True
                asyncio.get_running_loop().call_soon(self._take_turn)
            wanted = False
        if wanted == self._paused and not self._peer_done and not self._socket.is_closing():
            self._paused = not wanted
            (self._socket.resume_reading if wanted else self._socket.pause_reading)()
