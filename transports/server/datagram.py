"""DNS over UDP. The socket is one permanent session, whose batches mix all clients."""

import asyncio
import socket

from boundary.items import Answer, Client, Query
from boundary.networks import within
from boundary.states import Ending
from transports.framing import is_query
from transports.server.proxy import read_header
from transports.server.site import Site
from transports.server.udp_socket import UdpSocket

BATCH = 128
"""Datagrams for each wake-up. The core empties its queue between two, and its own limits bound those that wait."""
REMEMBERED_CLIENTS = 16384


class DatagramLink:
    def __init__(self, sock: socket.socket, site: Site) -> None:
        self._udp = UdpSocket(sock)
        self._site = site
        self._clients: dict[str, Client] = {}
        self._loop = asyncio.get_running_loop()
        self.session = site.gate.open_permanent(self, "udp")
        self._loop.add_reader(sock, self._read)

    def close(self) -> None:
        self.session.stop(Ending.SHUTDOWN)

    def send(self, answers: list[Answer]) -> None:
        send, sent = self._udp.send, 0
        for route, wire, _ in answers:
            if wire and send(wire, route):
                sent += 1
            else:
                self.session.withheld(1, Ending.SEND_FAILED if wire else Ending.DROPPED)
        self.session.answered(sent)

    def stop_input(self) -> None:
        self._loop.remove_reader(self._udp.socket)
        self.session.end_input()

    def finish(self) -> None:
        self.session.close(Ending.SHUTDOWN)

    def release(self) -> None:
        self._loop.remove_reader(self._udp.socket)
        self._udp.socket.close()

    def _read(self) -> None:
        if not self.session.accepting:
            return
        clients, proxies = self._clients, self._site.proxy.protocol_from
        queries: list[Query] = []
        for wire, route in self._udp.receive(BATCH):
            address = route[0][0]
            if proxies and within(address, proxies):
                address, wire = self._unwrap(address, wire)
            if is_query(wire):
                queries.append((route, wire, clients.get(address) or self._new_client(address)))
        if queries:
            self.session.submit(queries)

    def _new_client(self, address: str) -> Client:
        if len(self._clients) >= REMEMBERED_CLIENTS:
            self._clients.clear()
        client = self._clients[address] = Client(address, "udp", datagram=True)
        return client

    def _unwrap(self, proxy: str, data: bytes) -> tuple[str, bytes]:
        try:
            header = read_header(data)
        except ValueError:
            header = None
        if header is None:
            self._site.gate.ledger.limits["proxy_protocol"] += 1
            return proxy, b""
        return header[0] or proxy, header[1]
