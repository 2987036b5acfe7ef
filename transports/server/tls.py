"""TLS for the listeners, over memory buffers, so that the peer's close_notify or FIN never ends our writing.

pyOpenSSL makes the contexts and connections. Records go through the OpenSSL functions beneath it, since its own
`recv` ends every read with an exception. Only this file uses its private parts.
"""

import hashlib
import threading
from contextlib import suppress
from typing import Any

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from OpenSSL import SSL
from OpenSSL._util import ffi, lib

from transports.server.credentials import Challenges, Credentials, key_digest, place_for
from transports.server.tickets import TICKET_SECONDS, TicketKeys

RECORD_BYTES = 16384
ACME_PROTOCOL = b"acme-tls/1"
TLS12_CIPHERS = b"ECDHE+AESGCM:ECDHE+CHACHA20"
"""Those of RFC 9325 §4.2, which HTTP/2 also demands."""
TLS13_CIPHERS = b"TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
"""SHA-256 makes the cheapest handshake. A client that puts ChaCha20 first, for want of AES hardware, gets that."""
GROUPS = b"?X25519MLKEM768/X25519:P-256/P-384:P-521:X448"
"""Key exchanges, in OpenSSL's own tiers: P-384 costs three times the rest of a handshake, and is for want of better."""

_PRIORITIZE_CHACHA = 1 << 21
_NO_AUTO_CHAIN = 8
"""An option and a mode of OpenSSL that pyOpenSSL does not name."""

_HELLO_RETRY = hashlib.sha256(b"HelloRetryRequest").digest()
"""The random value of a ServerHello that only asks for another ClientHello (RFC 8446 §4.1.3)."""

_ANY_ISSUER = ffi.callback("int (*)(int, X509_STORE_CTX *)", lambda good, store: 1)
"""A client's certificate counts only for its key, and the handshake proves that the client holds that."""

_SSL_read, _SSL_write, _NULL = lib.SSL_read, lib.SSL_write, ffi.NULL
_BIO_read, _BIO_write, _BIO_get_mem_data = lib.BIO_read, lib.BIO_write, lib.BIO_get_mem_data
"""Each record needs these, and `lib` is slow to search."""

_SCRATCH_BYTES = 2 * RECORD_BYTES


class _Scratch(threading.local):
    """One buffer serves all connections of a thread. Threads cannot share it: calls into OpenSSL release the GIL."""

    def __init__(self) -> None:
        self.memory = ffi.new("char[]", _SCRATCH_BYTES)
        self.view = ffi.buffer(self.memory)


_scratch = _Scratch()


class ServerTls:
    """The certificates and ticket keys that all encrypted listeners share."""

    def __init__(self, *certificates: Credentials) -> None:
        """The first certificate is for clients that ask for no name of the others."""
        self.tickets = TicketKeys()
        self.challenges = Challenges()
        self.asks_for_certificate = False
        self.renew(*certificates)

    def renew(self, *certificates: Credentials) -> None:
        """Uses these certificates for new sessions. If it raises ValueError, the old ones stay."""
        self.contexts = [_context(each, self.asks_for_certificate) for each in certificates]
        self._contexts_ask = self.asks_for_certificate
        self.certificates, self.credentials = certificates, certificates[0]

    def accept(self, protocols: tuple[bytes, ...]) -> "TlsSession":
        """Begins the server's side of a handshake. `protocols` are the ALPN names, most preferred first."""
        if self._contexts_ask != self.asks_for_certificate:
            self.renew(*self.certificates)
        if not (ticket_context := self.tickets.context()).get_app_data():
            _configure(ticket_context).set_app_data("configured")
        # A connection keeps the ticket key of its first context, and takes its certificate from its last.
        connection = SSL.Connection(ticket_context)
        connection.set_context(self.contexts[0])
        if self.asks_for_certificate:
            lib.SSL_set_verify(connection._ssl, SSL.VERIFY_PEER, _ANY_ISSUER)
        connection.set_accept_state()
        handshake = _Handshake(self, protocols)
        connection.set_app_data(handshake)
        return TlsSession(connection, handshake)


class _Handshake:
    """What OpenSSL's callbacks need to know of one handshake."""

    def __init__(self, tls: ServerTls, protocols: tuple[bytes, ...]) -> None:
        self.tls = tls
        self.protocols = protocols
        self.chosen = b""
        """The protocol that was agreed on."""
        self.asks_for_certificate = tls.asks_for_certificate
        self.validates = False
        """Whether the client offers the protocol with which a certificate authority validates a name."""

    def prepare(self, data: bytes) -> None:
        """Looks for that offer in the client's bytes, since OpenSSL reports it only after choosing a certificate."""
        if self.tls.challenges.certificates and ACME_PROTOCOL in data:
            self.validates = True


class TlsSession:
    """One TLS connection, which turns records into plain bytes and back. It does no I/O."""

    __slots__ = (
        "_connection",
        "_handshake",
        "_incoming",
        "_outgoing",
        "_scratch",
        "_ssl",
        "_view",
        "closed",
        "established",
        "failed",
    )

    def __init__(self, connection: SSL.Connection, handshake: _Handshake | None = None) -> None:
        """`handshake` is None on a client's side."""
        self._connection = connection
        self._handshake = handshake
        self._ssl: Any = connection._ssl
        self._incoming: Any = connection._into_ssl
        self._outgoing: Any = connection._from_ssl
        self._scratch, self._view = _scratch.memory, _scratch.view
        self.established = False
        self.closed = False
        """The peer has sent close_notify. We can still write."""
        self.failed = False

    @property
    def protocol(self) -> bytes:
        """The name that ALPN has agreed on, or empty bytes."""
        return self._connection.get_alpn_proto_negotiated() if self._handshake is None else self._handshake.chosen

    @property
    def is_version_1_3(self) -> bool:
        """Whether it is TLS 1.3, in which a client that has finished its handshake waits for nothing of ours."""
        return self._connection.get_protocol_version() == SSL.TLS1_3_VERSION

    def shown(self) -> tuple[str, bytes]:
        """Returns the name that the client asked for, and the digest of its certificate's key. Either may be empty."""
        key = b""
        if self._handshake is not None and self._handshake.asks_for_certificate:
            with suppress(ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
                if certificate := self._connection.get_peer_certificate(as_cryptography=True):
                    key = key_digest(certificate)
        return _server_name(self._connection), key

    def decrypt(self, data: bytes) -> bytes:
        """Returns the plain bytes in `data`. Afterwards, send `output()`.

        OpenSSL is never told of the end of input: it would refuse to write.
        """
        ssl, plain = self._ssl, []
        for piece in _pieces(data):  # a memory buffer keeps the largest size that it has had
            _BIO_write(self._incoming, piece, len(piece))
            if not self.established and self._handshake is not None:
                self._handshake.prepare(piece)
            result = 1 if self.established else lib.SSL_do_handshake(ssl)
            if result > 0:
                self.established = True
                while (result := _SSL_read(ssl, self._scratch, RECORD_BYTES)) > 0:
                    plain.append(self._view[:result])
                    if not _BIO_get_mem_data(self._incoming, _NULL):  # cheaper than a read that fails
                        break
            if result <= 0 and (error := lib.SSL_get_error(ssl, result)) != lib.SSL_ERROR_WANT_READ:
                self.closed = error == lib.SSL_ERROR_ZERO_RETURN
                self.failed = not self.closed
                lib.ERR_clear_error()  # the queue is the thread's: the next connection would inherit this error
                break
        return b"".join(plain)

    def encrypt(self, data: bytes) -> bytes:
        records = []
        for piece in _pieces(data):
            if _SSL_write(self._ssl, piece, len(piece)) <= 0:
                lib.ERR_clear_error()
                self.failed = True
                break
            records.append(self.output())
        return b"".join(records)

    def output(self) -> bytes:
        size = _BIO_read(self._outgoing, self._scratch, _SCRATCH_BYTES)
        if size <= 0:
            return b""
        data: bytes = self._view[:size]
        return data + self.output() if size == _SCRATCH_BYTES else data

    def close_notify(self) -> bytes:
        if lib.SSL_shutdown(self._ssl) < 0:
            lib.ERR_clear_error()
        return self.output()


def _pieces(data: bytes) -> list[bytes]:
    if 0 < len(data) <= RECORD_BYTES:
        return [data]
    return [data[start : start + RECORD_BYTES] for start in range(0, len(data), RECORD_BYTES)]


def answers_hello(output: bytes) -> bool:
    """Returns whether a handshake's output shows that its costly step, the reply to the ClientHello, is done."""
    return bool(output) and output[11:43] != _HELLO_RETRY  # after the record's header, the message's and the version


def _configure(context: SSL.Context) -> SSL.Context:
    context.set_min_proto_version(SSL.TLS1_2_VERSION)
    context.set_cipher_list(TLS12_CIPHERS)
    context.set_tls13_ciphersuites(TLS13_CIPHERS)
    lib.SSL_CTX_set1_curves_list(context._context, GROUPS)
    context.set_options(
        SSL.OP_NO_RENEGOTIATION | SSL.OP_NO_COMPRESSION | SSL.OP_CIPHER_SERVER_PREFERENCE | _PRIORITIZE_CHACHA
    )
    context.set_mode(SSL.MODE_RELEASE_BUFFERS | _NO_AUTO_CHAIN)
    context.set_session_cache_mode(SSL.SESS_CACHE_OFF)  # tickets need no memory of ours
    context.set_timeout(TICKET_SECONDS)
    return context


def _context(credentials: Credentials, asks_for_certificate: bool = False) -> SSL.Context:
    context = _configure(SSL.Context(SSL.TLS_SERVER_METHOD))
    # A ticket from before we asked for certificates must not resume, or its client would never show one.
    context.set_session_id(b"sheetbend %d" % asks_for_certificate)
    context.set_tlsext_servername_callback(_choose_certificate)
    context.set_alpn_select_callback(_choose_protocol)
    try:
        context.use_certificate(credentials.chain[0])
        for certificate in credentials.chain[1:]:
            context.add_extra_chain_cert(certificate)
        context.use_privatekey(credentials.key)  # type: ignore[arg-type]
        context.check_privatekey()
    except SSL.Error as error:
        reasons = ", ".join(reason for *_, reason in error.args[0])
        raise ValueError(f"TLS cannot use this certificate and key: {reasons}") from None
    return context


def _server_name(connection: SSL.Connection) -> str:
    return (connection.get_servername() or b"").lower().decode("latin-1")


def _choose_certificate(connection: SSL.Connection) -> None:
    """Picks the certificate for the name that the client asks for.

    Without such a callback, a resumed TLS 1.2 session would have no name.
    """
    handshake: _Handshake = connection.get_app_data()
    tls = handshake.tls
    if handshake.validates and (pem := tls.challenges.certificates.get(_server_name(connection))):
        key: Any = load_pem_private_key(pem, None)
        connection.set_context(_context(Credentials((x509.load_pem_x509_certificate(pem),), key)))
        handshake.protocols = (ACME_PROTOCOL,)
    elif len(tls.certificates) > 1:
        connection.set_context(tls.contexts[place_for(_server_name(connection), tls.certificates)])


def _choose_protocol(connection: SSL.Connection, offered: list[bytes]) -> bytes:
    handshake: _Handshake = connection.get_app_data()
    for protocol in handshake.protocols:
        if protocol in offered:
            handshake.chosen = protocol
            return protocol
    raise LookupError  # ends the handshake with the alert of RFC 7301 §3.2
