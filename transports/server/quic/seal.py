"""State that a client keeps for us, in a session ticket, and that any worker can read."""

import asyncio
import hmac
import os
import struct

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_SALT_BYTES = 16
_NONCE = bytes(12)
"""Each salt gives a key of its own, which is used once."""
_TIME = struct.Struct("!d")


class Seal:
    """Its times are the loop's. That is the system's monotonic clock, so the workers agree on it."""

    def __init__(self, secret: bytes, purpose: str, lifetime: int) -> None:
        self.lifetime = lifetime
        self._key = hmac.digest(secret, purpose.encode(), "sha256")
        self._clock = asyncio.get_running_loop().time

    def close(self, content: bytes) -> bytes:
        salt = os.urandom(_SALT_BYTES)
        return salt + self._cipher(salt).encrypt(_NONCE, _TIME.pack(self._clock()) + content, None)

    def open(self, sealed: bytes) -> bytes | None:
        """None for what is not ours, was changed or has expired."""
        try:
            plain = self._cipher(sealed[:_SALT_BYTES]).decrypt(_NONCE, sealed[_SALT_BYTES:], None)
        except InvalidTag:
            return None
        (closed_at,) = _TIME.unpack_from(plain)
        return plain[_TIME.size :] if abs(self._clock() - closed_at) <= self.lifetime else None

    def _cipher(self, salt: bytes) -> AESGCM:
        return AESGCM(hmac.digest(self._key, salt, "sha256"))
