"""The forwarder's connections over QUIC, extended so that they can end in each of the benchmark's ways."""

import copy
from contextlib import suppress

from aioquic.h3.connection import FrameType, encode_frame

from sheetbend.bench.clients.http import DohGets
from sheetbend.bench.clients.peer import BenchPeer
from sheetbend.bench.clients.session import UNLIMITED, BenchConnection
from sheetbend.bench.plan import ClientEnding
from transports.client.connection import ConnectionOwner
from transports.client.doq import DoqConnection
from transports.client.http3 import Http3Connection
from transports.client.quic import QuicClient


class BenchQuic(QuicClient, BenchConnection):
    limit = UNLIMITED  # aioquic queues the streams that the server has yet to allow
    _peer: BenchPeer

    def flush(self) -> None:
        """Does nothing, since what is queued leaves in the loop's next turn anyway."""

    def end(self, ending: ClientEnding) -> None:
        self._send_now()
        if ending is ClientEnding.ABORT:
            self.abort()

    def cancel(self, key: int) -> None:
        self._send_now()  # the query leaves before its cancellation
        if not self.quic.is_closing():
            self.abandon(key)

    def close(self) -> None:
        super().close()
        if self._peer.ticket:
            self._peer.tickets.append(self._peer.ticket)
            self._peer.ticket = None

    def _send_now(self) -> None:
        if self._socket:
            with suppress(OSError):  # the next turn reports it
                self._send(self._socket)


class BenchDoq(DoqConnection, BenchQuic):
    def __init__(self, owner: ConnectionOwner, peer: BenchPeer) -> None:
        super().__init__(owner, peer.target.address, _with_ticket(peer))


class BenchHttp3(Http3Connection, BenchQuic):
    def __init__(self, owner: ConnectionOwner, peer: BenchPeer) -> None:
        super().__init__(owner, peer.target.endpoint, peer.target.address, _with_ticket(peer))
        self._posts = DohGets(self, peer.target.endpoint)
        # aioquic sends no GOAWAY for a client, so we write it on the control stream, which it opens first.
        self._control_stream = self.quic.get_next_available_stream_id(is_unidirectional=True)

    def transmit(self, wire: bytes) -> int:
        stream_id = self.quic.get_next_available_stream_id()
        self._h3.send_headers(stream_id, self._posts.request(wire)[0], end_stream=True)
        self.flush_soon()
        return stream_id

    def end(self, ending: ClientEnding) -> None:
        if ending is ClientEnding.GOAWAY and not self.quic.is_closing():
            self._send_now()
            self.quic.send_stream_data(self._control_stream, encode_frame(FrameType.GOAWAY, b"\0"))
        super().end(ending)


def _with_ticket(peer: BenchPeer) -> BenchPeer:
    """Returns a copy of the peer for one session, since the forwarder's connection takes its ticket from there."""
    own = copy.copy(peer)
    own.ticket = peer.take_ticket()
    return own
