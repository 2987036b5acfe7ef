"""The benchmark's TLS, on the OpenSSL of the listeners, whose handshake is cheaper than the system's."""

from contextlib import suppress

from OpenSSL import SSL, crypto
from OpenSSL._util import lib

from boundary.exchange import Cause, Failure
from sheetbend.bench.clients.trust import CertificateCheck, Tickets
from sheetbend.bench.plan import Destination
from transports.server.tls import RECORD_BYTES, TlsSession


class TlsClient:
    """What the sessions to one server share."""

    def __init__(self, target: Destination, alpn: str, resume: bool) -> None:
        self.verifier = verifier = CertificateCheck(target)
        self.server_name = None if verifier.address else verifier.name  # RFC 6066 §3
        self.tickets = Tickets[SSL.Session](resume)
        self.context = SSL.Context(SSL.TLS_CLIENT_METHOD)
        self.context.set_min_proto_version(SSL.TLS1_2_VERSION)
        self.context.set_alpn_protos([alpn.encode()])
        if not lib.SSL_CTX_set1_curves_list(self.context._context, target.groups.encode()):
            raise ValueError(f"OpenSSL has no key exchange {target.groups!r}")


class OpenSslChannel:
    """One session's TLS, over memory buffers, so that we can still read after closing our side."""

    def __init__(self, client: TlsClient) -> None:
        self._client = client
        self._connection = connection = SSL.Connection(client.context)
        connection.set_connect_state()
        if client.server_name:
            connection.set_tlsext_host_name(client.server_name.encode())
        if ticket := client.tickets.take():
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
        """TLS 1.3 sends it after the handshake, so a session that ended before any answer has none."""
        if self._heard and self._client.tickets.wanted and (ticket := self._connection.get_session()):
            self._client.tickets.keep(ticket)

    def _shake_hands(self, data: bytes) -> bytes:
        """Returns what the server sent right behind its handshake."""
        connection, plain = self._connection, b""
        try:
            with suppress(SSL.WantReadError):
                if data:
                    connection.bio_write(data)
                connection.do_handshake()
                self.resumed = bool(lib.SSL_session_reused(connection._ssl))
                self.failure = None if self.resumed else self._check_certificate()
                self.verified = self._records.established = not self.failure
                while self.verified:
                    plain += connection.recv(RECORD_BYTES)
        except SSL.Error as error:
            reasons = [reason for *_, reason in error.args[0]] if error.args and isinstance(error.args[0], list) else []
            self.failure = Failure(Cause.INTERRUPTED, f"TLS: {reasons[-1]}" if reasons else "")
        return plain

    def _check_certificate(self) -> Failure | None:
        connection = self._connection
        if not (own := connection.get_peer_certificate()):
            return Failure(Cause.UNTRUSTED, "the server showed none")
        return self._client.verifier.check(
            crypto.dump_certificate(crypto.FILETYPE_ASN1, own),
            lambda: connection.get_peer_cert_chain(as_cryptography=True) or [],
        )
