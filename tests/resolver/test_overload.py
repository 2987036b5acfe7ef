"""Floods of misses, in virtual time. A resolution's CPU is spent by moving the clock."""

import asyncio
from dataclasses import replace
from ipaddress import ip_network
from itertools import count
from random import Random

import dns.message
import dns.rcode
import pytest
from dns.edns import EDECode

from boundary.aged import Aged
from boundary.exchange import Cause, Failure
from boundary.networks import client_key
from resolver.cache.entry import Entry
from resolver.forwarding.forwarder import Forwarder
from resolver.resolve.chain import ChainResolver
from resolver.resolve.routing import Route
from resolver.settings import RecursionSettings
from resolver.stages.middleware import Layer
from resolver.stages.query import Answer
from resolver.verdict import Kind, Verdict
from resolver.wire.names import from_text
from resolver.wire.records import RD, make_key
from resolver.wire.requests import write_query
from tests.support import virtual
from tests.support.core import PASSING, UDP, Rig, ede, with_rig
from tests.support.local import Home

GOOD = UDP._replace(address="192.0.2.200")
ADDRESS = bytes.fromhex("c00c 0001 0001 00000258 0004 c0000207")


class Upstream:
    """An exchange that answers every name with an address, but for those that begin with "dead"."""

    encrypted = False

    def __init__(self, capacity=16384, cost=0.0):
        self.capacity, self.cost, self.silent, self.age = capacity, cost, False, 0
        self.in_flight = self.most = self.requests = self.repeats = 0

    def send(self, request, deadline, accept, done):
        loop = asyncio.get_running_loop()
        virtual.spend(self.cost)
        self.requests += 1
        if self.in_flight >= self.capacity:
            return done(Failure(Cause.EXHAUSTED))
        self.in_flight += 1
        self.most = max(self.most, self.in_flight)

        def end(outcome):
            self.in_flight -= 1
            done(outcome)

        if self.silent or request.startswith(b"dead", 13):
            loop.call_at(deadline, end, Failure(Cause.TIMEOUT))
        else:
            loop.call_later(
                0.01, end, Aged(bytes.fromhex("0000 8180 0001 0001 0000 0000") + request[12:-11] + ADDRESS, self.age)
            )
        return virtual.Datagram(self._repeat)

    def _repeat(self):
        self.repeats += 1


def forward(rig, upstream, *, stream=False, limits=(), **more):
    forwarder = Forwarder({"a": upstream}, streams=["a"] * stream)
    parts = {"hints": {}, "anchors": None, "dial": None, "random": Random(0), "limits": rig.limits, "clock": rig.clock}
    resolver = ChainResolver(
        settings=RecursionSettings(), routes=[Route(b"\0", forwarder, sockets=int(not stream))], **parts
    )
    rig.configure(resolver=resolver, routes=resolver.routes, limits=dict(limits, queries_per_second=0), **more)
    return forwarder


class Traffic:
    """Queries at a steady rate, however busy the server is. `outcomes` has each one's rcode and delay."""

    numbers = count()

    def __init__(self, rig, clients, rate, seconds, name="n{}.example"):
        self.outcomes, self.gone, self.total = [], None, round(rate * seconds)
        self.task = asyncio.create_task(self._run(rig, clients, rate, name))

    async def _run(self, rig, clients, rate, name):
        self._loop = loop = asyncio.get_running_loop()
        began, sent = loop.time(), 0
        while len(self.outcomes) < self.total:
            due = range(sent, min(self.total, int((loop.time() - began) * rate) + 1))
            wires = (write_query(make_key(from_text(name.format(next(self.numbers))), 1)) for _ in due)
            rig.queries.put_nowait((self, [(began + n / rate, next(wires), clients[n % len(clients)]) for n in due]))
            sent = due.stop
            await asyncio.sleep(0.005)

    def deliver(self, answers):
        self.outcomes += [(wire[3] & 15, self._loop.time() - sent) for sent, wire, _ in answers]

    def all_answered_within(self, seconds):
        return {rcode for rcode, _ in self.outcomes} == {0} and max(delay for _, delay in self.outcomes) < seconds


def crowd(size):
    return [UDP._replace(address=f"192.0.2.{number}") for number in range(size)]


async def beside_good_client(rig, flood, seconds):
    """Returns a light client's cached answers and its misses."""
    hits, misses = Traffic(rig, [GOOD], 20, seconds, "a.example"), Traffic(rig, [GOOD], 10, seconds)
    await asyncio.gather(flood.task, hits.task, misses.task)
    return hits, misses


@pytest.mark.parametrize(("clients", "factor"), [(1, 5), (20, 5), (20, 10)])
@with_rig
async def test_short_of_cpu_it_finishes_what_it_accepts_and_refuses_the_heaviest(rig, clients, factor):
    forward(rig, Upstream(cost=0.002))
    await rig.ask()
    flood = Traffic(rig, crowd(clients), 500 * factor, 2)
    hits, misses = await beside_good_client(rig, flood, 2)
    assert hits.all_answered_within(0.03) and misses.all_answered_within(0.1)
    refused = [delay for rcode, delay in flood.outcomes if rcode]
    assert max(refused) < 0.03 and rig.limits == {"overload": len(refused)}
    assert flood.total - len(refused) > 0.9 * 500 * 2
    assert (await rig.ask("later.example.", client=crowd(1)[0])).answer


@pytest.mark.parametrize(("limits", "wait"), [({"resolution_time": 0.6}, 0.3), ({"resolutions": 500}, 0.1)])
@with_rig
async def test_a_sudden_flood_from_many_clients_leaves_room_for_others(rig, limits, wait):
    forward(rig, Upstream(cost=0.0001), limits=limits)
    await rig.ask()
    flood = Traffic(rig, crowd(50), 10**5, 0.09)
    _, misses = await beside_good_client(rig, flood, 0.2)
    assert misses.all_answered_within(0.05)
    assert max(delay for _, delay in flood.outcomes) < wait


@pytest.mark.parametrize(
    ("size", "clients", "capacity", "cost"),
    [(1000, 1, 400, 0.001), (5000, 1, 16384, 0.0003), (2000, 1, 32, 0.0001), (2000, 50, 400, 0.0006)],
)
@with_rig
async def test_a_burst_that_can_be_served_in_time_waits(rig, size, clients, capacity, cost):
    forward(rig, Upstream(capacity=capacity, cost=cost), stream=True)
    burst = Traffic(rig, crowd(clients), size * 100, 0.01)
    await burst.task
    assert burst.all_answered_within(2) and not rig.limits


@pytest.mark.parametrize("client", [UDP, GOOD], ids=["from the same address", "from another"])
@with_rig
async def test_blocked_names_own_names_and_localhost_are_answered_as_usual_in_a_flood(rig, tmp_path, client):
    files = {"ads.txt": "ads.example.com\n", "hosts": "192.168.1.5 nas.lan\n"}
    home = Home(tmp_path, 'blocklists = ["ads.txt"]\nhosts = ["hosts"]', files)
    forward(rig, Upstream(cost=0.002), policies=home.local.groups.of)

    async def ask_all():
        return [await rig.ask(name, client=client, id=1) for name in ("ads.example.com", "nas.lan", "localhost")]

    usual = blocked, own, localhost = await ask_all()
    assert [code for code, _ in ede(blocked)] == [EDECode.BLOCKED]
    assert [str(each.answer[0][0]) for each in (own, localhost)] == ["192.168.1.5", "127.0.0.1"]
    flood = Traffic(rig, [UDP], 2500, 1, "n{}.example.com")
    for _ in range(40):
        await asyncio.sleep(0.01)
        began, answers = rig.clock(), await ask_all()
        assert [each.to_wire() for each in answers] == [each.to_wire() for each in usual]
        assert rig.clock() - began < 3 * 0.03
    assert rig.limits["overload"] > 500
    await flood.task


@pytest.mark.parametrize("clients", [1, 20])
@pytest.mark.parametrize("stream", [True, False], ids=["upstream slots", "descriptors"])
@with_rig
async def test_unanswerable_names_leave_slots_for_others(rig, stream, clients):
    forwarder = forward(rig, upstream := Upstream(capacity=200 if stream else 16384), stream=stream, sockets=200)
    await rig.ask()
    flood = Traffic(rig, crowd(clients), 200, 7, "dead{}.example")
    hits, misses = await beside_good_client(rig, flood, 7)
    assert hits.all_answered_within(0.01) and misses.all_answered_within(0.02)
    assert forwarder.health()[0].up and (stream or upstream.most <= 200 + 3)
    assert rig.limits["upstream_slots"] == sum(delay < 0.01 for _, delay in flood.outcomes) > flood.total / 2
    assert max(delay for _, delay in flood.outcomes) < 4.9


@with_rig
async def test_misses_whose_time_runs_out_in_the_queue_take_no_slot_from_others(rig):
    forward(rig, Upstream(cost=0.00005), sockets=85)
    await rig.ask()
    flood = Traffic(rig, crowd(20), 4000, 0.2, "dead{}.example")
    await asyncio.sleep(4.7)
    loop, resolutions, refusals = asyncio.get_running_loop(), rig.core.resolutions, set()
    while not flood.task.done():  # the slots would be taken for only a turn or two
        refusals.add(resolutions.limit_on_new(make_key(from_text("b.example"), 1), GOOD.address, loop.time()))
        virtual.spend(0.0005)
        await asyncio.sleep(0)
    assert refusals == {None}


@with_rig
async def test_clients_that_have_been_refused_keep_a_short_queue_and_leave_room_for_another(rig):
    forward(rig, Upstream(cost=0.0005), limits={"resolution_time": 1})
    flood = Traffic(rig, crowd(20), 3000, 4)
    await asyncio.sleep(2)
    misses, earlier = Traffic(rig, [GOOD], 45, 2), len(flood.outcomes)
    await asyncio.gather(flood.task, misses.task)
    assert misses.all_answered_within(0.1) and rig.limits["overload"] > 500
    assert max(delay for _, delay in flood.outcomes[earlier:]) < 0.15


@with_rig
async def test_a_light_client_that_was_refused_once_can_still_ask_for_three_types_at_once(rig):
    forward(rig, Upstream(cost=0.001), limits={"resolution_time": 1})
    flood, later = Traffic(rig, crowd(100), 2500, 5), []
    await asyncio.sleep(2)
    await (page := Traffic(rig, [GOOD], 10**6, 0.00003)).task
    for _ in range(4):
        await asyncio.sleep(0.5)
        later.append(Traffic(rig, [GOOD], 10**6, 0.000003))
    await flood.task
    assert any(rcode for rcode, _ in page.outcomes) and all(each.all_answered_within(0.5) for each in later)


@pytest.mark.parametrize("has_expired", [True, False])
@with_rig
async def test_a_query_that_is_held_up_gets_what_another_client_has_found_meanwhile(rig, has_expired):
    forward(rig, Upstream(), sockets=8)
    if has_expired:
        await rig.ask("a.example.")
        await asyncio.sleep(700)
    blockers = [asyncio.create_task(rig.ask(f"dead{number}.example.")) for number in range(4)]
    held_up = asyncio.create_task(rig.ask("a.example."))
    await asyncio.sleep(0.5)
    assert not held_up.done()
    assert (await rig.ask("a.example.", client=GOOD)).answer
    await asyncio.sleep(0.001)
    assert held_up.result().answer[0].ttl == 600
    await asyncio.gather(*blockers)


@pytest.mark.parametrize("stream", [True, False], ids=["upstream slots", "descriptors"])
@with_rig
async def test_prefetches_that_hang_leave_their_clients_own_queries_room(rig, stream):
    forward(rig, upstream := Upstream(capacity=200 if stream else 16384), stream=stream, sockets=200)
    hosts = [f"h{number}.example." for number in range(150)]
    for host in hosts:
        ttl = (await rig.ask(host)).answer[0].ttl
    await asyncio.sleep(ttl * 0.95)
    upstream.silent = True
    for host in hosts:
        await rig.ask(host)
    assert rig.core.counters.prefetches == upstream.in_flight == 50
    upstream.silent, began = False, asyncio.get_running_loop().time()
    answers = await asyncio.gather(*(rig.ask(f"new.{host}") for host in hosts[:70]))
    assert all(answer.answer for answer in answers) and asyncio.get_running_loop().time() - began < 0.011


@with_rig
async def test_the_addresses_of_one_ipv6_network_share_one_allowance(rig):
    options = {"allow": [ip_network("::/0")], "network_of": lambda address: client_key(address, ())}
    forward(rig, upstream := Upstream(), sockets=100, **options)
    await Traffic(rig, [UDP._replace(address=f"2001:db8::{n:x}") for n in range(200)], 100, 2, "dead{}.example").task
    assert 50 <= upstream.most <= 53


@with_rig
async def test_a_dead_upstream_gets_a_few_questions_and_is_used_again_at_once(rig):
    forwarder = forward(rig, upstream := Upstream())
    await rig.ask("old.example.")
    await asyncio.sleep(700)
    upstream.silent = True
    await rig.ask("first.example.")
    assert not forwarder.health()[0].up and upstream.repeats == 2
    upstream.requests = 0
    flood = Traffic(rig, crowd(5), 200, 4)
    await asyncio.sleep(1.01)
    began, stale = rig.clock(), await rig.ask("old.example.")
    assert (stale.answer[0].ttl, (await rig.ask("b.example.")).rcode(), rig.clock()) == (30, dns.rcode.SERVFAIL, began)
    await asyncio.sleep(2)
    assert upstream.requests <= 8 + 4 * 3 + 3 and rig.limits["upstream_down"] > 550
    upstream.silent = False
    await asyncio.sleep(0.3)
    assert [(await rig.ask(name)).answer[0].ttl for name in ("old.example.", "b.example.")] == [600, 600]
    await flood.task


@pytest.mark.parametrize(("age", "ttl"), [(0, 600), (250, 350), (900, 0)])
@with_rig
async def test_the_time_in_an_http_cache_comes_off_the_ttl(rig, age, ttl):
    forward(rig, upstream := Upstream())
    upstream.age = age
    assert (await rig.ask()).answer[0].ttl == ttl


def test_the_shortcut_for_refusals_changes_no_answer_verdict_or_count():
    own = Answer(Entry(dns.rcode.NOERROR), Verdict(Kind.LOCAL, "hosts"))
    policy = replace(PASSING, identity={make_key(from_text("n7.example"), 1): own})

    async def main(shortcut):
        rig = Rig()
        rig.configure(limits={"resolutions": 8}, cache={"prefetch": False}, policies=lambda _: policy)
        rig.core.fastpath = rig.core.fastpath if shortcut else None
        await rig.ask("n5.example.")
        await asyncio.sleep(200)
        queries = [
            dns.message.make_query(f"n{number % 9}.example", rdtype, rdclass, use_edns=0, id=number).to_wire()
            for number in range(18)
            for rdtype, rdclass in (("A", "IN"), ("AXFR", "IN"), ("A", "CH"))
        ]
        answers = await asyncio.gather(*map(rig.send, queries))
        return answers, rig.verdicts, rig.limits, rig.core.counters.cache_misses

    fast, slow = virtual.run(main(True)), virtual.run(main(False))
    assert fast == slow and fast[2]["client_share"] > 10 and {Kind.STALE, Kind.LOCAL} < {each.kind for each in fast[1]}


@with_rig
async def test_sessions_that_fill_each_free_place_are_held_back_and_lose_nothing(rig):
    """Fifty sessions keep 256 queries each in flight, all of which are refused, at 5 µs each."""
    loop, stranger = asyncio.get_running_loop(), UDP._replace(address="203.0.113.9", transport="tls", datagram=False)
    wire, sent, waits = write_query(make_key(from_text("a.example"), 1)), [], []
    forward(rig, Upstream(), allow=[ip_network("192.0.2.0/24")])
    await rig.ask()

    class Flooder:
        def deliver(self, answers):
            waits.extend(loop.time() - asked for asked, _, _ in answers)
            if answers and loop.time() < 3:
                loop.call_soon(self.ask, len(answers))

        def ask(self, count):
            virtual.spend(count * 0.000005)
            sent.append(count)
            rig.queries.put_nowait((self, [(loop.time(), wire, stranger)] * count))

    for _ in range(50):
        Flooder().ask(256)
    await asyncio.sleep(0.2)
    hits = Traffic(rig, [GOOD], 100, 2.8, "a.example")
    await hits.task
    await asyncio.sleep(1.1)
    assert len(waits) == sum(sent) < 80_000
    assert max(waits) < 1.1 and hits.all_answered_within(0.05)


@with_rig
async def test_slots_are_free_again_soon_after_an_upstream_comes_back(rig):
    class Forgetful(Upstream):
        """A repeated datagram is answered if the silence has ended by then."""

        def send(self, request, deadline, accept, done):
            outcomes = []

            def transmit():
                Upstream.send(self, request, deadline, accept, lambda o: outcomes or outcomes.append(done(o)))

            transmit()
            return virtual.Datagram(transmit)

    forward(rig, upstream := Forgetful(), sockets=400)
    upstream.silent = True
    flood = Traffic(rig, crowd(10), 400, 8)
    await asyncio.sleep(5)
    upstream.silent = False
    await asyncio.sleep(2)
    misses = Traffic(rig, crowd(1), 10, 1)
    await asyncio.gather(flood.task, misses.task)
    assert misses.all_answered_within(0.25)


PASSES_ON = [Layer("passing", lambda request, call_next: call_next(request))]


@with_rig
async def test_a_burst_waits_behind_a_middleware_too(rig):
    forward(rig, Upstream(), middleware=PASSES_ON)
    sent = [rig.send(write_query(make_key(from_text(f"n{n}.example."), 1), RD), UDP) for n in range(2000)]
    assert {wire[3] & 15 for wire, _ in await asyncio.gather(*sent)} == {dns.rcode.NOERROR}


@with_rig
async def test_a_flood_behind_a_middleware_leaves_its_client_the_cached_answers(rig):
    forward(rig, Upstream(), middleware=PASSES_ON)
    await rig.ask("old.example.", client=UDP)
    flood = Traffic(rig, [UDP], 1000, 1.5, "dead{}.example")
    await asyncio.sleep(1.4)
    assert (await rig.ask("old.example.", client=UDP)).answer
    await flood.task
