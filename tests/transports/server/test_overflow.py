"""More datagrams than can be answered, in virtual time, against a core whose answers cost about what they really do."""

import asyncio
import socket
import sys
from collections import Counter

import pytest

from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from tests.simulation.loop import SimulatedLoop
from tests.simulation.sockets import Datagrams
from tests.support import virtual
from transports.server.datagram import DatagramLink
from transports.server.frontend import Frontend
from transports.server.udp_socket import UdpSocket

HIT, MISS = bytes(12) + b"hit", bytes(12) + b"miss"
SERVFAIL, REFUSED, TRUNCATED, GOOD = b"\x80\2", b"\x80\5", b"\x82\0", b"\x80\0"
COST = 0.000025
"""Seconds for an answer, so 40,000 a second can be given."""
FLOODER, OTHER = "198.51.100.1", "192.0.2.1"


class Scene:
    """Every miss is refused. A sender is a function from the number of its query to a socket address."""

    def __init__(self, refusal=SERVFAIL):
        self.refusal, self.sent, self.answered = refusal, Counter(), Counter()

    def run(self, *phases):
        """A phase is its seconds, and then for each sender its name, query, rate and function."""
        SimulatedLoop().run(self._run(phases))
        ledger = self.gate.ledger
        assert ledger.accepted == ledger.answered == self.answered.total()
        return {name: count - self.answered[name] for name, count in self.sent.items()}

    async def _run(self, phases):
        self.gate, self.socket = Gate(SessionTimes(), SessionLimits()), Datagrams(("203.0.113.1", 53))
        self.socket.sendto = lambda data, peer: self.answered.update([data[12:]])
        loop, link = asyncio.get_running_loop(), DatagramLink(self.socket, Frontend(gate=self.gate))
        core = asyncio.create_task(self._serve())
        for seconds, *senders in phases:
            began, before = loop.time(), self.sent.copy()
            while (elapsed := loop.time() - began) < seconds:
                for name, query, rate, peer in senders:
                    while self.sent[name] - before[name] < elapsed * rate:
                        self.socket.feed(query[:12] + name + query[12:], peer(self.sent[name]))
                        self.sent[name] += 1
                await asyncio.sleep(0.002)
        await asyncio.sleep(0.5)
        core.cancel()
        link.close()
        await self.gate.shut_down(loop.time())

    async def _serve(self):
        while True:
            session, queries = await self.gate.queries.get()
            virtual.spend(COST * len(queries))
            session.deliver([(ticket, self._answer(wire), 0) for ticket, wire, _ in queries])

    def _answer(self, wire):
        flags, name = (GOOD, wire[12:-3]) if wire.endswith(b"hit") else (self.refusal, wire[12:-4])
        return bytes(2) + flags + bytes(8) + name


def one_socket(host, port=1000):
    return lambda _: (host, port)


def new_sockets(host):
    return lambda number: (host, 2000 + number % 60_000)


@pytest.mark.parametrize(
    ("refusal", "flood", "other"),
    [
        (SERVFAIL, one_socket(FLOODER), new_sockets(FLOODER)),
        (REFUSED, new_sockets(FLOODER), one_socket(OTHER)),
        (TRUNCATED, lambda number: (f"198.51.100.{number % 200}", 1000), one_socket(OTHER)),
    ],
    ids=["another program on the same host", "a socket for each query", "200 hosts"],
)
def test_only_flooders_lose_datagrams(refusal, flood, other):
    """The other client sends more than each of 200 hosts, and some of its queries fail too."""
    scene = Scene(refusal)
    others = (b"hits", HIT, 900, other), (b"misses", MISS, 100, other)
    lost = scene.run((0.5, *others, (b"flood", MISS, 80_000, flood)))
    assert lost[b"hits"] == lost[b"misses"] == 0
    assert lost[b"flood"] == scene.gate.ledger.limits["udp_backlog"] > 20_000


def test_a_flood_that_can_be_read_gets_every_refusal():
    assert Scene().run((0.3, (b"flood", MISS, 35_000, one_socket(FLOODER)))) == {b"flood": 0}


def test_a_burst_that_fits_the_buffer_gets_every_refusal():
    assert Scene().run((0.003, (b"burst", MISS, 4_000_000, one_socket(FLOODER)))) == {b"burst": 0}


def test_a_client_whose_queries_succeed_is_never_thinned_out():
    scene = Scene()
    scene.run((0.2, (b"hits", HIT, 60_000, one_socket(OTHER))))
    assert not scene.gate.ledger.limits["udp_backlog"]


def test_a_flooder_that_has_stopped_is_served_as_before():
    flooder = one_socket(FLOODER)
    flood, calm, burst = (
        (b"flood", MISS, 80_000, flooder),
        (b"calm", MISS, 100, flooder),
        (b"burst", MISS, 10**6, flooder),
    )
    lost = Scene().run((0.4, flood), (0.1,), (1.2, calm), (0.005, burst))
    assert lost[b"flood"]
    assert lost[b"calm"] == lost[b"burst"] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_the_kernel_tells_how_full_the_buffer_is():
    with socket.socket(type=socket.SOCK_DGRAM) as server, socket.socket(type=socket.SOCK_DGRAM) as client:
        server.bind(("127.0.0.1", 0))
        udp = UdpSocket(server)
        server.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 50_000)
        assert udp.fullness() == 0
        for _ in range(500):
            client.sendto(HIT, server.getsockname())
        assert udp.fullness() > 0.9
