"""A QUIC connection to a server: the ground that DoQ and DoH over HTTP/3 stand on."""

import asyncio
import logging
import os
import socket
import ssl
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.packet import QuicErrorCode
from aioquic.tls import AlertDescription, SessionTicket
from cryptography import x509
from OpenSSL import crypto

from boundary.exchange import Cause, Failure
from boundary.waiting import Alarm
from transports.client.connection import IN_FLIGHT, Connection, Owner
from transports.client.sockets import connected_socket, from_error
from transports.client.trust import Trust

KEEP_ALIVE = 0.4
"""Between PINGs while a reply is awaited, lest the server's idle timeout be shorter than its delay."""
_DATAGRAMS_AT_ONCE = 64
_CERTIFICATE_ERRORS = {
    QuicErrorCode.CRYPTO_ERROR + alert
    for alert in (AlertDescription.bad_certificate, AlertDescription.certificate_expired)
}

# aioquic warns of every failed handshake. We report it once, with the upstream's name.
logging.getLogger("quic").setLevel(logging.ERROR)


class QuicPeer:
    """What the connections to one server share."""

    def __init__(self, name: str, port: int, trust: Trust, alpn: str) -> None:
        self.port = port
        self.trust = trust
        self.ticket: SessionTicket | None = None
        self.configuration = QuicConfiguration(
            alpn_protocols=[alpn], server_name=name, migrate_to_preferred_address=False
        )
        if trust.authorities:
            self.configuration.cadata = trust.authorities.encode()
        if trust.uses_system:  # left alone, aioquic would trust a bundle of its own
            paths = ssl.get_default_verify_paths()
            self.configuration.cafile, self.configuration.capath = paths.cafile, paths.capath or paths.openssl_capath

    def verified(self, sent: Sequence[x509.Certificate]) -> list[x509.Certificate]:
        """The chain that aioquic has just verified, and does not tell."""
        store, settings = crypto.X509Store(), self.configuration
        for authority in x509.load_pem_x509_certificates(settings.cadata) if settings.cadata else ():
            store.add_cert(crypto.X509.from_cryptography(authority))
        if settings.capath:
            store.load_locations(settings.cafile, settings.capath)
        own, *others = map(crypto.X509.from_cryptography, sent)
        return [each.to_cryptography() for each in crypto.X509StoreContext(store, own, others).get_verified_chain()]


class QuicClient(Connection):
    """Requests wait for the handshake, so none is sent as replayable 0-RTT data."""

    no_error: int

    def __init__(self, owner: Owner, address: str, peer: QuicPeer) -> None:
        super().__init__(owner)
        self._peer = peer
        self._address = (address, peer.port)
        self._ticket: SessionTicket | None = None
        ticket, peer.ticket = peer.ticket, None  # each is used once (RFC 9001 §4.5)
        self.quic = QuicConnection(
            configuration=replace(peer.configuration, session_ticket=ticket), session_ticket_handler=self._keep
        )
        self._socket: socket.SocketType | None = None
        self._timer: Alarm | None = None
        self._soon: asyncio.Handle | None = self.loop.call_soon(self._open)
        self._last_sent = self.loop.time()

    @abstractmethod
    def opened(self) -> None:
        """The server is verified."""

    @abstractmethod
    def handle(self, event: events.QuicEvent) -> None: ...

    @property
    def limit(self) -> int:
        # aioquic would queue streams past the server's limit, which it does not make public.
        credit = self.quic._remote_max_streams_bidi - self.quic.get_next_available_stream_id() // 4
        return 0 if self.quic.is_closing() else min(IN_FLIGHT, len(self.pending) + credit)

    def flush_soon(self) -> None:
        if self._socket and not self._soon:
            self._soon = self.loop.call_soon(self._advance)

    def close(self) -> None:
        self._cancel_plans()
        if self._socket:
            self.quic.close(self.no_error)
            with suppress(OSError):
                self._send(self._socket)
            self.loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self._socket = None

    def _cancel_plans(self) -> None:
        if self._soon:
            self._soon.cancel()
        if self._timer:
            self._timer.disarm()

    def _open(self) -> None:
        try:
            self._socket = connected_socket(*self._address)
        except OSError as error:
            self.ended(from_error(error))
            return
        self.loop.add_reader(self._socket.fileno(), self._read, self._socket)
        self.quic.connect(self._address, self.loop.time())
        self._advance()

    def _read(self, sock: socket.SocketType) -> None:
        fault = None
        try:
            for _ in range(_DATAGRAMS_AT_ONCE):
                self.quic.receive_datagram(sock.recv(65535), self._address, self.loop.time())
        except BlockingIOError:
            pass
        except OSError as error:
            fault = error
        except crypto.Error as error:  # aioquic reads the system's store anew for each handshake
            fault = _unreadable(error)
        self._advance()
        if fault:
            self._lost(fault)

    def _ring(self, due: float) -> None:
        now = max(due, self.loop.time())  # a loop's timer may be a little early
        self.quic.handle_timer(now)
        if self.pending and now >= self._last_sent + KEEP_ALIVE:
            self._last_sent = now
            self.quic.send_ping(0)
        self._advance()

    def _advance(self) -> None:
        """Handles what has happened, sends what is due, and sets the timer."""
        self._handle_events()
        if self._socket:
            self.owner.dispatch()  # the server may have allowed more streams
        if not self._socket:
            return
        self._cancel_plans()
        self._soon = None
        try:
            self._send(self._socket)
        except OSError as error:
            self._lost(error)
            return
        if (due := self.quic.get_timer()) is None:
            return
        if self.quic.is_closing():  # aioquic tells why only after the closing period, which we need not sit out
            self.quic.handle_timer(due)
            self._handle_events()
            return
        if self.pending:
            due = min(due, self._last_sent + KEEP_ALIVE)
        self._timer = Alarm(max(due, self.loop.time() + 0.001), self._ring, due)

    def _send(self, sock: socket.SocketType) -> None:
        now = self.loop.time()
        for datagram, _ in self.quic.datagrams_to_send(now):
            self._last_sent = now
            with suppress(BlockingIOError):  # a lost packet like any other
                sock.send(datagram)

    def _handle_events(self) -> None:
        while self._socket and (event := self.quic.next_event()):
            if isinstance(event, events.HandshakeCompleted):
                self._verify(event)
            elif isinstance(event, events.ConnectionTerminated):
                self.ended(self._explain(event))
            elif self.ready:
                self.handle(event)

    def _verify(self, event: events.HandshakeCompleted) -> None:
        peer, fresh = self._peer, not event.session_resumed
        if peer.trust.pins and fresh and (failure := peer.trust.check_pins(peer.verified(event.peer_certificates))):
            self.ended(failure)
            return
        self._peer.ticket = self._ticket or self._peer.ticket
        self.opened()
        self.established()

    def _keep(self, ticket: SessionTicket) -> None:
        """A resumed session shows no certificate, so only a server that has passed the pins may leave a ticket."""
        self._ticket = replace(ticket, max_early_data_size=None)
        if self.ready:
            self._peer.ticket = self._ticket

    def _lost(self, error: OSError) -> None:
        self.ended(from_error(error, Cause.INTERRUPTED if self.ready else Cause.UNREACHABLE))

    def _explain(self, event: events.ConnectionTerminated) -> Failure:
        reason = "".join(filter(str.isprintable, event.reason_phrase[:200])) or f"closed with code {event.error_code}"
        if not self.ready and event.error_code in _CERTIFICATE_ERRORS:
            return Failure(Cause.UNTRUSTED, reason)
        return Failure(Cause.INTERRUPTED if self.ready else Cause.UNREACHABLE, f"QUIC: {reason}")


def _unreadable(error: crypto.Error) -> OSError:
    """OpenSSL does not say why it could not open a file, so we try one ourselves."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as lack:
        return lack
    return OSError(f"the system's certificates cannot be read: {error}")
