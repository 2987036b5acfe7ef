"""Servers that are old, slow or set up wrongly, in zones that must resolve all the same."""

import asyncio

import dns.flags
import dns.message
import dns.rcode
import dns.rrset
import pytest
from dns.rdatatype import DS

from resolver.resolve.routing import Route
from resolver.rrcache.delegation import Address
from tests.support.hierarchy.internet import (
    EPOCH,
    Cache,
    Internet,
    failure,
    in_virtual_time,
    name,
    rcode,
    resolve,
    silence,
    texts,
)
from tests.support.hierarchy.sample import DEEP, LEAF, NET, SECOND, leaf
from tests.support.hierarchy.zones import Zone

DEAD = "198.51.100.99"


def ignores_edns(query, reply):
    return reply if query.edns < 0 else None


def fails_on_edns(query, reply):
    return reply if query.edns < 0 else rcode(dns.rcode.SERVFAIL)(dns.message.make_query(*_question(query)), None)


def miscounts_its_formerr(query, reply):
    """It copies the query's header, so it announces an OPT record that it does not send."""
    return reply if query.edns < 0 else b"\0\0\x80\1" + query.to_wire()[4:-11]


def _question(query):
    return query.question[0].name, query.question[0].rdtype


@pytest.mark.parametrize("servers", [1, 4])
@pytest.mark.parametrize("fault", [ignores_edns, fails_on_edns, miscounts_its_formerr])
@in_virtual_time
async def test_servers_that_cannot_take_edns_are_asked_without_it(fault, servers):
    hosts = {f"ns{n}.old.com.": f"198.51.100.{50 + n}" for n in range(servers)}
    internet = Internet.small(Zone("old.com.", hosts, "*.deep.down A 192.0.2.1", denial=None))
    internet.faults = dict.fromkeys(hosts.values(), fault)
    resolver = internet.resolver()
    assert (await resolve(resolver, "one.deep.down.old.com")).answer
    assert (await resolve(resolver, "two.deep.down.old.com")).answer


@pytest.mark.parametrize("stub", [False, True])
@pytest.mark.parametrize("glitch", [lambda: None, lambda: b"\0\0\x80\1" + bytes(8)], ids=["loss", "FORMERR"])
@in_virtual_time
async def test_a_passing_fault_does_not_cost_a_server_its_signatures(glitch, stub):
    internet = Internet.small()
    internet.faults[LEAF] = lambda query, reply: (
        glitch() if query.edns >= 0 and len(internet.asked(LEAF)) < 3 else reply
    )
    resolver = internet.resolver(routes=[Route(name("hashed.org"), servers=(Address(LEAF),))] * stub)
    assert (await resolve(resolver, "www.plain.com")).answer
    assert (await resolve(resolver, "www.hashed.org")).secure


@in_virtual_time
async def test_loss_never_turns_edns_off_for_a_zone_with_a_ds():
    internet = Internet.small()
    internet.faults[LEAF] = lambda _, reply: reply if len(internet.asked(LEAF)) > 2 else None
    assert len((await resolve(internet.resolver(), "www.hashed.org", cd=True)).answer) == 2


def lame(code, authority, flags=dns.flags.AA):
    def fault(query, _):
        reply = rcode(code)(query, None)
        reply.flags |= flags
        reply.authority = [dns.rrset.from_text(".", 60, "IN", *record.split(" ", 1)) for record in authority]
        return reply

    return fault


LAME = {
    "upward referral with AA": lame(dns.rcode.NOERROR, ["NS a.root-servers.net."]),
    "NODATA from its own root": lame(dns.rcode.NOERROR, ["SOA . . 1 1 1 1 1"]),
    "NXDOMAIN from its own root": lame(dns.rcode.NXDOMAIN, ["SOA . . 1 1 1 1 1"]),
    "bare NXDOMAIN without AA": lame(dns.rcode.NXDOMAIN, [], 0),
}


@pytest.mark.parametrize("fault", LAME.values(), ids=LAME)
@in_virtual_time
async def test_a_denial_from_outside_the_zone_counts_only_if_no_server_does_better(fault):
    internet = Internet.small()
    internet.delays[SECOND] = 0.2
    internet.faults[LEAF] = fault
    resolver = internet.resolver(validate=False)
    for number in range(3):
        assert (await resolve(resolver, f"n{number}.wild.good.com")).answer
    assert not (await resolve(resolver, "www.plain.com")).answer


@in_virtual_time
async def test_a_server_that_fails_what_another_answers_is_remembered():
    internet = Internet.small()
    internet.delays[SECOND] = 0.05
    internet.faults[LEAF] = rcode(dns.rcode.SERVFAIL)
    resolver = internet.resolver()
    for number in range(10):
        await resolve(resolver, f"n{number}.wild.good.com", cd=True)
    assert len(internet.asked(LEAF)) == 1


@pytest.mark.parametrize("trouble", ["slow", "loses one"])
@in_virtual_time
async def test_the_search_for_a_second_server_leaves_time_for_the_first(trouble):
    zone = Zone("half.org.", {"ns.half.org.": DEEP, "ns.dead.com.": DEAD}, "www A 192.0.2.1", denial=None)
    internet = Internet.small(zone, leaf("dead.com.", address=DEAD, denial=None))
    internet.faults[DEAD] = silence
    if trouble == "slow":
        internet.delays[DEEP] = 0.5
    else:
        internet.faults[DEEP] = lambda _, reply: reply if len(internet.asked(DEEP)) > 1 else None
    assert (await resolve(internet.resolver(), "www.half.org")).answer
    assert asyncio.get_running_loop().time() < 3


@in_virtual_time
async def test_a_slow_search_for_a_second_server_is_taken_up_again():
    zone = Zone("half.org.", {"ns.half.org.": DEAD, "host.plain.com.": DEEP}, "www A 192.0.2.1", denial=None)
    internet = Internet.small(zone)
    internet.zones["plain.com."].add(f"host A {DEEP}")
    internet.faults[DEAD] = silence
    internet.delays[LEAF] = 1.2
    assert (await resolve(internet.resolver(), "www.half.org")).answer


@pytest.mark.parametrize("forwarded", [False, True])
@in_virtual_time
async def test_a_zone_below_an_unsigned_one_needs_no_answer_about_its_ds(forwarded):
    internet = Internet.small(leaf("signed.net."))
    refuse = rcode(dns.rcode.SERVFAIL)
    internet.faults[NET] = lambda query, reply: refuse(query, reply) if query.question[0].rdtype == DS else reply
    cache = Cache(internet.zones.values())
    route = Route(name("signed.net"), cache) if forwarded else Route(name("signed.net"), servers=(Address(LEAF),))
    result = await resolve(internet.resolver(routes=[route]), "www.signed.net")
    assert (texts(result.answer), result.secure) == (["192.0.2.1"], False)


@in_virtual_time
async def test_a_zone_below_a_signed_one_does_need_it():
    internet = Internet.small(leaf("sub.good.com.", address=DEEP, denial=None))
    internet.faults = dict.fromkeys((LEAF, SECOND), rcode(dns.rcode.SERVFAIL))
    await failure(internet.resolver(routes=[Route(name("sub.good.com"), servers=(Address(DEEP),))]), "www.sub.good.com")


@pytest.mark.parametrize("types", ["RRSIG NSEC", "RRSIG NSEC TYPE128"])
@in_virtual_time
async def test_a_compact_denial_holds_for_any(types):
    internet = Internet.small()
    zone = internet.zones["good.com."]

    def deny(query, reply):
        if (host := query.question[0].name) == zone.name("nowhere"):
            link = dns.rrset.from_text(host, 300, "IN", "NSEC", f"\\000.{host} {types}")
            reply.set_rcode(dns.rcode.NOERROR)
            reply.authority = [zone.soa, zone.signature(zone.soa), link, zone.signature(link)]
        return reply

    internet.faults = {LEAF: deny, SECOND: deny}
    result = await resolve(internet.resolver(), "nowhere.good.com", "ANY")
    assert (result.answer, result.secure) == ([], True)


@in_virtual_time
async def test_the_end_of_a_chain_does_not_replace_an_answer_in_the_cache():
    def append(query, reply):
        if query.question[0].name[0] == b"alias":
            reply.answer[1] = dns.rrset.from_text("www.plain.com.", 9999, "IN", "A", "203.0.113.66")
        return reply

    internet = Internet.small()
    internet.faults[LEAF] = append
    resolver = internet.resolver()
    for host in ("www", "alias"):
        await resolve(resolver, f"{host}.plain.com")
    assert texts((await resolve(resolver, "www.plain.com")).answer) == ["192.0.2.1", "192.0.2.2"]


@pytest.mark.parametrize("cut_known", [False, True])
@in_virtual_time
async def test_glue_at_the_end_of_a_chain_is_no_answer(cut_known):
    def append(query, reply):
        if query.question[0].name[0] == b"down":
            reply.answer.append(dns.rrset.from_text("www.sub.plain.com.", 9999, "IN", "A", "203.0.113.66"))
            reply.authority = [] if cut_known else reply.authority
        return reply

    internet = Internet.small(leaf("sub.plain.com.", address=DEEP, denial=None))
    internet.zones["plain.com."].add("down CNAME www.sub")
    internet.faults[LEAF] = append
    resolver = internet.resolver()
    if cut_known:
        await resolve(resolver, "sub.plain.com", "SOA")
    assert texts((await resolve(resolver, "down.plain.com")).answer) == ["www.sub.plain.com.", "192.0.2.1"]


def alias_to_itself(query, reply):
    owner = query.question[0].name
    reply.answer, reply.authority = [dns.rrset.from_text(owner, 60, "IN", "CNAME", str(owner))], []
    return reply


@pytest.mark.parametrize("for_a", [alias_to_itself, rcode(dns.rcode.SERVFAIL), rcode(dns.rcode.NXDOMAIN)])
@pytest.mark.parametrize("earlier", [["a", "b", "c", "d"], ["six"]], ids=["among aliases", "once an alias"])
@in_virtual_time
async def test_a_balancer_that_fails_type_a_still_gives_a_hosts_ipv6_address(earlier, for_a):
    """Where an alias is likely, the question is put as A, so that all types share it."""
    aliases = "".join(f"{host} 5 CNAME elsewhere.com.\n" for host in earlier)
    internet = Internet.of(leaf("shop.com.", aliases, denial=None))
    resolver, zone = internet.resolver(), internet.zones["shop.com."]
    for host in earlier:
        await resolve(resolver, f"{host}.shop.com", "AAAA")
    await asyncio.sleep(10)
    if "six" in earlier:
        zone.remove("six", "CNAME")
    zone.add("six AAAA 2001:db8::6")
    zone.sign(EPOCH)
    asks_a = dns.message.make_query("six.shop.com", "A").question
    internet.faults[LEAF] = lambda query, reply: for_a(query, reply) if query.question == asks_a else reply
    assert texts((await resolve(resolver, "six.shop.com", "AAAA")).answer) == ["2001:db8::6"]
