"""Our part in the TLS handshake of a QUIC connection: which certificate to show, who the client is, and tickets."""

import os
import struct
from datetime import UTC, datetime

from aioquic import tls

from transports.server.credentials import key_digest, place_for
from transports.server.quic.ticket_cipher import TicketCipher
from transports.server.tickets import TICKET_SECONDS
from transports.server.tls import ServerTls

KEY_BYTES = 32
"""The size of the field in a ticket that holds the digest of the client's key, or zeros."""

_SERVER_NAME, _PSK_MODES = int(tls.ExtensionType.SERVER_NAME), int(tls.ExtensionType.PSK_KEY_EXCHANGE_MODES)
_NEW_SESSION_TICKET, _NO_EXTENSIONS = bytes([tls.HandshakeType.NEW_SESSION_TICKET]), bytes(2)
_TICKET_HEAD = struct.Struct("!I4sxH")
"""A ticket's lifetime, the number that hides its age, an empty nonce, and its length."""
_EARLIEST, _LATEST = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)


class QuicHandshake:
    """The `HandshakePolicy` of one connection."""

    def __init__(self, server: ServerTls, alpn: str) -> None:
        self.asks_for_certificate = asks = server.asks_for_certificate
        self.server_name = ""
        """The name that the client asked for, if any."""
        self._server = server
        self._can_resume = False
        self._resumed_key = b""
        self._tickets = TicketCipher(server.tickets, f"QUIC session ticket 2 {alpn} {asks:d}")

    def read_hello(self, hello: bytes, context: tls.Context) -> None:
        extensions = hello_extensions(hello)
        # The name follows the list's length, its own type and its own length (RFC 6066 §3).
        self.server_name = extensions.get(_SERVER_NAME, b"")[5:].decode("ascii", "replace").lower()
        self._can_resume = tls.PskKeyExchangeMode.PSK_DHE_KE in extensions.get(_PSK_MODES, b"")[1:]
        if place := place_for(self.server_name, self._server.certificates):
            chosen = self._server.certificates[place]
            context.certificate, *context.certificate_chain = chosen.chain
            context.certificate_private_key = chosen.key  # type: ignore[assignment]

    def client_key(self, context: tls.Context) -> bytes:
        """Returns the digest of the key in the client's certificate, or no bytes if it showed none."""
        if context.session_resumed:
            return self._resumed_key
        return key_digest(context.peer_certificates[0]) if context.peer_certificates else b""

    def new_ticket(self, context: tls.Context) -> bytes:
        """Returns a NewSessionTicket message, or no bytes if the client could not use one (RFC 8446 §4.6.1).

        The ticket holds the session itself, so any worker can resume it. aioquic's own tickets are keys to a store in
        one process, and allow 0-RTT.
        """
        schedule = context.key_schedule
        if not (self._can_resume and schedule):
            return b""
        master, algorithm = schedule.derive_secret(b"res master"), schedule.algorithm
        secret = tls.hkdf_expand_label(algorithm, master, b"resumption", b"", algorithm.digest_size)
        session = schedule.cipher_suite.to_bytes(2) + self.client_key(context).ljust(KEY_BYTES, b"\0") + secret
        ticket = self._tickets.encrypt(session)
        body = _TICKET_HEAD.pack(TICKET_SECONDS, os.urandom(4), len(ticket)) + ticket + _NO_EXTENSIONS
        return _NEW_SESSION_TICKET + len(body).to_bytes(3) + body

    def read_ticket(self, ticket: bytes) -> tls.SessionTicket | None:
        session = self._tickets.decrypt(ticket)
        if session is None:
            return None
        key = session[2 : 2 + KEY_BYTES]
        self._resumed_key = key if any(key) else b""
        return tls.SessionTicket(
            age_add=0,
            cipher_suite=tls.CipherSuite(int.from_bytes(session[:2])),
            not_valid_before=_EARLIEST,  # its age was checked when it was decrypted
            not_valid_after=_LATEST,
            resumption_secret=session[2 + KEY_BYTES :],
            server_name="",
            ticket=ticket,
            max_early_data_size=None,
        )


def hello_extensions(hello: bytes) -> dict[int, bytes]:
    """Returns the extensions of a ClientHello by type (RFC 8446 §4.1.2). It checks nothing: aioquic does that next."""
    at = 38  # the message's type and length, the version and the random
    for length_bytes in (1, 2, 1):  # the session ID, the cipher suites and the compression methods
        at += length_bytes + int.from_bytes(hello[at : at + length_bytes])
    at += 2
    extensions = {}
    while at < len(hello):
        end = at + 4 + int.from_bytes(hello[at + 2 : at + 4])
        extensions[int.from_bytes(hello[at : at + 2])] = hello[at + 4 : end]
        at = end
    return extensions
