"""The HTTP/2 engine for a client that sends only GET, at less than the server's cost for each."""

import struct
from collections.abc import Iterator
from typing import Any

from h2 import events
from h2.exceptions import ProtocolError
from jh2 import _hazmat

from transports.h2_engine import Engine
from transports.http_fields import Headers

WINDOW = 2**24
"""The flow-control window. It holds every answer in flight, since after a half-close we cannot widen it."""

_FRAME = struct.Struct("!IBI")
_DATA, _HEADERS, _RST_STREAM, _PUSH_PROMISE, _WINDOW_UPDATE, _CONTINUATION = 0, 1, 3, 5, 8, 9
_END_STREAM, _END_HEADERS, _PADDED, _HAS_PRIORITY = 1, 4, 8, 0x20


class GetEngine(Engine):
    """Leaves the connection's state to h2, and keeps none for streams: a GET is one frame, and any answer fits."""

    def __init__(self) -> None:
        super().__init__()
        self._encoder = _hazmat.Encoder()
        self.encoder = self._encoder  # type: ignore[assignment]
        self._block, self._block_ends_stream = b"", False
        self._consumed = 0

    def initiate_connection(self) -> None:
        super().initiate_connection()
        self._send(_WINDOW_UPDATE, 0, 0, WINDOW.to_bytes(4))

    def get(self, headers: Headers) -> int:
        """Queues a GET request, and returns the ID of its stream."""
        self.highest_outbound_stream_id = stream_id = self.get_next_available_stream_id()
        block = self._encoder.encode([(name, value, False) for name, value in headers], True)
        self._send(_HEADERS, _END_HEADERS | _END_STREAM, stream_id, block)
        return stream_id

    def reset_stream(self, stream_id: int, error_code: int = 0) -> None:
        self._send(_RST_STREAM, 0, stream_id, error_code.to_bytes(4))

    def acknowledge_received_data(self, acknowledged_size: int, stream_id: int) -> None:
        self._consumed += acknowledged_size
        if self._consumed > WINDOW // 2:
            self._send(_WINDOW_UPDATE, 0, 0, self._consumed.to_bytes(4))
            self._consumed = 0

    def events(self, data: bytes) -> Iterator[events.Event]:
        for kind, flags, stream_id, payload in self._frames(data):
            if not stream_id or not self._greeted or kind == _PUSH_PROMISE:
                yield from self._feed(kind, flags, stream_id, payload)
            elif kind == _DATA:
                body = _unpadded(flags, payload)
                yield events.DataReceived(stream_id=stream_id, data=body, flow_controlled_length=len(payload))
                if flags & _END_STREAM:
                    yield events.StreamEnded(stream_id=stream_id)
            elif kind in (_HEADERS, _CONTINUATION):
                yield from self._head(kind, flags, stream_id, payload)
            elif kind == _RST_STREAM:
                yield events.StreamReset(stream_id=stream_id, error_code=int.from_bytes(payload))

    def _head(self, kind: int, flags: int, stream_id: int, payload: bytes) -> Iterator[Any]:
        if kind == _HEADERS:
            self._block = _unpadded(flags, payload)[5 if flags & _HAS_PRIORITY else 0 :]
            self._block_ends_stream = bool(flags & _END_STREAM)
        elif len(self._block) > self._header_bytes:
            raise ProtocolError("the header block is too long")
        else:
            self._block += payload
        if flags & _END_HEADERS:
            headers: Any = self._hpack.decode(self._block)
            if not self._block_ends_stream or (headers and headers[0][0] == b":status"):  # or else they are trailers
                yield events.ResponseReceived(stream_id=stream_id, headers=headers)
            if self._block_ends_stream:
                yield events.StreamEnded(stream_id=stream_id)

    def _send(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        self._data_to_send += _FRAME.pack(len(payload) << 8 | kind, flags, stream_id) + payload


def _unpadded(flags: int, payload: bytes) -> bytes:
    return payload[1 : len(payload) - payload[0]] if flags & _PADDED and payload else payload
