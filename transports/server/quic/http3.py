"""DoH over HTTP/3 (RFC 9114). A faulty request gets a status, and costs the other streams nothing."""

from functools import lru_cache
from http import HTTPStatus

import pylsqpack
from aioquic.buffer import Buffer, BufferReadError, encode_uint_var
from aioquic.h3.connection import RESERVED_FRAME_TYPES, ErrorCode, FrameType, encode_frame
from aioquic.quic.events import QuicEvent

from boundary.items import Client
from boundary.session import Session
from boundary.states import Ending
from transports.endpoint import Endpoint
from transports.framing import LARGEST_MESSAGE
from transports.http_fields import Headers, Malformed, check_request
from transports.quic_engine import ControlStreams, QuicServerEngine
from transports.server.doh import BadLength, DohRequest, HttpRefusal, answer_headers, refusal_headers
from transports.server.frontend import Frontend
from transports.server.quic.application import ErrorCodes, ProtocolViolation, QuicApplication, RequestRejected

LAST_STREAM = 2**62 - 4
FRAMING_BYTES = 4096
"""The bytes that a request may have beside its headers and its body: frame headers, trailers and unknown frames."""
MOST_FRAMES = 1024
"""How many frames one request may have."""

_NOT_IN_REQUESTS = frozenset(
    {FrameType.CANCEL_PUSH, FrameType.SETTINGS, FrameType.PUSH_PROMISE, FrameType.GOAWAY, FrameType.MAX_PUSH_ID}
).union(RESERVED_FRAME_TYPES)


class Http3Application(QuicApplication):
    ALPN = "h3"
    CODES = ErrorCodes(
        no_error=ErrorCode.H3_NO_ERROR,
        internal_error=ErrorCode.H3_INTERNAL_ERROR,
        excessive_load=ErrorCode.H3_EXCESSIVE_LOAD,
        cancelled=ErrorCode.H3_REQUEST_CANCELLED,
        rejected=ErrorCode.H3_REQUEST_REJECTED,
    )

    def __init__(
        self, engine: QuicServerEngine, session: Session, client: Client, endpoint: Endpoint, frontend: Frontend
    ) -> None:
        super().__init__(engine, session, client, endpoint, frontend)
        self._header_bytes = frontend.limits.http_header_bytes
        self._control = ControlStreams(engine, self._header_bytes, _raise_violation)

    def check_start(self, data: bytearray) -> None:
        start = Buffer(data=bytes(data[:16]))
        try:
            if start.pull_uint_var() == FrameType.HEADERS and start.pull_uint_var() > self._header_bytes:
                raise self._rejection(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
        except BufferReadError:
            return
        if len(data) > self._header_bytes + LARGEST_MESSAGE + FRAMING_BYTES:
            raise self._rejection(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)

    def query(self, data: bytes) -> tuple[bytes, Client]:
        try:
            head, body = _split(data)
            if len(head) > self._header_bytes:
                raise HttpRefusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
            request = DohRequest(_decode(head, self._header_bytes), self._client, self._endpoint, self._frontend)
            request.add(body)
            return request.message(), request.client
        except (Malformed, BadLength):  # §4.1.2
            raise self._rejection(HTTPStatus.BAD_REQUEST, ErrorCode.H3_MESSAGE_ERROR) from None
        except HttpRefusal as refusal:
            raise self._rejection(refusal.status) from None

    def response(self, wire: bytes, lifetime: int) -> bytes:
        return _before_answer(len(wire), lifetime) + wire

    def handle_unidirectional(self, event: QuicEvent) -> None:
        self._control.receive(event)
        if self._control.received_goaway:
            self._session.stop(Ending.GOAWAY)

    def go_away(self, first_refused: int | None = None) -> None:
        """Sends a GOAWAY frame (RFC 9114 §5.2)."""
        stream_id = LAST_STREAM if first_refused is None else first_refused
        self._control.send(encode_frame(FrameType.GOAWAY, encode_uint_var(stream_id)))

    def _rejection(self, status: HTTPStatus, error: int | None = None) -> RequestRejected:
        if status is HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
            self._session.gate.ledger.limits["http_header_bytes"] += 1
        return RequestRejected(_head(status, refusal_headers(status)), error)


def _raise_violation(code: int, reason: str) -> None:
    raise ProtocolViolation(code, reason) from None


def _split(data: bytes) -> tuple[bytes, bytes]:
    """Returns a request's encoded headers and its body (§4.1). Trailers and unknown frames mean nothing to us."""
    buffer = Buffer(data=data)
    sections: list[bytes] = []
    body = b""
    for _ in range(MOST_FRAMES):
        if buffer.eof():
            if not sections:
                raise Malformed
            return sections[0], body
        try:
            kind = buffer.pull_uint_var()
            payload = buffer.pull_bytes(buffer.pull_uint_var())
        except BufferReadError:
            raise ProtocolViolation(ErrorCode.H3_FRAME_ERROR, "the stream ended inside a frame") from None
        if kind == FrameType.HEADERS and len(sections) < 2:
            sections.append(payload)
        elif kind == FrameType.DATA and len(sections) == 1:
            body += payload
        elif kind in (FrameType.HEADERS, FrameType.DATA) or kind in _NOT_IN_REQUESTS:
            raise ProtocolViolation(ErrorCode.H3_FRAME_UNEXPECTED, "a frame is out of place in a request")
    raise HttpRefusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)


@lru_cache(maxsize=256)
def _decode(head: bytes, limit: int) -> Headers:
    """Decodes a request's headers, or raises Malformed.

    With no dynamic table, the same bytes mean the same on every connection.
    """
    try:
        _, headers = pylsqpack.Decoder(0, 0, max_field_section_size=limit).feed_header(0, head)
    except pylsqpack.FieldSectionTooLarge:
        raise HttpRefusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE) from None
    except (pylsqpack.DecompressionFailed, pylsqpack.StreamBlocked):
        raise ProtocolViolation(ErrorCode.QPACK_DECOMPRESSION_FAILED, "a request's head cannot be decoded") from None
    fields = check_request(headers)
    if not (fields.get(b":authority") or fields.get(b"host")):  # §4.3.1
        raise Malformed
    return headers


@lru_cache(maxsize=4096)
def _before_answer(length: int, lifetime: int) -> bytes:
    head = _head(HTTPStatus.OK, answer_headers(length, lifetime))
    return head + encode_uint_var(FrameType.DATA) + encode_uint_var(length)


def _head(status: HTTPStatus, headers: Headers) -> bytes:
    _, block = _ENCODER.encode(0, [(b":status", b"%d" % status), *headers])
    return encode_frame(FrameType.HEADERS, block)


_ENCODER = pylsqpack.Encoder()
"""This QPACK encoder is never given a dynamic table, so it serves all connections."""
