"""The forwarder's connections over QUIC, taught to end in each of the benchmark's ways."""

import copy
from collections.abc import Sequence
from contextlib import suppress

from aioquic.h3.connection import FrameType, encode_frame
from aioquic.tls import Group, SessionTicket
from cryptography import x509

from boundary.exchange import Failure
from sheetbend.bench.clients.http import Gets
from sheetbend.bench.clients.session import UNLIMITED, BenchConnection
from sheetbend.bench.clients.trust import CertificateCheck, Tickets
from sheetbend.bench.plan import ClientEnding, Destination
from transports.client.connection import ConnectionOwner
from transports.client.doq import DoqConnection
from transports.client.http3 import Http3Connection
from transports.client.quic import QuicClient, QuicPeer
from transports.client.trust import CertificateTrust

GROUPS = {
    "X25519MLKEM768": Group.X25519MLKEM768,
    "X25519": Group.X25519,
    "P-256": Group.SECP256R1,
    "P-384": Group.SECP384R1,
}
"""aioquic's key exchanges, by OpenSSL's names. Its own first choice is post-quantum, which only some servers take."""


class QuicServer(QuicPeer):
    """What the benchmark's sessions to one server share."""

    def __init__(self, target: Destination, alpn: str, resume: bool) -> None:
        self.verifier = CertificateCheck(target)
        self.tickets = Tickets[SessionTicket](resume)
        super().__init__(self.verifier.name, target.endpoint.port, CertificateTrust(""), alpn)
        self.configuration.idle_timeout = max(60, 2 * target.timeout)
        self.groups = [GROUPS[name.lstrip("*")] for name in target.groups.split(":")]

    def verify(self, sent: Sequence[x509.Certificate]) -> Failure | None:
        return self.verifier.check(sent[0], lambda: sent)

    def peer(self) -> QuicPeer:
        """Returns a copy for one session, since a peer holds only one ticket."""
        peer = copy.copy(self)
        peer.ticket = self.tickets.take()
        return peer


class BenchQuic(QuicClient, BenchConnection):
    limit = UNLIMITED  # aioquic queues the streams that the server has yet to allow
    _server: QuicServer

    def flush(self) -> None:
        """What is queued leaves in the loop's next turn."""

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
            self._server.tickets.keep(self._peer.ticket)
            self._peer.ticket = None

    def _send_now(self) -> None:
        if self._socket:
            with suppress(OSError):  # the next turn reports it
                self._send(self._socket)


class BenchDoq(DoqConnection, BenchQuic):
    def __init__(self, owner: ConnectionOwner, target: Destination, server: QuicServer) -> None:
        super().__init__(owner, target.address, server.peer())
        self._server = server


class BenchHttp3(Http3Connection, BenchQuic):
    def __init__(self, owner: ConnectionOwner, target: Destination, server: QuicServer) -> None:
        super().__init__(owner, target.endpoint, target.address, server.peer())
        self._server = server
        self._posts = Gets(self, target.endpoint)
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
