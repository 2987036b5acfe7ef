"""DoH over HTTP/2. It keeps reading whatever is pending, since credit arrives that way; stream limits push back."""

from __future__ import annotations

import asyncio
from functools import lru_cache
from http import HTTPStatus

import hpack
from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import ProtocolError

from boundary.items import Answer, Client, Query
from boundary.session import Wait
from boundary.states import Ending, State
from transports.framing import is_query
from transports.h2_engine import LAST_STREAM, PREFACE, ServerEngine
from transports.h2_headers import HeadersTooLarge
from transports.http_fields import Headers, Malformed, check_request, check_trailers
from transports.server.allowance import Allowance
from transports.server.application import WRITE_BYTES, ByteStream, StreamApplication
from transports.server.doh import (
    BadLength,
    DohRequest,
    HttpRefusal,
    cache_control,
    content_headers,
    from_base64url,
    refusal_headers,
)

SHUTDOWN_PING = b"shutdown"
REQUEST_BYTES = 1024
"""What an unfinished request costs beside its body."""
FRAMES_PER_ANSWER = 4
"""What an answer, or a part of one, earns the client: window updates, a priority, a late reset."""
SMALLEST_PART = 256
"""A shorter DATA frame that does not end its request counts as a control frame."""


class Flood(ProtocolError):
    """The client has sent too many frames that bring no query."""

    error_code = ErrorCodes.ENHANCE_YOUR_CALM


class Http2Application(StreamApplication):
    """The server's side of DoH over HTTP/2."""

    def __init__(self, link: ByteStream, client: Client) -> None:
        super().__init__(link, client)
        self._most_streams = self._session.gate.limits.queries_per_session
        self._engine = ServerEngine(self._most_streams, link.frontend.limits.http_header_bytes)
        self._preface = PREFACE
        self._arriving: dict[int, DohRequest] = {}
        self._headers: Headers = []
        """Of the last request."""
        self._get: tuple[bytes, Client] | None = None
        """If that was a good GET: its target up to the query, and its client."""
        self._rules: object = None
        """The settings by which it was judged."""
        self._queries: list[Query] = []
        self._unsent: dict[int, bytes] = {}
        """The rest of each answer that waits for credit."""
        self._completed: list[int] = []
        """Streams whose last frame is in the engine's output."""
        self._error: int = ErrorCodes.NO_ERROR
        self._loop = asyncio.get_running_loop()
        self._allowance = Allowance(link.frontend, self._loop.time())

    def receive(self, data: bytes) -> None:
        if self._error:
            return
        frontend = self._link.frontend
        if self._rules != (rules := (frontend.proxy, frontend.doh_groups, frontend.client_ids)):
            self._rules, self._get = rules, None
        try:
            if data:
                self._read(self._after_preface(data) if self._preface else data)
        except ProtocolError as error:
            self._give_up(error)
        if has_queries := bool(self._queries):
            self._session.received(Wait.MESSAGE)
            self._session.submit(self._queries)
            self._queries = []
        if self._ending and not self._arriving:
            self._session.end_input(self._ending)
        if has_queries and not self._session.served and self._engine.output_bytes:
            # A cached answer is sent before this call, and then our settings share its write.
            self._loop.call_soon(self._flush_if_open)
            self._measure_buffers()
        else:
            self._flush()

    def send(self, answers: list[Answer]) -> None:
        engine = self._engine
        h3_port = self._link.frontend.h3_port * self._client.encrypted
        for stream_id, wire, lifetime in answers:
            rest = engine.respond(stream_id, _content_block(len(wire), h3_port) + _lifetime_block(lifetime), wire)
            if rest is None:
                self._session.withheld(1, Ending.STREAM_RESET, [stream_id])
            else:
                self._sent(stream_id, wire, rest)
        self._flush()

    def end_input(self, ending: Ending) -> None:
        self._arriving.clear()
        super().end_input(ending)

    def stop(self) -> None:
        """Begins a graceful shutdown (RFC 9113 §6.8).

        The PING's echo shows that no request is still on its way. kdig sends none, so the wait has a deadline.
        """
        self._engine.send_goaway(LAST_STREAM)
        self._engine.ping(SHUTDOWN_PING)
        self._session.expect(Wait.LAST_QUERIES)
        self._flush()

    def goodbye(self) -> bytes:
        for stream_id in self._arriving if not self._error else ():
            self._engine.refuse(stream_id, ErrorCodes.REFUSED_STREAM)
        self._arriving.clear()
        self._engine.send_goaway(self._engine.highest_stream, self._error)
        self._measure_buffers()
        return self._engine.data_to_send()

    def _after_preface(self, data: bytes) -> bytes:
        expected, self._preface = self._preface, self._preface[len(data) :]
        if not expected.startswith(data[: len(expected)]):
            raise ProtocolError("no HTTP/2 preface")
        return data[len(expected) :]

    def _read(self, data: bytes) -> None:
        engine, queries, room = self._engine, self._queries, self._session.room()
        for item in engine.requests(data):
            if isinstance(item, list):
                self._handle(item)
                continue
            stream_id, head, ended = item
            if ended is None:
                assert isinstance(head, bytes)
                self._take_body(stream_id, head)
                continue
            # The usual GET differs from the one before it only in its query, so only that needs a look.
            if ended and isinstance(head, bytes) and (get := self._get) and head.startswith(get[0]):
                wire = from_base64url(head[len(get[0]) :])
                if is_query(wire) and len(queries) < room and engine.open_streams <= self._most_streams:
                    queries.append((stream_id, wire, get[1]))
                    continue
            self._open(stream_id, head, ended)

    def _open(self, stream_id: int, head: Headers | bytes, ended: bool) -> None:
        if isinstance(head, bytes):
            head = [(name, head if name == b":path" else value) for name, value in self._headers]
        self._headers, self._get = head, None
        if self._engine.open_streams > self._most_streams:
            self._refuse(stream_id)
            return
        try:
            fields = check_request(head)
            request = DohRequest(head, self._client, self._link.endpoint, self._link.frontend)
        except (Malformed, HttpRefusal) as fault:
            self._reject(stream_id, fault)
            return
        if not ended:
            self._arriving[stream_id] = request
            return
        if fields[b":method"] == b"GET" and fields.get(b"content-length", b"0") == b"0":
            self._get = fields[b":path"].partition(b"?")[0] + b"?dns=", request.client
        self._accept(stream_id, request)

    def _take_body(self, stream_id: int, body: bytes) -> None:
        if request := self._arriving.pop(stream_id, None):
            request.add(body)  # one frame is never too much
            self._accept(stream_id, request)
        else:
            self._charge()

    def _accept(self, stream_id: int, request: DohRequest) -> None:
        # A stream that the client has reset keeps its place until its resolution ends: rapid reset gains nothing.
        if len(self._queries) >= self._session.room():
            self._refuse(stream_id)
            return
        try:
            self._queries.append((stream_id, request.message(), request.client))
        except HttpRefusal as refusal:
            self._reject(stream_id, refusal)

    def _refuse(self, stream_id: int) -> None:
        """Tells the client that it may safely ask again."""
        if self._session.accepting:
            self._session.gate.ledger.limits["queries_per_session"] += 1
        self._engine.refuse(stream_id, ErrorCodes.REFUSED_STREAM)
        self._charge()

    def _reject(self, stream_id: int, fault: Malformed | HttpRefusal) -> None:
        """Answers a request with an error status. A malformed one also has its stream reset (RFC 9113 §8.1.1)."""
        malformed = isinstance(fault, Malformed | BadLength)
        status = fault.status if isinstance(fault, HttpRefusal) else HTTPStatus.BAD_REQUEST
        body = fault.body if isinstance(fault, HttpRefusal) else b""
        self._engine.begin_response(
            stream_id, _block(status, refusal_headers(status, len(body))), not (malformed or body)
        )
        if malformed or (body and self._engine.continue_response(stream_id, body)):  # a page waits for no credit
            self._engine.refuse(stream_id, ErrorCodes.PROTOCOL_ERROR)
        self._charge()

    def _handle(self, frame_events: list[events.Event]) -> None:
        useful = False
        for event in frame_events:
            if isinstance(event, events.DataReceived):
                useful = self._add_body(event)
            elif isinstance(event, events.TrailersReceived):
                self._check_trailers(event)
            elif isinstance(event, events.StreamEnded):
                self._engine.forget_if_closed(event.stream_id)
                if request := self._arriving.pop(event.stream_id, None):
                    useful = True
                    self._accept(event.stream_id, request)
            elif isinstance(event, events.StreamReset):
                self._forget(event.stream_id)
            elif isinstance(event, (events.WindowUpdated, events.RemoteSettingsChanged)):
                self._use_credit()
            elif isinstance(event, events.ConnectionTerminated):
                self._ending = self._ending or Ending.GOAWAY
            elif isinstance(event, events.PingAckReceived) and self._session.state is State.STOPPING:
                self._ending = self._ending or Ending.SHUTDOWN
        if not useful:
            self._charge()

    def _add_body(self, event: events.DataReceived) -> bool:
        self._engine.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        request = self._arriving.get(event.stream_id)
        if request:
            try:
                request.add(event.data)
            except HttpRefusal as refusal:
                del self._arriving[event.stream_id]
                self._reject(event.stream_id, refusal)
        return bool(request) and len(event.data) >= SMALLEST_PART

    def _check_trailers(self, event: events.TrailersReceived) -> None:
        try:
            check_trailers(list(event.headers))
        except Malformed as fault:
            if self._arriving.pop(event.stream_id, None):
                self._reject(event.stream_id, fault)

    def _forget(self, stream_id: int) -> None:
        self._engine.forget_if_closed(stream_id)
        self._arriving.pop(stream_id, None)
        if self._unsent.pop(stream_id, None):
            self._session.withheld(1, Ending.STREAM_RESET, [stream_id])

    def _use_credit(self) -> None:
        for stream_id, body in list(self._unsent.items()):
            del self._unsent[stream_id]
            if self._sent(stream_id, body, self._engine.continue_response(stream_id, body)):
                self._session.received(Wait.READER)

    def _sent(self, stream_id: int, body: bytes, rest: bytes) -> bool:
        """Records how much of an answer has been sent, and returns whether any has."""
        if rest:
            self._unsent[stream_id] = rest
        else:
            self._completed.append(stream_id)
            if self._engine.output_bytes > WRITE_BYTES:
                self._flush()
        progress = len(rest) < len(body)
        self._allowance.left += FRAMES_PER_ANSWER * progress
        return progress

    def _charge(self) -> None:
        """Counts a frame that made us work and brought no query. Raises Flood if there are too many."""
        if not self._allowance.spend(1, self._loop.time()):
            raise Flood

    def _give_up(self, error: ProtocolError) -> None:
        """Stops reading after a connection error. The answers that are owed still go out, and then the GOAWAY."""
        limit = {Flood: "control_frames", HeadersTooLarge: "http_header_bytes"}.get(type(error))
        if limit:
            self._session.gate.ledger.limits[limit] += 1
        self._error = error.error_code or ErrorCodes.PROTOCOL_ERROR
        self._ending = self._ending or (Ending.FLOOD if limit else Ending.PROTOCOL_ERROR)
        self._arriving.clear()
        self.full = True
        for stream_id in self._engine.forget_closed():  # h2 closes the stream on which it met the error
            self._forget(stream_id)

    def _flush(self) -> None:
        completed, self._completed = self._completed, []
        if data := self._engine.data_to_send():
            self._link.write(data, len(completed), completed)
        self._measure_buffers()

    def _flush_if_open(self) -> None:
        if self._engine.output_bytes and not self._session.gone:
            try:
                self._link.send([])
            except Exception:
                self._session.fail()

    def _measure_buffers(self) -> None:
        arriving = self._engine.partial_bytes
        if self._arriving:
            arriving += sum(REQUEST_BYTES + len(request.body) for request in self._arriving.values())
        self.partial, self.stalled = bool(arriving), bool(self._unsent)
        self.held = arriving + (sum(map(len, self._unsent.values())) if self._unsent else 0)


@lru_cache(maxsize=4096)
def _content_block(length: int, h3_port: int) -> bytes:
    return _block(HTTPStatus.OK, content_headers(length, h3_port))


@lru_cache(maxsize=4096)
def _lifetime_block(lifetime: int) -> bytes:
    return _field(cache_control(lifetime))


def _block(status: HTTPStatus, headers: Headers) -> bytes:
    return b"".join(map(_field, [(b":status", b"%d" % status), *headers]))


@lru_cache(maxsize=64)
def _field(header: tuple[bytes, bytes]) -> bytes:
    """Encodes one header field. As it is marked sensitive it enters no table, so its bytes suit every connection."""
    return _ENCODER.add(header, sensitive=True)


_ENCODER = hpack.Encoder()
