"""DoH to a server that has no HTTP/2. A connection takes one request at a time, so that none waits for a slow name."""

from dataclasses import dataclass

import h11

from boundary.exchange import Cause, Failure
from transports.client.connection import ConnectionOwner, UpstreamConnection
from transports.client.doh import DohPosts
from transports.client.http2 import Http2Connection
from transports.client.stream import StreamConnection
from transports.client.tls import TlsPeer
from transports.endpoint import Endpoint


@dataclass
class HttpServer:
    """One address of a DoH server, and the version that it spoke when we last looked."""

    endpoint: Endpoint
    address: str
    peer: TlsPeer | None
    http2: bool = True

    def connect(self, owner: ConnectionOwner) -> UpstreamConnection:
        return (_Http2IfSpoken if self.http2 else Http1Connection)(owner, self)


def _make_way(connection: UpstreamConnection) -> None:
    """Ends a connection that spoke the wrong HTTP version and carried no request. Waiting requests get another."""
    connection.ready = connection.retired = True
    connection.owner.dispatch()


class _Http2IfSpoken(Http2Connection):
    def __init__(self, owner: ConnectionOwner, server: HttpServer) -> None:
        super().__init__(owner, server.endpoint, server.address, server.peer)
        self._server = server

    def not_spoken(self) -> None:
        if self.tls and self.tls.alpn == "h2":
            super().not_spoken()
        else:
            self._server.http2, self.closed = False, True
            _make_way(self)


class Http1Connection(StreamConnection):
    """A DoH connection over HTTP/1.1, which carries one request at a time."""

    MOST = 32

    def __init__(self, owner: ConnectionOwner, server: HttpServer) -> None:
        super().__init__(owner, server.address, server.endpoint.port, server.peer)
        self._server = server
        self._posts = DohPosts(self, server.endpoint)
        self._http = h11.Connection(h11.CLIENT)
        self._key = 0

    @property
    def limit(self) -> int:
        return int(not self.retired)

    def opened(self) -> None:
        if self.tls and self.tls.alpn == "h2":
            self._server.http2 = True
            _make_way(self)
        else:
            self.established()

    def transmit(self, wire: bytes) -> int:
        headers, body = self._posts.request(wire)
        pseudo = dict(headers)
        fields = [(b"host", pseudo[b":authority"]), *(each for each in headers if not each[0].startswith(b":"))]
        events = (
            h11.Request(method=b"POST", target=pseudo[b":path"], headers=fields),
            h11.Data(body),
            h11.EndOfMessage(),
        )
        self.write(b"".join(self._http.send(event) or b"" for event in events))
        self._key += 1
        return self._key

    def abandon(self, key: int) -> None:
        """Gives up a request. HTTP/1.1 can cancel one only by closing the connection."""
        self._posts.forget(key)
        self.retired |= self._http.their_state is not h11.IDLE

    def received(self, data: bytes) -> None:
        self._http.receive_data(data)
        try:
            while not self.closed and self._handle(self._http.next_event()):
                pass
        except h11.RemoteProtocolError:
            if data:
                self._server.http2 = True
                self.ended(Failure(Cause.BAD_REPLY, "the server speaks neither HTTP/2 nor HTTP/1.1"))

    def ended(self, failure: Failure) -> None:
        if self.pending and not self.retired and failure.cause is Cause.INTERRUPTED:
            self.retired = True
            self.received(b"")  # a body without a length ends here (RFC 9112 §6.3)
        super().ended(failure)

    def _handle(self, event: object) -> bool:
        """Handles one event of the parser, and returns whether there may be another."""
        if isinstance(event, h11.Response):
            self._posts.headers(self._key, [(b":status", b"%d" % event.status_code), *event.headers])
        elif isinstance(event, h11.Data):
            self._posts.data(self._key, bytes(event.data))
        elif isinstance(event, h11.EndOfMessage):
            # First, since the reply may bring the next request at once. Bytes beyond it answer nothing that we sent.
            self.retired |= self._http.their_state is not h11.DONE or bool(self._http.trailing_data[0])
            if not self.retired:
                self._http.start_next_cycle()
            self._posts.end(self._key)
        return isinstance(event, h11.InformationalResponse | h11.Response | h11.Data)
