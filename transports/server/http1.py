"""DoH over HTTP/1.1. Pipelined requests are resolved together, and answered in their order."""

from __future__ import annotations

import asyncio
from collections import deque
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

from boundary.items import Answer, Client, Query
from boundary.session import Wait
from boundary.states import Ending
from transports.http_fields import Headers, is_authority
from transports.server.allowance import Allowance
from transports.server.application import ByteStream, StreamApplication
from transports.server.doh import DohRequest, HttpRefusal, answer_headers, refusal_headers

PIECE_BYTES = 2048
"""Fed to the parser at once. What it has not used is copied to the next request's parser, so this is small."""


@dataclass(slots=True, eq=False)
class PendingResponse:
    """The response to one pipelined request, which waits until those before it have been written."""

    status: HTTPStatus | None = None
    """None until it is known."""
    body: bytes = b""
    lifetime: int | None = None
    """Only a DNS answer has one."""


class Http1Application(StreamApplication):
    """The server's side of DoH over HTTP/1.1.

    h11 allows one request at a time, so it only parses here, and each request gets a parser of its own.
    """

    def __init__(self, link: ByteStream, client: Client) -> None:
        super().__init__(link, client)
        self._buffer = bytearray()
        self._turns: deque[PendingResponse] = deque()
        self._answer_bytes = 0
        self._allowance = Allowance(link.frontend, asyncio.get_running_loop().time())
        self._next_request()

    def receive(self, data: bytes) -> None:
        if not self._ending:
            self._buffer += data
        self._take_requests()
        while self._write_ready() and self.full:  # refusals take turns too, and give them back at once
            self._take_requests()

    def _take_requests(self) -> None:
        session = self._session
        queries: list[Query] = []
        try:
            while self._has_room(len(queries)) and self._step(queries):
                pass
        except h11.RemoteProtocolError as error:
            self._give_up(HTTPStatus(error.error_status_hint))
        full = session.accepting and not self._has_room(len(queries)) and bool(self._buffer or not self._ending)
        if queries:
            session.submit(queries)
        if full and not self.full:
            session.gate.ledger.limits["queries_per_session"] += 1
        if self._ending and not full:
            session.end_input(self._ending)
            self._ignore_the_rest(self._ending)
        self.full, self.partial = full, bool(self._fed)

    def send(self, answers: list[Answer]) -> None:
        for turn, wire, lifetime in answers:
            turn.status, turn.body, turn.lifetime = HTTPStatus.OK, wire, lifetime
            self._answer_bytes += len(wire)
        self._write_ready()

    def _has_room(self, taken: int) -> bool:
        return self._session.room() > taken and len(self._turns) < self._session.gate.limits.queries_per_session

    def _next_request(self) -> None:
        self._parser = h11.Connection(
            h11.SERVER, max_incomplete_event_size=self._link.frontend.limits.http_header_bytes
        )
        self._request: DohRequest | HttpRefusal | None = None
        self._fed = 0

    def _step(self, queries: list[Query]) -> bool:
        """Handles one event. Returns False if there is none until more bytes come."""
        event = self._parser.next_event()
        if isinstance(event, h11.Request):
            self._begin_request(event)
        elif isinstance(event, h11.Data) and isinstance(self._request, DohRequest):
            try:
                self._request.add(event.data)
            except HttpRefusal as refusal:
                self._give_up(refusal.status)
        elif isinstance(event, h11.EndOfMessage):
            self._end_request(queries)
        elif not isinstance(event, h11.Data):
            while not self._fed and self._buffer.startswith((b"\r", b"\n")):  # RFC 9112 §2.2
                del self._buffer[0]
            if not self._buffer:
                return False
            piece = bytes(self._buffer[:PIECE_BYTES])
            del self._buffer[:PIECE_BYTES]
            self._parser.receive_data(piece)
            self._fed += len(piece)
        return True

    def _begin_request(self, event: h11.Request) -> None:
        link = self._link
        if self._fed - len(self._parser.trailing_data[0]) > link.frontend.limits.http_header_bytes:
            self._give_up(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE)
            return
        if status := _fault_of(event):
            self._give_up(status)
            return
        try:
            target = event.target if event.method == b"CONNECT" else _origin_form(event.target)
            headers = [(b":method", event.method), (b":path", target), *event.headers]
            self._request = DohRequest(headers, self._client, link.endpoint, link.frontend)
        except HttpRefusal as refusal:
            self._request = refusal
            if refusal.status is HTTPStatus.REQUEST_ENTITY_TOO_LARGE or self._parser.they_are_waiting_for_100_continue:
                self._give_up(refusal.status)
        if self._parser.they_are_waiting_for_100_continue:
            self._turns.append(PendingResponse(HTTPStatus.CONTINUE))

    def _end_request(self, queries: list[Query]) -> None:
        assert self._request
        turn = PendingResponse()
        self._turns.append(turn)
        if isinstance(self._request, HttpRefusal):
            turn.status, turn.body = self._request.status, self._request.body
            self._answer_bytes += len(turn.body)
        else:
            try:
                queries.append((turn, self._request.message(), self._request.client))
            except HttpRefusal as refusal:
                turn.status = refusal.status
        self._session.received(Wait.MESSAGE)
        if turn.status and not self._allowance.spend(1, asyncio.get_running_loop().time()):
            self._session.gate.ledger.limits["control_frames"] += 1
            self._ignore_the_rest(Ending.FLOOD)
        elif self._parser.their_state is h11.MUST_CLOSE:
            self._ignore_the_rest(Ending.CLIENT_CLOSE)
        else:
            self._buffer[:0] = self._parser.trailing_data[0]
            self._next_request()

    def _give_up(self, status: HTTPStatus) -> None:
        """Refuses a request and reads no further, since the start of the next is unknown or not worth reading up to."""
        if status is HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
            self._session.gate.ledger.limits["http_header_bytes"] += 1
        self._turns.append(PendingResponse(status))
        self._ignore_the_rest(Ending.PROTOCOL_ERROR)

    def _ignore_the_rest(self, ending: Ending) -> None:
        self._ending = self._ending or ending
        self._buffer.clear()
        self._next_request()

    def _write_ready(self) -> bool:
        """Writes the responses whose turn has come, and returns whether there were any."""
        link, turns = self._link, self._turns
        waiting = len(turns)
        while turns and (status := turns[0].status):
            turn = turns.popleft()
            self._answer_bytes -= len(turn.body)
            headers: Headers = []
            if turn.lifetime is not None:
                headers = answer_headers(len(turn.body), turn.lifetime, link.frontend.h3_port * self._client.encrypted)
            elif status is not HTTPStatus.CONTINUE:
                headers = refusal_headers(status, len(turn.body))
            if not turns and not self._session.accepting:
                headers.append((b"connection", b"close"))
            head = b"".join(b"%s: %s\r\n" % header for header in headers)
            response = b"HTTP/1.1 %d %s\r\n%s\r\n%s" % (status, status.phrase.encode(), head, turn.body)
            link.write(response, int(turn.lifetime is not None), [turn])
        self.held = len(self._buffer) + self._fed + self._answer_bytes
        return len(turns) < waiting


def _fault_of(request: h11.Request) -> HTTPStatus | None:
    """Returns the status for a request that breaks a rule of RFC 9112 which h11 lets pass."""
    fields = dict(request.headers)
    if not request.http_version.startswith(b"1."):
        return HTTPStatus.HTTP_VERSION_NOT_SUPPORTED
    old = request.http_version == b"1.0"
    if b"transfer-encoding" in fields and (old or b"content-length" in fields):  # §6.1: smuggling
        return HTTPStatus.BAD_REQUEST
    if not (is_authority(fields[b"host"]) if b"host" in fields else old):  # §3.2
        return HTTPStatus.BAD_REQUEST
    return None


def _origin_form(target: bytes) -> bytes:
    """Returns the path and query of a request's target, which may be a whole URL (RFC 9112 §3.2.2)."""
    if b"#" in target:
        raise HttpRefusal(HTTPStatus.BAD_REQUEST)
    if target.startswith(b"/") or target == b"*":
        return target
    try:
        parts = urlsplit(target)
    except ValueError:
        raise HttpRefusal(HTTPStatus.BAD_REQUEST) from None
    if parts.scheme not in (b"http", b"https") or not parts.hostname or not is_authority(parts.netloc):
        raise HttpRefusal(HTTPStatus.BAD_REQUEST)  # RFC 9110 §4.2
    return parts.path + b"?" + parts.query
