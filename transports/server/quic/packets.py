"""The packets that a listener reads and writes without a connection."""

from aioquic.buffer import Buffer
from aioquic.quic.configuration import SMALLEST_MAX_DATAGRAM_SIZE
from aioquic.quic.packet import (
    QuicHeader,
    QuicPacketType,
    QuicProtocolVersion,
    encode_quic_version_negotiation,
    pull_quic_header,
)

VERSION = QuicProtocolVersion.VERSION_1
ID_BYTES = 8
"""The length of our connection IDs. A client's first choice is at least as long (RFC 9000 §7.2)."""

_LONG_HEADER = 0x80
_TYPE_BITS = 0x30
_HANDSHAKE = 0x20


def destination(data: bytes) -> bytes:
    """Returns the destination connection ID, from the part of the header that all versions share (RFC 8999 §5)."""
    if len(data) > 5 and data[0] & _LONG_HEADER:
        return data[6 : 6 + data[5]]
    return data[1 : 1 + ID_BYTES]


def could_open(data: bytes) -> bool:
    """Tells whether a datagram could open a connection. A small one gets no reply to amplify it (RFC 9000 §14.1)."""
    return len(data) >= SMALLEST_MAX_DATAGRAM_SIZE and bool(data[0] & _LONG_HEADER)


def version_negotiation(data: bytes) -> bytes | None:
    """Returns the reply to a datagram that could open a connection, if it is of another version (RFC 9000 §6.1)."""
    if int.from_bytes(data[1:5]) in (VERSION, QuicProtocolVersion.NEGOTIATION):
        return None
    ours = destination(data)
    at = 7 + len(ours)
    theirs = data[at : at + data[at - 1]]
    return encode_quic_version_negotiation(source_cid=ours, destination_cid=theirs, supported_versions=[VERSION])


def is_initial(data: bytes) -> bool:
    """Tells whether a datagram of our version begins with an Initial packet (RFC 9000 §17.2.2)."""
    return bool(data) and data[0] & (_LONG_HEADER | _TYPE_BITS) == _LONG_HEADER


def initial_header(data: bytes) -> QuicHeader | None:
    """Returns the header of a client's first packet, or None if the datagram does not begin with one."""
    try:
        header = pull_quic_header(Buffer(data=data), ID_BYTES)
    except ValueError:
        return None
    return header if header.packet_type is QuicPacketType.INITIAL and len(header.destination_cid) >= ID_BYTES else None


def without_spent_initial(data: bytes) -> bytes:
    """Returns a datagram without its leading Initial packet, if a Handshake packet follows that.

    Such an Initial only acknowledges ours, and the Handshake packet ends all use for those (RFC 9001 §4.9.1).
    """
    header = initial_header(data)
    rest = data[header.packet_length :] if header else b""
    return rest if rest and rest[0] & (_LONG_HEADER | _TYPE_BITS) == _LONG_HEADER | _HANDSHAKE else data
