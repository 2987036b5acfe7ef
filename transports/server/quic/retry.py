"""Retry packets and their tokens (RFC 9000 §8.1.2). A flood makes us send thousands a second, so they are cheap."""

import asyncio
import hashlib
import hmac

from aioquic.quic.packet import RETRY_AEAD_KEY_VERSION_1, RETRY_AEAD_NONCE_VERSION_1
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from transports.server.quic.packets import ID_BYTES, VERSION

PERIOD_SECONDS = 15
"""A token holds for the rest of its period, and for the next."""

_MAC_BYTES = 16
_START = b"\xf0" + VERSION.to_bytes(4)


class RetryTokens:
    """A token is the client's first connection ID and a MAC. The same hash gives the ID that it must use next.

    The periods follow the loop's clock. That is the system's monotonic one, so the workers agree on it.
    """

    def __init__(self, secret: bytes) -> None:
        key = hmac.digest(secret, b"QUIC Retry token 2", "sha256")
        self._hash = hashlib.blake2s(key=key, digest_size=ID_BYTES + _MAC_BYTES)
        self._integrity = AESGCM(RETRY_AEAD_KEY_VERSION_1)
        self._clock = asyncio.get_running_loop().time

    def packet(self, address: str, first_id: bytes, client_id: bytes) -> bytes:
        """Returns the Retry for an Initial with these destination and source IDs (RFC 9000 §17.2.5, RFC 9001 §5.8)."""
        digest = self._digest(address, first_id, 0)
        packet = b"%b%c%b%c%b%b%b" % (
            _START, len(client_id), client_id, ID_BYTES, digest[:ID_BYTES], first_id, digest[ID_BYTES:]
        )  # fmt: skip
        pseudo_packet = b"%c%b%b" % (len(first_id), first_id, packet)
        return packet + self._integrity.encrypt(RETRY_AEAD_NONCE_VERSION_1, b"", pseudo_packet)

    def first_id(self, address: str, connection_id: bytes, token: bytes) -> bytes | None:
        """Returns the client's first connection ID, or None if the token is not ours, was changed or has expired."""
        first_id, shown = token[:-_MAC_BYTES], connection_id + token[-_MAC_BYTES:]
        good = first_id and any(hmac.compare_digest(shown, self._digest(address, first_id, age)) for age in (0, 1))
        return first_id if good else None

    def _digest(self, address: str, first_id: bytes, age: int) -> bytes:
        keyed = self._hash.copy()
        keyed.update(b"%d %b %b" % (self._clock() // PERIOD_SECONDS - age, address.encode(), first_id))
        return keyed.digest()
