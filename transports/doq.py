"""The constants of DNS over QUIC (RFC 9250), for both sides."""

from enum import IntEnum

ALPN = "doq"

MESSAGE_ID = b"\0\0"
"""The stream tells messages apart, so the ID must be zero (§4.2.1)."""


class DoqError(IntEnum):
    """§4.3."""

    NO_ERROR = 0
    INTERNAL_ERROR = 1
    PROTOCOL_ERROR = 2
    REQUEST_CANCELLED = 3
    EXCESSIVE_LOAD = 4
    UNSPECIFIED_ERROR = 5
