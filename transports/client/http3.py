"""DNS over HTTP/3."""

from aioquic.h3 import events
from aioquic.h3.connection import ErrorCode, H3Connection
from aioquic.quic.events import QuicEvent

from boundary.exchange import Cause, Failure
from transports.client.connection import ConnectionOwner
from transports.client.doh import DohPosts
from transports.client.quic import QuicClient, QuicPeer
from transports.endpoint import Endpoint


class Http3Connection(QuicClient):
    no_error = ErrorCode.H3_NO_ERROR

    def __init__(self, owner: ConnectionOwner, server: Endpoint, address: str, peer: QuicPeer) -> None:
        super().__init__(owner, address, peer)
        self._posts = DohPosts(self, server)

    def opened(self) -> None:
        self._h3 = H3Connection(self.quic)

    def transmit(self, wire: bytes) -> int:
        stream_id = self.quic.get_next_available_stream_id()
        headers, body = self._posts.request(wire)
        self._h3.send_headers(stream_id, headers)
        self._h3.send_data(stream_id, body, end_stream=True)
        self.flush_soon()
        return stream_id

    def abandon(self, key: int) -> None:
        self._posts.forget(key)
        self._h3.terminate_request(key)
        self.flush_soon()

    def handle(self, event: QuicEvent) -> None:
        for each in self._h3.handle_event(event):
            match each:
                case events.HeadersReceived():
                    self._posts.headers(each.stream_id, each.headers)
                case events.DataReceived():
                    self._posts.data(each.stream_id, each.data)
                case events.ResetReceived():
                    self._posts.forget(each.stream_id)
                    self.failed(each.stream_id, Failure(Cause.INTERRUPTED, "the server reset the stream"))
                case events.GoAwayReceived():
                    self.going_away(each.stream_id - 4)  # it names the first stream that is not covered
            if isinstance(each, events.HeadersReceived | events.DataReceived) and each.stream_ended:
                self._posts.end(each.stream_id)
