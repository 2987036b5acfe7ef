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
from resolver.wire.records import make_key
from tests.support import virtual
from tests.support.core import Rig, rrset
from tests.support.hierarchy.forgery import record, signed
from tests.support.hierarchy.internet import EPOCH, Internet
from tests.support.hierarchy.sample import leaf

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
        rig.configure(resolver=resolver, routes=resolver.routes, cache=cache)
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
    """An exchange with an upstream that resolves in these zones. `forged` has its replies to some questions."""

    encrypted, capacity = False, 100

    def __init__(self, internet, forged):
        self._upstream, self._forged, self.sent = internet.forward().forwarder, forged, []

    def send(self, request, deadline, accept, done):
        self.sent.append(request)
        key = request[12 : names.end_of(request, 12) + 4]
        if key in self._forged:
            asyncio.get_running_loop().call_soon(done, self._forged[key])
        else:
            asking = asyncio.Task(self._upstream.ask(key, True, deadline))
            asking.add_done_callback(lambda task: done(task.result()[0]))


def validated(internet, hosts, forged=(), cache=None):
    """Returns each host's last answer, and the hosts that took a task. With the fast path off, all is the same."""

    async def run(fast):
        rig, exchange = Rig(), Resolving(internet, dict(forged))
        resolver = internet.resolver(routes=[Route(b"\0", Forwarder({"upstream": exchange}))])
        rig.configure(resolver=resolver, routes=resolver.routes, cache=cache)
        rig.core.fastpath = rig.core.fastpath if fast else None
        answers, slow, long_way = [], [], resolver.resolve
        resolver.resolve = lambda *arguments, **more: slow.append(host) or long_way(*arguments, **more)
        for host in hosts:
            query = dns.message.make_query(f"{host}.com", "A", id=1, want_dnssec=True)
            answers.append(await rig.send(query.to_wire()))
            await asyncio.sleep(1)
        entries = [(slot, stored.encode(entry)) for slot, entry in rig.core.cache.items()]
        return (answers, entries, rig.verdicts, exchange.sent), slow

    (on, slow), (off, _) = (virtual.run(run(fast)) for fast in (True, False))
    assert on == off
    return [dns.message.from_wire(wire) for wire, _ in on[0]], slow


def test_with_validation_the_usual_replies_from_known_zones_take_no_task():
    hosts = ["www.plain", "mail.plain", "alias.plain", "nowhere.plain", "far.plain", "mail.good", "out.good"]
    answers, slow = validated(Internet.small(), [*hosts, "one.wild.good", "two.wild.good"])
    assert slow == ["www.plain", "far.plain", "out.good", "one.wild.good", "two.wild.good"]
    assert [bool(answer.flags & dns.flags.AD) for answer in answers] == [False] * 5 + [True, False, True, True]


SHOP = Internet.of(leaf("shop.com."), leaf("other.com."))
ADDRESS, ZONE_SOA = "x.shop.com. 600 A 192.0.2.9", "shop.com. 900 SOA ns.shop.com. admin.shop.com. 1 2 3 4 60"

LASTING_SOA = "shop.com. 86400 SOA ns.shop.com. admin.shop.com. 1 2 3 4 86400"


def sign(text, zone="shop.com.", **fields):
    return signed(SHOP.zones[zone], text, **fields)


def denial(types, following="\\000.x.shop.com.", soa=None, **fields):
    return (soa or sign(ZONE_SOA)) + sign(f"x.shop.com. 300 NSEC {following} {types} RRSIG NSEC", **fields)


@pytest.mark.parametrize("cache", [None, {"min_ttl": 7200, "min_negative_ttl": 7200}])
@pytest.mark.parametrize(
    ("answer", "authority", "rcode", "expected"),
    [
        (sign(ADDRESS), [], 0, "fast"),
        (sign(ADDRESS), [record("shop.com. 60 NS ns.evil.com.")], 0, "fast"),
        (sign(ADDRESS, original_ttl=30), [], 0, "fast"),
        (sign(ADDRESS, expiration=EPOCH + 100), [], 0, "fast"),
        (sign(ADDRESS, expiration=EPOCH - 100), [], 0, "fast"),
        ([], denial("AAAA"), 0, "fast"),
        ([], denial("AAAA", original_ttl=10), 0, "fast"),
        ([], sign(LASTING_SOA) + sign("x.shop.com. 86400 NSEC \\000.x.shop.com. RRSIG NSEC"), 0, "fast"),
        ([], denial("AAAA"), dns.rcode.NXDOMAIN, "slow"),
        ([], denial("AAAA", "z.shop.com."), 0, "slow"),
        ([*sign(ADDRESS), record("y.shop.com. 60 A 192.0.2.66")], [], 0, "slow"),
        ([record(ADDRESS)], [], 0, "bogus"),
        (sign(ADDRESS)[1:], [], 0, "bogus"),
        ([record("x.shop.com. 600 A 192.0.2.66"), sign(ADDRESS)[1]], [], 0, "bogus"),
        (sign(ADDRESS, "other.com."), [], 0, "bogus"),
        (sign(ADDRESS, labels=2), [], 0, "bogus"),
        (sign(ADDRESS, expiration=EPOCH - 7200), [], 0, "bogus"),
        (sign(ADDRESS, inception=EPOCH + 7200), [], 0, "bogus"),
        ([], sign(ZONE_SOA), 0, "bogus"),
        ([], denial("A"), 0, "bogus"),
        ([], denial("CNAME"), 0, "bogus"),
        ([], denial("NS"), 0, "bogus"),
        ([], denial("AAAA", labels=2), 0, "slow"),  # signed as the wildcard, which then lacks the type
        ([], denial("AAAA", soa=[record(ZONE_SOA)]), 0, "bogus"),
    ],
)
def test_a_signed_reply_gets_the_validators_verdict(answer, authority, rcode, expected, cache):
    reply = dns.message.make_response(dns.message.make_query("x.shop.com", "A", id=0), recursion_available=True)
    reply.answer, reply.authority = answer, authority
    reply.set_rcode(rcode)
    forged = {make_key(names.from_text("x.shop.com"), 1): reply.to_wire(want_shuffle=False)}
    (_, got), slow = validated(SHOP, ["www.shop", "x.shop"], forged, cache)
    assert ("bogus" if got.rcode() else "slow" if "x.shop" in slow else "fast") == expected
    assert bool(got.flags & dns.flags.AD) == (expected != "bogus")
