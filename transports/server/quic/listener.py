"""A QUIC socket: finds each datagram's connection, and decides who may open one."""

import asyncio
import logging
import os
import socket

from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.packet import encode_quic_retry

from boundary.session import GRACE_SECONDS
from transports.endpoint import Endpoint
from transports.server.frontend import Frontend
from transports.server.proxy import unwrap_datagram
from transports.server.quic import packets
from transports.server.quic.connections import Connection, Connections
from transports.server.quic.dialect import Dialect
from transports.server.quic.doq import Doq
from transports.server.quic.engine import Engine
from transports.server.quic.http3 import Http3
from transports.server.quic.keys import check_key
from transports.server.quic.link import QuicLink
from transports.server.quic.seal import Seal
from transports.server.tls import TICKET_SECONDS
from transports.server.udp_socket import Route, UdpSocket

log = logging.getLogger(__name__)

BATCH = 64
"""Datagrams for each wake-up."""
TOKEN_SECONDS = 30
WINDOW_BYTES = 2**17
"""Flow control, for a stream and for a connection: the largest request fits. aioquic lets it grow 16-fold."""
LONGEST_IDLE_SECONDS = 2**31


class QuicListener:
    def __init__(self, endpoint: Endpoint, sock: socket.socket, frontend: Frontend) -> None:
        """Raises ValueError, with a message for the user, if QUIC cannot use the frontend's key."""
        assert frontend.tls
        check_key(frontend.tls.credentials)
        self.frontend = frontend
        self.udp = UdpSocket(sock)
        self.connections = Connections(self.udp, self._close_if_unused)
        self._credentials = self._last_checked = frontend.tls.credentials
        self._secret = frontend.secret or os.urandom(32)
        self._tokens = Seal(self._secret, "QUIC Retry token 1", TOKEN_SECONDS)
        self._loop = asyncio.get_running_loop()
        self.open(endpoint)

    def open(self, endpoint: Endpoint) -> None:
        """Takes new sessions as this endpoint, also after `close`. Open ones stay as they began."""
        self.endpoint = endpoint
        self.dialect: type[Dialect] = Doq if endpoint.scheme == "quic" else Http3
        self._tickets = Seal(self._secret, f"QUIC session ticket 1 for {self.dialect.ALPN}", TICKET_SECONDS)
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
        proxies = self.frontend.proxy.protocol_from
        arrivals: dict[Connection, list[tuple[bytes, Route]]] = {}
        for data, route in self.udp.receive(BATCH):
            address = route[0][0]
            if proxies:
                data, address = unwrap_datagram(data, address, self.frontend)
            connection_id = packets.destination(data)
            if link := self.connections.by_id.get(connection_id) or self._greet(connection_id, data, route, address):
                arrivals.setdefault(link, []).append((data, route))
        for link, datagrams in arrivals.items():
            link.receive(datagrams)

    def _greet(self, connection_id: bytes, data: bytes, route: Route, address: str) -> QuicLink | None:
        """Deals with a datagram that belongs to no connection."""
        if self.connections.repeat_farewell(connection_id, len(data)) or not packets.could_open(data):
            return None
        if reply := packets.version_negotiation(data):
            self.udp.send(reply, route)
            return None
        try:
            initial = packets.Initial(data)
        except ValueError:
            return None
        return self._admit(initial, route, address)

    def _admit(self, initial: packets.Initial, route: Route, address: str) -> QuicLink | None:
        header, gate = initial.header, self.frontend.gate
        chosen_id = header.destination_cid
        # A token that is not ours may be another server's, and counts as none (RFC 9000 §8.1.3).
        first_id = self._tokens.open(header.token, address.encode() + chosen_id) if header.token else None
        unproven = self.connections.unproven
        if not first_id and (len(unproven) >= self.frontend.limits.quic_unproven or gate.crowded(address)):
            gate.ledger.limits["quic_unproven"] += 1
            retry_id = os.urandom(packets.ID_BYTES)
            token = self._tokens.close(chosen_id, address.encode() + retry_id)
            self.udp.send(encode_quic_retry(packets.VERSION, retry_id, header.source_cid, chosen_id, token), route)
            return None
        retry = chosen_id if first_id else None
        streams = gate.limits.queries_per_session
        engine = Engine(self._configuration(), first_id or chosen_id, retry, streams, self._tickets)
        link = QuicLink(self.endpoint, self.frontend, self.connections, self.dialect, engine, address)
        session = None if self._closing else gate.open(link, self.endpoint.scheme, address)
        if not session:
            self.udp.send(initial.refusal(), route)
            return None
        link.session = session
        if not first_id:
            unproven.add(link)
        self.connections.add_id(link, chosen_id)
        self.connections.add_id(link, engine.host_cid)
        return link

    def _configuration(self) -> QuicConfiguration:
        self._follow_renewal()
        # The session's idle timeout comes first, so that the client is told of the end.
        idle_timeout = self.frontend.gate.times.idle_timeout + 2 * GRACE_SECONDS
        return QuicConfiguration(
            is_client=False,
            alpn_protocols=[self.dialect.ALPN],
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
