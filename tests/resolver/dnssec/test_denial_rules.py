"""What NSEC and NSEC3 records prove (RFC 4035 §5.4, RFC 5155 §8, RFC 6840 §4), fresh or from the cache (RFC 8198)."""

import asyncio

import dns.name
import dns.rrset
import pytest
from dns.rcode import NOERROR, NXDOMAIN
from dns.rdatatype import DS, NSEC

from tests.support.hierarchy.forgery import forge, genuine, links, renamed, signed
from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, outcome, resolve, stub
from tests.support.hierarchy.sample import COM, DEEP, LEAF, leaf
from tests.support.hierarchy.zones import Zone

UNPROVEN = "NSEC_MISSING"
WHOLE_NAMES = {"qname_minimisation": False}


def example(text="www A 192.0.2.1", *others, **options):
    zone = leaf("example.com.", text, **options)
    return Internet.of(zone, *others), zone


async def from_cache(internet, resolver, *question):
    """The outcome, or None if a server had to be asked."""
    before = len(internet.sent)
    found = await outcome(resolver, *question)
    return found if len(internet.sent) == before else None


@pytest.mark.parametrize(
    ("question", "code", "nsecs", "expected"),
    [
        ("b A", NXDOMAIN, ["@ a SOA NS", "a c A"], "secure NXDOMAIN"),
        ("b A", NXDOMAIN, ["a c A"], UNPROVEN),
        ("c A", NXDOMAIN, ["@ a SOA NS", "a c A"], UNPROVEN),
        ("d A", NXDOMAIN, ["@ a SOA NS", "a c A"], UNPROVEN),
        ("b A", NXDOMAIN, ["@ a SOA NS", "c @ A"], UNPROVEN),
        ("d A", NXDOMAIN, ["@ a SOA NS", "c @ A"], "secure NXDOMAIN"),
        ("d A", NXDOMAIN, ["@ a SOA NS", "c notexample.com. A"], UNPROVEN),
        ("d A", NXDOMAIN, ["@ a SOA NS", "c not\\007example.com. A"], UNPROVEN),
        # Canonical order goes by labels from the right, and takes no heed of their lengths or of letter case.
        ("aaaa A", NXDOMAIN, ["@ a SOA NS", "a b A"], "secure NXDOMAIN"),
        ("c A", NXDOMAIN, ["@ a SOA NS", "a bb A"], UNPROVEN),
        ("a-b A", NXDOMAIN, ["@ a SOA NS", "z.a b A"], "secure NXDOMAIN"),
        ("a\\000 A", NXDOMAIN, ["@ a SOA NS", "z.a b A"], "secure NXDOMAIN"),
        ("a\\000b A", NXDOMAIN, ["@ a SOA NS", "a c.a A"], UNPROVEN),
        ("b A", NXDOMAIN, ["@ A SOA NS", "A C A"], "secure NXDOMAIN"),
        ("_ A", NXDOMAIN, ["@ B SOA NS"], "secure NXDOMAIN"),
        ("\\196 A", NXDOMAIN, ["@ a SOA NS", "a \\200 A"], "secure NXDOMAIN"),
        # The closest encloser is shared with the start or with the end, and its wildcard is the one to deny.
        ("z.m A", NXDOMAIN, ["@ a SOA NS", "y.m n A"], UNPROVEN),
        ("!.m A", NXDOMAIN, ["@ a SOA NS", "a *.m A"], UNPROVEN),
        # A name that only ends like another is not below it.
        ("b A", NXDOMAIN, ["@ a SOA NS", "a cb A"], "secure NXDOMAIN"),
        ("b A", NXDOMAIN, ["@ a SOA NS", "a c\\001b A"], "secure NXDOMAIN"),
        ("b A", NOERROR, ["a c.b A"], "secure NODATA"),
        ("ca A", NXDOMAIN, ["@ a SOA NS", "a d NS"], "secure NXDOMAIN"),
        ("c\\001a A", NXDOMAIN, ["@ a SOA NS", "a d DNAME"], "secure NXDOMAIN"),
        ("c.a A", NXDOMAIN, ["a d NS"], UNPROVEN),
        # CAA is type 257: the bit of A, in the next window.
        ("a CAA", NOERROR, ["a c A"], "secure NODATA"),
        ("a CAA", NOERROR, ["a c CAA"], UNPROVEN),
    ],
    ids=str,
)
@in_virtual_time
async def test_what_nsec_records_prove(question, code, nsecs, expected):
    internet, zone = example()
    authority = signed(zone, zone.soa)
    for start, end, types in (nsec.split(" ", 2) for nsec in nsecs):
        authority += signed(zone, f"{zone.name(start)} 300 NSEC {zone.name(end)} {types} RRSIG NSEC")
    label, rdtype = question.split()
    host = str(zone.name(label))
    forge(internet, LEAF, f"{host} {rdtype}", authority=authority, code=code)
    assert await outcome(internet.resolver(settings=WHOLE_NAMES), host, rdtype) == expected


@pytest.mark.parametrize(
    ("change", "under", "expected"),
    [
        ({}, "@", "secure NODATA"),
        ({"algorithm": 2}, "@", UNPROVEN),
        ({"flags": 2}, "@", UNPROVEN),
        ({}, "sub", UNPROVEN),
    ],
    ids=str,
)
@in_virtual_time
async def test_an_nsec3_of_an_unknown_kind_or_in_the_wrong_place_is_ignored(change, under, expected):
    internet, zone = example(denial="nsec3")
    link = genuine(zone, "www.example.com", "TXT").authority[2]
    odd = dns.rrset.from_rdata(dns.name.Name(link.name[:1]) + zone.name(under), 300, link[0].replace(**change))
    forge(internet, LEAF, "www.example.com. TXT", authority=signed(zone, zone.soa) + signed(zone, odd))
    assert await outcome(internet.resolver(), "www.example.com", "TXT") == expected


@in_virtual_time
async def test_an_nsec3_covers_only_hashes_made_with_its_own_parameters():
    internet, zone = example(denial="nsec3")
    apex = genuine(zone, "example.com", "TXT").authority
    wide = signed(zone, f"{'0' * 32}.example.com. 300 NSEC3 1 0 0 ff {'0' * 31}1 A")
    exact = signed(zone, f"{zone.hashed(zone.name('www'))} 300 NSEC3 1 0 0 ff {'0' * 32} A")
    forge(internet, LEAF, "www.example.com. TXT", authority=apex + wide + exact)
    assert await outcome(internet.resolver(), "www.example.com", "TXT") == UNPROVEN


@pytest.mark.parametrize(("iterations", "security"), [(3, "secure"), (4, "insecure")])
@in_virtual_time
async def test_the_limit_on_nsec3_iterations_is_exact(iterations, security):
    resolver = example(denial="nsec3", iterations=iterations)[0].resolver(settings={"nsec3_iterations": 3})
    assert await outcome(resolver, "no.example.com") == f"{security} NXDOMAIN"


@in_virtual_time
async def test_opt_out_does_not_deny_a_type_that_the_wildcard_has():
    internet, zone = example("* A 192.0.2.1", denial="opt-out")
    forge(internet, LEAF, "x.example.com. A", authority=signed(zone, zone.soa) + links(zone))
    assert await outcome(internet.resolver(), "x.example.com") == UNPROVEN


@in_virtual_time
async def test_a_zones_own_nsec_cannot_deny_its_ds():
    internet, zone = example()
    com = internet.zones["com."]
    nsec = signed(com, "example.com. 300 NSEC ns.com. SOA NS RRSIG NSEC")
    forge(internet, COM, "example.com. DS", authority=signed(com, com.soa) + nsec)
    assert await outcome(internet.resolver(), str(zone.origin), "DS") == UNPROVEN
    assert await outcome(internet.resolver(), ".", "DS") == "secure NODATA"


@in_virtual_time
async def test_the_soa_of_a_denial_must_be_the_signing_zones():
    internet, zone = example()
    soa = signed(zone, "www.example.com. 300 SOA . . 1 1 1 1 300")
    forge(internet, LEAF, "www.example.com. TXT", authority=soa + genuine(zone, "www.example.com", "TXT").authority[2:])
    assert await outcome(internet.resolver(), "www.example.com", "TXT") == "DNSSEC_BOGUS"


@in_virtual_time
async def test_a_wildcards_nsec_does_not_speak_for_a_name_that_it_is_expanded_to():
    internet, zone = example("* TXT any\nwww A 192.0.2.1")
    star = zone.name("*"), NSEC
    expanded = renamed([zone.rrsets[star], zone.signatures[star]], "www.example.com.")
    forge(internet, LEAF, "www.example.com. A", authority=signed(zone, zone.soa) + expanded)
    assert await outcome(internet.resolver(), "www.example.com") == UNPROVEN


@in_virtual_time
async def test_a_wildcards_nsec_under_another_name_is_not_passed_on_from_the_cache():
    internet, zone = example("* TXT any")
    star = zone.name("*"), NSEC
    expanded = renamed([zone.rrsets[star], zone.signatures[star]], "zz.example.com.")
    forge(internet, LEAF, "a.example.com. A", authority=signed(zone, zone.soa) + expanded)
    resolver = internet.resolver()
    await resolve(resolver, "a.example.com")
    assert zone.name("zz") not in [rrset.name for rrset in (await resolve(resolver, "b.example.com")).authority]


@pytest.mark.parametrize("denial", ["nsec", "nsec3"])
@in_virtual_time
async def test_nxdomain_for_an_empty_non_terminal_does_not_break_the_chain_of_trust(denial):
    internet, _ = example("", leaf("open.empty.example.com.", address=DEEP, denial=None), denial=denial)

    def deny(query, reply):
        if query.question[0].name[0] == b"empty" and query.question[0].rdtype == DS:
            reply.set_rcode(NXDOMAIN)
        return reply

    resolver = internet.resolver(routes=[internet.forward(fault=deny)])
    assert await outcome(resolver, "www.open.empty.example.com") == "insecure 192.0.2.1"


@in_virtual_time
async def test_a_name_that_is_no_delegation_does_not_start_an_unsigned_zone():
    internet, _ = example()
    forge(internet, LEAF, "www.example.com. A", ["www.example.com. 60 A 192.0.2.9"])
    assert await outcome(internet.resolver(), "www.example.com") == "RRSIGS_MISSING"


@pytest.mark.parametrize("denial", ["nsec", "nsec3"])
@in_virtual_time
async def test_a_cached_wildcard_answers_only_for_names_known_to_be_absent(denial):
    internet, _ = example("* A 192.0.2.1\nwww A 192.0.2.2", denial=denial)
    resolver = internet.resolver()
    await resolve(resolver, "x.example.com")
    assert await from_cache(internet, resolver, "long-label.a.x.example.com") == "secure 192.0.2.1"
    assert await outcome(resolver, "www.example.com") == "secure 192.0.2.2"
    assert await outcome(resolver, "a.www.example.com") == "secure NXDOMAIN"


@in_virtual_time
async def test_a_cached_wildcard_alias_does_not_answer_for_the_types_beside_it():
    internet, _ = example("* CNAME www\nwww A 192.0.2.1")
    resolver = internet.resolver()
    await resolve(resolver, "a.example.com")
    assert await outcome(resolver, "b.example.com", "ANY") == "secure www.example.com."


@pytest.mark.parametrize("short", ["SOA", "NSEC", "wildcard"])
@in_virtual_time
async def test_a_made_up_answer_lasts_as_long_as_its_shortest_part(short):
    internet, zone = example("*.w 100 A 192.0.2.1\nm.w A 192.0.2.2\nm A 192.0.2.2")
    resolver = internet.resolver()
    if short == "NSEC":
        await resolve(resolver, "a.example.com")
        await asyncio.sleep(200)
        await resolve(resolver, "m.example.com", "TXT")
        host = "b.example.com"
    elif short == "SOA":
        await resolve(resolver, "a.example.com")
        nsec = genuine(zone, "m.example.com", "TXT").authority[2:]
        forge(internet, LEAF, "m.example.com. TXT", authority=signed(zone, zone.soa, expiration=EPOCH + 100) + nsec)
        await resolve(resolver, "m.example.com", "TXT")
        host = "b.example.com"
    else:
        await resolve(resolver, "a.w.example.com", "TXT")
        await resolve(resolver, "x.w.example.com")
        host = "b.w.example.com"
    before = len(internet.sent)
    result = await resolve(resolver, host)
    assert ({rrset.ttl for rrset in result.authority}, len(internet.sent)) == ({100}, before)
    assert short != "SOA" or result.expires == EPOCH + 100
    await asyncio.sleep(95)
    assert await from_cache(internet, resolver, host) is None


@in_virtual_time
async def test_a_new_salt_replaces_the_cached_nsec3_records():
    internet, zone = example(denial="nsec3")
    resolver = internet.resolver()
    await resolve(resolver, "example.com", "TXT")
    zone.iterations = 1
    zone.sign(EPOCH)
    await resolve(resolver, "www.example.com", "TXT")
    assert await from_cache(internet, resolver, "www.example.com", "MX") == "secure NODATA"


@in_virtual_time
async def test_a_cached_opt_out_range_denies_nothing():
    internet, _ = example("www A 192.0.2.1", leaf("open.example.com.", address=DEEP, denial=None), denial="opt-out")
    resolver = internet.resolver()
    for label in ("", "www.", "ns."):
        assert await outcome(resolver, f"{label}example.com", "TXT") == "secure NODATA"
    assert await outcome(resolver, "www.open.example.com") == "insecure 192.0.2.1"


@in_virtual_time
async def test_a_ds_is_denied_from_the_parents_cached_records():
    internet, _ = example("", leaf("island.example.com.", address=DEEP))
    resolver = internet.resolver(anchors=internet.anchors(".", "island.example.com."))
    await resolve(resolver, "island.example.com", "TXT")
    await resolve(resolver, "islands.example.com")
    assert await from_cache(internet, resolver, "island.example.com", "DS") == "secure NODATA"


@pytest.mark.parametrize("content", ["", "a-long-label DNAME com."], ids=["NSEC", "DNAME"])
@pytest.mark.parametrize("own", ["anchor", "route"])
@in_virtual_time
async def test_the_cache_makes_up_nothing_for_a_name_with_its_own_anchor_or_route(content, own):
    internet, zone = example(content)
    origin = "x.a-long-label.example.com."
    internet.zones[origin] = private = leaf(origin, address=DEEP)
    private.sign(EPOCH)
    options = {"anchors": internet.anchors(".", origin)} if own == "anchor" else {"routes": [stub(origin, DEEP)]}
    resolver = internet.resolver(**options)
    await resolve(resolver, "y.a-long-label.example.com")
    assert await from_cache(internet, resolver, f"z.a-long-label.{zone.origin}", "CNAME")
    assert await from_cache(internet, resolver, f"www.{origin}", "CNAME") is None


@pytest.mark.parametrize("denial", ["nsec", None])
@in_virtual_time
async def test_only_a_validated_dname_is_applied_from_the_cache_and_only_below_its_owner(denial):
    internet, _ = example("old DNAME example.com.\nold A 192.0.2.2\nbold A 192.0.2.3", denial=denial)
    resolver = internet.resolver()
    await resolve(resolver, "old.example.com", "DNAME")
    assert bool(await from_cache(internet, resolver, "a.old.example.com", "CNAME")) == bool(denial)
    assert (await outcome(resolver, "old.example.com")).endswith("secure 192.0.2.2")
    assert (await outcome(resolver, "bold.example.com")).endswith("secure 192.0.2.3")


@in_virtual_time
async def test_a_dname_from_a_wildcard_is_not_applied_from_the_cache():
    internet, _ = example("* DNAME com.")
    resolver = internet.resolver()
    assert await outcome(resolver, "a.example.com", "DNAME") == "secure com."
    assert await outcome(resolver, "b.a.example.com", "CNAME") == "secure NODATA"


@pytest.mark.parametrize(("rdtype", "first"), [("A", "insecure 192.0.2.1"), ("DS", "insecure NODATA")])
@in_virtual_time
async def test_an_insecure_denial_of_an_ancestor_does_not_deny_the_name(rdtype, first):
    zone = leaf("island.com.", "www.empty A 192.0.2.1")
    internet = Internet.of(zone)
    forge(internet, LEAF, "empty.island.com. A", authority=signed(zone, zone.soa), code=NXDOMAIN)
    resolver = internet.resolver()
    assert await outcome(resolver, "www.empty.island.com", rdtype) == first


@in_virtual_time
async def test_an_opt_out_denial_of_an_ancestor_does_not_settle_a_ds():
    internet, zone = example("", leaf("sub.empty.example.com.", address=DEEP), denial="opt-out")
    older = example("", denial="opt-out")[1]
    forge(internet, LEAF, "empty.example.com. A", authority=signed(zone, zone.soa) + links(older), code=NXDOMAIN)
    resolver = internet.resolver(routes=[stub("sub.empty.example.com", DEEP)])
    assert await outcome(resolver, "www.sub.empty.example.com") == "secure 192.0.2.1"


@in_virtual_time
async def test_flushing_a_name_drops_the_roots_denials_too():
    internet, _ = example()
    resolver = internet.resolver()
    await resolve(resolver, "new")
    resolver.flush(dns.name.from_text("new").to_digestable())
    assert await from_cache(internet, resolver, "new") is None


@in_virtual_time
async def test_one_zones_links_take_only_a_share_of_the_cache():
    internet, _ = example("\n".join(f"n{number} A 192.0.2.1" for number in range(12)))
    resolver = internet.resolver(settings={"cache_bytes": 2**16})
    for number in range(12):
        await resolve(resolver, f"n{number}.example.com", "TXT")
    assert await from_cache(internet, resolver, "n11.example.com", "MX") == "secure NODATA"
    assert await from_cache(internet, resolver, "n0.example.com", "MX") is None


@pytest.mark.parametrize("other", ["notexample.com.", "not\\007example.com."])
@in_virtual_time
async def test_a_link_from_outside_the_zone_is_no_part_of_its_proof(other):
    internet, zone = example()

    def pad(query, reply):
        if query.question[0].name == zone.name("www"):
            reply.authority = reply.authority[2:] + signed(zone, f"{other} 300 NSEC z.example.com. A")
        return reply

    result = await resolve(internet.resolver(routes=[internet.forward(fault=pad)]), "www.example.com", "TXT")
    assert (result.secure, {rrset.name for rrset in result.authority}) == (True, {zone.name("www")})


@in_virtual_time
async def test_links_last_no_longer_than_the_soa_beside_them():
    internet, zone = example()
    zone.soa.ttl = 100
    result = await resolve(internet.resolver(), "no.example.com", cd=True)
    assert {rrset.ttl for rrset in result.authority} == {100}


@in_virtual_time
async def test_an_unvalidated_denial_of_an_ancestor_does_not_hide_a_name_server():
    hosted = Zone("hosted.com.", {"host.empty.example.com.": DEEP}, "www A 192.0.2.1")
    internet, zone = example(f"host.empty A {DEEP}", hosted)
    forge(internet, LEAF, "empty.example.com. A", authority=signed(zone, zone.soa), code=NXDOMAIN)
    forge(internet, LEAF, "example.com. DNSKEY")
    resolver = internet.resolver()
    assert await outcome(resolver, "host.empty.example.com") == "DNSKEY_MISSING"
    assert await outcome(resolver, "www.hosted.com") == "secure 192.0.2.1"
