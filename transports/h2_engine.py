"""h2, with our changes to its behaviour. They use its private parts, and all such use is in this file."""

import struct
from collections import deque
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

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
_DATA, _HEADERS, _PRIORITY, _RST_STREAM, _SETTINGS, _GOAWAY, _WINDOW_UPDATE, _CONTINUATION = 0, 1, 2, 3, 4, 7, 8, 9
_END_STREAM, _ACK, _END_HEADERS, _HAS_PRIORITY = 1, 1, 4, 0x20
_PRIORITY_BYTES = 5
_MOST_HEAD_FRAMES = 60
"""Each frame of a header block takes at least its share of the limit, so a flood of empty ones runs into it too."""
_FRAME_BYTES = 16384
"""The largest frame that we accept, which is the protocol's default."""
_USUAL_FRAMES, _USUAL_FRAME_BYTES = 5, 60
"""A client's settings, window, acknowledgement and GOAWAY fit within these bounds."""
_UNREPORTED_BYTES = 16384
"""h2 grants new credit only when half the connection's window is used, so it need not hear of this much."""

RawFrame = tuple[int, int, int, bytes]
"""A frame's type, flags, stream and payload."""


class Engine(H2Connection):
    """An h2 connection, for a client or a server, in which a GOAWAY leaves the open streams usable."""

    MAX_CLOSED_STREAMS = 512  # h2's own figure costs a long connection 8 MB

    def __init__(self, client_side: bool = True, header_bytes: int = 2**16, decoder: Decoder | None = None) -> None:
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
        self._hpack = decoder or Decoder(header_bytes)
        self.decoder = self._hpack  # type: ignore[assignment]
        self._greeted = False
        self._header_bytes = header_bytes
        self._unread = b""
        self._block_bytes = 0

    def events(self, data: bytes) -> Iterator[Event]:
        """Like `receive_data`, but a ProtocolError comes only after the events of the frames before it."""
        for kind, flags, stream_id, payload in self._frames(data):
            yield from self._feed(kind, flags, stream_id, payload)

    def send_goaway(self, last_stream: int, error: int = ErrorCodes.NO_ERROR) -> None:
        self._data_to_send += _goaway(last_stream, error)

    def _frames(self, data: bytes) -> Iterator[RawFrame]:
        frames, self._unread = _split(self._unread + data)
        yield from frames
        _check_length(self._unread)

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


class _ServerConnection(Engine):
    """The h2 connection behind a `ServerEngine`, which opens the streams itself."""

    def __init__(self, streams: int, header_bytes: int, decoder: Decoder | None = None) -> None:
        super().__init__(False, header_bytes, decoder)
        self.local_settings = Settings(
            client=False,
            initial_values={
                SettingCodes.MAX_CONCURRENT_STREAMS: streams,
                SettingCodes.MAX_HEADER_LIST_SIZE: header_bytes,
            },
        )
        self.new_stream: HeadersFrame | None = None
        """The whole header block of a new stream, until the `ServerEngine` takes it."""
        self.plain_closed: deque[int] = deque()
        self.initiate_connection()
        self.receive_data(PREFACE)

    @property
    def plain_bytes(self) -> int:
        """The longest body that a new stream's window and one frame allow."""
        return min(self.remote_settings.initial_window_size, self.max_outbound_frame_size)

    def _stream_closed_by(self, stream_id: int) -> StreamClosedBy | None:
        if stream_id in self.plain_closed:
            return StreamClosedBy.SEND_END_STREAM
        return super()._stream_closed_by(stream_id)

    def _receive_headers_frame(self, frame: HeadersFrame) -> tuple[list[Frame], list[Event]]:
        if frame.stream_id <= self.highest_inbound_stream_id:  # trailers
            return super()._receive_headers_frame(frame)
        self.state_machine.process_input(ConnectionInputs.RECV_HEADERS)
        self.new_stream = frame
        return [], []


class _Reaction(NamedTuple):
    """What h2 makes of the last of a connection's control frames."""

    output: bytes
    events: list[Event]
    credit: int
    """By how much the frame widens the connection's window."""
    plain_bytes: int


@lru_cache(maxsize=256)
def _reaction(streams: int, header_bytes: int, frames: tuple[RawFrame, ...]) -> _Reaction | None:
    """Gives the frames to a new h2 connection, and returns its reaction to the last. Returns None if it objects."""
    connection, events, window = _ServerConnection(streams, header_bytes), [], 0
    try:
        for frame in frames:
            connection.data_to_send()
            window = connection.outbound_flow_control_window
            events = connection._feed(*frame)
    except h2.exceptions.ProtocolError:
        return None
    credit = connection.outbound_flow_control_window - window
    return _Reaction(connection.data_to_send(), events, credit, connection.plain_bytes)


Opened = tuple[int, Headers | bytes, bool]
"""A new stream: its ID, its request's headers, and whether the request ends with them.

Bytes in place of headers are the `:path` of a request that is otherwise like the one before it.
"""
Body = tuple[int, bytes, None]
"""A stream's ID, and the whole body of its request."""


class ServerEngine:
    """The server's side of an HTTP/2 connection. It spares h2 the work that is the same for nearly every client.

    h2 learns of a stream only when something unusual happens to it. Until then a stream is *plain*: its request is a
    header block and at most one DATA frame, and its response fits the windows.

    Likewise, a client program sends the same few control frames on each of its connections. h2 judges each such
    sequence once, and we remember its reaction. A connection gets its own h2 object, with those frames replayed, at
    the first frame of any other kind.

    Whether a new stream is one too many is left to the caller, who can refuse that stream alone.
    """

    def __init__(self, streams: int, header_bytes: int) -> None:
        self.decoder = Decoder(header_bytes)
        self.highest_stream = 0
        self._limits = streams, header_bytes
        self._h2: _ServerConnection | None = None
        self._control_frames: tuple[RawFrame, ...] = ()
        self._unreported = 0
        """Bytes of request bodies that arrived before there was an h2 object."""
        self._unread = b""
        self._plain: dict[int, bool] = {}
        """For each plain stream, whether its request has ended."""
        self._plain_closed: deque[int] = deque(maxlen=Engine.MAX_CLOSED_STREAMS)
        # RFC 7541 §4.2: the first block says that we keep no table, which fits whatever size the client allows.
        self._block_prefix = b"\x20"
        greeting = _reaction(streams, header_bytes, ())
        assert greeting
        self._output, self._window, self._plain_bytes = bytearray(greeting[0]), greeting[2], greeting[3]

    @property
    def partial_bytes(self) -> int:
        """The bytes of a frame, or of a header block, that is not yet whole."""
        return len(self._unread) + (self._h2._block_bytes if self._h2 is not None else 0)

    @property
    def open_streams(self) -> int:
        return len(self._plain) + (len(self._h2.streams) if self._h2 is not None else 0)

    @property
    def output_bytes(self) -> int:
        return len(self._output)

    def data_to_send(self) -> bytes:
        data = bytes(self._output)
        self._output.clear()
        return data

    def requests(self, data: bytes) -> Iterator[Opened | Body | list[Event]]:
        """Yields one item for each frame. `data` is what follows the preface."""
        frames, self._unread = _split(self._unread + data)
        for frame in frames:
            yield self._take_frame(frame)
        _check_length(self._unread)

    def respond(self, stream_id: int, block: bytes, body: bytes) -> bytes | None:
        """Sends a response. Returns what the windows leave of the body, or None if the stream is closed."""
        size = len(body)
        if self._plain.get(stream_id) and size <= self._plain_bytes and size <= self._window:
            del self._plain[stream_id]
            self._plain_closed.append(stream_id)
            self._window -= size
            self._send_block(stream_id, block, False)
            self._send(_DATA, _END_STREAM, stream_id, body)
            return b""
        if stream_id not in self._plain and (self._h2 is None or stream_id not in self._h2.streams):
            return None
        self.begin_response(stream_id, block, False)
        return self.continue_response(stream_id, body)

    def begin_response(self, stream_id: int, block: bytes, ended: bool) -> None:
        """Sends a response's headers. `block` is HPACK that uses no dynamic table."""
        self._hand_over(stream_id).streams[stream_id].state_machine.process_input(StreamInputs.SEND_HEADERS)
        self._send_block(stream_id, block, ended)
        if ended:
            self._end_response(stream_id)

    def continue_response(self, stream_id: int, body: bytes) -> bytes:
        """Sends what the windows allow, and returns the rest. With nothing left, the response is complete."""
        connection = self._connection()
        stream = connection.streams[stream_id]
        while body:
            size = min(len(body), stream.outbound_flow_control_window, self._window, connection.max_outbound_frame_size)
            if size <= 0:
                return body
            stream.outbound_flow_control_window -= size
            self._window -= size
            self._send(_DATA, size == len(body), stream_id, body[:size])
            body = body[size:]
        self._end_response(stream_id)
        return b""

    def send_goaway(self, last_stream: int, error: int = ErrorCodes.NO_ERROR) -> None:
        self._output.extend(_goaway(last_stream, error))

    def ping(self, data: bytes) -> None:
        self._connection().ping(data)

    def acknowledge_received_data(self, size: int, stream_id: int) -> None:
        self._connection().acknowledge_received_data(size, stream_id)

    def refuse(self, stream_id: int, error: ErrorCodes) -> None:
        self._hand_over(stream_id).reset_stream(stream_id, error)
        self.forget_if_closed(stream_id)

    def forget_if_closed(self, stream_id: int) -> None:
        """Drops a closed stream at once. h2 would find closed streams by a scan of all streams, for each new one."""
        connection = self._connection()
        stream = connection.streams.get(stream_id)
        if stream and stream.state_machine.state is StreamState.CLOSED:
            del connection.streams[stream_id]
            connection._closed_streams[stream_id] = stream.state_machine.stream_closed_by

    def forget_closed(self) -> list[int]:
        """Drops all closed streams, and returns their IDs."""
        streams = self._h2.streams if self._h2 is not None else {}
        known = list(streams)
        for stream_id in known:
            self.forget_if_closed(stream_id)
        return [stream_id for stream_id in known if stream_id not in streams]

    def _take_frame(self, frame: RawFrame) -> Opened | Body | list[Event]:
        kind, flags, stream_id, payload = frame
        # h2 judges the first frame, which must be SETTINGS, and whatever interrupts a header block.
        if self._control_frames if self._h2 is None else (self.highest_stream and not self._h2._block_bytes):
            if kind == _HEADERS and stream_id > self.highest_stream:
                layout = flags & ~_END_STREAM
                if layout == _END_HEADERS:
                    return self._open(stream_id, payload, flags != layout)
                if layout == _END_HEADERS | _HAS_PRIORITY and len(payload) >= _PRIORITY_BYTES:
                    return self._open(stream_id, payload[_PRIORITY_BYTES:], flags != layout)
            if kind == _DATA and flags == _END_STREAM and self._plain.get(stream_id) is False:
                return self._take_body(stream_id, payload)
        if self._h2 is None and kind in (_SETTINGS, _WINDOW_UPDATE, _GOAWAY) and not stream_id:
            events = self._recall(frame, len(payload))
            if events is not None:
                return events
        return self._ask_h2(frame)

    def _recall(self, frame: RawFrame, length: int) -> list[Event] | None:
        """Reacts to a control frame as h2 did on another connection. Returns None if h2 has to see this one."""
        frames = self._control_frames + (frame,)  # noqa: RUF005 (unpacking goes through a list)
        if length > _USUAL_FRAME_BYTES or len(frames) > _USUAL_FRAMES:
            return None
        if (reaction := _reaction(self._limits[0], self._limits[1], frames)) is None:
            return None
        output, events, credit, self._plain_bytes = reaction
        self._control_frames = frames
        self._output.extend(output)
        self._window += credit
        return events

    def _ask_h2(self, frame: RawFrame) -> Opened | list[Event]:
        connection = self._connection() if frame[0] == _PRIORITY else self._hand_over(frame[2])
        connection.outbound_flow_control_window = self._window
        events = connection._feed(*frame)
        self._window, self._plain_bytes = connection.outbound_flow_control_window, connection.plain_bytes
        head, connection.new_stream = connection.new_stream, None
        return events if head is None else self._open(head.stream_id, head.data, "END_STREAM" in head.flags)

    def _connection(self) -> _ServerConnection:
        """Returns the h2 object. The first call makes it, and tells it what has happened so far."""
        if self._h2 is None:
            connection = _ServerConnection(self._limits[0], self._limits[1], self.decoder)
            for frame in self._control_frames:
                connection._feed(*frame)
            if self.highest_stream:
                connection.state_machine.process_input(ConnectionInputs.RECV_HEADERS)
            connection._data_to_send, connection.plain_closed = self._output, self._plain_closed
            self._h2 = connection
            self._report_body(self._unreported)
        self._h2.highest_inbound_stream_id = self.highest_stream
        return self._h2

    def _open(self, stream_id: int, block: bytes, ended: bool) -> Opened:
        if not stream_id & 1:
            raise h2.exceptions.ProtocolError("a client's streams are odd")
        head = self.decoder.other_path(block) or self.decoder.decode_request(block)
        self.highest_stream = stream_id
        self._plain[stream_id] = ended
        return stream_id, head, ended

    def _take_body(self, stream_id: int, body: bytes) -> Body:
        """Takes a request's only DATA frame, which always fits a new stream's window."""
        if self._h2 is None and self._unreported + len(body) <= _UNREPORTED_BYTES:
            self._unreported += len(body)
        else:
            self._report_body(len(body))
        self._plain[stream_id] = True
        return stream_id, body, None

    def _report_body(self, size: int) -> None:
        window = self._connection()._inbound_flow_control_window_manager
        window.window_consumed(size)
        if increment := window.process_bytes(size):
            self._output.extend(WindowUpdateFrame(0, increment).serialize())

    def _hand_over(self, stream_id: int) -> _ServerConnection:
        """Tells h2 of a stream, if it is plain. None of its windows has been used, so today's settings apply."""
        connection = self._connection()
        if (ended := self._plain.pop(stream_id, None)) is not None:
            connection.highest_inbound_stream_id = 0
            machine = connection._begin_new_stream(stream_id, AllowedStreamIDs.ODD).state_machine
            connection.highest_inbound_stream_id = self.highest_stream
            machine.process_input(StreamInputs.RECV_HEADERS)
            if ended:
                machine.process_input(StreamInputs.RECV_END_STREAM)
        return connection

    def _end_response(self, stream_id: int) -> None:
        self._connection().streams[stream_id].state_machine.process_input(StreamInputs.SEND_END_STREAM)
        self.forget_if_closed(stream_id)

    def _send_block(self, stream_id: int, block: bytes, ended: bool) -> None:
        if self._block_prefix:
            block, self._block_prefix = self._block_prefix + block, b""
        self._send(_HEADERS, _END_HEADERS | ended, stream_id, block)

    def _send(self, kind: int, flags: int, stream_id: int, payload: bytes) -> None:
        output = self._output
        output += _FRAME.pack(len(payload) << 8 | kind, flags, stream_id)
        output += payload


def _goaway(last_stream: int, error: int) -> bytes:
    return _FRAME.pack(8 << 8 | _GOAWAY, 0, 0) + struct.pack("!II", last_stream, error)


def _split(data: bytes) -> tuple[list[RawFrame], bytes]:
    """Returns the whole frames at the start of the data, and the rest. It stops before a frame that is too large."""
    frames = []
    at, size = 0, len(data)
    while (start := at + 9) <= size:
        length = data[at] << 16 | data[at + 1] << 8 | data[at + 2]
        if length > _FRAME_BYTES or start + length > size:
            break
        stream_id = (data[at + 5] & 0x7F) << 24 | data[at + 6] << 16 | data[at + 7] << 8 | data[at + 8]
        frames.append((data[at + 3], data[at + 4], stream_id, data[start : start + length]))
        at = start + length
    return frames, data[at:]


def _check_length(rest: bytes) -> None:
    """Refuses a frame that is too large by its header. h2 would wait for all 16 MiB of it."""
    if len(rest) >= 9 and int.from_bytes(rest[:3]) > _FRAME_BYTES:
        raise h2.exceptions.FrameTooLargeError
