"""DoQ and DoH3 clients over aioquic's connection, which has no I/O itself."""

import ssl
from collections import defaultdict

from aioquic.h3 import events as h3_events
from aioquic.h3.connection import H3Connection
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection

from tests.support.clients.base import Client, Doh, framed, pseudo_headers

PEER = ("192.0.2.1", 853)
"""aioquic wants an address. Where datagrams really go is the driver's business."""


class QuicClient(Client):
    datagram = True
    ready = False

    def __init__(self, ca_file=None, server_name="localhost", **configuration):
        """`configuration` goes to aioquic: `idle_timeout`, `session_ticket`, `max_stream_data` and so on."""
        super().__init__()
        self.session_tickets = []
        self.resumed = False
        self.quic = QuicConnection(
            configuration=QuicConfiguration(
                alpn_protocols=[self.ALPN],
                server_name=server_name,
                cafile=ca_file and str(ca_file),
                verify_mode=ssl.CERT_REQUIRED if ca_file else ssl.CERT_NONE,
                **configuration,
            ),
            session_ticket_handler=self.session_tickets.append,
        )
        self._bodies = defaultdict(bytes)
        self._started = False

    @property
    def timer(self):
        return self.quic.get_timer() if self._started else None

    def cancel(self, ticket):
        """STOP_SENDING."""
        self.quic.stop_stream(4 * ticket, self.CANCELLED)

    def abandon(self, ticket):
        """RESET_STREAM, for a query that was asked partly."""
        self.quic.reset_stream(4 * ticket, self.CANCELLED)

    def close(self):
        """CONNECTION_CLOSE. aioquic drops what `outgoing` has not yet returned."""
        self.quic.close(self.NO_ERROR)

    def outgoing(self, now):
        if not self._started:
            self._started = True
            self.quic.connect(PEER, now)
        elif (timer := self.timer) is not None and timer <= now:
            self.quic.handle_timer(now)
        self._handle_events()
        return [data for data, _ in self.quic.datagrams_to_send(now)]

    def receive(self, data, now):
        self.quic.receive_datagram(data, PEER, now)
        self._handle_events()

    def _handle_events(self):
        while event := self.quic.next_event():
            if isinstance(event, events.HandshakeCompleted):
                self.ready, self.resumed = True, event.session_resumed
            elif isinstance(event, events.ConnectionTerminated):
                self.closed = "quic", event.error_code
            elif isinstance(event, events.StreamReset) and event.stream_id // 4 not in self.answers:
                self.failures.setdefault(event.stream_id // 4, ("reset", event.error_code))
            self._handle(event)


class Doq(QuicClient):
    ALPN, NO_ERROR, CANCELLED = "doq", 0, 3

    def ask(self, wire):
        return self.raw_request(framed(bytes(2) + wire[2:]))

    def ask_partly(self, wire):
        """The whole message, without the FIN that would make it count."""
        return self.raw_request(framed(bytes(2) + wire[2:]), finish=False)

    def raw_request(self, data, finish=True):
        ticket = next(self._tickets)
        self.quic.send_stream_data(4 * ticket, data, finish)
        return ticket

    def _handle(self, event):
        if isinstance(event, events.StreamDataReceived):
            self._bodies[event.stream_id] += event.data
            if event.end_stream:
                data = self._bodies.pop(event.stream_id)
                assert data == framed(data[2:])
                self._answered(event.stream_id // 4, data[2:])


class Http3(Doh, QuicClient):
    ALPN, NO_ERROR, CANCELLED = "h3", 0x100, 0x10C

    def __init__(self, ca_file=None, **configuration):
        super().__init__(ca_file, **configuration)
        self.http = H3Connection(self.quic)

    def request(self, method, path, headers=(), body=b"", finish=True):
        """After the server's GOAWAY, aioquic refuses with an exception."""
        ticket = next(self._tickets)
        self.http.send_headers(4 * ticket, [*pseudo_headers(method, path), *headers], finish and not body)
        if body:
            self.http.send_data(4 * ticket, body, finish)
        return ticket

    def _handle(self, quic_event):
        for event in self.http.handle_event(quic_event):
            if isinstance(event, h3_events.HeadersReceived):
                self.heads[event.stream_id // 4] = dict(event.headers)
            elif isinstance(event, h3_events.DataReceived):
                self._bodies[event.stream_id] += event.data
            elif isinstance(event, h3_events.GoAwayReceived):
                self.goaways.append((event.stream_id, 0))
            if getattr(event, "stream_ended", False):
                self._responded(event.stream_id // 4, self._bodies.pop(event.stream_id, b""))
