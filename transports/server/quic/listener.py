"""The listener of a QUIC socket, which finds each datagram's connection and decides who may open one."""

import asyncio
import logging
import math
import os
import socket
from functools import partial
from typing import Any

from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.packet import QuicHeader
from aioquic.tls import CipherSuite

from boundary.delay import TARGET
from boundary.networks import within
from boundary.session import GRACE_SECONDS, Session
from transports.endpoint import Endpoint
from transports.quic_engine import QuicServerEngine
from transports.server.affinity import sibling_id
from transports.server.frontend import Frontend
from transports.server.mmsg import Batches
from transports.server.proxy import unwrap_datagram
from transports.server.quic import packets
from transports.server.quic.application import QuicApplication
from transports.server.quic.connections import ConnectionTable, Datagram, TableEntry
from transports.server.quic.doq import DoqApplication
from transports.server.quic.handshake import QuicHandshake
from transports.server.quic.http3 import Http3Application
from transports.server.quic.keys import check_key
from transports.server.quic.link import QuicLink
from transports.server.quic.retry import RetryTokens
from transports.server.udp_socket import BATCH, OneByOne, UdpSocket

log = logging.getLogger(__name__)

BEHIND_SECONDS = 4 * TARGET
"""A socket that has not been empty for this long is not keeping up, and open sessions wait in it too."""
READ_AT_ONCE = 32
"""Datagrams. Each can hold dozens of queries, which are slow to read, so a whole batch would make a long turn."""
RETRIES_WHEN_BEHIND = BATCH // 4
"""How many Retry packets one batch gets while the socket is behind. Each goes to another address."""
WINDOW_BYTES = 2**17
"""The flow control window of a stream and of a connection. The largest request fits, and it may grow 16-fold."""
LONGEST_IDLE_SECONDS = 2**31
CIPHER_SUITES = [CipherSuite.AES_128_GCM_SHA256, CipherSuite.AES_256_GCM_SHA384, CipherSuite.CHACHA20_POLY1305_SHA256]
"""In the order that TLS over TCP has. A handshake derives some forty keys, and SHA-256 is the quicker hash for that."""


class QuicListener:
    def __init__(self, endpoint: Endpoint, sock: socket.socket, frontend: Frontend) -> None:
        """Raises ValueError, with a message for the user, if QUIC cannot use the frontend's key."""
        assert frontend.tls
        check_key(frontend.tls.credentials)
        self.frontend = frontend
        self.udp = UdpSocket(sock)
        self._batches = Batches(self.udp) if isinstance(sock, socket.socket) else OneByOne(self.udp)
        self.connections = ConnectionTable(self._send, self._close_if_unused)
        self._credentials = self._last_checked = frontend.tls.credentials
        self._retries = RetryTokens(frontend.secret or os.urandom(32))
        self._loop = asyncio.get_running_loop()
        self._full_since = math.inf
        """Since when every read has left datagrams in the socket."""
        self._retried: set[str] = set()
        """The addresses that have had a Retry in this batch."""
        self._left_in_batch = 0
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
        while len(datagrams := self._batches.receive(READ_AT_ONCE)) == READ_AT_ONCE:
            self._full_since = min(self._full_since, began)
            self._dispatch(datagrams)
            if self._loop.time() - began >= TARGET:
                return
        self._full_since = math.inf
        self._dispatch(datagrams)

    def _send(self, datagrams: list[Datagram]) -> None:
        self._batches.send([(route, data, 0) for data, route in datagrams])

    def _dispatch(self, datagrams: list[tuple[Any, bytes, Any]]) -> None:
        proxies, by_id, address_of = self.frontend.proxy.protocol_from, self.connections.by_id, self._batches.address
        arrivals: dict[TableEntry, list[Datagram]] = {}
        unmatched = []
        for route, data, host in datagrams:
            address = ""
            if proxies:
                data, address = unwrap_datagram(data, address_of(host), self.frontend)
            connection_id = packets.destination(data)
            if link := by_id.get(connection_id):
                arrivals.setdefault(link, []).append((data, route))
            else:
                unmatched.append((connection_id, data, route, address or address_of(host)))
        for link, own in arrivals.items():
            link.receive(own)
        if self._left_in_batch <= 0 or len(datagrams) < READ_AT_ONCE:
            self._left_in_batch = BATCH
            self._retried.clear()
        self._left_in_batch -= len(datagrams)
        for datagram in unmatched:
            self._handle_unmatched(*datagram)

    def _handle_unmatched(self, connection_id: bytes, data: bytes, route: Any, address: str) -> None:
        """Deals with a datagram that belongs to no connection."""
        if self.connections.repeat_close(connection_id, len(data)) or not packets.could_open(data):
            return
        if reply := packets.version_negotiation(data):
            self._send([(reply, route)])
            return
        if not (header := packets.initial_header(data)):
            return
        gate, token = self.frontend.gate, header.token
        # A token that is not ours may be another server's, and counts as none (RFC 9000 §8.1.3).
        first_id = self._retries.first_id(address, connection_id, token) if token else None
        if not first_id and connection_id not in self.connections.by_id and self._needs_proof(address):
            self._retry(header, route, address)
        elif not gate.sheds(address):
            gate.begin_handshake(address, partial(self._connect, connection_id, data, route, address, first_id))

    def _needs_proof(self, address: str) -> bool:
        """Tells whether to send a Retry. A forged address must not fill a limit, nor take its owner's turn."""
        gate = self.frontend.gate
        return (
            len(self.connections.unproven) >= self.frontend.limits.quic_unproven
            or not (gate.handshake_queue.vacant or within(address, gate.limits.exempt))
            or gate.crowded(address)
        )

    def _retry(self, header: QuicHeader, route: Any, address: str) -> None:
        gate, retried = self.frontend.gate, self._retried
        if self._loop.time() - self._full_since > BEHIND_SECONDS and not within(address, gate.limits.exempt):
            if address in retried or len(retried) >= RETRIES_WHEN_BEHIND:
                gate.ledger.limits["quic_backlog"] += 1
                return
            retried.add(address)
        gate.ledger.limits["quic_unproven"] += 1
        self._send([(self._retries.packet(address, header.destination_cid, header.source_cid), route)])

    def _connect(self, chosen_id: bytes, data: bytes, route: Any, address: str, first_id: bytes | None) -> None:
        """Opens a connection, or refuses it. `first_id` comes from the token, if the client has proven its address."""
        frontend, connections = self.frontend, self.connections
        if known := connections.by_id.get(chosen_id):  # a ClientHello may take several datagrams
            known.receive([(data, route)])
            return
        assert frontend.tls
        handshake = QuicHandshake(frontend.tls, self.application.ALPN)
        new_id = partial(sibling_id, chosen_id, packets.ID_BYTES, frontend.workers)
        retry_id, streams = chosen_id if first_id else None, frontend.gate.limits.queries_per_session
        engine = QuicServerEngine(self._configuration(), first_id or chosen_id, retry_id, handshake, new_id, streams)
        link = QuicLink(self.endpoint, frontend, connections, self.application, engine, handshake, address)

        def admit() -> Session | None:
            session = None if self._closing else frontend.gate.open(link, self.endpoint.scheme, address)
            if session:
                if not first_id:
                    connections.unproven.add(link)
                connections.add_id(link, chosen_id)
                connections.add_id(link, engine.host_cid)
            return session

        link.open(data, route, admit)

    def _configuration(self) -> QuicConfiguration:
        self._follow_renewal()
        # The session's idle timeout comes first, so that the client is told of the end.
        idle_timeout = self.frontend.gate.times.idle_timeout + 2 * GRACE_SECONDS
        return QuicConfiguration(
            is_client=False,
            alpn_protocols=[self.application.ALPN],
            supported_versions=[packets.VERSION],
            cipher_suites=CIPHER_SUITES,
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
