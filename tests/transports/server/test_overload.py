"""Floods of real handshakes, in virtual time. Each costly step moves the clock by about what it takes."""

import asyncio
import errno
import os
from collections import Counter
from ipaddress import ip_network

import pytest

from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from tests.simulation.loop import SimulatedLoop
from tests.simulation.sockets import Listening, Peer
from tests.soak.floods import QuicHello, client_hello
from tests.support import virtual
from tests.support.quic_lab import ANSWER, LATENCY, Lab, credentials, in_virtual_time
from transports.endpoint import parse_server
from transports.framing import frame
from transports.quic_engine import QuicServerEngine
from transports.server.frontend import Frontend
from transports.server.listen import listen
from transports.server.prefixed import LengthPrefixed
from transports.server.quic.link import MOST_INITIALS
from transports.server.quic.listener import QuicListener
from transports.server.settings import ProxySettings
from transports.server.tls import ServerTls, TlsSession

HONEST, FLOODER = "192.0.2.1", "198.51.100.1"


@pytest.fixture
def costs(monkeypatch):
    def charge(owner, method, seconds):
        real = getattr(owner, method)

        def costly(*arguments):
            virtual.spend(seconds)
            return real(*arguments)

        monkeypatch.setattr(owner, method, costly)

    return charge


class Caller(Peer):
    """Notes when the server first says something, and how it ends the connection."""

    def __init__(self, sock, address, data):
        super().__init__(address)
        self.clock = asyncio.get_running_loop().time
        self.began, self.waited, self.end = self.clock(), None, None
        self.connection = sock.connect(self)
        self.connection.feed(data)

    def arrived(self, _):
        self.waited = self.waited or self.clock() - self.began

    def ended(self, how):
        self.end = how


async def echo(gate):
    while True:
        session, queries = await gate.queries.get()
        session.deliver([(ticket, wire, 0) for ticket, wire, _ in queries])


async def tls_listener(**options):
    gate, sock = Gate(SessionTimes(), SessionLimits()), Listening(("203.0.113.1", 853))
    frontend = Frontend(gate=gate, tls=ServerTls(credentials()), **options)
    return gate, sock, await listen(parse_server("tls://203.0.113.1"), sock, frontend)


@pytest.mark.plain
@pytest.mark.parametrize("descriptors", [50, 10_000])
@pytest.mark.parametrize("first_piece", [1, 10_000])
def test_a_flood_of_client_hellos_keeps_nobody_else_out(costs, descriptors, first_piece):
    costs(TlsSession, "output", 0.002)

    async def main():
        gate, sock, listener = await tls_listener()
        gate.descriptors = descriptors
        loop, hello, flood, honest, most = asyncio.get_running_loop(), client_hello(), [], [], 0
        while loop.time() < 0.6:
            while len(flood) < loop.time() * 2000:
                flood.append(caller := Caller(sock, FLOODER, hello[:first_piece]))
                loop.call_later(0.01, caller.connection.feed, hello[first_piece:])
            if len(honest) < loop.time() * 20:
                honest.append(Caller(sock, HONEST, hello))
            most = max(most, sum(getattr(each, "accepted", False) for each in loop.sockets.values()))
            await asyncio.sleep(0.001)
        await asyncio.sleep(0.1)
        assert all(caller.waited < 0.1 and not caller.end for caller in honest)
        assert gate.ledger.limits["handshake_delay"] + gate.ledger.limits["tcp_backlog"] > len(flood) / 4
        assert most <= descriptors + 24
        listener.close()
        await gate.shut_down(loop.time())
        assert not (loop.sockets or gate.buffered_bytes)

    SimulatedLoop().run(main())


@pytest.mark.parametrize("addresses", [1, 10])
def test_a_flood_of_silent_connections_keeps_nobody_else_out(addresses):
    async def main():
        gate, sock, listener = await tls_listener()
        gate.descriptors = 50
        loop, sent, honest = asyncio.get_running_loop(), 0, []
        while loop.time() < 1:
            while sent < loop.time() * 2000:
                Caller(sock, f"198.51.100.{sent % addresses}", b"")
                sent += 1
            if len(honest) < loop.time() * 2:
                honest.append(Caller(sock, HONEST, client_hello()))
            virtual.spend(0.004)
            await asyncio.sleep(0)
        assert all(caller.waited < 0.1 and not caller.end for caller in honest)
        assert gate.ledger.limits["tcp_backlog"] > sent / 4
        listener.close()

    SimulatedLoop().run(main())


@pytest.mark.plain
@pytest.mark.parametrize("stop_at", [None, 0.02], ids=["serving", "stopped meanwhile"])
def test_many_sessions_with_much_input_make_no_long_turn_and_lose_no_query(costs, stop_at):
    """Fifty sessions send a hundred queries at the same moment, which take 2 ms for each to read."""
    costs(LengthPrefixed, "receive", 0.002)

    async def main():
        loop, gate, sock = asyncio.get_running_loop(), Gate(SessionTimes(), SessionLimits()), Listening(("::1", 53))
        listener = await listen(parse_server("tcp://[::1]"), sock, Frontend(gate=gate))
        *busy, light = [Caller(sock, f"198.51.100.{number}", b"") for number in range(51)]
        await asyncio.sleep(1)
        core = asyncio.create_task(echo(gate))
        for caller in (*busy, light):
            caller.began = loop.time()
            caller.connection.feed(frame(bytes(30)) * (1 if caller is light else 100))
        await asyncio.sleep(stop_at or 1)
        assert light.waited < 0.01 and (gate.ledger.accepted < 5001) == bool(stop_at)
        listener.close()
        await gate.shut_down(loop.time() + 5)
        core.cancel()
        assert gate.ledger.accepted == gate.ledger.answered == 5001 and not gate.buffered_bytes

    SimulatedLoop().run(main())


@pytest.mark.plain
@pytest.mark.parametrize("is_served", [False, True])
def test_a_session_whose_input_waits_for_its_turn_is_not_evicted(costs, is_served):
    costs(LengthPrefixed, "receive", 0.002)

    async def main():
        loop, sock = asyncio.get_running_loop(), Listening(("::1", 53))
        gate = Gate(SessionTimes(), SessionLimits(sessions_per_client=1, queries_per_session=100))
        listener = await listen(parse_server("tcp://[::1]"), sock, Frontend(gate=gate))
        callers = [Caller(sock, f"198.51.100.{number}", frame(bytes(30)) * is_served) for number in range(20)]
        core = asyncio.create_task(echo(gate))
        await asyncio.sleep(1)
        for caller in callers:
            caller.connection.feed(frame(bytes(30)) * 250)
        await asyncio.sleep(0.005)
        refused = Caller(sock, "198.51.100.19", b"")
        await asyncio.sleep(1)
        assert refused.end and gate.ledger.answered == 20 * (250 + is_served)
        Caller(sock, "198.51.100.19", b"")
        await asyncio.sleep(0.1)
        assert callers[19].end
        listener.close()
        await gate.shut_down(loop.time() + 5)
        core.cancel()

    SimulatedLoop().run(main())


def test_bursts_that_the_listener_keeps_up_with_are_not_refused():
    async def main():
        gate, sock, listener = await tls_listener()
        gate.descriptors = 8
        for _ in range(10):
            for _ in range(4):
                Caller(sock, HONEST, b"")
            await asyncio.sleep(0.1)
        assert gate.ledger.limits == {"descriptors": 32}
        listener.close()

    SimulatedLoop().run(main())


@pytest.mark.parametrize("error", [errno.EMFILE, errno.ENFILE, errno.ENOBUFS])
def test_with_no_descriptor_left_a_client_waits_and_nothing_spins(error, caplog):
    async def main():
        gate, sock, listener = await tls_listener()
        tries = Counter()

        def fail():
            tries["accept"] += 1
            raise OSError(error, os.strerror(error))

        sock.accept = fail
        caller = Caller(sock, HONEST, client_hello())
        await asyncio.sleep(0.99)
        assert (tries["accept"], gate.ledger.limits["descriptors"]) == (20, 20 * (error != errno.ENOBUFS))
        del sock.accept
        await asyncio.sleep(0.1)
        assert caller.waited and not (caller.end or caplog.records)
        listener.close()

    SimulatedLoop().run(main())


@pytest.mark.parametrize("turns", range(2, 7))
def test_a_connection_that_owes_its_proxy_header_ends_with_the_listener(turns):
    async def main():
        gate, sock, listener = await tls_listener(proxy=ProxySettings(protocol_from=[ip_network(HONEST)]))
        Caller(sock, HONEST, b"")
        for _ in range(turns):
            await asyncio.sleep(0)
        listener.close()
        await gate.shut_down(1)
        await asyncio.sleep(0.001)
        loop = asyncio.get_running_loop()
        assert not (loop.sockets or loop.timed())

    SimulatedLoop().run(main())


@pytest.mark.parametrize(
    ("addresses", "retry_cost", "intact"),
    [(250, 0.00005, True), (1, 0.00005, False), (1, 0.0003, True), (250, 0.0003, True)],
    ids=["Retries keep up", "they do not decrypt", "Retries fall behind", "behind, with many addresses"],
)
@in_virtual_time
async def test_a_flood_of_initials_delays_no_open_session(costs, monkeypatch, addresses, retry_cost, intact):
    costs(QuicListener, "_connect", 0.0022)
    lab, hello = Lab(quic_unproven=8), QuicHello()
    peer = await lab.connect(HONEST)
    send = lab.sendto

    def costly_send(data, address):
        virtual.spend(retry_cost)
        send(data, address)

    lab.sendto = costly_send
    initials = [hello.initial(os.urandom(8)) for _ in range(200)]
    initials = initials if intact else [data[:100].ljust(len(data), b"\0") for data in initials]
    monkeypatch.setattr(lab, "arrive", lambda *datagram: lab._inbox.append(datagram))
    newcomer, asked, waits, sent, began = lab.peer("192.0.2.2"), None, [], 0, lab.loop.time()
    while (now := lab.loop.time() - began) < 0.6:
        while sent < now * 10_000:
            lab.arrive(initials[sent % 200], (f"198.51.100.{sent % addresses}", 1))
            sent += 1
        if asked and peer.answer(asked[0]) == ANSWER:
            waits.append(now - asked[1] - 2 * LATENCY)
            asked = None
        asked = asked or (peer.send(), now)
        lab._read()
        await asyncio.sleep(0.0005)
    assert len(waits) > 5 and max(waits) < 0.1
    assert bool(lab.ledger.limits["quic_backlog"]) == (retry_cost > 0.0001)
    assert newcomer.handshake or (addresses > 1 and retry_cost > 0.0001)


@in_virtual_time
async def test_many_full_datagrams_of_open_sessions_make_no_long_turn(costs, monkeypatch):
    lab = Lab()
    peers = [await lab.connect(f"192.0.2.{number}") for number in range(8)]
    monkeypatch.setattr(lab, "arrive", lambda *datagram: lab._inbox.append(datagram))
    streams = []
    for _ in range(16):
        streams += [(peer, peer.send()) for peer in peers]
        await asyncio.sleep(0.001)
    await asyncio.sleep(LATENCY)
    assert len(lab._inbox) >= 128
    costs(QuicServerEngine, "receive_datagram", 0.0004)
    while lab._inbox:
        began = lab.loop.time()
        lab._read()
        assert lab.loop.time() - began < 0.02
    await asyncio.sleep(4 * LATENCY)
    assert all(peer.answer(stream) == ANSWER for peer, stream in streams)


@in_virtual_time
async def test_an_initial_that_is_repeated_without_end_is_ignored():
    lab, initial = Lab(), QuicHello().initial(bytes(8))
    for _ in range(500):
        lab.arrive(initial, (FLOODER, 1))
    assert (len(lab.gate.sessions), lab.ledger.limits) == (1, {"quic_initials": 500 - MOST_INITIALS})


@pytest.mark.parametrize("scheme", ["quic", "h3"])
@in_virtual_time
async def test_a_lost_answer_is_repeated_to_a_session_that_has_made_room(scheme):
    lab = Lab(scheme, sessions=1)
    victim = await lab.connect(HONEST)
    stream = victim.send()
    await asyncio.sleep(1.5 * LATENCY)
    victim.deaf = True
    assert await lab.connect("192.0.2.2") and lab.endings == ["evicted"]
    victim.deaf = False
    await asyncio.sleep(2)
    assert victim.answer(stream) == ANSWER and victim.closure
