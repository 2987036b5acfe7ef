"""h2, with our changes to its behaviour. They use its private parts, and all such use is in this file."""

import struct
from collections.abc import Iterator
from typing import Any

import h2.exceptions
from h2.config import H2Configuration
from h2.connection import AllowedStreamIDs, ConnectionInputs, H2Connection
from h2.errors import ErrorCodes
from h2.events import ConnectionTerminated, Event
from h2.settings import SettingCodes, Settings
from h2.stream import StreamInputs, StreamState
from hyperframe.frame import Frame, GoAwayFrame, HeadersFrame
from jh2 import _hazmat

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
LAST_STREAM = 2**31 - 1

Headers = list[tuple[bytes, bytes]]

_FRAME = struct.Struct("!IBI")
"""The length and the type share the first four bytes."""
_DATA, _HEADERS, _CONTINUATION = 0, 1, 9
_END_STREAM, _END_HEADERS = 1, 4
_MOST_HEAD_FRAMES = 60
"""Each frame of a header block takes at least its share of the limit, so a flood of empty ones runs into it too."""


class HeadersTooLarge(h2.exceptions.DenialOfServiceError):
    pass


class _Decoder:
    """jh2's HPACK decoder, in Rust, behind the interface that h2 expects."""

    def __init__(self, limit: int) -> None:
        self.max_header_list_size = self.max_allowed_table_size = limit  # h2 assigns both; ours never change
        self._decoder = _hazmat.Decoder(limit)

    def decode(self, block: bytes, raw: bool = True) -> Headers:
        try:
            _walk(block)
        except IndexError:
            raise h2.exceptions.ProtocolError("bad header block: it ends inside a field") from None
        try:
            fields: Any = self._decoder.decode(block, True)
        except _hazmat.OversizedHeaderListError:
            raise HeadersTooLarge from None
        except _hazmat.HPACKError as error:
            raise h2.exceptions.ProtocolError(f"bad header block: {error}") from None
        return [(name, value) for name, value, _ in fields]


def _walk(block: bytes) -> None:
    """Raises IndexError if the block ends where an integer is due (RFC 7541 §5.1, §6).

    There jh2 panics, which writes to stderr and raises what `except Exception` does not catch.
    """
    at, size = 0, len(block)
    while at < size:
        first = block[at]
        if 0x80 <= first < 0xFF:  # the usual: a field from the table
            at += 1
            continue
        prefix = 0x7F if first & 0x80 else 0x3F if first & 0x40 else 0x1F if first & 0x20 else 0x0F
        index, at = _integer(block, at, prefix)
        if prefix in (0x3F, 0x0F):  # a literal value, after a literal name if there is no index
            for _ in range(1 if index else 2):
                length, at = _integer(block, at, 0x7F)
                at += length


def _integer(block: bytes, at: int, prefix: int) -> tuple[int, int]:
    """The value, and where it ends."""
    value = block[at] & prefix
    if value < prefix:
        return value, at + 1
    for count in range(1, 6):
        value += (block[at + count] & 0x7F) << 7 * (count - 1)
        if block[at + count] < 0x80:
            return value, at + count + 1
    raise IndexError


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
        self.decoder = _Decoder(header_bytes)  # type: ignore[assignment]
        self._header_bytes = header_bytes
        self._unread = b""
        self._block_bytes = 0

    @property
    def partial_bytes(self) -> int:
        """Of a frame, or a header block, that is not yet whole."""
        return len(self._unread) + self._block_bytes

    def events(self, data: bytes) -> Iterator[Event]:
        """Like `receive_data`, but a ProtocolError comes only after the events of the frames before it."""
        for kind, flags, _, frame in self._frames(data):
            yield from self._feed(kind, flags, frame)

    def send_goaway(self, last_stream: int, error: int = ErrorCodes.NO_ERROR) -> None:
        self._data_to_send += GoAwayFrame(0, last_stream, error).serialize()

    def _frames(self, data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
        data = self._unread + data
        at = 0
        while len(data) - at >= _FRAME.size:
            length_and_kind, flags, stream_id = _FRAME.unpack_from(data, at)
            if length_and_kind >> 8 > self.max_inbound_frame_size:  # h2 would wait for all 16 MiB of it
                raise h2.exceptions.FrameTooLargeError
            end = at + _FRAME.size + (length_and_kind >> 8)
            if end > len(data):
                break
            yield length_and_kind & 0xFF, flags, stream_id & LAST_STREAM, data[at:end]
            at = end
        self._unread = data[at:]

    def _feed(self, kind: int, flags: int, frame: bytes) -> list[Event]:
        if kind > _CONTINUATION and not self._block_bytes:
            return []  # RFC 9113 §5.5: we use no extension. h2 raises KeyError for an ORIGIN frame.
        if kind in (_HEADERS, _CONTINUATION):
            self._block_bytes += max(len(frame), self._header_bytes // _MOST_HEAD_FRAMES)
            if self._block_bytes > self._header_bytes:
                raise HeadersTooLarge
            if flags & _END_HEADERS:
                self._block_bytes = 0
        return self.receive_data(frame)

    def _receive_goaway_frame(self, frame: GoAwayFrame) -> tuple[list[Frame], list[Event]]:
        event = ConnectionTerminated()
        event.error_code = frame.error_code
        event.last_stream_id = frame.last_stream_id
        return [], [event]


Opened = tuple[int, Headers, bool]
"""A new stream: its ID, its request's headers, and whether the request ends with them."""


class ServerEngine(Engine):
    """h2 keeps the states and the windows. The frames of a request's head and of a response skip its frame objects.

    Whether a new stream is one too many is left to the caller, who can refuse that stream alone.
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
        # RFC 7541 §4.2: the first block says that we keep no table, which fits whatever size the client allows.
        self._block_prefix = b"\x20"
        self.initiate_connection()
        self.receive_data(PREFACE)

    def requests(self, data: bytes) -> Iterator[Opened | list[Event]]:
        """One item for each frame. `data` is what follows the preface."""
        for kind, flags, stream_id, frame in self._frames(data):
            if (
                kind == _HEADERS
                and flags & ~_END_STREAM == _END_HEADERS
                and stream_id > self.highest_inbound_stream_id
                and not self._block_bytes
            ):
                yield self._open(stream_id, frame[_FRAME.size :], bool(flags & _END_STREAM))
            else:
                events = self._feed(kind, flags, frame)
                yield self._opened.pop() if self._opened else events

    def begin_response(self, stream_id: int, block: bytes, ended: bool) -> None:
        """`block` is HPACK that uses no dynamic table."""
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
        self.reset_stream(stream_id, error)
        self.forget_if_closed(stream_id)

    def forget_if_closed(self, stream_id: int) -> None:
        """h2 would find closed streams by a scan of all streams, for each new one."""
        stream = self.streams.get(stream_id)
        if stream and stream.state_machine.state is StreamState.CLOSED:
            del self.streams[stream_id]
            self._closed_streams[stream_id] = stream.state_machine.stream_closed_by

    def _open(self, stream_id: int, block: bytes, ended: bool) -> Opened:
        headers: Any = self.decoder.decode(block)
        if not self.highest_inbound_stream_id:
            self.state_machine.process_input(ConnectionInputs.RECV_HEADERS)
        machine = self._begin_new_stream(stream_id, AllowedStreamIDs.ODD).state_machine
        machine.process_input(StreamInputs.RECV_HEADERS)
        if ended:
            machine.process_input(StreamInputs.RECV_END_STREAM)
        return stream_id, headers, ended

    def _end_response(self, stream_id: int) -> None:
        self.streams[stream_id].state_machine.process_input(StreamInputs.SEND_END_STREAM)
        self.forget_if_closed(stream_id)

    def _receive_headers_frame(self, frame: HeadersFrame) -> tuple[list[Frame], list[Event]]:
        """For a head that has padding, a priority or continuations, and for trailers."""
        if frame.stream_id <= self.highest_inbound_stream_id:
            return super()._receive_headers_frame(frame)
        self._opened.append(self._open(frame.stream_id, frame.data, "END_STREAM" in frame.flags))
        return [], []

    def _terminate_connection(self, error_code: ErrorCodes) -> None:
        """The caller sends the GOAWAY, after the answers that are owed."""
