import asyncio
import tracemalloc

import dns.name
import dns.rcode
import pytest

from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, resolve, texts
from tests.support.hierarchy.sample import COM, LEAF, ROOT, leaf


async def cost(internet, resolver, *question):
    """How many queries the question takes."""
    before = len(internet.sent)
    await resolve(resolver, *question)
    return len(internet.sent) - before


@in_virtual_time
async def test_aliases_share_their_target_and_its_ttl_ages():
    internet = Internet.small()
    resolver = internet.resolver()
    await resolve(resolver, "www.plain.com")
    await asyncio.sleep(100)
    result = await resolve(resolver, "out.good.com")
    assert result.answer[-1].ttl == 500
    assert internet.asked(LEAF).count("www.plain.com. A") == 1


@pytest.mark.parametrize(("host", "ttl"), [("www.good.com", 600), ("no.good.com", 300), ("a.wild.good.com", 300)])
@in_virtual_time
async def test_a_prefetch_in_the_last_tenth_asks_again(host, ttl):
    internet = Internet.small()
    resolver = internet.resolver()
    await resolve(resolver, host)
    await asyncio.sleep(ttl * 0.8)
    assert await cost(internet, resolver, host) == 0
    await asyncio.sleep(ttl * 0.1)
    assert await cost(internet, resolver, host) == 1


@in_virtual_time
async def test_delegations_obey_min_ttl_and_max_ttl():
    for bounds, wait, asks_again in (({"max_ttl": 60}, 61, True), ({"min_ttl": 5000}, 4000, False), ({}, 4000, True)):
        internet = Internet.small()
        resolver = internet.resolver(validate=False, **bounds)
        await resolve(resolver, "www.plain.com")
        await asyncio.sleep(wait)
        await resolve(resolver, "mail.plain.com")
        assert internet.asked(COM).count("plain.com. A") == 1 + asks_again


@in_virtual_time
async def test_a_revoked_delegation_ends_however_busy_the_child_is():
    ghost = leaf("ghost.com.", "@ 86400 NS ns\n* A 192.0.2.66", "198.51.100.66", denial=None)
    internet = Internet.small(ghost, leaf("sub.ghost.com.", "* A 192.0.2.67", "198.51.100.67", denial=None))
    resolver = internet.resolver(validate=False)
    await resolve(resolver, "ghost.com", "NS")
    internet.zones["com."].remove("ghost")
    internet.zones["com."].sign(EPOCH)
    await asyncio.sleep(3000)
    for question in (("ghost.com", "NS"), ("one.ghost.com", "A"), ("one.sub.ghost.com", "A")):
        assert (await resolve(resolver, *question)).answer
    await asyncio.sleep(601)
    for host in ("two.sub.ghost.com", "two.ghost.com"):
        assert (await resolve(resolver, host)).rcode == dns.rcode.NXDOMAIN


@in_virtual_time
async def test_a_revocation_that_validation_comes_upon_takes_effect_at_once():
    internet = Internet.small(leaf("deep.plain.com.", address="198.51.100.67", denial=None))
    resolver = internet.resolver()
    await resolve(resolver, "www.deep.plain.com")
    internet.zones["com."].remove("plain")
    internet.zones["com."].sign(EPOCH)
    await asyncio.sleep(301)
    result = await resolve(resolver, "ns.deep.plain.com")
    assert (result.rcode, result.secure) == (dns.rcode.NXDOMAIN, True)


@in_virtual_time
async def test_flush_forgets_a_name_and_the_proofs_that_deny_it():
    internet = Internet.small()
    resolver, zone = internet.resolver(), internet.zones["good.com."]
    await resolve(resolver, "new.good.com")
    await resolve(resolver, "www.plain.com")
    zone.add("new A 192.0.2.9")
    zone.sign(EPOCH)
    resolver.flush(dns.name.from_text("New.Good.com").to_digestable())
    assert texts((await resolve(resolver, "new.good.com")).answer) == ["192.0.2.9"]
    assert await cost(internet, resolver, "www.plain.com") == 0
    resolver.flush()
    assert resolver.cache_bytes == 0


@in_virtual_time
async def test_the_cache_keeps_to_its_bytes_and_counts_them_fairly():
    internet = Internet.small()
    resolver = internet.resolver(validate=False, settings={"cache_bytes": 2**17})
    await resolve(resolver, "www.plain.com")
    tracemalloc.start()
    for number in range(300):
        await resolve(resolver, f"n{number}.wild.plain.com")
    counted, full = resolver.cache_bytes, tracemalloc.get_traced_memory()[0]
    resolver.flush()
    freed = full - tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert counted <= 2**17
    assert 2**14 < freed < 1.5 * 2**17
    assert internet.limits["recursion_cache_bytes"]
    assert internet.asked(ROOT).count("com. A") == 1


@pytest.mark.parametrize("zone", ["good.com", "hashed.org"])
@in_virtual_time
async def test_validated_records_answer_other_questions(zone):
    internet = Internet.small()
    resolver = internet.resolver()
    for first, second, answer in [
        (("nowhere", "A"), ("sub.nowhere", "TXT"), []),
        (("www", "AAAA"), ("www", "MX"), []),
        (("one.wild", "A"), ("sub.one.wild", "A"), ["192.0.2.5"]),
        (("mail.moved", "A"), ("www.moved", "CNAME"), ["good.com.", "www.good.com."]),
    ]:
        await resolve(resolver, f"{first[0]}.{zone}", first[1])
        before = len(internet.sent)
        result = await resolve(resolver, f"{second[0]}.{zone}", second[1])
        assert (texts(result.answer), result.secure, len(internet.sent)) == (answer, True, before)


@in_virtual_time
async def test_nothing_is_synthesised_from_opt_out_or_below_a_delegation_or_when_turned_off():
    internet = Internet.small()
    resolver = internet.resolver()
    await resolve(resolver, "absent.org")
    assert await cost(internet, resolver, "absent.org", "TXT") == 1
    await resolve(resolver, "plainer.com")
    assert (await resolve(resolver, "www.plain.com")).answer
    plain = internet.resolver(aggressive=False)
    await resolve(plain, "nowhere.good.com")
    assert await cost(internet, plain, "nowhere2.good.com") == 1


@pytest.mark.parametrize("zone", ["good.com", "plain.com"])
@pytest.mark.parametrize(("floor", "asks_again"), [("min_ttl", True), ("min_negative_ttl", False)])
@in_virtual_time
async def test_denials_obey_their_own_floor(zone, floor, asks_again):
    internet = Internet.small()
    resolver = internet.resolver(**{floor: 3000})
    await resolve(resolver, f"nowhere.{zone}")
    await asyncio.sleep(301)
    internet.sent.clear()
    await resolve(resolver, f"nowhere.{zone}")
    assert bool(internet.sent) == asks_again
