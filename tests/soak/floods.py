"""Floods of new names, and of handshakes that are never finished. Each stays on this machine, and stops by itself."""

import os
import socket
import ssl
import time
from base64 import urlsafe_b64encode
from collections import deque
from contextlib import ExitStack, closing, suppress
from ipaddress import ip_address, ip_network
from itertools import cycle, islice

from aioquic.buffer import Buffer
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from aioquic.quic.crypto import CryptoPair
from aioquic.quic.packet import QuicPacketType, QuicProtocolVersion, pull_quic_header

from tests.support.clients.base import framed
from tests.support.clients.stream import PREFACE
from tests.support.clients.tls import tls_context

ONE = ("127.0.9.1",)
TICK = 0.002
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
    prefix, sent = prefix + os.urandom(4).hex().encode(), 0
    with ExitStack() as stack:
        senders = [stack.enter_context(closing(_SENDERS[over](server, source))) for source in sources]
        for sender in _paced(server, seconds, rate, senders):
            if held_back and held_back(sent):
                time.sleep(TICK / 4)
            else:
                sent += sender.ask(name_query(b"%b-%d" % (prefix, sent)))
    return sent


class _Datagrams:
    def __init__(self, server, source):
        self._socket = socket.socket(socket.AF_INET6 if ":" in source else socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 0)
        self._socket.bind((source, 0))
        self._socket.connect(server)
        self.close = self._socket.close

    def ask(self, wire):
        return self._socket.send(wire) > 0


class _Dot:
    """It reads and writes once in a few milliseconds. A query that would only pile up here is not asked."""

    ALPN = "dot"

    def __init__(self, server, source):
        plain = socket.create_connection(server, 10, (source, 0))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = tls_context(None, self.ALPN).wrap_socket(plain)
        self._socket.setblocking(False)
        self._output, self._next_flush = bytearray(), 0.0
        self.close = self._socket.close

    def ask(self, wire):
        if asked := len(self._output) < 2**14 and self._frame(wire):
            self._output += asked
        if (now := time.monotonic()) >= self._next_flush:
            self._next_flush = now + 5 * TICK
            with suppress(ssl.SSLWantWriteError):
                del self._output[: self._socket.send(self._output) if self._output else 0]
            with suppress(ssl.SSLWantReadError):
                while data := self._socket.recv(2**16):
                    self._received(data)
        return bool(asked)

    def _frame(self, wire):
        return framed(wire)

    def _received(self, data):
        pass


class _Doh(_Dot):
    """GET over HTTP/2, with as many streams as every server allows (RFC 9113 §6.5.2)."""

    ALPN, STREAMS = "h2", 100

    def __init__(self, server, source):
        super().__init__(server, source)
        self._stream, self._open, self._input = -1, 0, bytearray()
        self._output += PREFACE + _frame(4, 0, 0, b"") + _frame(8, 0, 0, (2**30).to_bytes(4))  # SETTINGS, WINDOW_UPDATE

    def _frame(self, wire):
        if self._open >= self.STREAMS:
            return None
        self._stream += 2
        self._open += 1
        path = b"/dns-query?dns=" + urlsafe_b64encode(wire).rstrip(b"=")
        return _frame(1, 5, self._stream, b"\x82\x87\1\11localhost\4%c%b" % (len(path), path))  # HEADERS, whole

    def _received(self, data):
        held = self._input
        held += data
        while len(held) >= (size := 9 + int.from_bytes(held[:3])):
            kind, last = held[3], held[4] & 1
            self._open -= kind == 3 or (kind < 2 and last)  # RST_STREAM, or the end of DATA or HEADERS
            if kind == 4 and not last:
                self._output += _frame(4, 1, 0, b"")  # acknowledges SETTINGS
            del held[:size]


def _frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3) + bytes((kind, flags)) + stream.to_bytes(4) + payload


_SENDERS = {"udp": _Datagrams, "tls": _Dot, "https": _Doh}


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
