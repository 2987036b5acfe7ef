"""Encrypts the content of QUIC session tickets, so that any worker can read it and no client can."""

import hmac
import os
import struct
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from transports.server.tickets import TICKET_SECONDS, TicketKeys

_SALT_BYTES = 16
_NONCE = bytes(12)
"""The nonce can be fixed, since each salt gives a key of its own, which is used once."""
_TIME = struct.Struct("!d")


class TicketCipher:
    """Tickets of one purpose cannot be decrypted for another, although they share the rotating keys."""

    def __init__(self, keys: TicketKeys, purpose: str) -> None:
        self._keys = keys
        self._purpose = purpose.encode()

    def encrypt(self, content: bytes) -> bytes:
        salt, plain = os.urandom(_SALT_BYTES), _TIME.pack(self._keys.now()) + content
        return salt + self._cipher(self._keys.current()[0], salt).encrypt(_NONCE, plain, None)

    def decrypt(self, ticket: bytes) -> bytes | None:
        """Returns a ticket's content, or None if it is not ours, was changed or has expired."""
        for key in self._keys.current():
            with suppress(InvalidTag):
                plain = self._cipher(key, ticket[:_SALT_BYTES]).decrypt(_NONCE, ticket[_SALT_BYTES:], None)
                (issued_at,) = _TIME.unpack_from(plain)
                return plain[_TIME.size :] if abs(self._keys.now() - issued_at) <= TICKET_SECONDS else None
        return None

    def _cipher(self, key: bytes, salt: bytes) -> AESGCM:
        return AESGCM(hmac.digest(key, self._purpose + salt, "sha256"))
