"""DNS messages on a byte stream: each follows its length in two bytes (RFC 1035 §4.2.2)."""

HEADER_SIZE = 12
LARGEST_MESSAGE = 65535


def frame(wire: bytes) -> bytes:
    return len(wire).to_bytes(2) + wire


def split(buffer: bytes, limit: int = LARGEST_MESSAGE) -> tuple[list[bytes], bytes]:
    """Returns up to `limit` whole messages from the start of the buffer, and the bytes that are left."""
    messages: list[bytes] = []
    at, size = 0, len(buffer)
    for _ in range(limit):
        start = at + 2
        if start > size or (end := start + (buffer[at] << 8) + buffer[at + 1]) > size:
            break
        messages.append(buffer[start:end])
        at = end
    return messages, buffer[at:]


def is_query(wire: bytes) -> bool:
    """Returns whether a message has a whole header and is no response.

    Anything else is never answered, since a reply to a response could bounce between two servers for ever.
    """
    return len(wire) >= HEADER_SIZE and wire[2] < 0x80
