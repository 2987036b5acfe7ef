"""Servers that are wrong in the ways that are met every day, and the right answer all the same."""

import asyncio
from collections import Counter
from itertools import pairwise

import dns.flags
import dns.message
import dns.rcode
import dns.rrset
import pytest
from dns.dnssectypes import Algorithm
from dns.edns import EDECode

from resolver.cache import stored
from resolver.cache.packing import pack
from resolver.result import Result
from resolver.wire.records import RRset, make_key
from tests.support.core import ede, with_rig
from tests.support.hierarchy.authority import respond
from tests.support.hierarchy.forgery import forge
from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, name, outcome, rcode, resolve, silence
from tests.support.hierarchy.sample import COM, DEEP, LEAF, ROOT, SECOND, leaf
from tests.support.hierarchy.zones import DAY, Zone

FOUND, UNREACHABLE = "insecure 192.0.2.1", "NO_REACHABLE_AUTHORITY"
ANY_HOST = "* A 192.0.2.1"
SOA = "shop.com. 300 SOA . . 1 1 1 1 300"


def plain(origin="shop.com.", text=ANY_HOST, address=LEAF):
    return leaf(origin, text, address, denial=None)


def now():
    return asyncio.get_running_loop().time()


def provider(label, addresses):
    """Returns a provider's zone, and the servers that it gives its customers. Those have no glue."""
    origin = f"{label}.com."
    offered = {f"host{number}.{origin}": address for number, address in enumerate(addresses)}
    records = "\n".join(f"{host} A {address}" for host, address in offered.items())
    return Zone(origin, {f"ns{n}.{origin}": each for n, each in enumerate(addresses)}, records, denial=None), offered


def addresses(network, count):
    return [f"203.0.{network}.{number}" for number in range(1, count + 1)]


ENDINGS = {
    "NXDOMAIN": ([], [SOA], dns.rcode.NXDOMAIN),
    "no data": ([], [SOA], dns.rcode.NOERROR),
    "a fallback address": (["pool.shop.com. 300 A 203.0.113.66"], [], dns.rcode.NOERROR),
    "a further alias": (["pool.shop.com. 300 CNAME sorry.shop.com."], [], dns.rcode.NOERROR),
}


@pytest.mark.parametrize(("answer", "authority", "code"), ENDINGS.values(), ids=ENDINGS)
@in_virtual_time
async def test_an_aliass_target_is_asked_for_itself(answer, authority, code):
    internet = Internet.of(plain(text="www CNAME pool\npool A 192.0.2.1"))
    forge(internet, LEAF, "www.shop.com. A", ["www.shop.com. 300 CNAME pool.shop.com.", *answer], authority, code=code)
    resolver = internet.resolver()
    assert await outcome(resolver, "www.shop.com") == "insecure pool.shop.com. 192.0.2.1"
    assert await outcome(resolver, "pool.shop.com") == FOUND


def outdated_copy(zone, how):
    copy = Zone(str(zone.origin), zone.servers, ANY_HOST)
    if how == "expired":
        copy.sign(EPOCH, since=-9 * DAY, until=-2 * DAY)
    else:
        copy = Zone(str(zone.origin), zone.servers, ANY_HOST, denial=None)
    return lambda query, _: respond([copy], query)


@pytest.mark.parametrize("how", ["expired", "unsigned"])
@pytest.mark.parametrize("vanity", [False, True], ids=["providers' names", "the zone's own names"])
@in_virtual_time
async def test_of_two_providers_the_nearer_serves_bad_signatures(vanity, how):
    (near_zone, near), (far_zone, far) = provider("near", addresses(1, 6)), provider("far", addresses(2, 2))
    servers = {f"ns{n}.shop.com.": each for n, each in enumerate((near | far).values())} if vanity else near | far
    zone = Zone("shop.com.", servers, ANY_HOST)
    internet, bad = Internet.of(near_zone, far_zone, zone), outdated_copy(zone, how)
    internet.delays = dict.fromkeys(far.values(), 0.1)
    for address in near.values():
        internet.faults[address] = lambda q, reply: bad(q, reply) if "shop" in str(q.question[0].name) else reply
    for seed in range(4):
        resolver = internet.resolver(seed=seed, aggressive=False)
        assert await outcome(resolver, "a.shop.com", seconds=15) == "secure 192.0.2.1"
    await resolve(resolver, "b.shop.com")
    began = now()
    assert await outcome(resolver, "c.shop.com") == "secure 192.0.2.1"
    assert now() - began == pytest.approx(0.1)


def refers_upwards(query, _):
    reply = dns.message.make_response(query)
    reply.authority.append(dns.rrset.from_text(".", 60, "IN", "NS", "a.root-servers.net."))
    return reply


FORMER_SERVERS = {
    "REFUSED": rcode(dns.rcode.REFUSED),
    "SERVFAIL": rcode(dns.rcode.SERVFAIL),
    "an empty reply": rcode(dns.rcode.NOERROR),
    "a referral upwards": refers_upwards,
    "silence": silence,
}


def move(internet, zone):
    internet.zones[str(zone.origin)] = zone
    for rdtype_at in ("shop", "ns.shop"):
        internet.zones["com."].remove(rdtype_at)
    internet.zones["com."].delegate(zone)
    internet.zones["com."].sign(EPOCH)


@pytest.mark.parametrize("fault", FORMER_SERVERS.values(), ids=FORMER_SERVERS)
@in_virtual_time
async def test_the_parent_is_asked_again_when_a_domain_has_moved(fault):
    internet = Internet.of(plain())
    resolver = internet.resolver()
    assert await outcome(resolver, "a.shop.com") == FOUND
    move(internet, plain(text="* A 192.0.2.1\n* AAAA 2001:db8::1", address=DEEP))
    internet.faults[LEAF], began = fault, now()
    found = await asyncio.gather(outcome(resolver, "b.shop.com"), outcome(resolver, "b.shop.com", "AAAA"))
    assert found == [FOUND, "insecure 2001:db8::1"]
    assert now() - began < 0.2


@in_virtual_time
async def test_a_domain_that_is_gone_is_denied_once_its_servers_refuse():
    internet = Internet.of(plain())
    resolver = internet.resolver(validate=False)
    await resolve(resolver, "a.shop.com")
    for label in ("shop", "ns.shop"):
        internet.zones["com."].remove(label)
    internet.zones["com."].sign(EPOCH)
    internet.faults[LEAF] = FORMER_SERVERS["REFUSED"]
    assert await outcome(resolver, "b.shop.com") == "insecure NXDOMAIN"


@in_virtual_time
async def test_a_renumbered_server_is_looked_up_again():
    zone = Zone("shop.com.", {"host.dns.com.": DEEP}, ANY_HOST, denial=None)
    internet = Internet.of(plain("dns.com.", f"host A {DEEP}"), zone)
    resolver = internet.resolver()
    await resolve(resolver, "a.shop.com")
    await asyncio.sleep(60)
    zone.servers["host.dns.com."], internet.faults[DEEP] = SECOND, FORMER_SERVERS["REFUSED"]
    internet.zones["dns.com."].remove("host")
    internet.zones["dns.com."].add(f"host A {SECOND}")
    assert await outcome(resolver, "b.shop.com") == FOUND


@in_virtual_time
async def test_the_parent_of_a_lame_zone_is_asked_with_growing_pauses():
    internet, times = Internet.of(plain()), []
    internet.faults = {LEAF: FORMER_SERVERS["REFUSED"], COM: lambda _, reply: times.append(now()) or reply}
    resolver = internet.resolver(validate=False)
    for number in range(100):
        assert await outcome(resolver, f"n{number}.shop.com") == UNREACHABLE
        await asyncio.sleep(1)
    assert [later - earlier for earlier, later in pairwise(times)] == pytest.approx([0, 5, 10, 20, 40], abs=1.1)


@pytest.mark.parametrize("part", ["its own zone", "the customer's zone"])
@pytest.mark.parametrize("hosts", [1, 2, 4])
@in_virtual_time
async def test_a_silent_provider_costs_about_one_round_trip(hosts, part):
    (one_zone, one), (other_zone, other) = provider("one", addresses(1, hosts)), provider("other", addresses(2, hosts))
    internet = Internet.of(one_zone, other_zone, Zone("shop.com.", one | other, ANY_HOST, denial=None))
    internet.delays = dict.fromkeys([ROOT, COM, *one.values(), *other.values()], 0.05)
    for address in one.values():
        internet.faults[address] = lambda q, reply: reply if part[0] == "t" and "one" in str(q.question[0]) else None
    for seed in range(4):
        began = now()
        assert await outcome(internet.resolver(seed=seed), "www.shop.com") == FOUND
        assert now() - began < (5 + 1.6) * 0.05  # The root, com twice, the provider and the zone make five.


@in_virtual_time
async def test_a_question_with_no_budget_to_spare_is_not_stuck_behind_a_silent_providers_lookup():
    (one_zone, one), (other_zone, other) = provider("one", addresses(1, 1)), provider("other", addresses(2, 1))
    internet = Internet.of(one_zone, other_zone, Zone("shop.com.", one | other, ANY_HOST, denial=None))
    internet.faults = dict.fromkeys(one.values(), silence)
    for seed in range(4):
        began = now()
        resolver = internet.resolver(validate=False, seed=seed, settings={"missing_servers": 1})
        assert await outcome(resolver, "www.shop.com") == FOUND
        assert now() - began < 0.5


@pytest.mark.parametrize("hosts", [1, 5, 8, 13])
@in_virtual_time
async def test_hosts_are_looked_up_when_the_parents_glue_is_stale(hosts):
    provider_zone, offered = provider("dns", [LEAF] * hosts)
    internet = Internet.of(provider_zone, Zone("shop.com.", offered, ANY_HOST, denial=None))
    stale = dict(zip(offered, addresses(9, hosts), strict=True))
    cut, glue = [f"shop.com. 3600 NS {host}" for host in stale], [f"{h} 3600 A {at}" for h, at in stale.items()]
    forge(internet, COM, "shop.com. A", [], cut, glue, flags=0)
    internet.faults |= dict.fromkeys(stale.values(), silence)
    assert await outcome(internet.resolver(validate=False), "www.shop.com") == FOUND
    assert now() < 0.5


@pytest.mark.parametrize("fault", [silence, rcode(dns.rcode.REFUSED)], ids=["silent", "refusing"])
@pytest.mark.parametrize("later", [0.005, 0.015, 0.03])
@in_virtual_time
async def test_a_question_that_began_at_stale_glue_uses_the_address_that_another_has_found(fault, later):
    provider_zone, offered = provider("dns", [LEAF])
    internet = Internet.of(provider_zone, Zone("shop.com.", offered, ANY_HOST, denial=None))
    internet.zones["com."].add(f"{next(iter(offered))} A {DEEP}")
    internet.faults[DEEP], internet.delays[DEEP] = fault, 0.1
    resolver = internet.resolver(validate=False)
    first = asyncio.create_task(outcome(resolver, "a.shop.com"))
    await asyncio.sleep(0.02 + later)
    assert (await outcome(resolver, "b.shop.com"), await first) == (FOUND, FOUND)
    assert now() < 0.6


@pytest.mark.parametrize("losses", [1, 2, 3])
@pytest.mark.parametrize("lame_delay", [0.005, 0.05])
@in_virtual_time
async def test_a_lame_servers_empty_reply_waits_for_a_good_server_that_loses_datagrams(lame_delay, losses):
    internet = Internet.of(Zone("shop.com.", {"a.shop.com.": LEAF, "b.shop.com.": DEEP}, ANY_HOST, denial=None))
    internet.delays[LEAF] = lame_delay
    internet.faults[LEAF] = FORMER_SERVERS["an empty reply"]
    internet.faults[DEEP] = lambda _, reply: reply if len(internet.asked(DEEP)) > losses else None
    for seed in range(4):
        internet.sent.clear()
        assert await outcome(internet.resolver(seed=seed), "www.shop.com") == FOUND


def empty_with_aa(query, _):
    reply = dns.message.make_response(query)
    reply.flags |= dns.flags.AA
    return reply


LAME = {"empty": rcode(dns.rcode.NOERROR), "NXDOMAIN": rcode(dns.rcode.NXDOMAIN), "empty with AA": empty_with_aa}


def with_near_lame_server(lame, text=ANY_HOST):
    internet = Internet.of(Zone("shop.com.", {"a.shop.com.": LEAF, "b.shop.com.": DEEP}, text, denial=None))
    internet.delays[LEAF], internet.faults[LEAF] = 0.002, lame
    return internet


@pytest.mark.parametrize("slip", [rcode(dns.rcode.SERVFAIL), rcode(dns.rcode.REFUSED), rcode(dns.rcode.NOERROR)])
@pytest.mark.parametrize("rdtype", ["A", "HTTPS"])
@pytest.mark.parametrize("lame", LAME.values(), ids=LAME)
@in_virtual_time
async def test_one_slip_of_the_good_server_does_not_hand_the_zone_to_a_lame_one(lame, rdtype, slip):
    internet = with_near_lame_server(lame)
    resolver = internet.resolver()
    assert await outcome(resolver, "first.shop.com") == FOUND
    internet.faults[DEEP] = slip
    await outcome(resolver, "slip.shop.com", rdtype)
    del internet.faults[DEEP]
    assert [await outcome(resolver, f"n{number}.shop.com") for number in range(3)] == [FOUND] * 3


@pytest.mark.parametrize("rdtype", ["A", "AAAA"])
@with_rig
async def test_a_lame_servers_empty_reply_does_not_displace_a_stale_answer(rig, rdtype):
    internet = with_near_lame_server(LAME["empty"], "www 2 A 192.0.2.1\nwww 2 AAAA 2001:db8::1")
    rig.configure(resolver=internet.resolver())
    assert (await rig.ask("www.shop.com.", rdtype)).answer
    internet.faults[DEEP] = silence
    for _ in range(8):
        await asyncio.sleep(5)
        assert (await rig.ask("www.shop.com.", rdtype)).answer
    await asyncio.sleep(15)


@in_virtual_time
async def test_a_load_balancer_that_lacks_a_type_is_believed_while_its_twin_is_dead():
    internet = with_near_lame_server(silence)
    internet.faults[DEEP] = lambda query, reply: reply if reply.answer else LAME["empty"](query, reply)
    resolver = internet.resolver()
    assert await outcome(resolver, "shop.com", seconds=15) == "insecure NODATA"
    assert await outcome(resolver, "www.shop.com") == FOUND
    assert await outcome(resolver, "www.shop.com", "AAAA", seconds=15) == "insecure NODATA"


@in_virtual_time
async def test_a_firewall_that_drops_https_questions_does_not_fail_the_addresses():
    internet = Internet.of(plain(text="@ A 192.0.2.1"))
    internet.faults = dict.fromkeys((COM, LEAF), lambda q, reply: None if q.question[0].rdtype == 65 else reply)
    resolver = internet.resolver()
    dropped = asyncio.create_task(outcome(resolver, "shop.com", "HTTPS"))
    await asyncio.sleep(0.002)
    assert await outcome(resolver, "shop.com") == FOUND and now() < 0.1
    assert await dropped == UNREACHABLE


@in_virtual_time
async def test_after_bogus_data_other_hosts_come_before_the_same_hosts_other_address():
    zone = Zone("shop.com.", {f"ns{n}.shop.com.": each for n, each in enumerate(addresses(1, 5))}, ANY_HOST)
    internet, bad = Internet.of(zone), outdated_copy(zone, "expired")
    twins = dict(zip(list(zone.servers)[:4], addresses(2, 4), strict=True))
    for host, address in twins.items():
        internet.zones["com."].add(f"{host} A {address}")
    internet.delays = {"203.0.1.5": 0.15}
    near = [*addresses(1, 4), *twins.values()]
    internet.faults = dict.fromkeys(near, lambda query, _: respond([zone], query))
    resolver = internet.resolver(aggressive=False)
    for number in range(20):
        await resolve(resolver, f"n{number}.shop.com")
        await asyncio.sleep(0.2)
    internet.faults = dict.fromkeys(near, bad)
    assert await outcome(resolver, "last.shop.com") == "secure 192.0.2.1"


@pytest.mark.parametrize("after", ["another key", "unsigned"])
@in_virtual_time
async def test_a_signed_domain_that_moves_may_change_its_keys(after):
    internet = Internet.of(leaf("shop.com.", ANY_HOST))
    resolver = internet.resolver(aggressive=False)
    assert await outcome(resolver, "a.shop.com") == "secure 192.0.2.1"
    options = {"denial": None} if after == "unsigned" else {"algorithm": Algorithm.ED25519}
    (new := leaf("shop.com.", ANY_HOST, DEEP, **options)).sign(EPOCH)
    move(internet, new)
    internet.faults[LEAF] = FORMER_SERVERS["REFUSED"]
    assert await outcome(resolver, "b.shop.com") == (FOUND if after == "unsigned" else "secure 192.0.2.1")


@pytest.mark.parametrize("forwarded", [False, True])
@in_virtual_time
async def test_a_reply_may_count_an_opt_record_and_leave_it_out(forwarded):
    def cuts_off_opt(_, reply):
        assert reply.edns == 0
        return reply.to_wire()[:-11]

    internet = Internet.of(leaf("shop.com."))
    internet.faults = dict.fromkeys((ROOT, COM, LEAF), cuts_off_opt)
    resolver = internet.resolver(routes=[internet.forward(fault=cuts_off_opt)] * forwarded)
    assert await outcome(resolver, "www.shop.com") == "secure 192.0.2.1"


@pytest.mark.parametrize("forwarded", [False, True])
@pytest.mark.parametrize("denial", [None, "nsec"])
@in_virtual_time
async def test_a_denial_is_kept_for_an_hour_at_most(denial, forwarded):
    zone = leaf("shop.com.", denial=denial)
    zone.remove("shop.com.", "SOA")
    zone.add(f"@ {DAY} SOA . . 1 1 1 1 {DAY}")
    internet = Internet.of(zone)
    resolver = internet.resolver(routes=[internet.forward()] * forwarded)
    assert max(rrset.ttl for rrset in (await resolve(resolver, "new.shop.com")).authority) == 3600
    zone.add("new A 192.0.2.1")
    zone.sign(EPOCH)
    await asyncio.sleep(3600)
    assert (await outcome(resolver, "new.shop.com")).endswith("192.0.2.1")


def test_a_denial_that_an_earlier_release_saved_is_kept_for_an_hour_at_most():
    soa = RRset(name("shop.com"), 6, DAY, (b"\0\0" + DAY.to_bytes(4) * 5,))
    saved = pack(make_key(name("new.shop.com"), 1), Result(dns.rcode.NXDOMAIN, authority=[soa]), EPOCH)
    loaded = stored.decode(stored.encode(saved))
    assert (saved.ttl, loaded.ttl, loaded.plain.ttls()) == (DAY, 3600, [3600])


@pytest.mark.parametrize("servers", [1, 3])
@in_virtual_time
async def test_a_silent_address_gets_three_queries_a_transport_at_most_with_growing_pauses(servers):
    hosts, times = {f"ns{n}.shop.com.": each for n, each in enumerate(addresses(1, servers))}, []
    internet = Internet.of(Zone("shop.com.", hosts, denial=None))
    internet.faults = dict.fromkeys(hosts.values(), silence) | {"203.0.1.1": lambda *_: times.append(now())}
    assert await outcome(internet.resolver(), "www.shop.com", seconds=60) == UNREACHABLE
    sent = Counter((each.address, each.stream) for each in internet.sent if each.address in hosts.values())
    assert sent == {(address, stream): 1 if stream else 3 for address in hosts.values() for stream in (False, True)}
    pauses = [later - earlier for earlier, later in pairwise(times)]
    assert pauses == sorted(pauses)


@with_rig
async def test_a_question_that_gets_no_reply_is_sent_ever_more_rarely(rig):
    internet, times = Internet.of(plain()), []
    internet.faults[LEAF] = lambda query, _: times.append(now()) if "www" in str(query.question[0]) else None
    rig.configure(resolver=internet.resolver())
    while now() < 150:
        assert (await rig.ask("www.shop.com.")).rcode() == dns.rcode.SERVFAIL
        await asyncio.sleep(0.5)
    pauses = [later - earlier for earlier, later in pairwise(times) if later - earlier > 4]
    assert len(pauses) >= 3 and pauses[0] < pauses[1] < pauses[2] and len(times) <= 12
    del internet.faults[LEAF]
    assert (await rig.ask("mail.shop.com.")).answer
    await asyncio.sleep(5)
    assert (await rig.ask("www.shop.com.")).answer


def content_network(with_ipv6):
    """A site that leads through two aliases, with each of the three zones at a provider of its own."""
    texts = {"shop": "www CNAME shop.cdn.com.", "cdn": "shop CNAME e1.edge.com.", "edge": "e1 A 192.0.2.1"}
    zones, silent = [], []
    for number, (label, text) in enumerate(texts.items()):
        provider_zone, offered = provider(f"{label}-dns", addresses(number, 2))
        for index, host in enumerate([*offered, *provider_zone.servers] if with_ipv6 else ()):
            silent.append(f"2001:db8:{number}::{index + 1}")
            provider_zone.add(f"{host} AAAA {silent[-1]}")
        zones += [provider_zone, Zone(f"{label}.com.", offered, text, denial=None)]
    internet = Internet.of(*zones)
    for zone in zones[::2] if with_ipv6 else ():
        for host in zone.servers:
            internet.zones["com."].add(f"{host} AAAA {zone.rrsets[zone.name(host), 28][0]}")
    internet.faults = dict.fromkeys(silent, silence)
    return internet


def at_distance(internet, delay):
    internet.delays = {address: delay for zone in internet.zones.values() for address in zone.servers.values()}
    return internet


@pytest.mark.parametrize("black_holed_ipv6", [False, True])
@with_rig
async def test_a_cold_content_network_at_200_ms_is_answered_in_time(rig, black_holed_ipv6):
    rig.configure(resolver=at_distance(content_network(black_holed_ipv6), 0.2).resolver())
    assert len((await rig.ask("www.shop.com.")).answer) == 3
    assert now() == pytest.approx(13 * 0.2)


@pytest.mark.parametrize(("last_link", "wait"), [("works", 2.6), ("is silent", 3.3)])
@with_rig
async def test_a_stale_answer_waits_while_distant_servers_answer_one_by_one(rig, last_link, wait):
    internet = at_distance(content_network(False), 0.2)
    rig.configure(resolver=internet.resolver())
    await rig.ask("www.shop.com.")
    await asyncio.sleep(DAY)
    rig.configure(resolver=internet.resolver())  # as after a restart, which keeps only the answers
    if last_link == "is silent":
        internet.faults = dict.fromkeys(addresses(2, 2), lambda query, reply: None if "e1" in str(query) else reply)
    began, answer = now(), await rig.ask("www.shop.com.")
    assert (len(answer.answer), bool(ede(answer))) == (3, last_link == "is silent")
    assert now() - began == pytest.approx(wait)
    await asyncio.sleep(15)


@with_rig
async def test_work_goes_on_past_the_clients_deadline_and_its_retry_is_answered(rig):
    internet = at_distance(content_network(True), 0.7)
    rig.configure(resolver=internet.resolver())
    first = await rig.ask("www.shop.com.")
    assert (first.rcode(), now()) == (dns.rcode.SERVFAIL, pytest.approx(4.85))
    assert ede(first) == [(EDECode.NO_REACHABLE_AUTHORITY, "timed out; the resolution goes on, so ask again")]
    await asyncio.sleep(5)
    began = now()
    assert len((await rig.ask("www.shop.com.")).answer) == 3
    assert now() == began


@with_rig
async def test_each_client_waits_for_its_own_time(rig):
    rig.delay = 7
    first = asyncio.create_task(rig.ask())
    await asyncio.sleep(4)
    assert (await rig.ask()).answer
    assert ((await first).rcode(), len(rig.resolved)) == (dns.rcode.SERVFAIL, 1)
