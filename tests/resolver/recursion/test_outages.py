"""Zones that are down, or that ignore some questions: what they cost once that is known (RFC 9520)."""

import asyncio

import pytest

from resolver.result import KnownDownError
from resolver.rrcache.effort import Subscribers
from resolver.wire.records import make_key
from tests.support.hierarchy.internet import Internet, in_virtual_time, name, outcome, resolve, silence
from tests.support.hierarchy.sample import DEEP, LEAF
from tests.support.hierarchy.zones import Zone

FOUND, FAILED = "insecure 192.0.2.1", "NO_REACHABLE_AUTHORITY"


async def timed(resolver, host):
    began = asyncio.get_running_loop().time()
    return await outcome(resolver, host), asyncio.get_running_loop().time() - began


async def flood(resolver, pattern, seconds, rate=40):
    """Returns each question's task."""
    tasks = []
    for number in range(int(seconds * rate)):
        tasks.append(asyncio.create_task(timed(resolver, pattern.format(number))))
        await asyncio.sleep(1 / rate)
    return tasks


async def warmed(*others):
    zone = Zone("example.com.", {"a.example.com.": LEAF, "b.example.com.": DEEP}, "* A 192.0.2.1", denial=None)
    internet = Internet.of(zone, *others)
    resolver = internet.resolver()
    assert await outcome(resolver, "www.example.com") == FOUND
    return internet, resolver


@in_virtual_time
async def test_a_query_that_another_server_has_made_needless_is_abandoned():
    internet, resolver = await warmed()
    internet.faults = {LEAF: silence}
    internet.delays = {DEEP: 0.3}
    internet.datagrams.clear()
    for number in range(3):
        assert await outcome(resolver, f"n{number}.example.com") == FOUND
    assert internet.datagrams[LEAF].abandoned


@in_virtual_time
async def test_a_dead_zone_gets_a_few_probes_and_its_other_misses_fail_at_once_until_it_is_back():
    internet, resolver = await warmed()
    internet.faults = {LEAF: silence, DEEP: silence}
    first = await flood(resolver, "a{}.example.com", 6)
    assert len(internet.sockets) < 2.2 * 40 * 5
    opened = internet.opened
    later = await flood(resolver, "b{}.example.com", 5, rate=500)
    assert internet.opened - opened < 50 * 5
    with pytest.raises(KnownDownError, match=r"example\.com\. is down"):
        await asyncio.gather(*(resolve(resolver, f"c{number}.example.com") for number in range(3)))
    internet.faults = {}
    back = await flood(resolver, "d{}.example.com", 1.5)
    assert sum(each == (FAILED, 0) for each in await asyncio.gather(*later)) > 0.98 * len(later)
    assert {found for found, _ in await asyncio.gather(*first)} == {FAILED}
    assert {found for found, _ in await asyncio.gather(*back[20:])} == {FOUND}
    await asyncio.sleep(5)


@in_virtual_time
async def test_names_that_a_zone_drops_do_not_make_it_down_for_others():
    internet, resolver = await warmed()
    internet.faults[LEAF] = internet.faults[DEEP] = lambda q, reply: None if b"drop" in q.question[0].name[0] else reply
    dropped, good = await asyncio.gather(
        flood(resolver, "drop{}.example.com", 7, rate=20), flood(resolver, "good{}.example.com", 7, rate=2)
    )
    assert all(found == FOUND and took < 0.05 for found, took in await asyncio.gather(*good))
    await asyncio.gather(*dropped)


@in_virtual_time
async def test_a_name_that_has_been_blocked_since_is_not_sent_as_a_probe():
    class Blocking(Subscribers):
        def permits(self, key):
            return b"www" not in key

    internet, resolver = await warmed()
    internet.faults, internet.sent = {LEAF: silence, DEEP: silence}, []
    keys = [make_key(name(f"n{number}.example.com"), 1) for number in range(20)]
    await asyncio.gather(*(resolver.resolve(key, False, 5, Blocking()) for key in keys), return_exceptions=True)
    assert internet.asked(LEAF) and "www.example.com. A" not in internet.asked(LEAF)
