"""Our subclasses of aioquic's connections. Every use of a private part of aioquic is in this file."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from aioquic import tls
from aioquic.buffer import Buffer, BufferWriter
from aioquic.h3.connection import H3Connection, Setting
from aioquic.quic import events
from aioquic.quic.configuration import SMALLEST_MAX_DATAGRAM_SIZE, QuicConfiguration
from aioquic.quic.connection import QuicConnection, QuicReceiveContext
from aioquic.quic.packet import QuicErrorCode, QuicFrameType
from aioquic.quic.packet_builder import QuicPacketBuilder, QuicSentPacket
from aioquic.quic.rangeset import RangeSet
from aioquic.quic.recovery import QuicPacketPacer, QuicPacketRecovery, QuicPacketSpace
from aioquic.quic.stream import QuicStream, QuicStreamSender

from boundary.pauses import postponed

ACK_DELAY = 0.01
"""How long a server keeps an acknowledgement back, so that it can share a packet with the answer. We promise 25 ms."""
CLOCK_TICK = 0.001
"""The resolution of uvloop's clock and timers."""
UNIDIRECTIONAL_STREAMS = 8
"""How many a client may open. HTTP/3 needs three, and some clients open a few more to see that they are ignored."""
SMALLEST_STREAM_FRAME = 24
"""Less room than this in a packet would hold little but a frame's own header."""
WASTED_BYTES = 512
"""This many bytes of a packet that are not new stream data count as one more frame that brings no answer."""
CONNECTION_IDS = 3
"""How many connection IDs each side holds of the other: one in use, and spares for a change of network."""
REMEMBERED_LOSSES = 32
"""How many packets that seemed lost can still be acknowledged."""

StreamPart = tuple[int, int, int]
"""A stream's ID, and the offsets at which a part of its data starts and stops."""


class _Silence:
    """Stands in for aioquic's logger. It warns of every client's mistake, which would let anyone fill the log."""

    def debug(self, *_: object) -> None:
        pass

    info = warning = error = debug


class QuicClientEngine(QuicConnection):
    """The client's end of a QUIC connection."""

    groups: Sequence[tls.Group] = ()
    """The key exchanges to offer, in place of aioquic's own list. Set it before `connect`."""

    @property
    def stream_credit(self) -> int:
        """How many more requests the server allows now. aioquic would queue any beyond that."""
        return self._remote_max_streams_bidi - self.get_next_available_stream_id() // 4

    def _initialize(self, peer_cid: bytes) -> None:
        super()._initialize(peer_cid)
        if self.groups:
            self.tls._supported_groups = list(self.groups)


class HandshakePolicy(Protocol):
    """The decisions of a server's TLS handshake that aioquic's configuration has no setting for."""

    asks_for_certificate: bool

    def read_hello(self, hello: bytes, context: tls.Context) -> None:
        """Sees the ClientHello before aioquic has checked it, and may give the context another certificate."""

    def read_ticket(self, ticket: bytes) -> tls.SessionTicket | None:
        """Returns the session that a client's ticket resumes, if there is one."""


class QuicServerEngine(QuicConnection):
    """The server's end of a QUIC connection.

    A pending acknowledgement goes into the next packet, whenever that is built. So the caller chooses the delay, by
    when it calls `datagrams_to_send`.
    """

    def __init__(
        self,
        configuration: QuicConfiguration,
        first_id: bytes,
        retry_id: bytes | None,
        policy: HandshakePolicy,
        new_id: Callable[[], bytes],
        stream_limit: int,
    ) -> None:
        """`first_id` and `retry_id` are the destination IDs of the client's Initial before and after a Retry."""
        super().__init__(
            configuration=configuration,
            original_destination_connection_id=first_id,
            retry_source_connection_id=retry_id,
            session_ticket_fetcher=policy.read_ticket,
        )
        self.resolving: set[int] = set()
        """The streams whose queries are being resolved. Even once cancelled, each counts towards the stream limit."""
        self.received_at = 0.0
        """When the last authentic packet arrived."""
        self.wasted_frames = 0
        """Counts what the client sent that made us work and brought no stream data."""
        self.closed_by_us = False
        """Whether `close` was called, which aioquic does itself when the client breaks the protocol."""
        self.on_close: Callable[[int, str], None] | None = None
        """While this is set, `close` calls it with the error code and the reason, and closes nothing."""
        self.admit: Callable[[], bool] | None = None
        """Is asked once, when the first packet has been decrypted. If it says no, the connection is refused."""
        self._policy = policy
        self._retried = retry_id is not None
        self._new_id = new_id
        self._most_streams = stream_limit
        self._credit_withheld = 0
        self.host_cid = self._local_initial_source_connection_id = self._host_cids[0].cid = new_id()
        self._local_active_connection_id_limit = CONNECTION_IDS
        self._ack_delay = 0
        self._logger = _Silence()  # type: ignore[assignment]
        self._loss = self.recovery = Recovery(configuration, self._send_probe)
        self._local_max_streams_bidi.value = self._local_max_streams_bidi.sent = stream_limit
        self._local_max_streams_uni.value = self._local_max_streams_uni.sent = UNIDIRECTIONAL_STREAMS

    @property
    def client_error_code(self) -> int | None:
        """The code of the client's CONNECTION_CLOSE. aioquic would tell it only after the draining period."""
        return self._close_event.error_code if self._close_event else None

    @property
    def open_requests(self) -> int:
        """A lower bound on the number of bidirectional streams that are open."""
        return len(self._streams) - 2 * UNIDIRECTIONAL_STREAMS

    @property
    def short_of_streams(self) -> bool:
        """Whether the client has less than a quarter of its stream credit left."""
        credit = self._local_max_streams_bidi
        return 4 * (credit.sent - credit.used) < self._most_streams

    @property
    def incomplete_bytes(self) -> int:
        """An upper bound on the received bytes that aioquic holds because others are missing."""
        held = self._local_max_data.used - self._local_max_data_consumed
        in_order = 0
        for receiver in self._tls_receivers:
            in_order += receiver.starting_offset()
            held += receiver.highest_offset
        # aioquic does not tell how much it holds of an incomplete TLS message.
        return held - in_order + (min(in_order, tls.MAX_HANDSHAKE_MESSAGE_SIZE) if self.tls.has_unprocessed_data else 0)

    def send_response(self, stream_id: int, data: bytes, end_stream: bool) -> QuicStreamSender | None:
        """Queues all that a stream will carry, and returns its sending half, or None if the client has cancelled it."""
        stream = self._streams.get(stream_id)
        if stream is None or stream.sender.is_ended:
            return None
        stream.sender.write(data, end_stream)
        self._queue_stream(stream)
        return stream.sender

    def send_tls_message(self, message: bytes) -> None:
        """Queues a message that follows the handshake, such as a session ticket."""
        self._crypto_streams[tls.Epoch.ONE_RTT].sender.write(message)

    def closing_datagrams(self, now: float) -> list[tuple[bytes, Any]]:
        """Returns our CONNECTION_CLOSE, unless it is more than an unproven address may get (RFC 9000 §8.1)."""
        datagrams = self.datagrams_to_send(now)
        return datagrams if datagrams and self._network_paths[0].can_send(0) else []

    def discard(self) -> None:
        """Frees the connection, keys included. aioquic's callbacks form cycles, which would wait for the collector."""
        for space in self.recovery.spaces:
            space.sent_packets.clear()
        vars(self).clear()

    # Overrides.

    def close(self, error_code: int = 0, frame_type: int | None = None, reason_phrase: str = "") -> None:
        if self.on_close:
            self.on_close(error_code, reason_phrase)
        else:
            self.closed_by_us = True
            super().close(error_code, frame_type, reason_phrase)

    def handle_timer(self, now: float) -> None:
        """A pause of ours postpones QUIC's idle timeout, like any other deadline."""
        if self._close_at is not None and self._close_at <= now and not self.is_closing():
            self._close_at = postponed(self._close_at)
        super().handle_timer(now)

    def _initialize(self, peer_cid: bytes) -> None:
        if self._crypto_streams:
            return  # aioquic would begin anew for each packet that does not decrypt, and a datagram may hold hundreds
        super()._initialize(peer_cid)
        self.tls._server_handle_hello = self._handle_hello  # type: ignore[method-assign]
        self._tls_receivers = [stream.receiver for stream in self._crypto_streams.values()]
        self._handshake_deadline = None  # the session has its own, which can be configured
        if self._retried:
            self._network_paths[0].is_validated = True  # RFC 9000 §8.1.2
        if self._policy.asks_for_certificate:
            self._install_key, self.tls.update_traffic_key_cb = self.tls.update_traffic_key_cb, self._ask_unless_resumed

    def _handle_hello(self, input_buf: Buffer, initial_buf: BufferWriter, handshake_buf: BufferWriter) -> None:
        self._policy.read_hello(input_buf.data_slice(0, input_buf.capacity), self.tls)
        tls.Context._server_handle_hello(self.tls, input_buf, initial_buf, handshake_buf)

    def _ask_unless_resumed(self, *key: Any) -> None:
        """By its first key, TLS knows whether the session resumes. A client that resumes sends no certificate."""
        self.tls._request_client_certificate = not self.tls.session_resumed
        self._install_key(*key)

    def _replenish_connection_ids(self) -> None:
        self._remote_active_connection_id_limit = min(self._remote_active_connection_id_limit, CONNECTION_IDS)
        known = len(self._host_cids)
        super()._replenish_connection_ids()
        for added in self._host_cids[known:]:
            added.cid = self._new_id()

    def _payload_received(self, context: QuicReceiveContext, plain: bytes) -> tuple[bool, bool]:
        if admit := self.admit:
            self.admit = None
            if not admit():
                self.close(QuicErrorCode.CONNECTION_REFUSED, QuicFrameType.PADDING)
                return False, False
        self.received_at = context.time
        before = self._local_max_data.used
        wants_ack, probing = super()._payload_received(context, plain)
        useful = self._local_max_data.used - before
        self.wasted_frames += (wants_ack and not useful) + max(0, len(plain) - useful) // WASTED_BYTES
        return wants_ack, probing

    def _handle_padding_frame(self, context: QuicReceiveContext, frame_type: int, buf: Buffer) -> None:
        """A handshake has about a thousand bytes of padding, which aioquic would pass one at a time."""
        rest = buf.data_slice(buf.tell(), buf.capacity)
        buf.seek(buf.capacity - len(rest.lstrip(b"\0")))

    def _write_connection_limits(self, builder: QuicPacketBuilder, space: QuicPacketSpace) -> None:
        """aioquic adds credit for each stream that it forgets. We hold that back while the query is being resolved."""
        withheld = len(self.resolving.difference(self._streams))
        self._local_max_streams_bidi.value -= withheld - self._credit_withheld
        self._credit_withheld = withheld
        super()._write_connection_limits(builder, space)

    def _write_stream_frame(
        self, builder: QuicPacketBuilder, space: QuicPacketSpace, stream: QuicStream, max_offset: int
    ) -> int:
        """Spares aioquic two attempts that write nothing: on a full packet, and on a stream that is all sent."""
        if builder.remaining_flight_space < SMALLEST_STREAM_FRAME:
            return 0
        new_bytes = QuicConnection._write_stream_frame(self, builder, space, stream, max_offset)
        # New bytes go after all that is sent again. If neither the packet nor flow control cut them, none are left.
        if new_bytes and builder.remaining_flight_space > 0 and stream.sender.highest_offset < max_offset:
            stream.sender.buffer_is_empty = True
        return new_bytes


def acknowledged_bytes(sender: QuicStreamSender) -> int:
    """Returns how many bytes from the start of a stream the peer has acknowledged."""
    return sender._buffer_start


def is_covered(sender: QuicStreamSender, size: int, late: Iterable[range]) -> bool:
    """Tells whether a stream's first `size` bytes are all acknowledged, either in time or in these late parts."""
    parts = RangeSet([*sender._acked, *late])
    return any(part.start <= sender._buffer_start and part.stop >= size for part in parts)


class Recovery(QuicPacketRecovery):
    """A server's loss recovery, which also notices the acknowledgement of a packet that it has given up for lost.

    aioquic forgets such a packet, even one that is merely slow, and waits for the acknowledgement of its copy. A client
    that has its answer may leave before that.
    """

    def __init__(self, configuration: QuicConfiguration, send_probe: Callable[[int], None]) -> None:
        super().__init__(
            congestion_control_algorithm=configuration.congestion_control_algorithm,
            initial_rtt=configuration.initial_rtt,
            max_datagram_size=SMALLEST_MAX_DATAGRAM_SIZE,
            peer_completed_address_validation=True,
            send_probe=send_probe,
        )
        self._pacer = _Pacer(max_datagram_size=SMALLEST_MAX_DATAGRAM_SIZE)
        self.resent_at = -math.inf
        """When stream data was last queued to be sent again."""
        self.acknowledged_late: list[StreamPart] = []
        """The data of packets that were acknowledged after they seemed lost. The reader empties this."""
        self._lost: list[tuple[int, list[StreamPart]]] = []

    @property
    def acknowledgement_is_overdue(self) -> bool:
        """Whether the probe timeout has passed since the last acknowledgement (RFC 9002 §6.2)."""
        return self._pto_count > 0

    def on_ack_received(self, *, ack_rangeset: RangeSet, ack_delay: float, now: float, space: QuicPacketSpace) -> None:
        if self._lost and space.is_application_data:
            self.acknowledged_late += [part for number, parts in self._lost if number in ack_rangeset for part in parts]
            self._lost = [lost for lost in self._lost if lost[0] not in ack_rangeset]
        super().on_ack_received(ack_rangeset=ack_rangeset, ack_delay=ack_delay, now=now, space=space)

    def _on_packets_lost(
        self,
        *,
        congestion_event: bool = True,
        now: float,
        packets: Iterable[QuicSentPacket],
        persistent_congestion: bool = False,
        space: QuicPacketSpace,
    ) -> None:
        if not packets:
            return
        for packet in packets:
            # Only the handler of a STREAM frame takes four arguments: the stream, two offsets and the FIN bit.
            if parts := [(args[0].stream_id, *args[1:3]) for _, args in packet.delivery_handlers if len(args) == 4]:
                self._lost = [*self._lost[1 - REMEMBERED_LOSSES :], (packet.packet_number, parts)]
                self.resent_at = now
        super()._on_packets_lost(
            congestion_event=congestion_event,
            now=now,
            packets=packets,
            persistent_congestion=persistent_congestion,
            space=space,
        )


class _Pacer(QuicPacketPacer):
    """Allows a burst of two clock ticks. aioquic's pacer would send one packet in each tick on a fast path."""

    def update_rate(self, congestion_window: int, smoothed_rtt: float) -> None:
        saved = self.bucket_time
        super().update_rate(congestion_window, smoothed_rtt)
        self.bucket_max = max(self.bucket_max, 2 * CLOCK_TICK)
        self.bucket_time = min(saved, self.bucket_max)


class ControlStreams(H3Connection):
    """A server's unidirectional HTTP/3 streams. Requests bypass them, as aioquic closes the connection on a bad one."""

    def __init__(self, engine: QuicServerEngine, header_bytes: int, on_error: Callable[[int, str], None]) -> None:
        """`on_error` gets the code and the reason of a connection error, and decides when to close."""
        self._engine = engine
        self._header_bytes = header_bytes
        self._on_error = on_error
        self._control_stream = engine.get_next_available_stream_id(is_unidirectional=True)  # aioquic opens it first
        super().__init__(engine)

    @property
    def received_goaway(self) -> bool:
        return self._received_goaway_id is not None

    def receive(self, event: events.QuicEvent) -> None:
        self._engine.on_close = self._on_error
        try:
            self.handle_event(event)
        finally:
            self._engine.on_close = None

    def send(self, frame: bytes) -> None:
        if self._engine.can_send_stream_data(self._control_stream):
            self._engine.send_stream_data(self._control_stream, frame)

    def _get_local_settings(self) -> dict[int, int]:
        """The other settings keep their defaults: QPACK has no dynamic table, so each request stands alone."""
        return {Setting.MAX_FIELD_SECTION_SIZE: self._header_bytes}
