import asyncio

import dns.flags
import dns.rcode
import dns.rdatatype
import dns.rrset
import pytest
from dns.edns import EDECode

from tests.support.hierarchy.internet import EPOCH, Internet, failure, in_virtual_time, resolve, texts
from tests.support.hierarchy.sample import COM, DEEP, LEAF, LONG, ORG, ROOT, leaf

WWW = ["192.0.2.1", "192.0.2.2"]


def with_records(**zones):
    """The small hierarchy, with more records in some top-level zones."""
    internet = Internet.small()
    for label, text in zones.items():
        internet.zones[f"{label}."].add(text)
        internet.zones[f"{label}."].sign(EPOCH)
    return internet


@in_virtual_time
async def test_a_chain_within_one_zone_gives_a_minimal_answer():
    result = await resolve(Internet.small().resolver(), "alias.plain.com")
    assert texts(result.answer) == ["www.plain.com.", *WWW]
    assert not result.authority + result.additional


@in_virtual_time
async def test_any_gives_one_rrset_and_a_dname_can_overflow():
    resolver = Internet.small().resolver()
    result = await resolve(resolver, "www.good.com", "ANY")
    assert (texts(result.answer), result.secure) == (WWW, True)
    result = await resolve(resolver, f"{LONG[:63]}.long.good.com")
    assert (result.rcode, result.answer[0].rdtype, result.secure) == (dns.rcode.YXDOMAIN, dns.rdatatype.DNAME, True)


@in_virtual_time
async def test_records_outside_the_bailiwick_are_not_believed():
    def poison(_, reply):
        for section in reply.sections[1:]:
            section.append(dns.rrset.from_text("www.good.com.", 9999, "IN", "A", "203.0.113.66"))
            section.append(dns.rrset.from_text("com.", 9999, "IN", "NS", "ns.hashed.org."))
            section.append(dns.rrset.from_text("org.", 9999, "IN", "DNAME", "plain.com."))
        return reply

    internet = Internet.small(leaf("evil.org.", "far CNAME www.good.com.", DEEP, denial=None))
    internet.faults[DEEP] = poison
    assert texts((await resolve(internet.resolver(validate=False), "far.evil.org")).answer) == ["www.good.com.", *WWW]


@in_virtual_time
async def test_glue_outside_the_bailiwick_is_not_used_and_glue_is_no_answer():
    internet = with_records(org="other NS ns.plain.com.", com="ns.plain A 198.51.100.77")
    internet.zones["other.org."] = leaf("other.org.", denial=None)

    def poison(_, reply):
        reply.additional.append(dns.rrset.from_text("ns.plain.com.", 9999, "IN", "A", "203.0.113.66"))
        return reply

    internet.faults[ORG] = poison
    resolver = internet.resolver()
    assert (await resolve(resolver, "www.other.org")).answer
    assert not internet.asked("203.0.113.66")
    assert texts((await resolve(resolver, "ns.plain.com")).answer) == [LEAF]


@pytest.mark.parametrize(("record", "believed"), [("A 203.0.113.66", False), ("CNAME www.good.com.", True)])
@in_virtual_time
async def test_an_answer_without_aa_beside_a_referral_counts_unless_it_could_be_glue(record, believed):
    def add(_, reply):
        if reply.question[0].name[0] == b"mail":
            reply.answer.append(dns.rrset.from_text("mail.plain.com.", 60, "IN", *record.split()))
        return reply

    internet = Internet.small()
    internet.faults[COM] = add
    result = await resolve(internet.resolver(validate=False, settings={"qname_minimisation": False}), "mail.plain.com")
    assert texts(result.answer) == (["www.good.com.", *WWW] if believed else ["192.0.2.3"])


@in_virtual_time
async def test_the_parents_glue_is_the_last_resort():
    internet = with_records(org="other NS ns.plain.com.")
    internet.zones["other.org."] = leaf("other.org.", denial=None)
    internet.zones["plain.com."].remove("ns")
    internet.zones["plain.com."].add("ns A 198.51.100.77")
    resolver = internet.resolver()
    assert texts((await resolve(resolver, "ns.plain.com")).answer) == ["198.51.100.77"]
    assert (await resolve(resolver, "www.other.org")).answer
    assert internet.asked("198.51.100.77")


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "224.0.0.1", "169.254.0.9", "::1", "::ffff:127.0.0.1"])
@in_virtual_time
async def test_referrals_to_special_addresses_are_not_followed(address):
    internet = Internet.small(leaf("odd.com.", address=address, denial=None))
    assert (await failure(internet.resolver(), "www.odd.com")).code == EDECode.NO_REACHABLE_AUTHORITY
    assert not internet.asked(address)


@in_virtual_time
async def test_loopback_and_address_families_follow_the_settings():
    internet = Internet.small(leaf("near.com.", address="127.0.0.9"), leaf("six.com.", address="2001:db8::53"))
    assert (await resolve(internet.resolver(settings={"allow_loopback": True}), "www.near.com")).secure
    await failure(internet.resolver(settings={"ipv6": False}), "www.six.com")
    assert not internet.asked("2001:db8::53")
    assert (await resolve(internet.resolver(), "www.six.com")).secure


@in_virtual_time
async def test_ds_is_found_when_a_server_has_the_zone_and_its_grandparent():
    internet = Internet.small(leaf("mid.com.", address=DEEP), leaf("low.mid.com.", address=COM))
    result = await resolve(internet.resolver(settings={"qname_minimisation": False}), "low.mid.com", "DS")
    assert (len(texts(result.answer)), result.secure) == (1, True)


@in_virtual_time
async def test_zones_that_need_each_other_fail_quickly_even_when_asked_at_once():
    internet = with_records(
        com="\n".join(f"ping NS ns{n}.pong.org." for n in range(20)),
        org="\n".join(f"pong NS ns{n}.ping.com." for n in range(20)),
    )
    resolver = internet.resolver()
    errors = await asyncio.gather(*(failure(resolver, host) for host in ("ping.com", "pong.org", "ns1.ping.com")))
    assert {error.code for error in errors} == {EDECode.NO_REACHABLE_AUTHORITY}
    assert len(internet.sent) < 10
    assert asyncio.get_running_loop().time() < 1


@in_virtual_time
async def test_a_referral_to_many_missing_servers_costs_their_zone_little():
    internet = with_records(org="\n".join(f"nxns NS missing{n}.plain.com." for n in range(200)))
    await failure(internet.resolver(), "www.nxns.org")
    assert len(internet.asked(LEAF)) == 8
    assert internet.limits["missing_servers"]


@in_virtual_time
async def test_chains_depth_and_queries_have_limits():
    internet = with_records(
        net="\n".join(f"c{n} CNAME c{n + 1}\nd{n} NS ns.d{n + 1}" for n in range(17)) + "\nc17 A 192.0.2.1"
    )
    assert len((await resolve(internet.resolver(), "c1.net")).answer) == 17
    assert "chain_length" in (await failure(internet.resolver(), "c0.net")).text
    await failure(internet.resolver(), "d0.net")
    internet.sent.clear()
    assert "upstream_queries" in (await failure(internet.resolver(settings={"upstream_queries": 3}), "good.com")).text
    assert len(internet.sent) == 3
    assert all(internet.limits[limit] for limit in ("chain_length", "lookup_depth", "upstream_queries"))


@in_virtual_time
async def test_a_burst_of_cold_questions_shares_the_way_down():
    internet = Internet.small()
    resolver = internet.resolver()
    await asyncio.gather(*(resolve(resolver, f"n{n}.good.com") for n in range(50)))
    assert internet.asked(ROOT) == ["com. A", ". NS", ". DNSKEY"]
    assert internet.asked(COM) == ["good.com. A", "com. DNSKEY"]
