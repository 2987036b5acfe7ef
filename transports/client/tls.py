"""Client TLS over memory buffers. The event loops' own TLS transports cannot resume a session."""

import re
import ssl
from contextlib import suppress

from cryptography import x509

from boundary.exchange import Cause, Failure
from transports.client.trust import CertificateTrust

_LOOKS = 3
"""For a ticket. TLS 1.3 sends it after the handshake, and data may overtake it."""


class TlsPeer:
    """The TLS settings and the resumable session that all connections to one server share."""

    def __init__(self, name: str, trust: CertificateTrust, *alpn: str) -> None:
        self.name = name
        self.trust = trust
        self.context = trust.context(*alpn)
        self.session: ssl.SSLSession | None = None


class TlsChannel:
    """The client's side of one TLS connection. It does no I/O."""

    def __init__(self, peer: TlsPeer) -> None:
        self._peer = peer
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = peer.context.wrap_bio(self._incoming, self._outgoing, False, peer.name, peer.session)
        self._looks_left = _LOOKS
        self.verified = False
        self.failure: Failure | None = None
        """Set once nothing more can be read."""

    @property
    def alpn(self) -> str | None:
        return self._tls.selected_alpn_protocol()

    def decrypt(self, data: bytes) -> bytes:
        """Returns the plain bytes in the data, and advances the handshake.

        What came before a failure is still returned.
        """
        self._incoming.write(data)
        plain = []
        try:
            if not self.verified:
                self._tls.do_handshake()
                self.failure = self._check_pins()
                self.verified = not self.failure
            while self.verified and (self._incoming.pending or self._tls.pending()):
                if not (chunk := self._tls.read(16384)):
                    self.failure = Failure(Cause.INTERRUPTED, "closed by the server")
                    break
                plain.append(chunk)
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLCertVerificationError as error:
            self.failure = Failure(Cause.UNTRUSTED, error.verify_message.rstrip("."))
        except ssl.SSLError as error:
            reason = re.sub(r"^\[.*?\] | \(_ssl.*", "", str(error))
            self.failure = Failure(Cause.INTERRUPTED if self.verified else Cause.UNREACHABLE, f"TLS: {reason}")
        if self.failure and not self.verified:
            self._peer.session = None  # it may be what the server objects to
        if plain and self._looks_left:
            self._keep_session()
        return b"".join(plain)

    def encrypt(self, data: bytes) -> bytes:
        if not self.failure:
            self._tls.write(data)
        return self.output()

    def output(self) -> bytes:
        return self._outgoing.read()

    def goodbye(self) -> bytes:
        """Returns a close_notify. OpenSSL will not resume a session that ended without one of ours."""
        if self.verified:
            with suppress(ssl.SSLError):
                self._tls.unwrap()
        return self.output()

    def _keep_session(self) -> None:
        """Saves the session for resuming, unless the server still takes the last one.

        Python 3.11 leaks 6 KB at each read of `session`.
        """
        if self._tls.session_reused:
            self._looks_left = 0
        else:
            self._peer.session = session = self._tls.session
            self._looks_left = 0 if session and session.has_ticket else self._looks_left - 1

    def _check_pins(self) -> Failure | None:
        """Checks the server's keys against the pins.

        A resumed session has no chain, but only a server that has passed this check leaves one.
        """
        if not self._peer.trust.pins or self._tls.session_reused:
            return None
        chain = self._tls._sslobj.get_verified_chain()  # type: ignore[attr-defined]  # public from Python 3.13
        try:
            return self._peer.trust.check_pins(
                [x509.load_pem_x509_certificate(each.public_bytes().encode()) for each in chain]
            )
        except ValueError as error:
            return Failure(Cause.UNTRUSTED, str(error))
