"""DoH over HTTP/2, in TLS or plain with prior knowledge."""

import ssl
from contextlib import suppress

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from hyperframe.frame import GoAwayFrame

from sheetbend.bench.clients.base import STREAM_RESET, Outcome
from sheetbend.bench.clients.http import Responses, request_headers
from sheetbend.bench.clients.stream import StreamClient
from sheetbend.bench.clients.trust import Tickets
from sheetbend.bench.plan import Ending, Target

WINDOW = 2**24
"""Room for every answer in flight: after a half-close we can give no more."""
_GOAWAY = GoAwayFrame().serialize()
_CONFIGURATION = H2Configuration(validate_outbound_headers=False, normalize_outbound_headers=False)


class Http2Client(StreamClient):
    def __init__(
        self, target: Target, outcome: Outcome, context: ssl.SSLContext | None, tickets: Tickets[ssl.SSLSession]
    ) -> None:
        super().__init__(target, outcome, context, tickets)
        self._http = H2Connection(_CONFIGURATION)
        self._responses = Responses()
        self._leaving = False
        self._goaway = b""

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
        """h2's own `close_connection` would refuse the responses that follow."""
        if not self._leaving:
            self._leaving, self._goaway = True, _GOAWAY

    def _output(self) -> bytes:
        goaway, self._goaway = self._goaway, b""
        return self._http.data_to_send() + goaway

    def _receive(self, data: bytes) -> None:
        try:
            for event in self._http.receive_data(data):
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
