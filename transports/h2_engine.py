"""h2, with our changes to its behaviour. They use its private parts, and all such use is in this file."""

import struct
from collections import deque
from collections.abc import Iterator

import h2.exceptions
from h2.config import H2Configuration
from h2.connection import AllowedStreamIDs, ConnectionInputs, H2Connection
from h2.errors import ErrorCodes
from h2.events import ConnectionTerminated, Event
from h2.settings import SettingCodes, Settings
from h2.stream import StreamClosedBy, StreamInputs, StreamState
from hyperframe.frame import Frame, GoAwayFrame, HeadersFrame, WindowUpdateFrame

from transports.h2_headers import Decoder, HeadersTooLarge
from transports.http_fields import Headers

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
LAST_STREAM = 2**31 - 1

_FRAME = struct.Struct("!IBI")
"""The length and the type share the first four bytes."""
_DATA, _HEADERS, _PRIORITY, _RST_STREAM, _SETTINGS, _CONTINUATION = 0, 1, 2, 3, 4, 9
_END_STREAM, _ACK, _END_HEADERS, _HAS_PRIORITY = 1, 1, 4, 0x20
_PRIORITY_BYTES = 5
_MOST_HEAD_FRAMES = 60
"""Each frame of a header block takes at least its share of the limit, so a flood of empty ones runs into it too."""


class Engine(H2Connection):
    """For either side. A GOAWAY, sent or received, leaves the open streams usable."""

    MAX_CLOSED_STREAMS = 512  # h2's own figure costs a long connection 8 MB

    def __init__(self, client_side: bool = True, header_bytes: int = 2**16) -> None:
        # Header validation is slow, and ends the connection for one stream's fault. Callers check what they use.
        super().__init__(
            H2Configuration(
                client_side=client_side,
                validate_inbound_headers=False,
                validate_outbound_headers=False,
                normalize_inbound_headers=False,
                normalize_outbound_headers=False,
            )
        )
        self._hpack = Decoder(header_bytes)
        self.decoder = self._hpack  # type: ignore[assignment]
        self._greeted = False
        self._header_bytes = header_bytes
        self._unread = b""
        self._block_bytes = 0

    @property
    def partial_bytes(self) -> int:
        """Of a frame, or a header block, that is not yet whole."""
        return len(self._unread) + self._block_bytes

    def events(self, data: bytes) -> Iterator[Event]:
        """Like `receive_data`, but a ProtocolError comes only after the events of the frames before it."""
        for kind, flags, stream_id, payload in self._frames(data):
            yield from self._feed(kind, flags, stream_id, payload)

    def send_goaway(self, last_stream: int, error: int = ErrorCodes.NO_ERROR) -> None:
        self._data_to_send += GoAwayFrame(0, last_stream, error).serialize()

    def _frames(self, data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
        """The type, flags, stream and payload of each."""
        data = self._unread + data
        at, size = 0, len(data)
        while (start := at + 9) <= size:
            length_and_kind, flags, stream_id = _FRAME.unpack_from(data, at)
            length = length_and_kind >> 8
            if length > self.max_inbound_frame_size:  # h2 would wait for all 16 MiB of it
                raise h2.exceptions.FrameTooLargeError
            if start + length > size:
                break
            at = start + length
            yield length_and_kind & 0xFF, flags, stream_id & LAST_STREAM, data[start:at]
        self._unread = data[at:]

    def _feed(self, kind: int, flags: int, stream_id: int, payload: bytes) -> list[Event]:
        self._check(kind, flags, stream_id, payload)
        if kind > _CONTINUATION and not self._block_bytes:
            return []  # RFC 9113 §5.5: we use no extension. h2 raises KeyError for an ORIGIN frame.
        frame = _FRAME.pack(len(payload) << 8 | kind, flags, stream_id) + payload
        if kind in (_HEADERS, _CONTINUATION):
            self._block_bytes += max(len(frame), self._header_bytes // _MOST_HEAD_FRAMES)
            if self._block_bytes > self._header_bytes:
                raise HeadersTooLarge
            if flags & _END_HEADERS:
                self._block_bytes = 0
        return self.receive_data(frame)

    def _check(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        """For the rules of RFC 9113 that h2 lets pass, or reports with another code."""
        if not self._greeted and (kind != _SETTINGS or flags & _ACK):
            raise h2.exceptions.ProtocolError("the first frame is not SETTINGS")  # §3.4
        self._greeted = True
        if kind == _SETTINGS and flags & _ACK and payload:
            raise h2.exceptions.FrameDataMissingError("an acknowledgement has settings")  # §6.5
        if kind == _SETTINGS and any(
            payload[at : at + 2] == b"\0\4" and payload[at + 2] >= 0x80 for at in range(0, len(payload) - 5, 6)
        ):
            raise h2.exceptions.FlowControlError("the initial window is too large")  # §6.5.2
        if kind == _CONTINUATION and not self._block_bytes:
            raise h2.exceptions.ProtocolError("there is no header block to continue")  # §6.10
        ours = stream_id % 2 == self.config.client_side
        highest = self.highest_outbound_stream_id if ours else self.highest_inbound_stream_id
        if kind == _RST_STREAM and stream_id > highest:
            raise h2.exceptions.ProtocolError("an idle stream is reset")  # §6.4

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[Event]]:
        event = ConnectionTerminated()
        event.error_code = frame.error_code
        event.last_stream_id = frame.last_stream_id
        return [], [event]

    def _terminate_connection(self, error_code: ErrorCodes) -> None:
        """The caller sends the GOAWAY, which a server does after the answers that are owed."""


Opened = tuple[int, Headers | bytes, bool]
"""A new stream: its ID, its request's headers, and whether the request ends with them.

Bytes in place of headers are the `:path` of a request that is otherwise like the one before it.
"""
Body = tuple[int, bytes, None]
"""A stream's ID, and the whole body of its request."""


class ServerEngine(Engine):
    """h2 keeps the connection's state and windows, but learns of a stream only when something unusual happens to it.

    Until then a stream is *plain*: its request is a head and at most one DATA frame, and its response fits the
    windows. Whether a new stream is one too many is left to the caller, who can refuse that stream alone.
    """

    def __init__(self, streams: int, header_bytes: int) -> None:
        super().__init__(False, header_bytes)
        self.local_settings = Settings(
            client=False,
            initial_values={
                SettingCodes.MAX_CONCURRENT_STREAMS: streams,
                SettingCodes.MAX_HEADER_LIST_SIZE: header_bytes,
            },
        )
        self._opened: list[Opened] = []
        self._plain: dict[int, bool] = {}
        """Whether each one's request has ended."""
        self._plain_closed: deque[int] = deque(maxlen=self.MAX_CLOSED_STREAMS)
        self._plain_bytes = 0
        """The longest body that a new stream's window and one frame allow."""
        # RFC 7541 §4.2: the first block says that we keep no table, which fits whatever size the client allows.
        self._block_prefix = b"\x20"
        self.initiate_connection()
        self.receive_data(PREFACE)

    def requests(self, data: bytes) -> Iterator[Opened | Body | list[Event]]:
        """One item for each frame. `data` is what follows the preface."""
        for kind, flags, stream_id, payload in self._frames(data):
            if kind == _HEADERS and stream_id > self.highest_inbound_stream_id > 0 and not self._block_bytes:
                layout = flags & ~_END_STREAM
                if layout == _END_HEADERS:
                    yield self._open(stream_id, payload, flags != layout)
                    continue
                if layout == _END_HEADERS | _HAS_PRIORITY and len(payload) >= _PRIORITY_BYTES:
                    yield self._open(stream_id, payload[_PRIORITY_BYTES:], flags != layout)
                    continue
            if kind == _DATA and flags == _END_STREAM and self._plain.get(stream_id) is False and not self._block_bytes:
                yield self._take_body(stream_id, payload)
                continue
            if kind != _PRIORITY:
                self._hand_over(stream_id)
            events = self._feed(kind, flags, stream_id, payload)
            if kind == _SETTINGS:
                self._plain_bytes = min(self.remote_settings.initial_window_size, self.max_outbound_frame_size)
            yield self._opened.pop() if self._opened else events

    @property
    def open_streams(self) -> int:
        return len(self._plain) + len(self.streams)

    def respond(self, stream_id: int, block: bytes, body: bytes) -> bytes | None:
        """Returns what the windows leave of the body, or None if the stream is closed. See `begin_response`."""
        size = len(body)
        if self._plain.get(stream_id) and size <= self._plain_bytes and size <= self.outbound_flow_control_window:
            del self._plain[stream_id]
            self._plain_closed.append(stream_id)
            self.outbound_flow_control_window -= size
            if self._block_prefix:
                block, self._block_prefix = self._block_prefix + block, b""
            output = self._data_to_send
            output += _FRAME.pack(len(block) << 8 | _HEADERS, _END_HEADERS, stream_id)
            output += block
            output += _FRAME.pack(size << 8 | _DATA, _END_STREAM, stream_id)
            output += body
            return b""
        if stream_id not in self._plain and stream_id not in self.streams:
            return None
        self.begin_response(stream_id, block, False)
        return self.continue_response(stream_id, body)

    def begin_response(self, stream_id: int, block: bytes, ended: bool) -> None:
        """`block` is HPACK that uses no dynamic table."""
        self._hand_over(stream_id)
        self.streams[stream_id].state_machine.process_input(StreamInputs.SEND_HEADERS)
        block, self._block_prefix = self._block_prefix + block, b""
        self._data_to_send += _FRAME.pack(len(block) << 8 | _HEADERS, _END_HEADERS | ended, stream_id) + block
        if ended:
            self._end_response(stream_id)

    def continue_response(self, stream_id: int, body: bytes) -> bytes:
        """Sends what the windows allow, and returns the rest. With nothing left, the response is complete."""
        stream = self.streams[stream_id]
        while body:
            size = min(
                len(body),
                stream.outbound_flow_control_window,
                self.outbound_flow_control_window,
                self.max_outbound_frame_size,
            )
            if size <= 0:
                return body
            stream.outbound_flow_control_window -= size
            self.outbound_flow_control_window -= size
            self._data_to_send += _FRAME.pack(size << 8 | _DATA, size == len(body), stream_id) + body[:size]
            body = body[size:]
        self._end_response(stream_id)
        return b""

    @property
    def output_bytes(self) -> int:
        return len(self._data_to_send)

    def refuse(self, stream_id: int, error: ErrorCodes) -> None:
        self._hand_over(stream_id)
        self.reset_stream(stream_id, error)
        self.forget_if_closed(stream_id)

    def forget_if_closed(self, stream_id: int) -> None:
        """h2 would find closed streams by a scan of all streams, for each new one."""
        stream = self.streams.get(stream_id)
        if stream and stream.state_machine.state is StreamState.CLOSED:
            del self.streams[stream_id]
            self._closed_streams[stream_id] = stream.state_machine.stream_closed_by

    def _open(self, stream_id: int, block: bytes, ended: bool) -> Opened:
        if not stream_id & 1:
            raise h2.exceptions.ProtocolError("a client's streams are odd")
        head = self._hpack.other_path(block) or self._hpack.decode_request(block)
        self.highest_inbound_stream_id = stream_id
        self._plain[stream_id] = ended
        return stream_id, head, ended

    def _take_body(self, stream_id: int, body: bytes) -> Body:
        """One frame always fits a new stream's window."""
        window = self._inbound_flow_control_window_manager
        window.window_consumed(len(body))
        if increment := window.process_bytes(len(body)):
            self._data_to_send += WindowUpdateFrame(0, increment).serialize()
        self._plain[stream_id] = True
        return stream_id, body, None

    def _hand_over(self, stream_id: int) -> None:
        """Tells h2 of a plain stream. No window of it has been used, so it starts with the settings of today."""
        if (ended := self._plain.pop(stream_id, None)) is None:
            return
        highest, self.highest_inbound_stream_id = self.highest_inbound_stream_id, 0
        machine = self._begin_new_stream(stream_id, AllowedStreamIDs.ODD).state_machine
        self.highest_inbound_stream_id = highest
        machine.process_input(StreamInputs.RECV_HEADERS)
        if ended:
            machine.process_input(StreamInputs.RECV_END_STREAM)

    def _stream_closed_by(self, stream_id: int) -> StreamClosedBy | None:
        if stream_id in self._plain_closed:
            return StreamClosedBy.SEND_END_STREAM
        return super()._stream_closed_by(stream_id)

    def _end_response(self, stream_id: int) -> None:
        self.streams[stream_id].state_machine.process_input(StreamInputs.SEND_END_STREAM)
        self.forget_if_closed(stream_id)

    def _receive_headers_frame(self, frame: HeadersFrame) -> tuple[list[Frame], list[Event]]:
        """For the first head, one that has padding or continuations, and trailers."""
        if frame.stream_id <= self.highest_inbound_stream_id:
            return super()._receive_headers_frame(frame)
        self.state_machine.process_input(ConnectionInputs.RECV_HEADERS)
        self._opened.append(self._open(frame.stream_id, frame.data, "END_STREAM" in frame.flags))
        return [], []
