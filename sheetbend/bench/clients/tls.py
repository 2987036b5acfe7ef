"""The benchmark's TLS. It uses the listeners' OpenSSL, whose handshake is cheaper than that of the system's."""

from contextlib import suppress

from cryptography import x509
from OpenSSL import SSL
from OpenSSL._util import lib

from boundary.exchange import Cause, Failure
from sheetbend.bench.clients.peer import BenchPeer
from transports.endpoint import is_address
from transports.server.tls import RECORD_BYTES, TlsSession


class OpenSslChannel:
    """One session's TLS, over memory buffers, so that we can still read after closing our side."""

    def __init__(self, peer: BenchPeer) -> None:
        self._peer = peer
        self._connection = connection = SSL.Connection(peer.tls_context)
        connection.set_connect_state()
        if not is_address(peer.name):  # RFC 6066 §3
            connection.set_tlsext_host_name(peer.name.encode())
        if ticket := peer.take_ticket():
            connection.set_session(ticket)
        self._records = TlsSession(connection)
        self.encrypt, self.output = self._records.encrypt, self._records.output
        self.verified = self.resumed = self._heard = False
        self.failure: Failure | None = None

    @property
    def alpn(self) -> str | None:
        return self._records.protocol.decode(errors="replace") or None

    def decrypt(self, data: bytes) -> bytes:
        if not self.verified:
            return self._shake_hands(data)
        plain = self._records.decrypt(data)
        self._heard |= bool(plain)
        if self._records.closed or self._records.failed:
            self.failure = Failure(Cause.INTERRUPTED, "" if self._records.closed else "TLS: an alert or a bad record")
        return plain

    def goodbye(self) -> bytes:
        return self._records.close_notify() if self.verified else b""

    def keep_ticket(self) -> None:
        """Keeps the session for resuming. TLS 1.3 sends its ticket late, so one that got no answer may have none."""
        if self._heard and self._peer.tickets.maxlen and (ticket := self._connection.get_session()):
            self._peer.tickets.append(ticket)

    def _shake_hands(self, data: bytes) -> bytes:
        """Advances the handshake, and returns the plain bytes that the server sent right behind it."""
        connection, plain = self._connection, b""
        try:
            with suppress(SSL.WantReadError):
                if data:
                    connection.bio_write(data)
                connection.do_handshake()
                self.resumed = bool(lib.SSL_session_reused(connection._ssl))
                self.failure = None if self.resumed or self._peer.target.insecure else self._check_certificate()
                self.verified = self._records.established = not self.failure
                while self.verified:
                    plain += connection.recv(RECORD_BYTES)
        except SSL.Error as error:
            reasons = [reason for *_, reason in error.args[0]] if error.args and isinstance(error.args[0], list) else []
            self.failure = Failure(Cause.INTERRUPTED, f"TLS: {reasons[-1]}" if reasons else "")
        return plain

    def _check_certificate(self) -> Failure | None:
        try:
            chain = self._connection.get_peer_cert_chain(as_cryptography=True)
        except (ValueError, x509.InvalidVersion):
            chain = None
        return self._peer.verify(chain) if chain else Failure(Cause.UNTRUSTED, "the server showed no readable one")
