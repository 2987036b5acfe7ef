"""aioquic, bent to our needs. All use of its private parts by the listeners is in this file."""

import logging
import math
import os
from datetime import UTC, datetime
from functools import partial

from aioquic import tls
from aioquic.buffer import Buffer
from aioquic.h3.connection import H3Connection, Setting
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection, QuicConnectionState, QuicReceiveContext
from aioquic.quic.packet_builder import QuicPacketBuilder
from aioquic.quic.recovery import QuicPacketPacer, QuicPacketSpace
from aioquic.quic.stream import QuicStream, QuicStreamSender

from boundary.pauses import postponed
from transports.server.affinity import sibling_id
from transports.server.credentials import key_digest, place_for
from transports.server.frontend import Frontend
from transports.server.quic.seal import Seal
from transports.server.tickets import TICKET_SECONDS
from transports.server.udp_socket import Route

ACK_DELAY = 0.01
"""Lets an acknowledgement share the packet of a quick answer. aioquic promises the client 25 ms."""
CLOCK_TICK = 0.001
"""Of uvloop's clock and timers."""
ONE_WAY_STREAMS = 8
"""HTTP/3 needs three, and some clients open a few more to see that they are ignored."""
SMALLEST_STREAM_FRAME = 24
"""Less room than this holds little but the frame's own header."""
KEY_BYTES = 32
"""In a ticket, the digest of the client's key, or zeros."""
WASTED_BYTES = 512
"""This much of a packet, beside new stream data, counts as one more frame that brings no answer."""

_SILENT = logging.Logger("quic", logging.CRITICAL)
"""aioquic warns of every client's mistake, which would let anyone fill the log."""


class Engine(QuicConnection):
    """The server's end of one connection."""

    def __init__(
        self, configuration: QuicConfiguration, first_id: bytes, retry_id: bytes | None, frontend: Frontend
    ) -> None:
        """`first_id` and `retry_id` are the destinations of the client's Initial before and after a Retry."""
        super().__init__(
            configuration=configuration,
            original_destination_connection_id=first_id,
            retry_source_connection_id=retry_id,
            session_ticket_fetcher=self._read_ticket,
        )
        self.owed: set[int] = set()
        """Streams whose query is being resolved. Even once cancelled, each holds its place in the stream limit."""
        self.unsent: dict[int, QuicStreamSender] = {}
        """Answers of which a part has never gone out."""
        self._sent: dict[int, tuple[QuicStreamSender, float]] = {}
        """Answers that have gone out whole and have no outcome yet, and when they went."""
        self.unacknowledged: dict[int, QuicStreamSender] = {}
        self.unacknowledged_bytes = 0
        self.heard_at = 0.0
        """When the last authentic packet came."""
        self.waste = 0
        """Counts packets that made us work and brought no stream data."""
        assert frontend.tls and configuration.alpn_protocols
        self._server = frontend.tls
        self._asks_for_certificate = asks = frontend.tls.asks_for_certificate
        self._server_name = ""
        self._resumed_key = b""
        self._tickets = Seal(frontend.tls.tickets, f"QUIC session ticket 2 {configuration.alpn_protocols[0]} {asks:d}")
        self._new_id = partial(sibling_id, retry_id or first_id, configuration.connection_id_length, frontend.workers)
        self.host_cid = self._local_initial_source_connection_id = self._host_cids[0].cid = self._new_id()
        self._most_streams = streams = frontend.gate.limits.queries_per_session
        self._credit_withheld = 0
        self._ack_delay = ACK_DELAY
        self._logger = _SILENT  # type: ignore[assignment]
        self._loss._pacer = _Pacer(max_datagram_size=configuration.max_datagram_size)
        self._local_max_streams_bidi.value = self._local_max_streams_bidi.sent = streams
        self._local_max_streams_uni.value = self._local_max_streams_uni.sent = ONE_WAY_STREAMS

    @property
    def closed_by_client(self) -> bool:
        return self._state is QuicConnectionState.DRAINING

    @property
    def in_flight(self) -> bool:
        """Whether the client owes us an acknowledgement."""
        return self._loss.bytes_in_flight > 0

    @property
    def agreed_idle_timeout(self) -> float:
        ours = self.configuration.idle_timeout
        return min(ours, self._remote_max_idle_timeout or ours)

    @property
    def open_requests(self) -> int:
        """At least this many two-way streams are open."""
        return len(self._streams) - 2 * ONE_WAY_STREAMS

    @property
    def short_of_streams(self) -> bool:
        """Whether the client has less than half of its stream credit left."""
        credit = self._local_max_streams_bidi
        return 2 * (credit.sent - credit.used) < self._most_streams

    @property
    def disordered_bytes(self) -> int:
        """Held because earlier ones are missing. A gap takes memory too."""
        held = self._local_max_data.used - self._local_max_data_consumed + len(self.tls._receive_buffer)
        for stream in self._crypto_streams.values():
            held += len(stream.receiver._buffer)
        return held

    def shown(self) -> tuple[str, bytes]:
        """The name that the client asked for, and the digest of its certificate's key. Either may be empty."""
        if self.tls.session_resumed:
            return self._server_name, self._resumed_key
        return self._server_name, key_digest(self.tls._peer_certificate) if self.tls._peer_certificate else b""

    def respond(self, stream_id: int, data: bytes, *, answer: bool) -> bool:
        """Ends a stream with these bytes. Returns False if the client has cancelled it."""
        stream = self._streams.get(stream_id)
        if stream is None or stream.sender.is_ended:
            return False
        stream.sender.write(data, end_stream=True)
        self.unacknowledged[stream_id] = stream.sender
        self.unacknowledged_bytes += len(data)
        if answer:
            self.unsent[stream_id] = stream.sender
        return True

    def acknowledge_now(self, now: float) -> None:
        """Puts the acknowledgement that is waiting into the next packet."""
        space = self._spaces[tls.Epoch.ONE_RTT]
        if space.ack_at is not None:
            space.ack_at = now - CLOCK_TICK

    def collect_sent(self, now: float) -> tuple[list[int], list[int]]:
        """The streams whose answers have gone out whole since the last call, and those cancelled before that."""
        sent, cancelled = [], []
        for stream_id, sender in list(self.unsent.items()):
            if sender.highest_offset == sender._buffer_fin:
                sent.append(stream_id)
                self._sent[stream_id] = sender, now
            elif sender._reset_error_code is not None:
                cancelled.append(stream_id)
            else:
                continue
            del self.unsent[stream_id]
        return sent, cancelled

    def collect_outcomes(self, no_error: int) -> tuple[list[int], list[int]]:
        """Returns the streams whose sent answers have been acknowledged since the last call, and those cancelled."""
        acknowledged, cancelled = [], []
        covered = self._acknowledged_by_close(no_error)
        for stream_id, (sender, sent_at) in list(self._sent.items()):
            if sender._buffer_start == sender._buffer_fin:
                acknowledged.append(stream_id)
            elif sender._reset_error_code is not None:
                cancelled.append(stream_id)
            elif sent_at <= covered and not len(sender._pending):
                acknowledged.append(stream_id)
            else:
                continue
            del self._sent[stream_id]
        return acknowledged, cancelled

    def _acknowledged_by_close(self, no_error: int) -> float:
        """Returns the time up to which the client's CONNECTION_CLOSE stands for an acknowledgement.

        kdig closes as soon as it has its answer, and sends no ACK frame. So a close without an error covers what
        had time to arrive, unless an acknowledgement is overdue. Up to 20 ms are taken off the round trip,
        because the handshake's samples include the client's cryptography.
        """
        event = self._close_event
        if not (event and self.closed_by_client) or event.error_code not in (0, no_error) or self._loss._pto_count:
            return -math.inf
        round_trip = self._loss._rtt_min
        return self.heard_at - round_trip + min(round_trip / 2, ACK_DELAY) + ACK_DELAY

    def collect_acknowledged(self) -> int:
        """How many bytes of responses the client has taken off our hands since the last call."""
        before = self.unacknowledged_bytes
        self.unacknowledged = {key: sender for key, sender in self.unacknowledged.items() if not sender.is_finished}
        self.unacknowledged_bytes = sum([len(sender._buffer) for sender in self.unacknowledged.values()])
        return before - self.unacknowledged_bytes

    def last_datagrams(self, now: float) -> list[tuple[bytes, Route]]:
        """After `close`. aioquic sends them even beyond what an unproven address may get (RFC 9000 §8.1)."""
        datagrams = self.datagrams_to_send(now)
        return datagrams if datagrams and self._network_paths[0].can_send(0) else []

    def issue_ticket(self) -> None:
        """aioquic's own tickets are random keys to a store in one process, and allow 0-RTT."""
        if self.tls._psk_key_exchange_mode is None:
            return
        message = tls.NewSessionTicket(TICKET_SECONDS, ticket_age_add=int.from_bytes(os.urandom(4)))
        ticket = self.tls._build_session_ticket(message, [])
        key = self.shown()[1].ljust(KEY_BYTES, b"\0")
        message.ticket = self._tickets.close(ticket.cipher_suite.to_bytes(2) + key + ticket.resumption_secret)
        buffer = Buffer(capacity=256)
        tls.push_new_session_ticket(buffer, message)
        self._crypto_streams[tls.Epoch.ONE_RTT].sender.write(buffer.data)

    def _read_ticket(self, sealed: bytes) -> tls.SessionTicket | None:
        content = self._tickets.open(sealed)
        if content is None:
            return None
        key = content[2 : 2 + KEY_BYTES]
        self._resumed_key = key if any(key) else b""
        return tls.SessionTicket(
            age_add=0,
            cipher_suite=tls.CipherSuite(int.from_bytes(content[:2])),
            not_valid_before=datetime.min.replace(tzinfo=UTC),  # the seal has checked its age
            not_valid_after=datetime.max.replace(tzinfo=UTC),
            resumption_secret=content[2 + KEY_BYTES :],
            server_name="",
            ticket=sealed,
            max_early_data_size=None,
        )

    # Overrides.

    def handle_timer(self, now: float) -> None:
        """A pause of ours postpones QUIC's idle timeout, like any other deadline."""
        if self._close_at is not None and self._close_at <= now and not self.is_closing():
            self._close_at = postponed(self._close_at)
        super().handle_timer(now)

    def _initialize(self, peer_cid: bytes) -> None:
        super()._initialize(peer_cid)
        self.tls._server_handle_hello = self._handle_hello  # type: ignore[method-assign]
        self._handshake_deadline = None  # the session has its own, which can be configured
        if self._retry_source_connection_id is not None:
            self._network_paths[0].is_validated = True  # RFC 9000 §8.1.2

    def _handle_hello(self, input_buf: Buffer, initial_buf: Buffer, handshake_buf: Buffer) -> None:
        """aioquic forgets the server's name, and would wait for a certificate from a client that resumes."""
        context = self.tls
        self._server_name = (tls.pull_client_hello(input_buf).server_name or "").lower()
        input_buf.seek(0)
        if place := place_for(self._server_name, self._server.certificates):
            chosen = self._server.certificates[place]
            context.certificate, *context.certificate_chain = chosen.chain
            context.certificate_private_key = chosen.key  # type: ignore[assignment]
        context._request_client_certificate = self._asks_for_certificate
        tls.Context._server_handle_hello(context, input_buf, initial_buf, handshake_buf)
        if context.session_resumed and self._asks_for_certificate:
            context._server_expect_finished()

    def _replenish_connection_ids(self) -> None:
        known = len(self._host_cids)
        super()._replenish_connection_ids()
        for added in self._host_cids[known:]:
            added.cid = self._new_id()

    def _payload_received(self, context: QuicReceiveContext, plain: bytes) -> tuple[bool, bool]:
        self.heard_at = context.time
        before = self._local_max_data.used
        wants_ack, probing = super()._payload_received(context, plain)
        useful = self._local_max_data.used - before
        self.waste += (wants_ack and not useful) + max(0, len(plain) - useful) // WASTED_BYTES
        return wants_ack, probing

    def _write_connection_limits(self, builder: QuicPacketBuilder, space: QuicPacketSpace) -> None:
        """aioquic adds credit for each stream that it forgets. That of a stream in `owed` is taken back, for now."""
        withheld = len(self.owed.difference(self._streams))
        self._local_max_streams_bidi.value -= withheld - self._credit_withheld
        self._credit_withheld = withheld
        super()._write_connection_limits(builder, space)

    def _write_stream_frame(
        self, builder: QuicPacketBuilder, space: QuicPacketSpace, stream: QuicStream, max_offset: int
    ) -> int:
        """aioquic offers a packet to every waiting stream, even once it is full. This makes the refusal quick."""
        if builder.remaining_flight_space < SMALLEST_STREAM_FRAME:
            return 0
        return super()._write_stream_frame(builder, space, stream, max_offset)


class _Pacer(QuicPacketPacer):
    """aioquic's saves up for microseconds of a fast path. On a clock that ticks, that is one packet for each tick."""

    def update_rate(self, congestion_window: int, smoothed_rtt: float) -> None:
        saved = self.bucket_time
        super().update_rate(congestion_window, smoothed_rtt)
        self.bucket_max = max(self.bucket_max, 2 * CLOCK_TICK)
        self.bucket_time = min(saved, self.bucket_max)


class ControlStreams(H3Connection):
    """HTTP/3's one-way streams. Requests do not pass through here: one bad one would close the connection."""

    def __init__(self, engine: Engine, header_bytes: int) -> None:
        self._header_bytes = header_bytes
        super().__init__(engine)

    @property
    def client_is_leaving(self) -> bool:
        return self._received_goaway_id is not None

    def receive(self, event: events.QuicEvent) -> None:
        """Raises aioquic's ProtocolError, where `handle_event` would close the connection at once."""
        if isinstance(event, events.StreamDataReceived):
            self._receive_stream_data(event)
        elif isinstance(event, events.StopSendingReceived):
            self._receive_stop_sending(event)
        elif isinstance(event, events.StreamReset):
            self._receive_stream_reset(event)

    def send(self, frame: bytes) -> None:
        stream_id = self._local_control_stream_id
        if stream_id is not None and self._quic.can_send_stream_data(stream_id):
            self._quic.send_stream_data(stream_id, frame)

    def _get_local_settings(self) -> dict[int, int]:
        """The rest keep their defaults: QPACK has no dynamic table, so each request stands alone."""
        return {Setting.MAX_FIELD_SECTION_SIZE: self._header_bytes}
