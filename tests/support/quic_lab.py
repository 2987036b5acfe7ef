"""A QUIC listener, its clients and a network that loses datagrams on demand, all in memory and in virtual time."""

import asyncio
import functools
import itertools
import socket
import ssl
from collections import defaultdict, deque
from datetime import UTC, datetime, timedelta

import dns.message
import pylsqpack
from aioquic.buffer import Buffer
from aioquic.h3.connection import FrameType, encode_frame
from aioquic.quic import events
from aioquic.quic.configuration import QuicConfiguration
from aioquic.quic.connection import QuicConnection
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from tests.support import virtual
from transports.endpoint import parse_listener
from transports.framing import frame
from transports.server.credentials import Credentials
from transports.server.frontend import Frontend
from transports.server.quic.listener import QuicListener
from transports.server.settings import TransportLimits
from transports.server.tls import ServerTls

LATENCY = 0.01
QUERY = dns.message.make_query("example.com", "A", id=0).to_wire()
ANSWER = QUERY + b"answer"
POST = {
    b":method": b"POST",
    b":scheme": b"https",
    b":authority": b"localhost",
    b":path": b"/dns-query",
    b"content-type": b"application/dns-message",
}


def in_virtual_time(test):
    """Also checks that nothing raised in a callback."""

    async def checked(*args, **kwargs):
        faults = []
        asyncio.get_running_loop().set_exception_handler(lambda _, context: faults.append(context))
        await test(*args, **kwargs)
        assert not faults, faults

    return functools.wraps(test)(lambda *args, **kwargs: virtual.run(checked(*args, **kwargs)))


def credentials(key=None, padding=0):
    key = key or ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=localhost")
    now = datetime.now(UTC)
    names = [x509.DNSName(f"{number:060}.example") for number in range(1 + padding // 70)]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), now, now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName(names), False)
        .sign(key, hashes.SHA256())
    )
    return Credentials((certificate,), key)


def head(fields):
    return encode_frame(FrameType.HEADERS, pylsqpack.Encoder().encode(0, list(fields.items()))[1])


def post(body=QUERY, fields=()):
    return head(POST | dict(fields)) + encode_frame(FrameType.DATA, body)


def frames(data):
    buffer = Buffer(data=data)
    while not buffer.eof():
        yield buffer.pull_uint_var(), buffer.pull_bytes(buffer.pull_uint_var())


class Lab:
    """One worker. It is the listener's socket too. In place of a core, it gives `answer` after `delay`.

    `options` are fields of the sessions' and the transports' settings.
    """

    family = socket.AF_INET

    def __init__(self, scheme="quic", *, secret=b"secret", tls=None, **options):
        def table(kind):
            return kind(**{key: options.pop(key) for key in list(options) if key in kind.model_fields})

        self.scheme, self.delay, self.answer = scheme, 0, ANSWER
        self.loop = asyncio.get_running_loop()
        self.gate = Gate(table(SessionTimes), table(SessionLimits))
        self.ledger = self.gate.ledger
        tls = tls or ServerTls(credentials())
        tls.tickets.shared, tls.tickets.now = secret, self.loop.time
        self.frontend = Frontend(gate=self.gate, tls=tls, secret=secret, limits=table(TransportLimits))
        assert not options
        self.loses = lambda: False
        """Asked for each datagram, either way."""
        self.asked, self.sent, self.peers, self.closed = [], [], {}, False
        self._inbox, self._travelling, self._ports = deque(), deque(), itertools.count(1024)
        self.loop.add_reader = lambda sock, read: setattr(sock, "_read", read)
        self.loop.remove_reader = lambda sock: setattr(sock, "_read", lambda: None)
        self.listener = QuicListener(parse_listener(f"{scheme}://127.0.0.1")[0], self, self.frontend)
        self._core = self.loop.create_task(self._resolve())
        vars(self.loop).setdefault("labs", []).append(self)  # or the collector could take an idle one's task

    def peer(self, address="127.0.0.1", **options):
        return Peer(self, (address, next(self._ports)), **options)

    async def connect(self, address="127.0.0.1", **options):
        peer = self.peer(address, **options)
        await asyncio.sleep(20 * LATENCY)
        return peer

    def carry(self, receive, *datagram):
        """Delivers a datagram after LATENCY, and in order, which timers for the same moment would not be."""
        self._travelling.append(functools.partial(receive, *datagram))
        self.loop.call_later(LATENCY, lambda: self._travelling.popleft()())

    def arrive(self, data, source):
        self._inbox.append((data, source))
        self._read()

    @property
    def endings(self):
        return [ending for _, ending in self.ledger.endings.elements()]

    @property
    def outcomes(self):
        """Of all accepted queries."""
        assert self.ledger.pending == 0
        return {"answered": self.ledger.answered, **self.ledger.undeliverable}

    async def _resolve(self):
        while True:
            session, queries = await self.gate.queries.get()
            self.asked += queries
            self.loop.call_later(self.delay, session.deliver, [(ticket, self.answer, 60) for ticket, *_ in queries])

    # The socket.

    def getsockname(self):
        return "127.0.0.1", 853

    def setsockopt(self, *_):
        pass

    def recvfrom(self, _):
        if not self._inbox:
            raise BlockingIOError
        return self._inbox.popleft()

    def sendto(self, data, address):
        assert not self.closed
        self.sent.append(data)
        if address in self.peers and not self.loses():
            self.carry(self.peers[address].receive, data)

    def close(self):
        self.closed = True


class Peer:
    """A client that sends what it is told. `options` are those of aioquic's configuration."""

    def __init__(self, lab, address, **options):
        self.lab, self.address = lab, address
        self.deaf = False
        self.prefix = b""
        self.tickets, self.resets, self.streams, self.ended = [], {}, defaultdict(bytes), set()
        self.handshake = self.closure = self._timer = None
        options.setdefault("alpn_protocols", ["doq" if lab.scheme == "quic" else "h3"])
        configuration = QuicConfiguration(verify_mode=ssl.CERT_NONE, server_name="localhost", **options)
        self.quic = QuicConnection(configuration=configuration, session_ticket_handler=self.tickets.append)
        self.quic.connect(lab.getsockname(), lab.loop.time())
        if lab.scheme == "h3":
            self.quic.send_stream_data(2, b"\0" + encode_frame(FrameType.SETTINGS, b""))
        lab.peers[address] = self
        lab.loop.call_soon(self.transmit)

    @property
    def request(self):
        return frame(QUERY) if self.lab.scheme == "quic" else post()

    def send(self, data=None, *, end=True, stream=None):
        stream = self.quic.get_next_available_stream_id() if stream is None else stream
        self.quic.send_stream_data(stream, self.request if data is None else data, end)
        self.soon()
        return stream

    def soon(self):
        """Sends what has been queued on `quic`."""
        self._wake(self.lab.loop.time())

    def headers(self, stream):
        return dict(pylsqpack.Decoder(0, 0).feed_header(0, next(frames(self.streams[stream]))[1])[1])

    def answer(self, stream):
        """None unless the stream has ended."""
        if stream not in self.ended:
            return None
        if self.lab.scheme == "quic":
            assert frame(self.streams[stream][2:]) == self.streams[stream]
            return self.streams[stream][2:]
        return b"".join(payload for kind, payload in frames(self.streams[stream]) if kind == FrameType.DATA)

    def receive(self, data):
        if not self.deaf:
            self.quic.receive_datagram(data, self.lab.getsockname(), self.lab.loop.time())
            self.transmit()

    def transmit(self):
        lab = self.lab
        for data, _ in self.quic.datagrams_to_send(lab.loop.time()):
            if not lab.loses():
                lab.carry(lab.arrive, self.prefix + data, self.address)
        while event := self.quic.next_event():
            if isinstance(event, events.StreamDataReceived):
                self.streams[event.stream_id] += event.data
                self.ended.update([event.stream_id] * event.end_stream)
            elif isinstance(event, events.StreamReset):
                self.resets[event.stream_id] = event.error_code
            elif isinstance(event, events.HandshakeCompleted):
                self.handshake = event
            elif isinstance(event, events.ConnectionTerminated):
                self.closure = event
        if when := self.quic.get_timer():
            self._wake(max(when, lab.loop.time() + 0.001))

    def _wake(self, when):
        if self._timer:
            self._timer.cancel()
        self._timer = self.lab.loop.call_at(when, self._ring)

    def _ring(self):
        if not self.deaf:
            self.quic.handle_timer(self.lab.loop.time())
            self.transmit()
