"""The listener of a QUIC socket, which finds each datagram's connection and decides who may open one."""

import asyncio
import logging
import math
import os
import socket
from functools import partial

from aioquic.quic.configuration import QuicConfiguration

from boundary.delay import TARGET
from boundary.networks import within
from boundary.session import GRACE_SECONDS
from transports.endpoint import Endpoint
from transports.quic_engine import QuicServerEngine
from transports.server.affinity import sibling_id
from transports.server.frontend import Frontend
from transports.server.proxy import unwrap_datagram
from transports.server.quic import packets
from transports.server.quic.application import QuicApplication
from transports.server.quic.connections import ConnectionTable, TableEntry
from transports.server.quic.doq import DoqApplication
from transports.server.quic.handshake import QuicHandshake
from transports.server.quic.http3 import Http3Application
from transports.server.quic.keys import check_key
from transports.server.quic.link import QuicLink
from transports.server.quic.retry import RetryTokens
from transports.server.udp_socket import Route, UdpSocket

log = logging.getLogger(__name__)

BATCH = 64
"""How many datagrams are read together."""
BEHIND_SECONDS = 4 * TARGET
"""A socket that has not been empty for this long is not keeping up, and open sessions wait in it too."""
RETRIES_WHEN_BEHIND = 16
"""How many Retry packets one batch gets while the socket is behind. Each goes to another address."""
WINDOW_BYTES = 2**17
"""The flow control window of a stream and of a connection. The largest request fits, and it may grow 16-fold."""
LONGEST_IDLE_SECONDS = 2**31


class QuicListener:
    def __init__(self, endpoint: Endpoint, sock: socket.socket, frontend: Frontend) -> None:
        """Raises ValueError, with a message for the user, if QUIC cannot use the frontend's key."""
        assert frontend.tls
        check_key(frontend.tls.credentials)
        self.frontend = frontend
        self.udp = UdpSocket(sock)
        self.connections = ConnectionTable(self.udp, self._close_if_unused)
        self._credentials = self._last_checked = frontend.tls.credentials
        self._retries = RetryTokens(frontend.secret or os.urandom(32))
        self._loop = asyncio.get_running_loop()
        self._full_since = math.inf
        """Since when every read has left datagrams in the socket."""
        self._retried: set[str] = set()
        """The addresses that have had a Retry in this batch."""
        self.open(endpoint)

    def open(self, endpoint: Endpoint) -> None:
        """Takes new sessions as this endpoint, also after `close`. Open ones stay as they began."""
        self.endpoint = endpoint
        self.application: type[QuicApplication] = DoqApplication if endpoint.scheme == "quic" else Http3Application
        self._closing = False
        self._loop.add_reader(self.udp.socket, self._read)

    def stop_reading(self) -> None:
        """Leaves the datagrams to another protocol. Open sessions still send what they owe, and then time out."""
        self._loop.remove_reader(self.udp.socket)

    def close(self) -> None:
        if not self._closing:
            self._closing = True
            self._close_if_unused()

    def _close_if_unused(self) -> None:
        if self._closing and not self.connections.by_id:
            self.stop_reading()
            self.udp.socket.close()

    def _read(self) -> None:
        """Reads several batches if need be, so that open sessions do not queue up behind a flood of other datagrams."""
        began = self._loop.time()
        while len(datagrams := self.udp.receive(BATCH)) == BATCH:
            self._full_since = min(self._full_since, began)
            self._dispatch(datagrams)
            if self._loop.time() - began >= TARGET:
                return
        self._full_since = math.inf
        self._dispatch(datagrams)

    def _dispatch(self, datagrams: list[tuple[bytes, Route]]) -> None:
        proxies = self.frontend.proxy.protocol_from
        arrivals: dict[TableEntry, list[tuple[bytes, Route]]] = {}
        unmatched = []
        for data, route in datagrams:
            address = route[0][0]
            if proxies:
                data, address = unwrap_datagram(data, address, self.frontend)
            connection_id = packets.destination(data)
            if link := self.connections.by_id.get(connection_id):
                arrivals.setdefault(link, []).append((data, route))
            else:
                unmatched.append((connection_id, data, route, address))
        for link, own in arrivals.items():
            link.receive(own)
        self._retried.clear()
        for datagram in unmatched:
            self._handle_unmatched(*datagram)

    def _handle_unmatched(self, connection_id: bytes, data: bytes, route: Route, address: str) -> None:
        """Deals with a datagram that belongs to no connection."""
        if self.connections.repeat_close(connection_id, len(data)) or not packets.could_open(data):
            return
        if reply := packets.version_negotiation(data):
            self.udp.send(reply, route)
            return
        try:
            initial = packets.Initial(data)
        except ValueError:
            return
        gate, token = self.frontend.gate, initial.header.token
        # A token that is not ours may be another server's, and counts as none (RFC 9000 §8.1.3).
        first_id = self._retries.first_id(address, connection_id, token) if token else None
        if not first_id and connection_id not in self.connections.by_id and self._needs_proof(address):
            self._retry(initial, route, address)
        elif not gate.sheds(address):
            gate.begin_handshake(address, partial(self._receive_initial, initial, route, address, first_id))

    def _needs_proof(self, address: str) -> bool:
        """Tells whether to send a Retry. A forged address must not fill a limit, nor take its owner's turn."""
        gate = self.frontend.gate
        return (
            len(self.connections.unproven) >= self.frontend.limits.quic_unproven
            or not (gate.handshake_queue.vacant or within(address, gate.limits.exempt))
            or gate.crowded(address)
        )

    def _retry(self, initial: packets.Initial, route: Route, address: str) -> None:
        gate, header, retried = self.frontend.gate, initial.header, self._retried
        if self._loop.time() - self._full_since > BEHIND_SECONDS and not within(address, gate.limits.exempt):
            if address in retried or len(retried) >= RETRIES_WHEN_BEHIND:
                gate.ledger.limits["quic_backlog"] += 1
                return
            retried.add(address)
        gate.ledger.limits["quic_unproven"] += 1
        self.udp.send(self._retries.packet(address, header.destination_cid, header.source_cid), route)

    def _receive_initial(self, initial: packets.Initial, route: Route, address: str, first_id: bytes | None) -> None:
        """A ClientHello may take several datagrams, so an earlier one may have opened the connection meanwhile."""
        link = self.connections.by_id.get(initial.header.destination_cid)
        if not link and initial.decrypts():
            link = self._admit(initial, route, address, first_id)
        if link:
            link.receive([(initial.data, route)])

    def _admit(self, initial: packets.Initial, route: Route, address: str, first_id: bytes | None) -> QuicLink | None:
        """Opens a connection, or refuses it. `first_id` comes from the token, if the client has proven its address."""
        gate, chosen_id = self.frontend.gate, initial.header.destination_cid
        retry = chosen_id if first_id else None
        assert self.frontend.tls
        handshake = QuicHandshake(self.frontend.tls, self.application.ALPN)
        new_id = partial(sibling_id, chosen_id, packets.ID_BYTES, self.frontend.workers)
        streams = gate.limits.queries_per_session
        engine = QuicServerEngine(self._configuration(), first_id or chosen_id, retry, handshake, new_id, streams)
        link = QuicLink(self.endpoint, self.frontend, self.connections, self.application, engine, handshake, address)
        session = None if self._closing else gate.open(link, self.endpoint.scheme, address)
        if not session:
            self.udp.send(initial.refusal(), route)
            return None
        link.attach(session)
        if not first_id:
            self.connections.unproven.add(link)
        self.connections.add_id(link, chosen_id)
        self.connections.add_id(link, engine.host_cid)
        return link

    def _configuration(self) -> QuicConfiguration:
        self._follow_renewal()
        # The session's idle timeout comes first, so that the client is told of the end.
        idle_timeout = self.frontend.gate.times.idle_timeout + 2 * GRACE_SECONDS
        return QuicConfiguration(
            is_client=False,
            alpn_protocols=[self.application.ALPN],
            supported_versions=[packets.VERSION],
            connection_id_length=packets.ID_BYTES,
            certificate=self._credentials.chain[0],
            certificate_chain=list(self._credentials.chain[1:]),
            private_key=self._credentials.key,
            idle_timeout=min(idle_timeout, LONGEST_IDLE_SECONDS),
            max_data=WINDOW_BYTES,
            max_stream_data=WINDOW_BYTES,
        )

    def _follow_renewal(self) -> None:
        if self.frontend.tls and self.frontend.tls.credentials is not self._last_checked:
            self._last_checked = self.frontend.tls.credentials
            try:
                check_key(self._last_checked)
                self._credentials = self._last_checked
            except ValueError as error:
                log.warning("%s keeps its old certificate: %s", self.endpoint, error)
