"""What recursion does at the same time, or ahead of need, and the bounds on it."""

import asyncio

import pytest

from resolver.rrcache.effort import Subscribers
from resolver.wire.records import make_key
from tests.support.hierarchy.internet import Internet, in_virtual_time, name, outcome, resolve, silence
from tests.support.hierarchy.sample import COM, DEEP, LEAF, ROOT, SECOND, leaf
from tests.support.hierarchy.zones import Zone

FOUND, ANY_HOST = "insecure 192.0.2.1", "* A 192.0.2.1"
TYPES = ("A", "AAAA", "HTTPS")


def plain(origin="shop.com.", text=ANY_HOST, address=LEAF):
    return leaf(origin, text, address, denial=None)


def with_servers(delays, origin="shop.com."):
    hosts = {f"ns{number}.{origin}": f"203.0.113.{number}" for number in range(len(delays))}
    internet = Internet.of(Zone(origin, hosts, ANY_HOST, denial=None))
    internet.delays = dict(zip(hosts.values(), delays, strict=True))
    return internet


async def timed(work):
    began = asyncio.get_running_loop().time()
    return await work, round(asyncio.get_running_loop().time() - began, 4)


@pytest.mark.parametrize("seed", range(3))
@in_virtual_time
async def test_the_first_question_finds_the_nearest_server_and_later_ones_ask_it_alone(seed):
    internet = with_servers([0.2, 0.1, 0.015, 0.3])
    resolver = internet.resolver(validate=False, seed=seed)
    assert await timed(outcome(resolver, "a.shop.com")) == (FOUND, 0.01 + 0.01 + 0.015)
    await asyncio.sleep(1)
    internet.sent.clear()
    assert await timed(outcome(resolver, "b.shop.com")) == (FOUND, 0.015)
    assert len(internet.sent) == 1


@pytest.mark.parametrize(("other", "most"), [(0.06, 0.135), (0.2, 0.125), (0.9, 0.125)], ids=["near", "further", "far"])
@in_virtual_time
async def test_a_lost_datagram_costs_little_more_than_a_round_trip_and_not_the_servers_place(other, most):
    internet = with_servers([0.05, other])
    internet.faults["203.0.113.0"] = lambda _, reply: None if internet.asked("203.0.113.0")[1:] == lost else reply
    resolver, lost = internet.resolver(validate=False), ["b.shop.com. A"]
    await resolve(resolver, "a.shop.com")
    await asyncio.sleep(1)
    assert 0.1 < (await timed(resolve(resolver, "b.shop.com")))[1] < most
    await asyncio.sleep(10)
    assert await timed(outcome(resolver, "c.shop.com")) == (FOUND, 0.05)


@in_virtual_time
async def test_queries_that_only_save_time_stay_within_half_of_the_needed_ones():
    def servers(zone):
        return {f"ns{number}.z{zone}.com.": f"203.{number}.{zone}.1" for number in range(4)}

    zones = [Zone(f"z{zone}.com.", servers(zone), ANY_HOST, denial=None) for zone in range(180)]
    internet = Internet.of(*zones)
    resolver = internet.resolver(validate=False)
    for zone in zones:
        assert await outcome(resolver, f"www.{zone.origin}") == FOUND
    needed = 2 + 2 * len(zones)
    assert needed + 256 < len(internet.sent) <= 1.5 * needed + 256


@in_virtual_time
async def test_the_types_of_one_name_share_the_referrals_and_the_lookups():
    zone = Zone("shop.com.", {"host.dns.com.": DEEP}, "@ A 192.0.2.1", denial=None)
    internet = Internet.of(zone, plain("dns.com.", f"host A {DEEP}"))
    resolver = internet.resolver(validate=False)
    await asyncio.gather(*(resolve(resolver, "shop.com", rdtype) for rdtype in TYPES))
    assert (internet.asked(COM), internet.asked(LEAF)) == (["shop.com. A", "dns.com. A"], ["host.dns.com. A"])


@in_virtual_time
async def test_a_hosts_glue_from_its_own_zones_referral_is_used_at_once():
    zone = Zone("shop.com.", {"ns.dns.org.": LEAF}, ANY_HOST, denial=None)
    internet = Internet.of(zone, plain("org.", "", SECOND), plain("dns.org."))
    assert await timed(outcome(internet.resolver(validate=False), "www.shop.com")) == (FOUND, 0.05)


@pytest.mark.parametrize("seed", range(6))
@in_virtual_time
async def test_a_near_server_whose_address_is_found_after_a_far_ones_is_asked_too(seed):
    near, far = "203.0.113.1", "203.0.113.2"
    provider = Zone("dns.com.", {"ns1.dns.com.": near, "ns2.dns.com.": far}, f"a A {near}\nb A {far}", denial=None)
    internet = Internet.of(Zone("shop.com.", {"a.dns.com.": near, "b.dns.com.": far}, ANY_HOST, denial=None), provider)
    internet.delays[far] = 0.2
    assert await timed(outcome(internet.resolver(validate=False, seed=seed), "www.shop.com")) == (FOUND, 0.05)


@in_virtual_time
async def test_the_types_share_one_query_in_a_zone_that_has_given_only_aliases():
    aliases = plain("cdn.com.", "* CNAME www.shop.com.\nown AAAA 2001:db8::1", SECOND)
    internet = Internet.of(aliases, plain())
    resolver = internet.resolver()

    async def queries_for(host, expected):
        internet.sent.clear()
        found = await asyncio.gather(*(outcome(resolver, f"{host}.cdn.com", rdtype) for rdtype in TYPES))
        assert found[1] == f"insecure {expected}"
        return len(internet.asked(SECOND))

    assert [await queries_for(number, "www.shop.com.") for number in range(6)] == [3, 3, 3, 3, 1, 1]
    assert (await queries_for("own", "2001:db8::1"), await queries_for("next", "www.shop.com.")) == (3, 3)


async def with_expired_chain():
    zones = (
        plain(text="www 60 CNAME shop.cdn.com."),
        plain("cdn.com.", "shop 60 CNAME e1.edge.com.", SECOND),
        plain("edge.com.", "e1 60 A 192.0.2.1\ne2 60 A 192.0.2.2", DEEP),
    )
    internet = Internet.of(*zones)
    resolver = internet.resolver()
    await resolve(resolver, "www.shop.com")
    await asyncio.sleep(100)
    internet.sent.clear()
    return internet, resolver


@in_virtual_time
async def test_a_known_chain_takes_one_round_trip_and_its_aliases_one_query_for_all_types():
    internet, resolver = await with_expired_chain()
    found, took = await timed(asyncio.gather(*(outcome(resolver, "www.shop.com", rdtype) for rdtype in TYPES)))
    assert (found[0], took) == ("insecure shop.cdn.com. e1.edge.com. 192.0.2.1", 0.01)
    assert [len(internet.asked(address)) for address in (LEAF, SECOND, DEEP)] == [1, 1, 3]


@pytest.mark.parametrize(
    ("record", "expected"),
    [("CNAME e2.edge.com.", ["e2.edge.com. 192.0.2.2", "e2.edge.com."]), ("A 192.0.2.3", ["192.0.2.3", ""])],
)
@in_virtual_time
async def test_a_chain_that_has_changed_is_followed_as_it_is_now(record, expected):
    internet, resolver = await with_expired_chain()
    internet.zones["cdn.com."].remove("shop")
    internet.zones["cdn.com."].add(f"shop {record}")
    internet.faults[DEEP] = lambda query, reply: silence() if "e1" in str(query.question[0]) else reply
    found, took = await timed(asyncio.gather(*(outcome(resolver, "www.shop.com", rdtype) for rdtype in TYPES[:2])))
    assert (found, took) == ([f"insecure shop.cdn.com. {each}".strip() for each in expected], 0.02)


@in_virtual_time
async def test_a_link_that_the_policy_blocks_is_not_asked_for_ahead():
    class Blocking(Subscribers):
        def permits(self, key):
            return key != make_key(name("shop.cdn.com"), 1)

        def follow(self, result):
            return False

    internet, resolver = await with_expired_chain()
    await resolver.resolve(make_key(name("www.shop.com"), 1), False, 200, Blocking())
    await resolver.tasks.finished()
    assert [sent.name for sent in internet.sent] == ["www.shop.com."]


@in_virtual_time
async def test_delegations_and_addresses_in_use_never_make_a_question_wait_and_unused_ones_are_left():
    zone = Zone("shop.com.", {"host.dns.com.": DEEP}, ANY_HOST, denial=None)
    internet = Internet.of(zone, plain("dns.com.", f"host 1000 A {DEEP}"))
    resolver = internet.resolver(validate=False)
    await resolve(resolver, "www.shop.com")
    for number in range(80):
        await asyncio.sleep(100)
        assert await timed(outcome(resolver, f"n{number}.shop.com")) == (FOUND, 0.01)
    assert internet.asked(ROOT).count("com. A") == internet.asked(COM).count("shop.com. A") == 3
    await resolver.tasks.finished()
    internet.sent.clear()
    await asyncio.sleep(10_000)
    assert not internet.sent
