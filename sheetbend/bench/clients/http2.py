"""DoH over HTTP/2, in TLS or plain with prior knowledge."""

import ssl
from contextlib import suppress

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import H2Error

from sheetbend.bench.clients.base import STREAM_RESET, Outcome
from sheetbend.bench.clients.http import Responses, request_headers
from sheetbend.bench.clients.stream import StreamClient
from sheetbend.bench.clients.trust import Tickets
from sheetbend.bench.plan import Ending, Target
from transports.h2_engine import Engine

WINDOW = 2**24
"""Room for every answer in flight: after a half-close we can give no more."""


class Http2Client(StreamClient):
    def __init__(
        self, target: Target, outcome: Outcome, context: ssl.SSLContext | None, tickets: Tickets[ssl.SSLSession]
    ) -> None:
        super().__init__(target, outcome, context, tickets)
        self._http = Engine()
        self._responses = Responses()
        self._leaving = False

    def close(self) -> None:
        self._leave()
        super().close()

    def _begin(self) -> None:
        if self._tls and self._tls.selected_alpn_protocol() != "h2":
            self._fail("the server does not offer HTTP/2")
        else:
            self._http.initiate_connection()
            self._http.increment_flow_control_window(WINDOW)

    def _send(self, query: bytes) -> int:
        stream = self._http.get_next_available_stream_id()
        self._http.send_headers(stream, request_headers(self.target.endpoint, query), end_stream=True)
        return stream

    def _cancel(self, key: int) -> None:
        self._responses.discard(key)
        with suppress(H2Error):
            self._http.reset_stream(key, ErrorCodes.CANCEL)

    def _signal(self, ending: Ending) -> None:
        if ending is Ending.GOAWAY:
            self._leave()
        super()._signal(ending)

    def _leave(self) -> None:
        if not self._leaving:
            self._leaving = True
            self._http.send_goaway(0)

    def _output(self) -> bytes:
        return self._http.data_to_send()

    def _receive(self, data: bytes) -> None:
        try:
            for event in self._http.events(data):
                self._handle(event)
        except H2Error:
            self._fail("not valid HTTP/2")

    def _handle(self, event: events.Event) -> None:
        if isinstance(event, events.ResponseReceived):
            self._responses.add_headers(event.stream_id, event.headers)
        elif isinstance(event, events.DataReceived):
            self._responses.add_data(event.stream_id, event.data)
            self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, events.StreamEnded):
            self._settle(event.stream_id, self._responses.finish(event.stream_id))
        elif isinstance(event, events.StreamReset):
            self._responses.discard(event.stream_id)
            self._settle(event.stream_id, STREAM_RESET)
        elif isinstance(event, events.RemoteSettingsChanged):  # the first ends the handshake
            self.capacity = self._http.remote_settings.max_concurrent_streams
            self._opened.set()
        elif isinstance(event, events.ConnectionTerminated):
            self.usable = False
            for stream in [stream for stream in self.pending if stream > (event.last_stream_id or 0)]:
                self._settle(stream, "refused by GOAWAY")
