"""DoQ (RFC 9250) and DoH over HTTP/3."""

import asyncio
from abc import abstractmethod
from collections import defaultdict
from dataclasses import replace
from typing import Any, cast

from aioquic.h3 import events as h3_events
from aioquic.h3.connection import ErrorCode, FrameType, H3Connection, encode_frame
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.packet import QuicErrorCode
from aioquic.tls import AlertDescription, SessionTicket

from sheetbend.bench.clients.base import CLOSED, STREAM_RESET, UNTRUSTED, Client, Outcome, cause_of
from sheetbend.bench.clients.http import Responses, request_headers
from sheetbend.bench.clients.trust import Tickets
from sheetbend.bench.plan import Ending, Target

DOQ_NO_ERROR = 0
DOQ_REQUEST_CANCELLED = 3
_CERTIFICATE_ALERTS = (AlertDescription.bad_certificate, AlertDescription.certificate_expired)


class QuicClient(Client, asyncio.DatagramProtocol):
    no_error: int

    def __init__(
        self, target: Target, outcome: Outcome, configuration: QuicConfiguration, tickets: Tickets[SessionTicket]
    ) -> None:
        super().__init__(target, outcome)
        self._quic = QuicConnection(
            configuration=replace(configuration, session_ticket=tickets.take()), session_ticket_handler=tickets.keep
        )
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.DatagramTransport | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._connected = False

    @abstractmethod
    def _handle(self, event: events.QuicEvent) -> None: ...

    def flush(self) -> None:
        if not self._transport or self._transport.is_closing():
            return
        for datagram, _ in self._quic.datagrams_to_send(self._loop.time()):
            self._transport.sendto(datagram)
        if self._timer:
            self._timer.cancel()
        if (when := self._quic.get_timer()) is not None:
            self._timer = self._loop.call_at(max(when, self._loop.time() + 0.001), self._on_timer, when)

    def close(self) -> None:
        self.abort()

    def abort(self) -> None:
        if self._transport:
            self._quic.close(self.no_error)
            self.flush()
            self._transport.close()
        if self._timer:
            self._timer.cancel()

    async def _connect(self) -> None:
        remote = (self.target.address, self.target.endpoint.port)
        await self._loop.create_datagram_endpoint(lambda: self, remote_addr=remote)

    def _signal(self, ending: Ending) -> None:
        self.flush()
        if ending is Ending.ABORT:
            self.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.DatagramTransport, transport)
        self._quic.connect(transport.get_extra_info("peername"), self._loop.time())
        self.flush()

    def datagram_received(self, data: bytes, address: Any) -> None:
        self._quic.receive_datagram(data, address, self._loop.time())
        self._advance()

    def error_received(self, error: Exception) -> None:
        self._fail(cause_of(error))

    def _on_timer(self, when: float) -> None:
        self._quic.handle_timer(max(when, self._loop.time()))
        self._advance()

    def _advance(self) -> None:
        while event := self._quic.next_event():
            if isinstance(event, events.HandshakeCompleted):
                self._connected = True
                self.resumed = event.session_resumed
                self._opened.set()
            elif isinstance(event, events.ConnectionTerminated):
                self._fail(self._cause(event))
            else:
                self._handle(event)
        if self._quic.is_closing():  # the event with the cause comes only after the closing period
            self.usable = False
        self.on_read()
        self.flush()

    def _cause(self, event: events.ConnectionTerminated) -> str:
        if not self._connected and event.error_code - QuicErrorCode.CRYPTO_ERROR in _CERTIFICATE_ALERTS:
            reason = "".join(filter(str.isprintable, event.reason_phrase[:120]))  # it may be the server's text
            return f"{UNTRUSTED}: {reason}"
        return CLOSED if event.error_code in (0, self.no_error) else f"QUIC error {event.error_code:#x}"


class DoqClient(QuicClient):
    no_error = DOQ_NO_ERROR

    def __init__(
        self, target: Target, outcome: Outcome, configuration: QuicConfiguration, tickets: Tickets[SessionTicket]
    ) -> None:
        super().__init__(target, outcome, configuration, tickets)
        self._received: defaultdict[int, bytes] = defaultdict(bytes)

    def _send(self, query: bytes) -> int:
        stream = self._quic.get_next_available_stream_id()
        self._quic.send_stream_data(stream, len(query).to_bytes(2) + query, end_stream=True)
        return stream

    def _cancel(self, key: int) -> None:
        self._received.pop(key, None)
        self.flush()
        if not self._quic.is_closing():
            self._quic.stop_stream(key, DOQ_REQUEST_CANCELLED)

    def _handle(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.StreamDataReceived) and event.stream_id in self.pending:
            data = self._received.pop(event.stream_id, b"") + event.data
            if len(data) >= 2 + int.from_bytes(data[:2]):
                self._settle(event.stream_id, data[2:])
            elif event.end_stream:
                self._settle(event.stream_id, CLOSED)
            else:
                self._received[event.stream_id] = data
        elif isinstance(event, events.StreamReset):
            self._received.pop(event.stream_id, None)
            self._settle(event.stream_id, STREAM_RESET)


class Http3Client(QuicClient):
    no_error = ErrorCode.H3_NO_ERROR

    def __init__(
        self, target: Target, outcome: Outcome, configuration: QuicConfiguration, tickets: Tickets[SessionTicket]
    ) -> None:
        super().__init__(target, outcome, configuration, tickets)
        self._responses = Responses()
        # aioquic sends no GOAWAY for a client, so we write it on the control stream, which it opens first.
        self._control_stream = self._quic.get_next_available_stream_id(is_unidirectional=True)
        self._http = H3Connection(self._quic)

    def _send(self, query: bytes) -> int:
        stream = self._quic.get_next_available_stream_id()
        self._http.send_headers(stream, request_headers(self.target.endpoint, query), end_stream=True)
        return stream

    def _cancel(self, key: int) -> None:
        self._responses.discard(key)
        self.flush()
        if not self._quic.is_closing():
            self._http.terminate_request(key)

    def _signal(self, ending: Ending) -> None:
        if ending is Ending.GOAWAY and not self._quic.is_closing():
            self.flush()
            self._quic.send_stream_data(self._control_stream, encode_frame(FrameType.GOAWAY, b"\0"))
        super()._signal(ending)

    def _handle(self, event: events.QuicEvent) -> None:
        for message in self._http.handle_event(event):
            if isinstance(message, h3_events.GoAwayReceived):
                self.usable = False
            elif isinstance(message, h3_events.ResetReceived):
                self._responses.discard(message.stream_id)
                self._settle(message.stream_id, STREAM_RESET)
            elif isinstance(message, h3_events.HeadersReceived | h3_events.DataReceived):
                if isinstance(message, h3_events.HeadersReceived):
                    self._responses.add_headers(message.stream_id, message.headers)
                else:
                    self._responses.add_data(message.stream_id, message.data)
                if message.stream_ended:
                    self._settle(message.stream_id, self._responses.finish(message.stream_id))
