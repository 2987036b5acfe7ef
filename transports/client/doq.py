"""DNS over QUIC (RFC 9250): one stream for each request."""

from aioquic.quic import events

from boundary.exchange import Cause, Failure
from transports.client.quic import QuicClient
from transports.doq import MESSAGE_ID, DoqError
from transports.framing import frame, split


class DoqConnection(QuicClient):
    no_error = DoqError.NO_ERROR

    def opened(self) -> None:
        self._partial: dict[int, bytes] = {}

    def transmit(self, wire: bytes) -> int:
        stream_id = self.quic.get_next_available_stream_id()
        self.quic.send_stream_data(stream_id, frame(MESSAGE_ID + wire[2:]), end_stream=True)
        self.flush_soon()
        return stream_id

    def abandon(self, key: int) -> None:
        self._partial.pop(key, None)
        self.quic.stop_stream(key, DoqError.REQUEST_CANCELLED)
        self.flush_soon()

    def handle(self, event: events.QuicEvent) -> None:
        if isinstance(event, events.StreamReset):
            self._partial.pop(event.stream_id, None)
            self.failed(event.stream_id, Failure(Cause.INTERRUPTED, "the server reset the stream"))
        elif isinstance(event, events.StreamDataReceived) and event.stream_id in self.pending:
            replies, rest = split(self._partial.pop(event.stream_id, b"") + event.data, 1)
            if replies or event.end_stream:
                self.replied(event.stream_id, replies[0] if replies else b"")
            else:
                self._partial[event.stream_id] = rest
