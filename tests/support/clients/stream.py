"""Clients over a byte stream, each with or without TLS."""

from collections import deque

import hpack
from hyperframe import frame as frames

from tests.support.clients.base import Client, Doh, framed, pseudo_headers

PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
CANCEL = 8


class StreamClient(Client):
    def __init__(self, tls=None):
        super().__init__()
        self.tls = tls
        self._output = bytearray()
        self._input = bytearray()

    @property
    def ready(self):
        return not self.tls or self.tls.established

    def write(self, data):
        """Any bytes, inside TLS if there is that."""
        self._output += data

    def close_notify(self):
        """Follows all that has been written."""
        self.tls.close_notify()

    def outgoing(self, now):
        data, self._output = bytes(self._output), bytearray()
        data = self.tls.encrypt(data) if self.tls else data
        return [data] if data else []

    def receive(self, data, now):
        self._input += self.tls.decrypt(data) if self.tls else data
        while self._parse():
            pass
        self.closed = self.closed or (self.tls and self.tls.ended)

    def _parse(self):
        """Takes one message or frame from the input. Returns whether there was one."""
        raise NotImplementedError

    def _take(self, size):
        """None if that much has not arrived."""
        if len(self._input) < size:
            return None
        data = bytes(self._input[:size])
        del self._input[:size]
        return data


class Prefixed(StreamClient):
    """TCP and DoT."""

    def ask(self, wire):
        ticket = next(self._tickets)
        self.write(framed(ticket.to_bytes(2) + wire[2:]))
        return ticket

    def ask_partly(self, wire):
        self.write(framed(wire)[:-5])

    def _parse(self):
        if data := self._take(2 + int.from_bytes(self._input[:2])):
            self._answered(int.from_bytes(data[2:4]), data[2:])
        return data


class Http1(Doh, StreamClient):
    """It pipelines."""

    def __init__(self, tls=None):
        super().__init__(tls)
        self.interim = []
        """Statuses below 200."""
        self._waiting = deque()

    def request(self, method, path, headers=(), body=b"", finish=True):
        head = b"".join(b"%s: %s\r\n" % header for header in headers)
        return self.raw_request(b"%s %s HTTP/1.1\r\nhost: localhost\r\n%s\r\n%s" % (method, path, head, body))

    def raw_request(self, data):
        self.write(data)
        self._waiting.append(next(self._tickets))
        return self._waiting[-1]

    def _parse(self):
        end = self._input.find(b"\r\n\r\n")
        if end < 0:
            return False
        first, *lines = bytes(self._input[:end]).split(b"\r\n")
        version, status, _ = first.split(b" ", 2)
        assert version == b"HTTP/1.1"
        head = {name.lower(): value for name, value in (line.split(b": ", 1) for line in lines)}
        data = self._take(end + 4 + int(head.get(b"content-length", 0)))
        if data and int(status) < 200:
            self.interim.append(int(status))
        elif data:
            ticket = self._waiting.popleft()
            self.heads[ticket] = head | {b":status": status}
            self._responded(ticket, data[end + 4 :])
        return data


class Http2(Doh, StreamClient):
    """Made of bare frames, so that it can go on after a GOAWAY and can break rules. It ignores the server's limits.

    It fails if the server overruns a window. With `grants` off, only `grant` gives credit.
    """

    def __init__(self, tls=None, *, window=65535, grants=True, echoes_pings=True):
        super().__init__(tls)
        self.grants, self.echoes_pings = grants, echoes_pings
        self.settings = {}
        """The server's."""
        self.pongs = 0
        self.bodies = {}
        """By stream ID, the responses that have begun."""
        self.encoder, self._decoder = hpack.Encoder(), hpack.Decoder()
        self._window = window
        self._credit = {0: 65535}
        self.write(PREFACE)
        self.send(frames.SettingsFrame(0, {frames.SettingsFrame.INITIAL_WINDOW_SIZE: window}))

    def send(self, frame):
        self.write(frame.serialize())

    def open_stream(self):
        """The ticket, and the ID of its stream."""
        ticket = next(self._tickets)
        self._credit[2 * ticket + 1] = self._window
        return ticket, 2 * ticket + 1

    def request(self, method, path, headers=(), body=b"", finish=True):
        ticket, stream_id = self.open_stream()
        block = self.encoder.encode([*pseudo_headers(method, path), *headers], huffman=False)
        first, *rest = _pieces(block)
        head = [frames.HeadersFrame(stream_id, first), *(frames.ContinuationFrame(stream_id, each) for each in rest)]
        head[-1].flags.add("END_HEADERS")
        data = [frames.DataFrame(stream_id, piece) for piece in _pieces(body)]
        if finish:
            (data[-1] if data else head[0]).flags.add("END_STREAM")
        for frame in head + data:
            self.send(frame)
        return ticket

    def cancel(self, ticket):
        """RST_STREAM."""
        self.send(frames.RstStreamFrame(2 * ticket + 1, CANCEL))

    def goaway(self):
        self.send(frames.GoAwayFrame(0))

    def ping(self):
        self.send(frames.PingFrame(0))

    def grant(self, stream_id, size):
        self._credit[stream_id] += size
        self.send(frames.WindowUpdateFrame(stream_id, size))

    def _parse(self):
        data = self._take(9 + int.from_bytes(self._input[:3]))
        if data:
            frame, length = frames.Frame.parse_frame_header(memoryview(data[:9]))
            assert length <= 16384
            frame.parse_body(memoryview(data[9:]))
            (self._on_stream if frame.stream_id else self._on_connection)(frame)
        return data

    def _on_connection(self, frame):
        if isinstance(frame, frames.SettingsFrame) and "ACK" not in frame.flags:
            self.settings |= frame.settings
            self.send(frames.SettingsFrame(0, flags=["ACK"]))
        elif isinstance(frame, frames.PingFrame) and "ACK" in frame.flags:
            self.pongs += 1
        elif isinstance(frame, frames.PingFrame) and self.echoes_pings:
            self.send(frames.PingFrame(0, frame.opaque_data, flags=["ACK"]))
        elif isinstance(frame, frames.GoAwayFrame):
            self.goaways.append((frame.last_stream_id, frame.error_code))

    def _on_stream(self, frame):
        stream_id, ticket, ended = frame.stream_id, frame.stream_id // 2, "END_STREAM" in frame.flags
        if isinstance(frame, frames.HeadersFrame):
            self.heads[ticket] = dict(self._decoder.decode(frame.data, raw=True))
            self.bodies[stream_id] = b""
        elif isinstance(frame, frames.DataFrame):
            self.bodies[stream_id] += frame.data
            for each in (0, stream_id):
                self._credit[each] -= len(frame.data)
                assert self._credit[each] >= 0, "the server overran a window"
                if self.grants and frame.data and not (each and ended):
                    self.grant(each, len(frame.data))
        elif isinstance(frame, frames.RstStreamFrame) and ticket not in self.answers:
            self.failures.setdefault(ticket, ("reset", frame.error_code))
        if ended:
            self._responded(ticket, self.bodies.pop(stream_id))


def _pieces(data):
    return [data[at : at + 16384] for at in range(0, len(data), 16384)]
