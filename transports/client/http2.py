"""DNS over HTTP/2, in TLS or, with prior knowledge, without (RFC 9113 §3.3)."""

from contextlib import suppress

from h2 import events
from h2.errors import ErrorCodes
from h2.exceptions import H2Error
from h2.settings import SettingCodes, Settings

from boundary.exchange import Cause, Failure
from transports.client.connection import IN_FLIGHT, ConnectionOwner
from transports.client.doh import DohPosts
from transports.client.stream import StreamConnection
from transports.client.tls import TlsPeer
from transports.endpoint import Endpoint
from transports.h2_engine import LAST_STREAM, Engine
from transports.http_fields import Headers, Malformed, check_response


class Http2Connection(StreamConnection):
    """A DoH connection over HTTP/2. It is ready once the server's SETTINGS have told how many streams it takes."""

    def __init__(self, owner: ConnectionOwner, server: Endpoint, address: str, peer: TlsPeer | None) -> None:
        super().__init__(owner, address, server.port, peer)
        self._posts = DohPosts(self, server)
        self._h2 = Engine()
        self._h2.local_settings = Settings(client=True, initial_values={SettingCodes.ENABLE_PUSH: 0})
        self._error: int = ErrorCodes.NO_ERROR
        self._unsent: dict[int, bytes] = {}
        """Request bodies that wait for the flow-control window."""

    @property
    def limit(self) -> int:
        return 0 if self.retired else min(IN_FLIGHT, self._h2.remote_settings.max_concurrent_streams)

    def opened(self) -> None:
        if self.tls and self.tls.alpn != "h2":
            self.not_spoken()
        else:
            self._h2.initiate_connection()
            self._flush()

    def not_spoken(self) -> None:
        self.ended(Failure(Cause.UNREACHABLE, "the server does not speak HTTP/2"))

    def transmit(self, wire: bytes) -> int:
        stream_id = self._h2.get_next_available_stream_id()
        self.retired = stream_id == LAST_STREAM
        headers, self._unsent[stream_id] = self._posts.request(wire)
        self._h2.send_headers(stream_id, headers)
        self._flush()
        return stream_id

    def abandon(self, key: int) -> None:
        self._posts.forget(key)
        self._unsent.pop(key, None)
        with suppress(H2Error):
            self._h2.reset_stream(key, ErrorCodes.CANCEL)
        self._flush()

    def close(self) -> None:
        if self.ready and not self.closed:
            self._h2.send_goaway(0, self._error)
            self.write(self._h2.data_to_send())
        super().close()

    def received(self, data: bytes) -> None:
        try:
            for event in self._h2.events(data):
                self._handle(event)
                if self.closed:
                    return
        except H2Error as error:
            self._error = getattr(error, "error_code", ErrorCodes.PROTOCOL_ERROR)
            if self.ready:
                self.ended(Failure(Cause.INTERRUPTED, f"HTTP/2: {type(error).__name__}"))
            else:
                self.not_spoken()
        else:
            self._flush()

    def _handle(self, event: events.Event) -> None:
        match event:
            case events.ResponseReceived():
                self._begin_response(event.stream_id, list(event.headers))
            case events.DataReceived():
                self._h2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                self._posts.data(event.stream_id, event.data)
            case events.StreamEnded():
                if event.stream_id in self._unsent:  # answered early, so our half would stay open
                    self._unsent.pop(event.stream_id)
                    self._h2.reset_stream(event.stream_id, ErrorCodes.CANCEL)
                self._posts.end(event.stream_id)
            case events.StreamReset():
                self.abandon(event.stream_id)
                self.failed(event.stream_id, Failure(Cause.INTERRUPTED, "the server reset the stream"))
            case events.RemoteSettingsChanged() if not self.ready:
                self.established()
            case events.ConnectionTerminated():
                self.going_away(event.last_stream_id or -1)

    def _begin_response(self, stream_id: int, headers: Headers) -> None:
        try:
            check_response(headers)
        except Malformed:  # RFC 9113 §8.1.1
            with suppress(H2Error):
                self._h2.reset_stream(stream_id, ErrorCodes.PROTOCOL_ERROR)
            self.heard()
            self.abandon(stream_id)
            self.failed(stream_id, Failure(Cause.BAD_REPLY, "a malformed HTTP/2 response"))
        else:
            self._posts.headers(stream_id, headers)

    def _flush(self) -> None:
        for stream_id, body in list(self._unsent.items()):
            try:
                size = min(len(body), self._h2.local_flow_control_window(stream_id), self._h2.max_outbound_frame_size)
                if size > 0:
                    self._h2.send_data(stream_id, body[:size], end_stream=size == len(body))
                    self._unsent[stream_id] = body = body[size:]
            except H2Error:  # the stream has just been reset, and its event is yet to be handled
                body = b""
            if not body:
                del self._unsent[stream_id]
        self.write(self._h2.data_to_send())
