"""When connections are opened and closed, in virtual time and with the forwarder's probes in play."""

import asyncio
import itertools
from collections import Counter

import dns.message
import dns.name
import dns.rdatatype
import pytest

from boundary.exchange import Cause, Failure, ask
from resolver.forwarding.forwarder import Forwarder
from tests.support import virtual
from tests.support.objects import Question
from tests.support.upstream import standard_reply
from transports.client.addresses import NamedExchange
from transports.client.connection import UpstreamConnection
from transports.client.multiplex import CONNECTIONS, REOPENINGS, Multiplexer
from transports.client.plain import dial

DEAD = dns.message.make_query("dead.", "A").to_wire()
"""No server answers it."""


class Imagined(UpstreamConnection):
    def __init__(self, owner, server):
        super().__init__(owner)
        self.server, self.keys, self.closed, self.mute = server, itertools.count(), False, False
        server.connections.append(self)
        if sum(not each.closed for each in server.connections) > server.most_connections:
            self.later(0.05, self.ended, Failure(Cause.UNREACHABLE, "refused"))
        elif server.shakes_hands:
            self.later(0.05, self.established)

    def later(self, delay, action, *arguments):
        self.loop.call_later(delay, lambda: self.closed or self.mute or action(*arguments))

    @property
    def limit(self):
        return self.server.room

    def transmit(self, wire):
        key = next(self.keys)
        if wire is DEAD:
            return key
        query = dns.message.from_wire(wire)
        delay = self.server.delay(query.question[0].name.to_text())
        self.later(delay, self.replied, key, standard_reply(query).to_wire())
        return key

    def abandon(self, key):
        pass

    def close(self):
        self.closed = True


class Server:
    def __init__(self, delay=lambda _: 0.05, room=100, most_connections=99, shakes_hands=True):
        self.delay, self.room, self.most_connections, self.shakes_hands = delay, room, most_connections, shakes_hands
        self.connections, self.limits = [], Counter()
        self.exchange = Multiplexer(lambda owner: Imagined(owner, self), encrypted=True, limits=self.limits)
        self.forwarder = Forwarder({"a": self.exchange})

    async def resolve(self, name="a."):
        """How long it took."""
        began = now()
        await self.forwarder.ask(Question(dns.name.from_text(name), dns.rdatatype.A).key, False, began + 5)
        return now() - began

    @property
    def open(self):
        return [not each.closed for each in self.connections]


def now():
    return asyncio.get_running_loop().time()


async def once(exchange, seconds=5):
    return await ask(exchange, dns.message.make_query("a.", "A").to_wire(), now() + seconds, lambda _: True)


@pytest.mark.parametrize("pause", [0, 0.1, 0.3, 0.6, 0.9, 10])
def test_a_connection_that_goes_silent_costs_two_seconds_and_marks_nothing_down(pause, caplog):
    async def main():
        server = Server()
        await server.resolve()
        await asyncio.sleep(pause)
        server.connections[0].mute = True
        assert await server.resolve() < 2.2
        await asyncio.sleep(10)
        assert server.open == [False, True]
        assert not caplog.messages

    virtual.run(main())


def test_a_silent_authority_costs_one_connection():
    async def main():
        server = Server(lambda _: 60)
        server.exchange.hedges = dial("192.0.2.1", 53, stream=True).hedges
        assert (await once(server.exchange)).cause is Cause.TIMEOUT
        assert len(server.connections) == 1

    virtual.run(main())


def test_a_repeat_that_is_lost_with_its_new_connection_is_repeated_again():
    async def main():
        server = Server(lambda _: 0.4)
        await server.resolve()
        server.connections[0].mute = True
        work = asyncio.create_task(server.resolve())
        await asyncio.sleep(2.15)
        assert server.connections[1].pending
        server.connections[1].ended(Failure(Cause.INTERRUPTED))
        assert await work < 3

    virtual.run(main())


def test_a_slow_name_keeps_its_connection():
    async def main():
        server = Server(lambda name: 4.5 if name == "slow." else 0.3)
        assert await server.resolve("slow.") == pytest.approx(4.55)
        await asyncio.sleep(10)
        assert server.open == [True]

    virtual.run(main())


def test_a_server_that_is_slow_over_everything_is_heard_out():
    async def main():
        server = Server(lambda _: 3)
        assert await server.resolve() == pytest.approx(3.05)
        await asyncio.sleep(40)
        assert not any(server.open)

    virtual.run(main())


@pytest.mark.parametrize(("allowed", "most"), [(99, CONNECTIONS), (1, 1)])
def test_requests_taken_before_the_server_s_limits_were_known_wait_for_room(allowed, most):
    async def main():
        server = Server(lambda _: 0.2, room=4, most_connections=allowed)
        await asyncio.gather(*(server.resolve() for _ in range(80)))
        assert sum(server.open) == most
        assert len(server.connections) < 30
        assert server.exchange.capacity == 4 * most

    virtual.run(main())


@pytest.mark.parametrize(("room", "capacity"), [(1, CONNECTIONS), (100, 99 * CONNECTIONS)])
def test_it_takes_its_capacity_refuses_the_next_at_once_and_has_room_again_after_timeouts(room, capacity):
    async def main():
        server = Server(room=room)
        await once(server.exchange)
        assert server.exchange.capacity == capacity
        outcomes = []
        for _ in range(capacity + 1):
            server.exchange.send(DEAD, now() + 1, bool, outcomes.append)
        assert [outcome.cause for outcome in outcomes] == [Cause.EXHAUSTED]
        assert server.limits == {"upstream_connections": 1}
        await asyncio.sleep(0.2)
        assert sum(len(each.pending) for each in server.connections) == capacity
        await asyncio.sleep(0.81)
        assert outcomes[1:] == [Failure(Cause.TIMEOUT)] * capacity
        assert isinstance(await once(server.exchange, 0.06), bytes)

    virtual.run(main())


async def flood(server, seconds):
    """Unanswerable names, 900 a second, in nine tenths of the capacity."""
    sent, outcomes = 0, []
    for _ in range(seconds * 100):
        for _ in range(9):
            if sent - len(outcomes) < 0.9 * server.exchange.capacity:
                sent += 1
                server.exchange.send(DEAD, now() + 5, bool, outcomes.append)
        await asyncio.sleep(0.01)
    return outcomes


@pytest.mark.parametrize("room", [20, 100, 256])
def test_unanswered_requests_delay_no_other_and_cost_no_connection(room):
    async def main():
        server = Server(room=room)
        await once(server.exchange)
        work = asyncio.create_task(flood(server, 11))
        await asyncio.sleep(0.3)
        for pause in [0.1] * 10 + [3, 3, 2]:
            assert await server.resolve() == pytest.approx(0.05)
            await asyncio.sleep(pause)
        assert set(await work) == {Failure(Cause.TIMEOUT)}
        assert server.open == [True] * CONNECTIONS

    virtual.run(main())


def test_connections_that_die_under_a_flood_are_replaced():
    async def main():
        server = Server()
        await once(server.exchange)
        work = asyncio.create_task(flood(server, 10))
        await asyncio.sleep(2)
        for connection in server.connections:
            connection.mute = True
        assert await server.resolve() < 4
        assert await server.resolve() == pytest.approx(0.05)
        await work
        await asyncio.sleep(5)
        assert not any(server.open[:CONNECTIONS])

    virtual.run(main())


def test_a_server_that_answers_nothing_gets_few_connections_and_is_heard_as_soon_as_it_does():
    async def main():
        server = Server(lambda _: 1000)
        work = asyncio.create_task(flood(server, 11))
        for _ in range(100):
            await asyncio.sleep(0.1)
            assert sum(server.open) <= 2 * CONNECTIONS
        server.delay = lambda _: 0.05
        assert await server.resolve() < 0.5
        assert {outcome.cause for outcome in await work} == {Cause.TIMEOUT}

    virtual.run(main())


def test_a_handshake_that_stalls_is_tried_anew_and_nothing_is_left():
    async def main():
        server = Server(shakes_hands=False)
        assert await once(server.exchange) == Failure(Cause.TIMEOUT, "no connection could be made")
        work = asyncio.create_task(once(server.exchange))
        server.shakes_hands = True
        assert isinstance(await work, bytes)
        server.exchange.close()
        await asyncio.sleep(1)
        assert not any(server.open)
        assert all(timer.cancelled() for timer in asyncio.get_running_loop()._scheduled)

    virtual.run(main())


class Host:
    def __init__(self, **servers):
        self.servers, self.found, self.look_ups = servers, (list(servers), 60), 0
        self.exchange = NamedExchange(self.find, lambda address: servers[address].exchange, encrypted=True)

    async def find(self):
        self.look_ups += 1
        await asyncio.sleep(0.1)
        return self.found


@pytest.mark.parametrize("fault", [{"most_connections": 0}, {"shakes_hands": False}])
def test_the_address_that_works_is_found_and_kept(fault):
    async def main():
        host = Host(bad=Server(**fault), good=Server())
        assert all(isinstance(each, bytes) for each in await asyncio.gather(once(host.exchange), once(host.exchange)))
        began = now()
        assert isinstance(await once(host.exchange), bytes)
        assert (now() - began, host.look_ups) == (pytest.approx(0.05), 1)

    virtual.run(main())


def test_old_addresses_serve_until_new_ones_are_found():
    async def main():
        host = Host(old=Server(), new=Server())
        host.found = lost = Failure(Cause.UNREACHABLE, "bootstrap")
        assert await once(host.exchange) == lost
        for found, uses_new in [((["old"], 60), False), (lost, False), ((["new"], 60), True)]:
            host.found = found
            await asyncio.sleep(100)
            for _ in range(3):
                assert isinstance(await once(host.exchange), bytes)
            assert any(host.servers["new"].open) == uses_new
        assert not any(host.servers["old"].open)

    virtual.run(main())


@pytest.mark.parametrize(
    ("requests", "idle", "connections"), [(1, 1, 1), (6, 1, 4), (100, 1, 1 + REOPENINGS), (100, 12, 3), (100, 0.1, 1)]
)
def test_a_connection_that_the_server_closes_as_idle_is_kept_warm_for_a_while(requests, idle, connections):
    async def main():
        server = Server()
        for _ in range(requests):
            await server.resolve()
        for _ in range(30):
            await asyncio.sleep(idle)
            server.connections[-1].ended(Failure(Cause.INTERRUPTED))
        assert server.open == [False] * connections

    virtual.run(main())
