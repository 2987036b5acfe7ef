"""The packets that a listener reads and writes without a connection."""

from aioquic.buffer import Buffer
from aioquic.quic.configuration import SMALLEST_MAX_DATAGRAM_SIZE
from aioquic.quic.crypto import INITIAL_CIPHER_SUITE, INITIAL_SALT_VERSION_1, CryptoContext, CryptoError, CryptoPair
from aioquic.quic.packet import (
    QuicErrorCode,
    QuicFrameType,
    QuicHeader,
    QuicPacketType,
    QuicProtocolVersion,
    encode_quic_version_negotiation,
    pull_quic_header,
)
from aioquic.quic.packet_builder import QuicPacketBuilder
from aioquic.tls import cipher_suite_hash, hkdf_expand_label, hkdf_extract

VERSION = QuicProtocolVersion.VERSION_1
ID_BYTES = 8
"""The length of our connection IDs. A client's first choice is at least as long (RFC 9000 §7.2)."""

_LONG_HEADER = 0x80
_TYPE_BITS = 0x30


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


class Initial:
    """A client's first packet. The constructor reads only the header, and raises ValueError if it is not one's."""

    def __init__(self, data: bytes) -> None:
        buffer = Buffer(data=data)
        self.data = data
        self.header: QuicHeader = pull_quic_header(buffer, ID_BYTES)
        if self.header.packet_type is not QuicPacketType.INITIAL or len(self.header.destination_cid) < ID_BYTES:
            raise ValueError("not a client's Initial packet")
        self._payload_at = buffer.tell()

    def decrypts(self) -> bool:
        """Tells whether the packet is whole and well formed. Deriving its keys costs several times a Retry."""
        # Only the client's keys are needed (RFC 9001 §5.2), which is half the work of `setup_initial`.
        keys, sha256 = CryptoContext(), cipher_suite_hash(INITIAL_CIPHER_SUITE)
        initial_secret = hkdf_extract(sha256, INITIAL_SALT_VERSION_1, self.header.destination_cid)
        secret = hkdf_expand_label(sha256, initial_secret, b"client in", b"", sha256.digest_size)
        keys.setup(cipher_suite=INITIAL_CIPHER_SUITE, secret=secret, version=VERSION)
        try:
            keys.decrypt_packet(self.data[: self.header.packet_length], self._payload_at, 0)
        except CryptoError:
            return False
        return True

    def refusal(self) -> bytes:
        """Returns a datagram that refuses the connection (RFC 9000 §5.2.2)."""
        keys = CryptoPair()
        keys.setup_initial(self.header.destination_cid, is_client=False, version=VERSION)
        builder = QuicPacketBuilder(
            host_cid=self.header.destination_cid,
            peer_cid=self.header.source_cid,
            is_client=False,
            max_datagram_size=SMALLEST_MAX_DATAGRAM_SIZE,
            version=VERSION,
        )
        builder.start_packet(QuicPacketType.INITIAL, keys)
        frame = builder.start_frame(QuicFrameType.TRANSPORT_CLOSE, capacity=4)
        for field in (QuicErrorCode.CONNECTION_REFUSED, QuicFrameType.PADDING, 0):  # the last is the reason's length
            frame.push_uint_var(field)
        datagrams, _ = builder.flush()
        return datagrams[0]
