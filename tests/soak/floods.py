"""Floods of new names, and of handshakes that are never finished. Each stays on this machine, and stops by itself."""

import asyncio
import os
import socket
import ssl
import time
from collections import deque
from contextlib import ExitStack, closing, suppress
from ipaddress import ip_address, ip_network
from itertools import cycle, islice

import uvloop
from aioquic.buffer import Buffer
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.crypto import CryptoPair
from aioquic.quic.packet import QuicPacketType, QuicProtocolVersion, pull_quic_header

from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.plan import Destination
from transports.endpoint import DOH_PATH, Endpoint

ONE = ("127.0.9.1",)
TICK = 0.002
BACKLOG = 4096
"""Unanswered queries on one session of a flood. More would only pile up in the client."""
VERSION = QuicProtocolVersion.VERSION_1


def addresses(count, network="127.9.0.0/16"):
    return tuple(map(str, islice(ip_network(network).hosts(), count)))


def name_query(label):
    """For the address of a name under example.com, with EDNS. It is cheap enough to be made for each query."""
    return b"\0\0\1\0\0\1\0\0\0\0\0\1%c%b\7example\3com\0\0\1\0\1\0\0\x29\4\xd0\0\0\0\0\0\0" % (len(label), label)


def new_names(server, seconds, rate, sources=ONE, over="udp", prefix=b"new", held_back=None):
    """Asks `server` (host and port) for names that it has never seen, and ignores the answers. Returns how many.

    Nothing is sent while `held_back`, given the number sent, is true.
    """
    prefix = prefix + os.urandom(4).hex().encode()
    return uvloop.run(_ask_new_names(server, seconds, rate, sources, over, prefix, held_back))


async def _ask_new_names(server, seconds, rate, sources, over, prefix, held_back):
    """DoT and DoH go over the benchmark's sessions, which read and write once in a few milliseconds."""
    sent, next_flush = 0, 0.0
    with ExitStack() as stack:
        senders = [stack.enter_context(closing(await _sender(server, source, over))) for source in sources]
        sessions = [] if over == "udp" else senders
        for sender in _paced(server, seconds, rate, senders):
            if held_back and held_back(sent):
                await asyncio.sleep(TICK / 2)
            elif not sessions:
                sender.send(name_query(b"%b-%d" % (prefix, sent)))
                sent += 1
            elif sender.room(BACKLOG):
                sender.ask(name_query(b"%b-%d" % (prefix, sent)), 0)
                sent += 1
            if sessions and (now := time.monotonic()) >= next_flush:
                next_flush = now + 5 * TICK
                for session in sessions:
                    assert session.usable, "the server ended a session of the flood"
                    session.flush()
                await asyncio.sleep(0)
    return sent


async def open_session(listener, source, outcome=lambda *_: None):
    """Opens one of the benchmark's sessions from this address. One over QUIC comes from the system's own choice."""

    def prepare(sock):
        sock.bind((source, 0))
        if listener.over_udp:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**20)

    assert ip_address(listener.host).is_loopback
    return await Dialer(Destination(listener, listener.host, insecure=True, timeout=600)).open(outcome, prepare)


async def _sender(server, source, over):
    """Over UDP it is a bare socket, since a session, which keeps track of each query, would be too slow."""
    assert ip_address(server[0]).is_loopback
    if over != "udp":
        return await open_session(Endpoint(over, *server, DOH_PATH * (over == "https")), source)
    sock = socket.socket(socket.AF_INET6 if ":" in source else socket.AF_INET, socket.SOCK_DGRAM)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
    sock.bind((source, 0))
    sock.connect(server)
    return sock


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
        if due := min(32, int(elapsed * rate) - done):
            done += due
            yield from islice(turns, due)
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
