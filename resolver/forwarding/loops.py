"""Names that show a forwarding loop when they come back.

An ordinary query that comes back only joins the resolution that sent it, and nobody notices. These names belong to no
resolution. Any worker can recognise them, as they depend on nothing but the shared secret and the loop's clock.
"""

import hmac

from resolver.wire import names
from resolver.wire.names import Name

PREFIX = b"loop-"
_LIFETIME = 6
"""Seconds for which a name is recognised, so that one replayed later does no harm."""


def label(secret: bytes, upstream: str, now: float) -> bytes:
    """A new one every second, so that no cache on the way can answer it."""
    return PREFIX + hmac.digest(secret, f"loop {int(now)} {upstream}".encode(), "sha256")[:10].hex().encode()


def was_sent_to(upstream: str, name: Name, secret: bytes, now: float) -> bool:
    return names.labels(name)[-1] in (label(secret, upstream, now - age) for age in range(_LIFETIME))
