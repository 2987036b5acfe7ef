"""DNS over QUIC (RFC 9250). The errors that end a connection are those of §4.3.3."""

import struct

from aioquic.quic.events import QuicEvent

from boundary.items import Client
from transports import doq
from transports.doq import DoqError
from transports.framing import HEADER_SIZE, frame, is_query
from transports.server.quic.application import ErrorCodes, ProtocolViolation, QuicApplication

_ONE_QUESTION_ALONE = b"\0\1\0\0\0\0"
_OPT_START = b"\0\0\x29"
_OPT_HEAD_BYTES = 11
_OPTION_HEAD = struct.Struct("!HH")
_TCP_KEEPALIVE = 11
_ONE_QUERY = "a stream carries one query"


class DoqApplication(QuicApplication):
    ALPN = doq.ALPN
    CODES = ErrorCodes(
        no_error=DoqError.NO_ERROR,
        internal_error=DoqError.INTERNAL_ERROR,
        excessive_load=DoqError.EXCESSIVE_LOAD,
        cancelled=DoqError.REQUEST_CANCELLED,
        rejected=DoqError.EXCESSIVE_LOAD,
    )

    def check_start(self, data: bytearray) -> None:
        if len(data) > 2 + int.from_bytes(data[:2]):
            raise ProtocolViolation(DoqError.PROTOCOL_ERROR, _ONE_QUERY)

    def query(self, data: bytes) -> tuple[bytes, Client]:
        wire, length = data[2:], int.from_bytes(data[:2])
        # kdig 3.2 sends a lost query again with zero for its length. The end of the stream tells the true one.
        if length and len(wire) > length:
            raise ProtocolViolation(DoqError.PROTOCOL_ERROR, _ONE_QUERY)
        if len(wire) < length or not is_query(wire):
            raise ProtocolViolation(DoqError.PROTOCOL_ERROR, "the stream ended without a whole query")
        if not wire.startswith(doq.MESSAGE_ID):
            raise ProtocolViolation(DoqError.PROTOCOL_ERROR, "the message ID must be 0")
        if _asks_for_keepalive(wire):
            raise ProtocolViolation(DoqError.PROTOCOL_ERROR, "edns-tcp-keepalive is not allowed")
        return wire, self._client

    def response(self, wire: bytes, lifetime: int) -> bytes:
        return frame(wire)

    def handle_unidirectional(self, event: QuicEvent) -> None:
        raise ProtocolViolation(DoqError.PROTOCOL_ERROR, "unidirectional streams are not allowed")


def _asks_for_keepalive(wire: bytes) -> bool:
    """Tells whether a query has the edns-tcp-keepalive option, which DoQ forbids (RFC 9250 §5.5.2).

    It looks only where the OPT record follows a lone question. The resolver judges messages of other shapes.
    """
    if wire[4:10] != _ONE_QUESTION_ALONE:
        return False
    at, size = HEADER_SIZE, len(wire)
    while at < size and wire[at]:
        at += 1 + wire[at]
    at += 5  # the root label, the type and the class
    if not wire.startswith(_OPT_START, at):
        return False
    at += _OPT_HEAD_BYTES
    end = min(size, at + int.from_bytes(wire[at - 2 : at]))
    while at + _OPTION_HEAD.size <= end:
        code, length = _OPTION_HEAD.unpack_from(wire, at)
        if code == _TCP_KEEPALIVE:
            return True
        at += _OPTION_HEAD.size + length
    return False
