"""Sets the key with which an OpenSSL context makes and opens tickets.

cryptography leaves out OpenSSL's call for that, so we write the key where that would. Since OpenSSL 1.1.1, `ssl_ctx_st`
has the key's name, and right after it a pointer to the key's two halves. Nothing is written until a ticket proves it.
"""

import hmac
import logging
import os
from contextlib import suppress
from functools import cache

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from OpenSSL import SSL
from OpenSSL._util import ffi

log = logging.getLogger(__name__)

NAME_BYTES, KEY_BYTES = 16, 80
"""A key is its name, 32 bytes for HMAC-SHA-256, and 32 for AES-CBC."""
SEARCHED_BYTES = 4096

_WORD = ffi.sizeof("char *")


class ContextKey:
    """Where the key cannot be found, the context gives no tickets, since its own key would never change."""

    def __init__(self, context: SSL.Context) -> None:
        self._context = context  # which owns the memory
        self._key = b""
        self._name = self._secret = None
        if (offset := _offset()) is None:
            context.set_options(SSL.OP_NO_TICKET)
        else:
            self._name = ffi.cast("char *", context._context) + offset
            self._secret = ffi.cast("char **", self._name + NAME_BYTES)[0]

    def set(self, key: bytes) -> None:
        if key is not self._key and self._name:
            self._key = key
            ffi.memmove(self._name, key, NAME_BYTES)
            ffi.memmove(self._secret, key[NAME_BYTES:], KEY_BYTES - NAME_BYTES)


@cache
def _offset() -> int | None:
    """Of the key's name in a context."""
    with suppress(SSL.Error, OSError, ValueError):
        context = SSL.Context(SSL.TLS_METHOD)
        ticket, start = _ticket_of(context), int(ffi.cast("uintptr_t", context._context))
        for offset in range(0, SEARCHED_BYTES, _WORD):
            if _read(start + offset, NAME_BYTES) == ticket[:NAME_BYTES]:
                pointer = ffi.from_buffer("uintptr_t[]", _read(start + offset + NAME_BYTES, _WORD))[0]
                if _opens(_read(pointer, KEY_BYTES - NAME_BYTES), ticket):
                    return offset
    log.warning("TLS sessions cannot be resumed, since we cannot set the ticket keys of this version of OpenSSL")
    return None


def _ticket_of(context: SSL.Context) -> bytes:
    """From a handshake with itself, in memory. TLS 1.2 needs no certificate, and sends the ticket in the clear."""
    context.set_max_proto_version(SSL.TLS1_2_VERSION)
    context.set_cipher_list(b"aNULL+ECDH:@SECLEVEL=0")
    client, server = SSL.Connection(context), SSL.Connection(context)
    client.set_connect_state()
    server.set_accept_state()
    for sender, receiver in 2 * [(client, server), (server, client)]:
        with suppress(SSL.WantReadError):
            sender.do_handshake()
        receiver.bio_write(flight := sender.bio_read(SEARCHED_BYTES))
    return flight[15 : 15 + int.from_bytes(flight[13:15])]  # after two headers and the lifetime (RFC 5077 §3.3)


def _opens(secret: bytes, ticket: bytes) -> bool:
    """A ticket is the key's name, an IV, the session in DER, and a MAC."""
    if hmac.digest(secret[:32], ticket[:-32], "sha256") != ticket[-32:]:
        return False
    session = Cipher(algorithms.AES256(secret[32:]), modes.CBC(ticket[16:32])).decryptor().update(ticket[32:-32])
    return b"\2\1\1\2\2\3\3" in session[:16]  # two integers: the version of its format, and that of TLS


def _read(address: int, size: int) -> bytes:
    """Through the kernel, so that a wrong address raises OSError and does not crash the process."""
    out, into = os.pipe()
    try:
        return os.read(out, os.write(into, ffi.buffer(ffi.cast("char *", address), size)))
    finally:
        os.close(out)
        os.close(into)
