"""Floods of handshakes that are begun and never finished. Each stays on loopback, and stops by itself.

Run as a module, it measures what they cost another client.
"""

import argparse
import os
import socket
import ssl
import statistics
import tempfile
import time
from collections import deque
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from itertools import cycle
from pathlib import Path

from aioquic.buffer import Buffer
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.crypto import CryptoPair
from aioquic.quic.packet import QuicPacketType, QuicProtocolVersion, pull_quic_header

from tests.support.queries import query
from tests.support.rig import Rig

ONE = ("127.0.9.1",)
MANY = tuple(f"127.0.9.{number}" for number in range(1, 251))
TICK = 0.002
VERSION = QuicProtocolVersion.VERSION_1


def client_hellos(server, seconds, rate=2000, sources=ONE, held=900):
    """Connects to `server` (host and port) and sends a ClientHello. The last `held` stay open. Returns how many."""
    hello, sent, connections = client_hello(), 0, deque()
    for source in _paced(server, seconds, rate, sources):
        connections.append(sock := socket.socket())
        sock.setblocking(False)
        with suppress(OSError):  # refused, or the backlog is full
            sock.setsockopt(socket.IPPROTO_IP, 24, 1)  # IP_BIND_ADDRESS_NO_PORT: bind's search for a port is slow
            sock.bind((source, 0))
            sock.connect_ex(server)  # on loopback it is complete at once
            sock.send(hello)
            sent += 1
        if len(connections) > held:
            connections.popleft().close()
    for sock in connections:
        sock.close()
    return sent


def quic_initials(server, seconds, rate=10_000, sources=ONE, different=2000, proves=False):
    """Sends Initials to a DoQ `server` (host and port), of `different` connections in turn. Returns how many.

    With `proves`, it also echoes each Retry. That takes too long for more than a few thousand a second.
    """
    hello, sent = QuicHello(), 0
    initials = cycle([hello.initial(os.urandom(8)) for _ in range(different)])
    with ExitStack() as stack:
        sockets = {source: stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for source in sources}
        for source, sock in sockets.items():
            sock.bind((source, 0))
        for source in _paced(server, seconds, rate, sources):
            sock = sockets[source]
            sock.sendto(next(initials), server)
            sent += 1
            with suppress(BlockingIOError):
                while proves:
                    header = pull_quic_header(Buffer(data=sock.recv(2048, socket.MSG_DONTWAIT)), 8)
                    if header.packet_type is QuicPacketType.RETRY:
                        sock.sendto(hello.initial(header.source_cid, header.token), server)
                        sent += 1
    return sent


def _paced(server, seconds, rate, sources):
    """Yields the sources in turn, `rate` times a second."""
    assert ip_address(server[0]).is_loopback
    began, done, turns = time.monotonic(), 0, cycle(sources)
    while (elapsed := time.monotonic() - began) < seconds:
        if done < elapsed * rate:
            done += 1
            yield next(turns)
        else:
            time.sleep(TICK)


def client_hello():
    outgoing = ssl.MemoryBIO()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname="localhost")
    with suppress(ssl.SSLWantReadError):
        tls.do_handshake()
    return outgoing.read()


class QuicHello:
    """One real ClientHello, which can be sealed for any connection ID."""

    def __init__(self):
        quic = QuicConnection(configuration=QuicConfiguration(alpn_protocols=["doq"], server_name="localhost"))
        quic.connect(("127.0.0.1", 853), 0)
        buffer = Buffer(data=(data := quic.datagrams_to_send(0)[0][0]))
        header = pull_quic_header(buffer, 8)
        keys = CryptoPair()
        keys.setup_initial(header.destination_cid, is_client=False, version=VERSION)
        self._frames = keys.decrypt_packet(data[: header.packet_length], buffer.tell(), 0)[1]
        self._own_id = header.source_cid

    def initial(self, connection_id, token=b""):
        """RFC 9000 §17.2.2, with two bytes for each length and for the packet number."""
        header = b"\xc1" + VERSION.to_bytes(4)
        header += b"".join(bytes([len(each)]) + each for each in (connection_id, self._own_id))
        header += (0x4000 | len(token)).to_bytes(2) + token + (0x4000 | len(self._frames) + 18).to_bytes(2) + bytes(2)
        keys = CryptoPair()
        keys.setup_initial(connection_id, is_client=True, version=VERSION)
        return keys.encrypt_packet(header, self._frames, 0).ljust(1200, b"\0")


LOADS = {
    "hellos": (client_hellos, "dot", "tls", {}),
    "hellos-many": (client_hellos, "dot", "tls", {"sources": MANY[:50]}),
    "initials": (quic_initials, "doq", "quic", {}),
    "initials-many": (quic_initials, "doq", "quic", {"sources": MANY}),
    "initials-repeated": (quic_initials, "doq", "quic", {"different": 50}),
    "initials-proven": (quic_initials, "doq", "quic", {"rate": 2000, "proves": True}),
}


def measure(name, seconds, descriptors=None):
    """Prints how long another client's queries on an open session take, and its new sessions with one query."""
    flood, kind, scheme, options = LOADS[name]
    wire, times = query("cached.example.com."), {"open session": [], "new session": []}
    with (
        tempfile.TemporaryDirectory() as folder,
        ProcessPoolExecutor(1) as pool,
        Rig(Path(folder), limits={"exempt": []}, descriptors=descriptors) as rig,
    ):
        (session := rig.connect(kind, source="127.0.0.2")).exchange(wire)
        worker = rig.worker()
        before = sum(worker.cpu_times()[:2])
        sent = pool.submit(flood, (rig.server.host, rig.server.ports[scheme]), seconds, **options)
        while not sent.done():
            began = time.monotonic()
            session.exchange(wire)
            times["open session"].append((between := time.monotonic()) - began)
            with rig.connect(kind, source="127.0.0.3") as newcomer:
                newcomer.exchange(wire)
                times["new session"].append(time.monotonic() - between)
            time.sleep(0.05)
        load = (sum(worker.cpu_times()[:2]) - before) / seconds
        print(f"{name}: {sent.result() / seconds:,.0f} a second, {load:.0%} of a core, {dict(rig.counters().limits)}")
    for what, each in times.items():
        print(f"  {what}: median {statistics.median(each) * 1000:.0f} ms, worst {max(each) * 1000:.0f} of {len(each)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loads", nargs="+", choices=LOADS)
    parser.add_argument("--seconds", type=float, default=5)
    parser.add_argument("--descriptors", type=int, help="the server's limit")
    arguments = parser.parse_args()
    for load in arguments.loads:
        measure(load, arguments.seconds, arguments.descriptors)
