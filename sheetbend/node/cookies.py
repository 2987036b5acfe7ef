"""Server cookies (RFC 7873), in the form that other vendors' servers can check too (RFC 9018)."""

import hmac
import socket
from functools import lru_cache

from resolver.wire.siphash import siphash

OLDEST, NEWEST = 3600, -300
"""The bounds on a valid cookie's age, in seconds (RFC 9018 §4.3)."""
KEY_SECONDS = 86400
"""How long one key signs cookies (RFC 7873 §7.1)."""
REMEMBERED = 1024

_VERSION = b"\1\0\0\0"
_MAPPED = bytes(10) + b"\xff\xff"


class Cookies:
    def __init__(self, own_secret: bytes, shared_secret: bytes = b"") -> None:
        """A shared secret is the key as it is. Without one, each day's key is derived from our own secret."""
        self._own_secret, self._shared_secret = own_secret, shared_secret[:16]
        self._key = lru_cache(maxsize=2)(self._key_of)
        self.reply = lru_cache(maxsize=REMEMBERED)(self._reply)
        """A client's queries of one second share one computation."""

    def _reply(self, cookie: bytes, address: str, now: int) -> tuple[bytes, bool]:
        """Returns the cookie for our answer, and whether the client's cookie proves that it has this address."""
        packed = socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address.partition("%")[0])
        packed = packed.removeprefix(_MAPPED)
        age = (now - int.from_bytes(cookie[12:16]) + 2**31) % 2**32 - 2**31  # serial numbers (RFC 1982)
        timely = len(cookie) == 24 and NEWEST <= age <= OLDEST
        proven = timely and hmac.compare_digest(cookie, self._signed(cookie[:16], packed, now - age))
        return self._signed(cookie[:8] + _VERSION + (now % 2**32).to_bytes(4), packed, now), proven

    def _signed(self, start: bytes, address: bytes, made: int) -> bytes:
        return start + siphash(self._key(made // KEY_SECONDS), start + address)

    def _key_of(self, day: int) -> bytes:
        return self._shared_secret or hmac.digest(self._own_secret, b"cookies %d" % day, "sha256")[:16]
