import asyncio

import dns.flags
import dns.rcode
import pytest
from dns.edns import EDECode

from resolver.result import ResolutionError
from tests.support.core import TCP, UDP, address, ede, rrset, with_rig
from tests.support.objects import Result


def unreachable(_):
    raise ResolutionError(EDECode.NO_REACHABLE_AUTHORITY, "nobody answered")


def chain(_):
    return Result(dns.rcode.NOERROR, [rrset("a.example. 900 CNAME b.test."), rrset("b.test. 60 A 192.0.2.7")])


@with_rig
async def test_each_ttl_ages_and_the_shortest_ends_the_entry(rig):
    rig.configure(cache={"prefetch": False})
    rig.script = chain
    await rig.ask()
    await asyncio.sleep(25)
    for _ in range(3):
        assert [each.ttl for each in (await rig.ask()).answer] == [875, 35]
    assert len(rig.resolved) == 1
    await asyncio.sleep(35)
    assert [each.ttl for each in (await rig.ask()).answer] == [900, 60]
    assert len(rig.resolved) == 2


@pytest.mark.parametrize(("ttl", "served"), [(5, 60), (600, 600), (90000, 3600)])
@with_rig
async def test_ttls_are_clamped(rig, ttl, served):
    rig.configure(cache={"min_ttl": 60, "max_ttl": 3600})
    rig.script = lambda question: address(question, ttl)
    assert (await rig.ask()).answer[0].ttl == served


@pytest.mark.parametrize(("floor", "ttl"), [({}, 60), ({"min_negative_ttl": 100}, 100)])
@pytest.mark.parametrize("rcode", [dns.rcode.NOERROR, dns.rcode.NXDOMAIN])
@with_rig
async def test_a_denial_has_a_floor_of_its_own(rig, rcode, floor, ttl):
    rig.configure(cache={"min_ttl": 3600, **floor})
    alias, soa = rrset("a.example. 5 CNAME b.example."), rrset("example. 900 SOA a. b. 1 1 1 1 60")
    rig.script = lambda _: Result(rcode, [alias], [soa])
    reply = await rig.ask()
    assert (reply.answer[0].ttl, reply.authority[0].ttl) == (3600, ttl)
    await asyncio.sleep(ttl)
    await rig.ask()
    assert len(rig.resolved) == 2


@pytest.mark.parametrize(("rdtype", "prefix"), [("A", "192.0.2."), ("AAAA", "2001:db8::")])
@with_rig
async def test_addresses_take_turns(rig, rdtype, prefix):
    records = ["a.example. 60 CNAME b.example.", f"b.example. 60 {rdtype} {prefix}1 | {prefix}2 | {prefix}3"]
    rig.script = lambda _: Result(dns.rcode.NOERROR, list(map(rrset, records)))
    orders = []
    for client in (TCP, UDP, TCP, UDP):
        alias, addresses = (await rig.ask(rdtype=rdtype, client=client)).answer
        orders.append((alias, "".join(each.address[-1] for each in addresses)))
        await asyncio.sleep(1)
    assert orders == [(rrset(records[0]), order) for order in ("123", "231", "312", "123")]


@with_rig
async def test_min_ttl_does_not_outlast_a_signature(rig):
    rig.configure(cache={"min_ttl": 600})
    rig.script = lambda question: Result(dns.rcode.NOERROR, address(question).answer, expires=rig.clock() + 20)
    assert (await rig.ask()).answer[0].ttl == 20


@with_rig
async def test_ttl_zero_is_answered_and_never_kept(rig):
    rig.script = lambda question: address(question, 0)
    assert [answer.answer[0].ttl for answer in await asyncio.gather(rig.ask(), rig.ask())] == [0, 0]
    rig.script = unreachable
    assert (await rig.ask()).rcode() == dns.rcode.SERVFAIL


@pytest.mark.parametrize("rcode", [dns.rcode.NXDOMAIN, dns.rcode.NOERROR])
@pytest.mark.parametrize(("ttl", "minimum"), [(3600, 40), (40, 3600)])
@with_rig
async def test_a_denial_lives_as_long_as_its_soa_allows(rig, rcode, ttl, minimum):
    rig.script = lambda _: Result(rcode, authority=[rrset(f"example. {ttl} SOA ns. mail. 1 1 1 1 {minimum}")])
    await rig.ask()
    await asyncio.sleep(10)
    answer = await rig.ask()
    assert (answer.rcode(), answer.authority[0].ttl, len(rig.resolved)) == (rcode, 30, 1)
    await asyncio.sleep(30)
    await rig.ask()
    assert len(rig.resolved) == 2


@with_rig
async def test_a_denial_without_an_soa_is_not_kept(rig):
    rig.script = lambda _: Result(dns.rcode.NXDOMAIN)
    assert [(await rig.ask()).rcode() for _ in range(2)] == [dns.rcode.NXDOMAIN] * 2
    assert len(rig.resolved) == 2


@with_rig
async def test_a_failure_is_kept_briefly_with_its_reason(rig):
    rig.script = unreachable
    for _ in range(3):
        assert ede(await rig.ask()) == [(EDECode.NO_REACHABLE_AUTHORITY, "nobody answered")]
    assert len(rig.resolved) == 1
    rig.script = address
    await asyncio.sleep(5)
    assert (await rig.ask()).rcode() == dns.rcode.NOERROR


@with_rig
async def test_a_hit_near_expiry_refreshes_the_entry_once(rig):
    await rig.ask()
    await asyncio.sleep(80)
    await rig.ask()
    assert len(rig.resolved) == 1
    await asyncio.sleep(12)
    rig.delay = 2
    assert [(await rig.ask()).answer[0].ttl for _ in range(3)] == [8, 8, 8]
    await asyncio.sleep(3)
    assert ((await rig.ask()).answer[0].ttl, len(rig.resolved)) == (99, 2)


@with_rig
async def test_a_failed_prefetch_leaves_the_entry(rig):
    await rig.ask()
    await asyncio.sleep(92)
    rig.script = unreachable
    await rig.ask()
    await asyncio.sleep(2)
    answer = await rig.ask()
    assert (answer.answer[0].ttl, ede(answer), len(rig.resolved)) == (6, [], 2)


@with_rig
async def test_a_stale_answer_stands_in_for_a_failure_until_its_limit(rig):
    rig.configure(cache={"serve_stale": 500})
    rig.script = lambda question: Result(dns.rcode.NOERROR, address(question).answer, secure=True)
    await rig.ask()
    await asyncio.sleep(200)
    rig.script = unreachable
    for _ in range(2):
        answer = await rig.ask(want_dnssec=True)
        assert (answer.answer[0].ttl, ede(answer)[0][0]) == (30, EDECode.STALE_ANSWER)
        assert not answer.flags & dns.flags.AD
    assert len(rig.resolved) == 2
    await asyncio.sleep(400)
    assert (await rig.ask()).rcode() == dns.rcode.SERVFAIL


@with_rig
async def test_a_slow_refresh_gives_the_stale_answer_and_goes_on(rig):
    await rig.ask()
    await asyncio.sleep(200)
    rig.delay, began = 4, rig.clock()
    assert [(await rig.ask()).answer[0].ttl for _ in range(2)] == [30, 30]
    assert rig.clock() - began == pytest.approx(1.8, abs=0.001)
    await asyncio.sleep(2.5)
    assert ((await rig.ask()).answer[0].ttl, len(rig.resolved)) == (100, 2)


@with_rig
async def test_serve_stale_can_be_turned_off(rig):
    rig.configure(cache={"serve_stale": 0})
    await rig.ask()
    await asyncio.sleep(100)
    rig.script = unreachable
    assert (await rig.ask()).rcode() == dns.rcode.SERVFAIL


@with_rig
async def test_the_oldest_unused_entry_makes_room(rig):
    await rig.ask("0.example.")
    rig.configure(cache={"size": rig.core.cache.bytes * 3})
    for name in "120304":
        await asyncio.sleep(1)
        await rig.ask(f"{name}.example.")
    assert sorted(slot[1:2] for slot, _ in rig.core.cache.items()) == [b"0", b"3", b"4"]
    assert rig.limits["cache_size"] == 2


@with_rig
async def test_an_answer_larger_than_the_cache_is_counted_and_displaces_nothing(rig):
    await rig.ask()
    rig.configure(cache={"size": rig.core.cache.bytes})
    assert (await rig.ask("a-much-longer-name.example.")).answer
    assert ([slot[:2] for slot, _ in rig.core.cache.items()], rig.limits["cache_size"]) == ([b"\x01a"], 1)


@with_rig
async def test_flush_reaches_answers_on_the_fast_path(rig):
    for _ in range(3):
        await rig.ask()
    assert (rig.core.flush(), rig.core.cache.bytes) == (1, 0)
    await rig.ask()
    assert len(rig.resolved) == 2


@with_rig
async def test_a_resolution_from_before_a_flush_answers_its_client_and_is_not_kept(rig):
    rig.delay = 2
    early = asyncio.create_task(rig.ask())
    await asyncio.sleep(1)
    rig.core.flush()
    rig.script, rig.delay = chain, 0.1
    assert len((await rig.ask()).answer) == 2
    assert len((await early).answer) == 1
    assert len((await rig.ask()).answer) == 2


@with_rig
async def test_a_resolution_from_before_a_flush_is_not_shared(rig):
    class Shared:
        async def get(self, *_):
            return None

        def put(self, slot, *_):
            slots.append(slot)

    slots = []
    rig.configure(shared=Shared())
    rig.delay = 2
    early = asyncio.create_task(rig.ask("early.example."))
    await asyncio.sleep(1)
    rig.core.flush()
    await asyncio.gather(early, rig.ask("late.example."))
    assert slots == [b"\4late\7example\0\0\1\0\1"]


@with_rig
async def test_at_the_end_of_a_shutdown_queries_get_what_is_at_hand(rig):
    await rig.ask("old.example.")
    await asyncio.sleep(200)
    rig.delay = 4
    waiting = asyncio.gather(rig.ask("old.example."), rig.ask("new.example."))
    await asyncio.sleep(1)
    rig.core.release_all()
    old, *others = *await waiting, await rig.ask("later.example.")
    assert old.answer
    assert [ede(each) for each in others] == [[(EDECode.OTHER, "the server is stopping")]] * 2
    assert len(rig.core.resolutions) == 2
