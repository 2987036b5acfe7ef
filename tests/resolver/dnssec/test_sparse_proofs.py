"""Zones that sign on line, and proofs that come beside an alias."""

import base64

import dns.rcode
import pytest

from tests.support.hierarchy.forgery import forge, genuine, links, signed
from tests.support.hierarchy.internet import Internet, in_virtual_time, outcome, rcode
from tests.support.hierarchy.sample import LEAF, leaf


def narrow_link(zone, host):
    """Lists only TXT, whatever the name has."""
    if zone.denial == "nsec":
        return f"{host} 300 NSEC \\000.{host} TXT RRSIG NSEC"
    owner = zone.hashed(host)
    following = int.from_bytes(base64.b32hexdecode(owner[0], casefold=True)) + 1
    return f"{owner} 300 NSEC3 1 0 0 abcd {base64.b32hexencode(following.to_bytes(20)).decode()} TXT RRSIG"


@pytest.mark.parametrize("denial", ["nsec", "nsec3"])
@in_virtual_time
async def test_a_link_made_for_one_question_denies_no_other(denial):
    internet = Internet.of(zone := leaf("example.com.", denial=denial))
    proof = signed(zone, zone.soa) + signed(zone, narrow_link(zone, "www.example.com."))
    forge(internet, LEAF, "www.example.com. HTTPS", authority=proof)
    resolver = internet.resolver()
    assert await outcome(resolver, "www.example.com", "HTTPS") == "secure NODATA"
    assert await outcome(resolver, "www.example.com") == "secure 192.0.2.1"


def alias_into_child(denial, child_denial):
    """One server has both zones, answers with the whole chain and all of the parent's links, and fails DS."""
    parent = leaf("example.com.", "go CNAME www.child", denial=denial)
    internet = Internet.of(parent, leaf("child.example.com.", denial=child_denial))
    internet.faults[LEAF] = lambda query, reply: (
        rcode(dns.rcode.SERVFAIL)(query, reply) if query.question[0].rdtype == dns.rdatatype.DS else reply
    )
    answer = [*genuine(parent, "go.example.com").answer, "www.child.example.com. 60 A 192.0.2.1"]
    forge(internet, LEAF, "go.example.com. A", answer, links(parent))
    return internet


@pytest.mark.parametrize("denial", ["nsec", "nsec3", "opt-out"])
@in_virtual_time
async def test_the_proof_beside_an_alias_shows_that_its_target_is_unsigned(denial):
    resolver = alias_into_child(denial, None).resolver()
    for _ in "cold", "cached":
        assert await outcome(resolver, "go.example.com") == "insecure www.child.example.com. 192.0.2.1"


@pytest.mark.parametrize("denial", ["nsec", "nsec3", "opt-out"])
@in_virtual_time
async def test_no_proof_beside_an_alias_makes_a_signed_zone_unsigned(denial):
    internet = alias_into_child(denial, "nsec")
    forge(internet, LEAF, "www.child.example.com. A", ["www.child.example.com. 60 A 192.0.2.1"])
    assert await outcome(internet.resolver(), "go.example.com") == "NO_REACHABLE_AUTHORITY"


@in_virtual_time
async def test_a_proof_beside_an_alias_must_be_signed():
    internet = alias_into_child("nsec", None)
    parent = internet.zones["example.com."]
    answer = [*genuine(parent, "go.example.com").answer, "www.child.example.com. 60 A 192.0.2.1"]
    spoilt = [each for link in parent.links for each in (link, signed(parent, link, parent.ksks[0], key_tag=1)[1])]
    forge(internet, LEAF, "go.example.com. A", answer, spoilt)
    assert await outcome(internet.resolver(), "go.example.com") == "NO_REACHABLE_AUTHORITY"
