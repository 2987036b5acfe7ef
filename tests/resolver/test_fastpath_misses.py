"""The fast path changes no answer to a forwarded miss, whatever the upstream replies."""

import asyncio
from collections import Counter
from random import Random

import dns.flags
import dns.message
import dns.rcode
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from boundary.aged import Aged
from resolver.cache import stored
from resolver.forwarding.forwarder import Forwarder
from resolver.resolve.chain import ChainResolver
from resolver.resolve.routing import Route
from resolver.settings import RecursionSettings
from resolver.wire import names
from tests.support import virtual
from tests.support.core import Rig, rrset
from tests.support.hierarchy.internet import Internet

A, ALIAS, TARGET = "a.example. 300 A 192.0.2.1", "a.example. 60 CNAME B.example.", "b.example. 9 A 192.0.2.3"
SOA = "example. 300 SOA ns.Example. admin.example. 1 2 3 4 60"
LINES = st.sampled_from([
    *(A, ALIAS, TARGET, SOA) * 3,
    "A.EXAMPLE. 20 A 192.0.2.2",
    "a.example. 2147483648 A 192.0.2.1",
    "a.example. 0 MX 1 mail.a.example.",
    "a.example. 60 CNAME a.corp.",
    "a.corp. 60 A 10.0.0.1",
    "b.example. 60 CNAME a.example.",
    "b.example. 60 CNAME c.example.",
    "c.example. 60 CNAME d.example.",
    "c.example. 60 A 192.0.2.4",
    "d.example. 60 A 192.0.2.5",
    "example. 60 DNAME other.",
    "example. 60 NS ns.example.",
    "other. 300 SOA ns.other. admin.other. 1 2 3 4 60",
    "a.example. 60 NSEC z.example. MX",
    "a.example. 60 RRSIG A 13 1 300 20300101000000 20200101000000 1 example. AAAA",
    "example. 60 RRSIG SOA 13 1 300 20300101000000 20200101000000 1 example. AAAA",
])  # fmt: skip


class Repeating:
    """An exchange that gives one reply to every request, after `delay`."""

    encrypted, capacity = False, 100

    def __init__(self, sections, rcode=0, damage=bytes, delay=0.01):
        self.sections, self.rcode, self.damage, self.delay = sections, rcode, damage, delay
        self.sent = []

    def send(self, request, deadline, accept, done):
        self.sent.append((asyncio.get_running_loop().time(), request))
        reply = dns.message.make_response(dns.message.from_wire(request), recursion_available=True)
        reply.answer, reply.authority, reply.additional = ([*map(rrset, lines)] for lines in self.sections)
        reply.use_edns()
        reply.set_rcode(self.rcode)
        asyncio.get_running_loop().call_later(self.delay, done, self.damage(reply.to_wire(want_shuffle=False)))


def outcome(exchange, fast, rdtype="A", cache=None):
    """What can be seen of one miss, and whether it took a task."""

    async def run():
        rig, forwarder = Rig(), Forwarder({"upstream": exchange})
        routes = [Route(b"\0", forwarder, dnssec=False), Route(b"\4corp\0", dnssec=False, withheld=True)]
        parts = {"hints": {}, "anchors": None, "dial": None, "random": Random(0), "limits": Counter()}
        resolver = ChainResolver(settings=RecursionSettings(chain_length=2), routes=routes, clock=rig.clock, **parts)
        rig.configure(resolver=resolver, route_of=resolver.route, cache=cache)
        rig.core.fastpath = rig.core.fastpath if fast else None
        tasks = []
        asyncio.get_running_loop().set_task_factory(
            lambda loop, work, **_: tasks.append(1) or asyncio.Task(work, loop=loop)
        )
        answer = await rig.send(dns.message.make_query("A.example.", rdtype, id=1, want_dnssec=True).to_wire())
        entries = [(slot, stored.encode(entry)) for slot, entry in rig.core.cache.items()]
        rig.core.stop()
        await rig.task
        return (answer, entries, rig.verdicts, rig.core.counters, exchange.sent, forwarder.health()), bool(tasks)

    return virtual.run(run())


@settings(max_examples=200)
@given(
    st.tuples(st.lists(LINES, max_size=3), st.just([SOA]) | st.lists(LINES, max_size=2), st.lists(LINES, max_size=1)),
    st.sampled_from([0, 0, 0, dns.rcode.NXDOMAIN, dns.rcode.YXDOMAIN, dns.rcode.SERVFAIL, dns.rcode.BADVERS + 3]),
    st.sampled_from([bytes, bytes, bytes, lambda wire: wire[:-1], lambda wire: Aged(wire, 5)]),
    st.sampled_from([0.01, 0.01, 1.5]),
    st.sampled_from(["A", "A", "A", "MX", "CNAME", "ANY", "RRSIG", "DS"]),
    st.sampled_from([None, {"min_ttl": 30, "max_ttl": 100}, {"min_ttl": 900, "min_negative_ttl": 90}]),
)
@example(([ALIAS, "b.example. 60 CNAME a.example.", A], [], []), 0, bytes, 0.01, "A", None)
@example((["a.example. 60 CNAME a.corp.", "a.corp. 60 A 10.0.0.1"], [], []), 0, bytes, 0.01, "A", None)
@example(([ALIAS], [SOA], []), 0, bytes, 0.01, "ANY", None)
@example(([A, "A.EXAMPLE. 20 A 192.0.2.2", A], [], []), 0, bytes, 0.01, "A", None)
def test_the_same_bytes_requests_and_counts_with_it_off(sections, rcode, damage, delay, rdtype, cache):
    on, off = (outcome(Repeating(sections, rcode, damage, delay), fast, rdtype, cache)[0] for fast in (True, False))
    assert on == off


@pytest.mark.parametrize(
    ("answer", "authority", "rcode"),
    [
        ([A], [], 0),
        ([ALIAS, TARGET], ["example. 60 NS ns.example."], 0),
        ([], [SOA], 0),
        ([ALIAS], [SOA], dns.rcode.NXDOMAIN),
    ],
)
def test_the_usual_reply_takes_no_task(answer, authority, rcode):
    (on, slow), (off, slow_when_off) = (outcome(Repeating((answer, authority, []), rcode), each) for each in (1, 0))
    assert (on, slow, slow_when_off) == (off, False, True)


class Resolving:
    """An exchange with an upstream that resolves in these zones."""

    encrypted, capacity = False, 100

    def __init__(self, internet):
        self._upstream, self.sent = internet.forward().forwarder, []

    def send(self, request, deadline, accept, done):
        self.sent.append(request)
        key = request[12 : names.end_of(request, 12) + 4]
        asyncio.Task(self._upstream.ask(key, True, deadline)).add_done_callback(lambda task: done(task.result()[0]))


def test_with_validation_only_names_in_zones_known_to_be_unsigned_take_no_task():
    internet = Internet.small()
    hosts = ["www.plain", "mail.plain", "alias.plain", "nowhere.plain", "far.plain", "mail.good", "out.good"]

    async def run(fast):
        rig, exchange = Rig(), Resolving(internet)
        resolver = internet.resolver(routes=[Route(b"\0", Forwarder({"upstream": exchange}))])
        rig.configure(resolver=resolver, route_of=resolver.route)
        rig.core.fastpath = rig.core.fastpath if fast else None
        answers, slow, long_way = [], [], resolver.resolve
        resolver.resolve = lambda *arguments, **more: slow.append(host) or long_way(*arguments, **more)
        for host in hosts:
            answers.append(await rig.send(dns.message.make_query(f"{host}.com", "A", id=1, want_dnssec=True).to_wire()))
            await asyncio.sleep(1)
        return (answers, rig.verdicts, exchange.sent), slow

    (on, slow), (off, _) = (virtual.run(run(fast)) for fast in (True, False))
    assert on == off
    assert slow == ["www.plain", "far.plain", "mail.good", "out.good"]
    assert [bool(dns.message.from_wire(wire).flags & dns.flags.AD) for wire, _ in on[0]] == [False] * 5 + [True, False]
