"""A QUIC connection to a server. The clients for DoQ and for DoH over HTTP/3 are built on it."""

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
from aioquic.tls import Group, SessionTicket
from cryptography import x509
from OpenSSL import crypto
from service_identity import CertificateError, VerificationError
from service_identity.cryptography import verify_certificate_hostname, verify_certificate_ip_address

from boundary.exchange import Cause, Failure
from boundary.waiting import Alarm
from transports.client.connection import IN_FLIGHT, ConnectionOwner, UpstreamConnection
from transports.client.sockets import connected_socket, from_error
from transports.client.trust import CertificateTrust
from transports.endpoint import is_address
from transports.quic_engine import QuicClientEngine

KEEP_ALIVE = 0.4
"""The seconds between PINGs while a reply is awaited, lest the server's idle timeout be shorter than its delay."""
_DATAGRAMS_AT_ONCE = 64

# aioquic warns of every failed handshake. We report it once, with the upstream's name.
logging.getLogger("quic").setLevel(logging.ERROR)


class QuicPeer:
    """What the connections to one server share: aioquic's settings, the check of its certificate, and a ticket."""

    def __init__(self, name: str, port: int, trust: CertificateTrust, alpn: str) -> None:
        self.port = port
        self.ticket: SessionTicket | None = None
        # aioquic checks that the server holds the certificate's key, and `verify` checks the certificate.
        self.configuration = QuicConfiguration(
            alpn_protocols=[alpn], server_name=name, migrate_to_preferred_address=False, verify_mode=ssl.CERT_NONE
        )
        self.groups: Sequence[Group] = ()
        """The key exchanges to offer, if not aioquic's own."""
        self.name = name
        self._trust = trust

    def verify(self, sent: Sequence[x509.Certificate]) -> Failure | None:
        """Returns why the certificates that the server sent are not trusted, or None if they are.

        OpenSSL judges the chain, as for DoT and DoH. aioquic's own check refuses a self-signed certificate that is
        marked as a CA, which is what `openssl req -x509` makes, and does not tell which chain to hold the pins against.
        """
        try:
            store = self._store()
        except crypto.Error as error:
            return from_error(_unreadable(error))
        try:
            own, *others = map(crypto.X509.from_cryptography, sent)
            chain = crypto.X509StoreContext(store, own, others).get_verified_chain()
            self.check_name(sent[0])
        except VerificationError:
            return Failure(Cause.UNTRUSTED, f"the certificate is not valid for {self.name!r}")
        except (crypto.X509StoreContextError, CertificateError) as error:
            return Failure(Cause.UNTRUSTED, str(error))
        except Exception:  # cryptography has no common class for its parsing errors
            return Failure(Cause.UNTRUSTED, "the certificate cannot be parsed")
        return self._trust.check_pins([each.to_cryptography() for each in chain]) if self._trust.pins else None

    def check_name(self, certificate: x509.Certificate) -> None:
        """Raises one of service_identity's errors unless the certificate is for the server's name or address."""
        verify = verify_certificate_ip_address if is_address(self.name) else verify_certificate_hostname
        verify(certificate, self.name)

    def _store(self) -> crypto.X509Store:
        store, authorities = crypto.X509Store(), self._trust.authorities
        for authority in x509.load_pem_x509_certificates(authorities.encode()) if authorities else ():
            store.add_cert(crypto.X509.from_cryptography(authority))
        if self._trust.uses_system:
            paths = ssl.get_default_verify_paths()
            store.load_locations(paths.cafile, paths.capath or paths.openssl_capath)
        return store


class QuicClient(UpstreamConnection):
    """One connection. Requests wait until the server is verified, so none is sent as replayable 0-RTT data."""

    no_error: int
    resumed = False

    def __init__(self, owner: ConnectionOwner, address: str, peer: QuicPeer) -> None:
        super().__init__(owner)
        self._peer = peer
        self._address = (address, peer.port)
        self._ticket: SessionTicket | None = None
        ticket, peer.ticket = peer.ticket, None  # each is used once (RFC 9001 §4.5)
        self.quic = QuicClientEngine(
            configuration=replace(peer.configuration, session_ticket=ticket), session_ticket_handler=self._keep
        )
        self.quic.groups = peer.groups
        self._socket: socket.SocketType | None = None
        self._timer: Alarm | None = None
        self._soon: asyncio.Handle | None = self.loop.call_soon(self._open)
        self._last_sent = self.loop.time()

    @abstractmethod
    def opened(self) -> None:
        """Is called once the server is verified, before the first request."""

    @abstractmethod
    def handle(self, event: events.QuicEvent) -> None: ...

    @property
    def limit(self) -> int:
        return 0 if self.quic.is_closing() else min(IN_FLIGHT, len(self.pending) + self.quic.stream_credit)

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
        self.resumed = event.session_resumed
        if not self.resumed and (failure := self._peer.verify(event.peer_certificates)):
            self.ended(failure)
            return
        self._peer.ticket = self._ticket or self._peer.ticket
        self.opened()
        self.established()

    def _keep(self, ticket: SessionTicket) -> None:
        """A resumed session shows no certificate, so only a server that has been verified may leave a ticket."""
        self._ticket = replace(ticket, max_early_data_size=None)
        if self.ready:
            self._peer.ticket = self._ticket

    def _lost(self, error: OSError) -> None:
        self.ended(from_error(error, Cause.INTERRUPTED if self.ready else Cause.UNREACHABLE))

    def _explain(self, event: events.ConnectionTerminated) -> Failure:
        reason = "".join(filter(str.isprintable, event.reason_phrase[:200])) or f"closed with code {event.error_code}"
        return Failure(Cause.INTERRUPTED if self.ready else Cause.UNREACHABLE, f"QUIC: {reason}")


def _unreadable(error: crypto.Error) -> OSError:
    """OpenSSL does not say why it could not open a file, so we try one ourselves."""
    try:
        os.close(os.open(os.devnull, os.O_RDONLY))
    except OSError as lack:
        return lack
    return OSError(f"the system's certificates cannot be read: {error}")
