"""Replies made of genuine records that do not prove what they claim, and zones that try to make us work."""

import asyncio

import dns.message
import dns.rcode
import dns.rdata
import dns.rrset
import pytest
from dns.edns import EDECode
from dns.rdatatype import DNSKEY, DS, NSEC, NSEC3, RRSIG, A

from resolver.dnssec.keys import Key
from resolver.dnssec.links import Hashing
from tests.support.hierarchy.authority import respond
from tests.support.hierarchy.internet import EPOCH, Internet, failure, in_virtual_time, resolve, strip, texts
from tests.support.hierarchy.sample import COM, DEEP, LEAF, SECOND, leaf
from tests.support.hierarchy.zones import DAY

NOERROR, NXDOMAIN = dns.rcode.NOERROR, dns.rcode.NXDOMAIN


def forge(internet, host, rdtype, change):
    """Every server of the leaf zones changes its reply to this question."""
    question = dns.message.make_query(host, rdtype).question

    def fault(query, reply):
        if query.question == question:
            change(reply)
        return reply

    internet.faults = {LEAF: fault, SECOND: fault}


def watch(monkeypatch, kind, method):
    """A list that gets "work" at each call, and "other" when the event loop next has control."""
    turns, real = [], getattr(kind, method)

    def watched(*args):
        turns.append("work")
        asyncio.get_running_loop().call_soon(turns.append, "other")
        return real(*args)

    monkeypatch.setattr(kind, method, watched)
    return turns


def genuine(zone, host, rdtype):
    return respond([zone], dns.message.make_query(host, rdtype, want_dnssec=True))


@pytest.mark.parametrize("zone", ["good.com.", "hashed.org."])
@pytest.mark.parametrize(
    ("label", "rdtype", "code"),
    [
        ("www", "A", NXDOMAIN),
        ("www", "A", NOERROR),
        ("www", "ANY", NOERROR),
        ("alias", "A", NOERROR),
        ("nowhere", "A", NOERROR),
        ("one.wild", "A", NXDOMAIN),
        ("one.wild", "A", NOERROR),
        ("www.moved", "A", NXDOMAIN),
        ("child", "A", NOERROR),
        ("www.child", "A", NXDOMAIN),
    ],
)
@in_virtual_time
async def test_all_of_a_zones_links_cannot_prove_a_lie(zone, label, rdtype, code):
    internet = Internet.small(leaf(f"child.{zone}", address=DEEP))
    signed = internet.zones[zone]

    def deny(reply):
        soa = genuine(signed, zone, "SOA").answer
        links = [rrset for link in signed.links for rrset in (link, signed.signatures[link.name, link.rdtype])]
        reply.answer, reply.authority, reply.additional = [], soa + links, []
        reply.set_rcode(code)

    forge(internet, f"{label}.{zone}", rdtype, deny)
    resolver = internet.resolver(settings={"qname_minimisation": False})
    assert (await failure(resolver, f"{label}.{zone}", rdtype)).code == EDECode.NSEC_MISSING


@pytest.mark.parametrize("zone", ["good.com.", "hashed.org."])
@pytest.mark.parametrize("label", ["one.wild", "nowhere"])
@in_virtual_time
async def test_a_proof_cannot_be_left_out(zone, label):
    def drop_links(reply):
        reply.authority = [r for r in reply.authority if not {r.rdtype, r.covers} & {NSEC, NSEC3}]

    internet = Internet.small()
    forge(internet, f"{label}.{zone}", "A", drop_links)
    assert (await failure(internet.resolver(), f"{label}.{zone}")).code == EDECode.NSEC_MISSING


@pytest.mark.parametrize("zone", ["good.com.", "hashed.org."])
@in_virtual_time
async def test_a_wildcard_cannot_stand_in_below_a_name_that_exists(zone):
    internet = Internet.small()
    signed = internet.zones[zone]
    signed.add("real.wild A 192.0.2.9")
    signed.sign(EPOCH)

    def expand(reply):
        host = reply.question[0].name
        reply.set_rcode(NOERROR)
        reply.answer = [dns.rrset.from_rdata_list(host, 60, r) for r in genuine(signed, f"x.wild.{zone}", "A").answer]

    forge(internet, f"under.real.wild.{zone}", "A", expand)
    assert (await failure(internet.resolver(), f"under.real.wild.{zone}")).code == EDECode.NSEC_MISSING


@in_virtual_time
async def test_another_zone_cannot_sign():
    internet = Internet.small()

    def sign_elsewhere(reply):
        reply.answer[1] = internet.zones["hashed.org."].signature(reply.answer[0])

    forge(internet, "www.good.com.", "A", sign_elsewhere)
    assert (await failure(internet.resolver(), "www.good.com")).code == EDECode.DNSSEC_BOGUS


@in_virtual_time
async def test_a_cname_must_follow_from_its_dname():
    def divert(reply):
        reply.answer[2] = dns.rrset.from_text("www.moved.good.com.", 60, "IN", "CNAME", "mail.good.com.")

    internet = Internet.small()
    forge(internet, "www.moved.good.com.", "A", divert)
    assert (await failure(internet.resolver(), "www.moved.good.com")).code == EDECode.DNSSEC_BOGUS


@in_virtual_time
async def test_hiding_the_ds_does_not_make_a_zone_insecure():
    def hide(query, reply):
        if query.question[0].name[0] == b"good":
            reply.answer = []
            reply.authority = [rrset for rrset in reply.authority if DS not in (rrset.rdtype, rrset.covers)]
            if query.question[0].rdtype == DS:
                reply.authority = genuine(internet.zones["good.com."], "good.com.", "DS").authority
        return reply

    internet = Internet.small()
    internet.faults = {COM: hide, LEAF: strip, SECOND: strip}
    assert (await failure(internet.resolver(), "www.good.com")).code == EDECode.RRSIGS_MISSING


@pytest.mark.parametrize("bad", [LEAF, SECOND])
@in_virtual_time
async def test_bogus_data_sends_us_to_another_server(bad):
    internet = Internet.small()
    internet.delays = {LEAF: 0.05, SECOND: 0.05}
    internet.faults[bad], internet.delays[bad] = strip, 0.001
    resolver = internet.resolver()
    for label in ("www", "mail", "nowhere", "one.wild"):
        assert (await resolve(resolver, f"{label}.good.com")).secure
    assert internet.asked(bad)


@in_virtual_time
async def test_sha1_does_not_count_beside_a_stronger_digest():
    internet = Internet.small()
    com, good = internet.zones["com."], internet.zones["good.com."]
    com.remove("good", "DS")
    com.add(f"good DS {good.ds('SHA1')}")
    com.sign(EPOCH)
    assert (await resolve(internet.resolver(), "www.good.com")).secure
    com.add(f"good DS {good.ds().replace(digest=bytes(32))}")
    com.sign(EPOCH)
    assert (await failure(internet.resolver(), "www.good.com")).code == EDECode.DNSKEY_MISSING


@in_virtual_time
async def test_ttls_end_with_the_signature_and_cannot_be_raised():
    def inflate(reply):
        for rrset in reply.answer:
            rrset.ttl = DAY

    internet = Internet.small()
    forge(internet, "www.good.com.", "A", inflate)
    assert {rrset.ttl for rrset in (await resolve(internet.resolver(), "www.good.com")).answer} == {600}
    internet.zones["good.com."].sign(EPOCH, until=100)
    resolver = internet.resolver(min_ttl=3600)
    result = await resolve(resolver, "www.good.com")
    assert ({rrset.ttl for rrset in result.answer}, result.expires) == ({100}, EPOCH + 100)
    await asyncio.sleep(101)
    assert {rrset.ttl for rrset in (await resolve(resolver, "www.good.com")).answer} == {0}
    await asyncio.sleep(3600)
    assert (await failure(resolver, "www.good.com")).code == EDECode.SIGNATURE_EXPIRED


@in_virtual_time
async def test_letter_case_in_records_does_not_matter():
    result = await resolve(Internet.small().resolver(), "GOOD.com", "MX")
    assert (texts(result.answer), result.secure) == (["10 Mail.good.com."], True)


@in_virtual_time
async def test_colliding_keys_and_signatures_cost_little_and_others_get_their_turn(monkeypatch):
    """KeyTrap: 100 keys with one tag, and 100 signatures that name it."""
    internet = Internet.small()
    zone = internet.zones["good.com."]
    real, www = zone.zsk.dnskey, zone.name("www")
    keys = zone.rrsets[zone.origin, DNSKEY]
    for n in range(100):
        # Moving a sum between two words leaves the tag as it was.
        word = int.from_bytes(real.key[:2])
        share = word * (n + 1) // 101
        keys.add(real.replace(key=(word - share).to_bytes(2) + real.key[2:] + share.to_bytes(2)))
    zone.signatures[zone.origin, DNSKEY] = zone.signature(keys)
    fakes = [zone.signatures[www, A][0].replace(signature=bytes([n + 1] * 64)) for n in range(100)]
    zone.signatures[www, A] = dns.rrset.from_rdata_list(www, 600, fakes)
    resolver = internet.resolver()
    await resolve(resolver, "mail.good.com")
    turns = watch(monkeypatch, Key, "verifies")
    assert (await failure(resolver, "www.good.com")).code == EDECode.DNSSEC_BOGUS
    assert turns.count("work") == 17 and "work" * 5 not in "".join(turns)
    assert internet.limits["signature_failures"] == 1


@in_virtual_time
async def test_others_get_their_turn_between_nsec3_hashes(monkeypatch):
    turns = watch(monkeypatch, Hashing, "place")
    await resolve(Internet.small().resolver(), "nowhere.hashed.org")
    assert turns == ["work", "other"] * 2 + ["work"]


@pytest.mark.parametrize("limit", ["trust_links", "signature_checks", "nsec3_hashes"])
@in_virtual_time
async def test_honest_work_is_limited_too(limit):
    internet = Internet.small()
    assert limit in (await failure(internet.resolver(settings={limit: 2}), "nowhere.hashed.org")).text
    assert internet.limits[limit] == 1


@in_virtual_time
async def test_the_deepest_chain_of_zones_meets_a_limit_and_not_the_stack():
    origins = ["a." * depth + "com." for depth in range(1, 82)]
    internet = Internet.small(*(leaf(origin, address=COM) for origin in origins))
    resolver = internet.resolver(settings={"trust_links": 80, "upstream_queries": 999})
    assert "trust_links" in (await failure(resolver, f"www.{origins[-1]}")).text


@in_virtual_time
async def test_signatures_asked_for_by_type_are_not_called_secure():
    result = await resolve(Internet.small().resolver(), "www.good.com", "RRSIG")
    assert ({rrset.rdtype for rrset in result.answer}, len(result.answer), result.secure) == ({RRSIG}, 3, False)
