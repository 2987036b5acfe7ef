"""Guesses save waits, and stay within their limits."""

import asyncio
import gc
from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest
from dns.edns import EDECode

from resolver.cache.entry import Entry
from resolver.prefetch import followers, habits
from resolver.result import ResolutionError
from resolver.stages.query import Answer
from resolver.verdict import RESOLVED, Verdict
from resolver.wire.names import from_text, to_text
from resolver.wire.queries import parse_query
from resolver.wire.records import make_key
from resolver.wire.requests import write_query
from tests.support.core import EPOCH, PASSING, TCP, address, rrset, with_rig
from tests.support.local import Home
from tests.support.objects import Result

KID = TCP._replace(address="192.0.2.30")
TTL = 4
"""Too short for the prefetch that a hit begins, so every early resolution here is a guess."""


def now():
    return asyncio.get_running_loop().time()


async def wait_for(rig, *hosts, client=TCP):
    """Asks for the hosts' addresses together, and returns how long that took."""
    began = now()
    await asyncio.gather(*(rig.send(write_query(make_key(from_text(f"{h}.example"), 1)), client) for h in hosts))
    return now() - began


async def earn_credit(rig):
    """Misses of names that stay cached for longer than any test lasts."""
    rig.script = lambda question: address(question, 86400)
    await wait_for(rig, *(f"once{number}" for number in range(150)))
    await asyncio.sleep(2.5)
    rig.script = lambda question: address(question, TTL)
    rig.resolved.clear()


async def keep_asking(rig, host, times, **options):
    waits = []
    for _ in range(times):
        waits.append(await wait_for(rig, host, **options))
        await asyncio.sleep(3 - waits[-1])
    return waits


async def visit(rig, client=TCP):
    """A page that is loaded too seldom for its hosts to be kept fresh. Returns the wait for its other hosts."""
    await asyncio.sleep(600)
    await wait_for(rig, "site", client=client)
    return await wait_for(rig, "img", "ads", client=client)


def resolutions(rig, host):
    return rig.resolved.count((f"{host}.example.", False))


def ipv6_address(question):
    return Result(0, [rrset(f"{question.name} 120 AAAA 2001:db8::1")])


def blocking(folder, host):
    return Home(folder, 'blocklists = ["ads.txt"]', {"ads.txt": f"{host}.example\n"}).local.groups.default


@pytest.mark.parametrize("prefetch", [True, False])
@with_rig
async def test_an_address_in_use_is_kept_fresh(rig, prefetch):
    rig.configure(cache={"prefetch": prefetch})
    await earn_credit(rig)
    waits = await keep_asking(rig, "used", 20)
    assert sum(map(bool, waits[4:])) == (0 if prefetch else 8)
    assert {verdict.kind for verdict in rig.verdicts} == {"cached", "resolved"}
    assert resolutions(rig, "used") <= 60 / TTL + 1


@pytest.mark.parametrize(("ttl_of_a", "refreshed"), [(3000, True), (2, False)])
@with_rig
async def test_an_address_is_refreshed_only_if_the_other_kind_will_be_at_hand_too(rig, ttl_of_a, refreshed):
    await earn_credit(rig)
    rig.script = lambda question: address(question, ttl_of_a) if question.rdtype == 1 else ipv6_address(question)
    await asyncio.gather(rig.ask("used.example.", "A"), rig.ask("used.example.", "AAAA"))
    await keep_asking(rig, "once1", 45)
    assert (resolutions(rig, "used") > 2) == refreshed


@with_rig
async def test_an_upstream_whose_own_copy_is_in_its_last_second_is_asked_again(rig):
    await earn_credit(rig)
    await keep_asking(rig, "used", 5)
    ttls = [TTL, 0]
    rig.script = lambda question: address(question, ttls.pop() if ttls else TTL)
    await asyncio.sleep(TTL + 1)
    assert not ttls


@with_rig
async def test_what_has_followed_a_name_is_started_with_it(rig):
    await earn_credit(rig)
    assert [await visit(rig) for _ in range(3)] == pytest.approx([rig.delay, 0, 0])


@with_rig
async def test_what_has_stopped_following_is_no_longer_started(rig):
    await earn_credit(rig)
    await visit(rig)
    counts = []
    for _ in range(6):
        await asyncio.sleep(600)
        await wait_for(rig, "site")
        counts.append(resolutions(rig, "img"))
    assert counts[0] > 1 and counts[-1] == counts[-3]


@with_rig
async def test_what_comes_together_with_a_name_is_not_guessed(rig):
    await earn_credit(rig)
    for hosts in (["site", "img"], ["site", "img"], ["site"]):
        await asyncio.sleep(600)
        await wait_for(rig, *hosts)
    assert resolutions(rig, "img") == 2


@with_rig
async def test_a_query_that_arrives_amid_many_guesses_goes_before_them(rig):
    await earn_credit(rig)
    hosts = [f"img{number}" for number in range(30)]
    await wait_for(rig, "site")
    await wait_for(rig, *hosts)
    await asyncio.sleep(600)
    rig.resolved.clear()
    leader = asyncio.ensure_future(wait_for(rig, "site"))
    while len(rig.resolved) < 2:  # noqa: ASYNC110
        await asyncio.sleep(0)
    await asyncio.gather(leader, wait_for(rig, "urgent"))
    assert len(rig.resolved) == 32 and rig.resolved.index(("urgent.example.", False)) < 8


@with_rig
async def test_scarce_credit_goes_to_the_answers_that_take_longest(rig):
    cache, waits, guessed = rig.core.cache, {"near": 0.005, "far": 0.2}, Counter()

    def answer(key):
        server = to_text(key[:-4]).split(".")[1]
        cache.put(key, entry := Entry(0, stored=int(EPOCH + now()), ttl=TTL, upstream=server))
        return entry

    def guess(key, flags, client, done):
        guessed[server := to_text(key[:-4]).split(".")[1]] += 1
        asyncio.get_running_loop().call_later(waits[server], lambda: done(Answer(answer(key), Verdict(RESOLVED))))
        return True

    learnt, random = habits.Habits(cache, lambda: EPOCH + now(), guess), Random(1)
    for _ in range(600):
        await asyncio.sleep(random.expovariate(3))
        name = f"h{random.randrange(40)}.{random.choice(list(waits))}"
        key, flags = parse_query(write_query(make_key(from_text(name), 1)))
        entry = cache.peek(key)
        learnt.note([(key, flags, TCP, entry if entry and entry.fresh(int(EPOCH + now())) else None)])
        answer(key)
    assert guessed["far"] > 5 * guessed["near"] > 0


@with_rig
async def test_a_follower_that_the_asking_client_blocks_is_not_looked_up(rig, tmp_path):
    strict = blocking(tmp_path, "ads")
    rig.configure(policies=lambda client: strict if client.address == KID.address else PASSING)
    await earn_credit(rig)
    await visit(rig)
    await asyncio.sleep(600)
    rig.resolved.clear()
    await wait_for(rig, "site", client=KID)
    assert (resolutions(rig, "img"), resolutions(rig, "ads")) == (1, 0)


@pytest.mark.parametrize("change", ["blocked", "middleware", "flushed", "removed", "turned off"])
@with_rig
async def test_refreshing_ends_with(rig, tmp_path, change):
    await earn_credit(rig)
    await keep_asking(rig, "used", 10)
    if change == "blocked":
        policy = blocking(tmp_path, "used")
        rig.configure(policies=lambda _: policy)
    elif change == "middleware":
        rig.configure(middleware=[SimpleNamespace(zones={from_text("used.example")})])
    elif change == "flushed":
        rig.core.flush()
    elif change == "removed":
        rig.core.cache.remove(make_key(from_text("used.example"), 1))
    else:
        rig.configure(cache={"prefetch": False})
    rig.resolved.clear()
    await keep_asking(rig, "other", 5)
    assert not resolutions(rig, "used")


@with_rig
async def test_a_guess_that_fails_is_not_repeated(rig):
    def fail(_):
        raise ResolutionError(EDECode.NO_REACHABLE_AUTHORITY, "silent")

    await earn_credit(rig)
    await keep_asking(rig, "used", 10)
    rig.script = fail
    rig.resolved.clear()
    await keep_asking(rig, "once1", 10)
    assert resolutions(rig, "used") == 1


@with_rig
async def test_a_guess_that_has_failed_does_not_cost_the_next_client_its_fresh_answer(rig):
    def fail_once(_):
        rig.script = lambda question: address(question, TTL)
        failed.set()
        raise ResolutionError(EDECode.NO_REACHABLE_AUTHORITY, "silent")

    await earn_credit(rig)
    await keep_asking(rig, "used", 10)
    rig.script, failed = fail_once, asyncio.Event()
    others = asyncio.create_task(keep_asking(rig, "once1", 10))
    await failed.wait()
    await asyncio.sleep(TTL - 1)
    assert (await rig.ask("used.example.")).answer[0].ttl == TTL
    await others


@with_rig
async def test_nothing_is_sent_before_the_first_query_and_a_few_queries_cause_no_guess(rig):
    await asyncio.sleep(3600)
    assert not rig.resolved
    rig.script = lambda question: address(question, TTL)
    await keep_asking(rig, "used", 10)
    await asyncio.sleep(3600)
    assert not rig.core.counters.prefetches


@pytest.mark.parametrize(("gap", "quiet_after"), [(1, 15), (100, habits.LONGEST_QUIET + 2)])
@with_rig
async def test_an_idle_server_goes_quiet(rig, gap, quiet_after):
    await earn_credit(rig)
    rig.script = lambda question: address(question, TTL * gap)
    for _ in range(40):
        await asyncio.sleep(gap)
        await wait_for(rig, "used")
    assert rig.core.counters.prefetches
    await asyncio.sleep(quiet_after)
    rig.resolved.clear()
    assert not [timer for timer in asyncio.get_running_loop()._scheduled if not timer.cancelled()]
    await asyncio.sleep(86400)
    assert not rig.resolved


@pytest.mark.parametrize(("hosts", "ttl"), [(40, 2), (300, 4), (5000, 4)])
@with_rig
async def test_guesses_never_double_the_resolutions(rig, hosts, ttl):
    async def count(prefetch):
        rig.configure(cache={"prefetch": prefetch})
        rig.core.flush()
        rig.resolved.clear()
        random = Random(1)
        for _ in range(150):
            await asyncio.sleep(random.expovariate(2))
            await wait_for(rig, *(f"h{random.randrange(hosts)}" for _ in range(4)))
        await asyncio.sleep(300 - now() % 1)
        return len(rig.resolved)

    rig.script = lambda question: address(question, ttl)
    without = await count(False)
    assert without < await count(True) < 1.9 * without


@with_rig
async def test_a_flood_teaches_little_and_leaves_little_for_the_collector(rig, monkeypatch):
    monkeypatch.setattr(habits, "HABITS", 300)
    monkeypatch.setattr(followers, "LEADERS", 3)
    learnt = habits.Habits(rig.core.cache, rig.clock, lambda *_: False)
    for second in range(8):
        wires = [write_query(make_key(from_text(f"h{second}-{n}.example"), 1)) for n in range(2 * habits.PER_SECOND)]
        for batch in (wires[:1], wires[1:]):
            await asyncio.sleep(0.1)
            learnt.note([(*parse_query(wire), TCP, Entry(0, stored=int(rig.clock()), ttl=86400)) for wire in batch])
        assert learnt.full_second == int(rig.clock())
        await asyncio.sleep(1.01 - now() % 1)
        assert len(learnt._habits) == (300 if second else habits.PER_SECOND) and len(learnt._due) <= 600
    assert len(learnt._followers._chances) == 3
    # From Python 3.14 on, the collector tracks every dict, so only what the dicts hold can be kept from it.
    held = [each for chances in learnt._followers._chances.values() for each in (*chances, *chances.values())]
    assert held and not any(map(gc.is_tracked, held))
