"""DNS over UDP. The socket is one permanent session, whose batches mix all clients."""

import asyncio
import socket

from boundary.items import Answer, Client
from boundary.states import Ending
from transports.framing import is_query
from transports.server.frontend import Frontend
from transports.server.mmsg import Batches
from transports.server.overflow import Overflow
from transports.server.proxy import unwrap_datagram
from transports.server.udp_socket import BATCH, OneByOne, UdpSocket

REMEMBERED_CLIENTS = 16384
MOST_READ = 8 * BATCH
"""For one wake-up. It is large, so that cached answers are read however long the starts of resolutions take."""
LAST_READS = 16
"""So many of those empty a full receive buffer."""


class DatagramLink:
    """Joins a UDP socket to its permanent session, and submits one batch for each wake-up.

    The core empties its queue between two, and bounds the queries that wait.
    """

    def __init__(self, sock: socket.socket, frontend: Frontend) -> None:
        self._udp = UdpSocket(sock)
        self._batches = Batches(self._udp) if isinstance(sock, socket.socket) else OneByOne(self._udp)
        self._frontend = frontend
        self._overflow = Overflow(self._udp.fullness, self._batches.host, frontend.gate.ledger.limits)
        self._clients: dict[str | bytes, Client] = {}
        self._loop = asyncio.get_running_loop()
        self._closing = self._vacant = False
        self.session = frontend.gate.open_permanent(self, "udp")
        self._loop.add_reader(sock, self._read)

    def close(self) -> None:
        self._closing = True
        self.session.stop(Ending.SHUTDOWN)
        if not self.session.pending:
            self.release()

    def send(self, answers: list[Answer]) -> None:
        spoken = [answer for answer in answers if answer[1]]
        if len(spoken) < len(answers):
            self.session.withheld(len(answers) - len(spoken), Ending.DROPPED)
        if self._overflow.watching:
            self._overflow.note(spoken)
        reported = 0
        for at in self._batches.send(spoken):  # in their order, since one route may have several
            self.session.answered(at - reported)
            self.session.withheld(1, Ending.SEND_FAILED)
            reported = at + 1
        self.session.answered(len(spoken) - reported)

    def stop_input(self) -> None:
        for _ in range(LAST_READS):  # what has arrived would be lost with the socket
            self._read()
        self._loop.remove_reader(self._udp.socket)
        self.session.end_input()

    def finish(self) -> None:
        self.session.close(Ending.SHUTDOWN)

    def release(self) -> None:
        """Closes the socket at shutdown.

        If the session has only failed or been cancelled, the socket stays, and the next datagram opens another session.
        """
        self._vacant = not (self._closing or self._frontend.gate.stopping)
        if not self._vacant and self._udp.socket.fileno() >= 0:
            self._loop.remove_reader(self._udp.socket)
            self._udp.socket.close()

    def _read(self) -> None:
        if self._vacant and self._frontend.gate.stopping:
            self.release()
        elif self._vacant:
            self.session, self._vacant = self._frontend.gate.open_permanent(self, "udp"), False
        if not self.session.accepting:
            return
        clients, datagrams = self._clients, self._batches.receive()
        proxied = self._frontend.proxy.protocol_from  # a load balancer's socket speaks for many clients
        if (len(datagrams) == BATCH or self._overflow.watching) and not proxied:
            self._overflow.check(self._loop.time())
        while 0 < len(datagrams) < MOST_READ and not len(datagrams) % BATCH and (more := self._batches.receive()):
            datagrams += more
        if proxied:
            datagrams = [
                (route, *unwrap_datagram(data, self._batches.address(host), self._frontend))
                for route, data, host in datagrams
            ]
        elif self._overflow.watching:
            datagrams = self._overflow.thin(datagrams)
        queries = [
            (route, wire, clients.get(host) or self._new_client(host))
            for route, wire, host in datagrams
            if is_query(wire)
        ]
        if queries:
            self.session.submit(queries)

    def _new_client(self, host: str | bytes) -> Client:
        if len(self._clients) >= REMEMBERED_CLIENTS:
            self._clients.clear()
        address = host if isinstance(host, str) else self._batches.address(host)
        client = self._clients[host] = Client(address, "udp", datagram=True)
        return client
