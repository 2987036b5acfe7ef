"""How long delegations and denials last, which replies are used, and how much of a referral is kept."""

import asyncio

import dns.flags
import dns.message
import dns.opcode
import dns.rcode
import pytest
from dns.rdatatype import DS, TXT

from tests.support.hierarchy.forgery import forge
from tests.support.hierarchy.internet import EPOCH, Internet, failure, in_virtual_time, outcome, rcode, resolve
from tests.support.hierarchy.sample import COM, DEEP, LEAF, ROOT, SECOND, leaf
from tests.support.hierarchy.zones import Zone

TRUE, UNREACHABLE = "insecure 192.0.2.1", "NO_REACHABLE_AUTHORITY"


def plain(origin="example.com.", text="* A 192.0.2.1", address=LEAF):
    return leaf(origin, text, address, denial=None)


def revoke(parent, label):
    parent.remove(label)
    parent.sign(EPOCH)


@in_virtual_time
async def test_a_delegation_does_not_outlive_its_parents_even_if_that_is_renewed():
    internet = Internet.of(plain(text=""), plain("sub.example.com.", address=DEEP))
    resolver = internet.resolver(validate=False)
    await resolve(resolver, "a.example.com")
    await asyncio.sleep(3000)
    assert await outcome(resolver, "a.sub.example.com") == TRUE
    revoke(internet.zones["example.com."], "sub")
    await asyncio.sleep(601)
    await resolve(resolver, "b.example.com")
    assert await outcome(resolver, "b.sub.example.com") == "insecure NXDOMAIN"


@pytest.mark.parametrize(("ns_ttl", "glue_ttl"), [(100, 3600), (3600, 100)])
@in_virtual_time
async def test_a_delegation_ends_with_its_ns_or_its_glue_whatever_the_child_says(ns_ttl, glue_ttl):
    internet = Internet.of(plain(text="@ NS more\n* A 192.0.2.1"))
    ns, glue = f"example.com. {ns_ttl} NS ns.example.com.", f"ns.example.com. {glue_ttl} A {LEAF}"
    forge(internet, COM, "example.com. A", [], [ns], [glue], flags=0)
    resolver = internet.resolver(validate=False)
    await resolve(resolver, "a.example.com")
    await resolve(resolver, "example.com", "NS")
    internet.faults.clear()
    revoke(internet.zones["com."], "example")
    await asyncio.sleep(99)
    assert await outcome(resolver, "b.example.com") == TRUE
    await asyncio.sleep(2)
    assert await outcome(resolver, "c.example.com") == "insecure NXDOMAIN"


@in_virtual_time
async def test_the_ds_of_a_referral_ends_with_its_own_ttl():
    internet = Internet.of(leaf("example.com.", "* A 192.0.2.1"))
    com = internet.zones["com."]
    com.rrsets[com.name("example"), DS].ttl = 100
    com.sign(EPOCH)
    resolver = internet.resolver(aggressive=False)
    assert await outcome(resolver, "a.example.com") == "secure 192.0.2.1"
    com.remove("example", "DS")
    com.sign(EPOCH)
    await asyncio.sleep(101)
    assert await outcome(resolver, "b.example.com") == TRUE


@in_virtual_time
async def test_a_referral_that_lacks_its_glue_is_asked_for_again():
    internet = Internet.of(plain())
    forge(internet, COM, "example.com. A", [], ["example.com. 3600 NS ns.example.com."], flags=0)
    resolver = internet.resolver(validate=False)
    assert await outcome(resolver, "a.example.com") == UNREACHABLE
    internet.faults.clear()
    assert await outcome(resolver, "a.example.com") == TRUE


@pytest.mark.parametrize(("ttl", "minimum"), [(100, 900), (900, 100)])
@in_virtual_time
async def test_a_denial_lasts_for_the_lower_of_its_soas_ttl_and_minimum(ttl, minimum):
    internet = Internet.of(plain())
    forge(internet, LEAF, "a.example.com. A", [], [f"example.com. {ttl} SOA . . 1 1 1 1 {minimum}"])
    assert (await resolve(internet.resolver(), "a.example.com")).authority[0].ttl == 100


@in_virtual_time
async def test_a_denial_without_an_soa_is_not_kept():
    internet = Internet.of(plain())
    forge(internet, LEAF, "a.example.com. A")
    resolver = internet.resolver(min_ttl=60)
    assert await outcome(resolver, "a.example.com") == "insecure NODATA"
    internet.faults.clear()
    assert await outcome(resolver, "a.example.com") == TRUE


@in_virtual_time
async def test_a_ds_is_asked_of_the_zone_one_label_up_and_once():
    internet = Internet.of(plain("a-long-label.com."))
    forge(internet, COM, "a-long-label.com. DS")
    assert await outcome(internet.resolver(validate=False), "a-long-label.com", "DS") == "insecure NODATA"
    assert (internet.asked(ROOT), internet.asked(COM)) == (["com. A", ". NS"], ["a-long-label.com. DS"])


SPOILT = {
    "no QR bit": lambda reply: setattr(reply, "flags", dns.flags.AA),
    "another opcode": lambda reply: reply.set_opcode(dns.opcode.NOTIFY),
    "truncated": lambda reply: setattr(reply, "flags", reply.flags | dns.flags.TC),
    "no question": lambda reply: reply.question.clear(),
    "another type": lambda reply: setattr(reply, "question", dns.message.make_query("a.example.com", TXT).question),
    "YXDOMAIN without a DNAME": lambda reply: reply.set_rcode(dns.rcode.YXDOMAIN),
    "an extended response code": lambda reply: reply.set_rcode(32),
}


@pytest.mark.parametrize("spoil", SPOILT.values(), ids=SPOILT)
@in_virtual_time
async def test_a_spoilt_reply_is_not_used(spoil):
    internet = Internet.of(plain())
    internet.faults[LEAF] = lambda _, reply: spoil(reply) or reply
    assert await outcome(internet.resolver(), "a.example.com") == UNREACHABLE


@in_virtual_time
async def test_a_server_may_change_the_case_of_the_question():
    def shout(_, reply):
        reply.question = dns.message.make_query("A.EXAMPLE.COM", "A").question
        return reply

    internet = Internet.of(plain())
    internet.faults[LEAF] = shout
    assert await outcome(internet.resolver(), "a.example.com") == TRUE


@in_virtual_time
async def test_a_name_has_one_alias_and_a_loop_is_seen_in_any_letter_case():
    internet = Internet.of(plain(text="* A 192.0.2.1\nloop CNAME LOOP"))
    forge(internet, LEAF, "two.example.com. A", [f"two.example.com. 60 CNAME {label}.example.com." for label in "bc"])
    resolver = internet.resolver()
    assert await outcome(resolver, "two.example.com") == "insecure b.example.com. 192.0.2.1"
    assert "loop at" in (await failure(resolver, "loop.example.com")).text


@pytest.mark.parametrize("address", ["0.1.2.3", "240.0.0.1", "255.255.255.255"])
@in_virtual_time
async def test_glue_with_a_reserved_address_is_not_used(address):
    internet = Internet.of(plain(address=address))
    assert (await outcome(internet.resolver(), "a.example.com"), internet.asked(address)) == (UNREACHABLE, [])


def unreachable(internet):
    return {sent.address for sent in internet.sent if sent.address.startswith("203.0.113.")}


@pytest.mark.parametrize(
    ("hosts", "tried"),
    [(["ns.example.com."] * 30, 8), (["host.other.com."] * 30, 8), ([f"ns{n}.example.com." for n in range(30)], 24)],
    ids=["glue of one host", "addresses of one host", "hosts"],
)
@in_virtual_time
async def test_only_so_many_servers_of_a_referral_are_tried(hosts, tried):
    internet = Internet.of(plain("other.com.", ""))
    for number, host in enumerate(hosts):
        internet.zones["com."].add(f"example NS {host}")
        internet.zones["other.com." if "other" in host else "com."].add(f"{host} A 203.0.113.{number}")
    await failure(internet.resolver(validate=False), "a.example.com")
    assert len(unreachable(internet)) == tried


@in_virtual_time
async def test_of_too_many_servers_those_with_glue_are_kept():
    internet = Internet.of(plain())
    hosts = [*(f"bare{number}" for number in range(30)), "ns"]
    cuts = [f"example.com. 60 NS {host}.example.com." for host in hosts]
    forge(internet, COM, "example.com. A", [], cuts, [f"ns.example.com. 60 A {LEAF}"], flags=0)
    assert await outcome(internet.resolver(validate=False), "a.example.com") == TRUE


@in_virtual_time
async def test_a_servers_own_address_record_outranks_its_glue():
    zone = Zone("example.com.", {"ns.example.com.": LEAF, "other.name.": SECOND}, "* A 192.0.2.1", denial=None)
    internet = Internet.of(zone)
    zone.remove("ns")
    zone.add(f"ns A {SECOND}")
    internet.delays[SECOND] = 0.09
    resolver = internet.resolver(validate=False)
    await resolve(resolver, "ns.example.com")
    for number in range(5):
        await resolve(resolver, f"n{number}.example.com")
    assert internet.asked(LEAF) == ["ns.example.com. A"]


@in_virtual_time
async def test_a_cycle_of_name_servers_is_seen_before_a_limit_is_met():
    internet = Internet.of()
    internet.zones["com."].add("ping NS ns.pong\npong NS ns.ping")
    assert await outcome(internet.resolver(validate=False), "www.ping.com") == UNREACHABLE
    assert not internet.limits


@in_virtual_time
async def test_a_revocation_that_a_ds_question_reveals_ends_the_delegations_below_too():
    internet = Internet.of(plain(text=""), plain("sub.example.com.", address=DEEP))
    resolver = internet.resolver(validate=False)
    assert await outcome(resolver, "a.sub.example.com") == TRUE
    revoke(internet.zones["com."], "example")
    assert await outcome(resolver, "example.com", "DS") == "insecure NXDOMAIN"
    assert await outcome(resolver, "b.sub.example.com") == "insecure NXDOMAIN"


@in_virtual_time
async def test_a_name_cannot_point_forwards():
    def point_forwards(query, _):
        query.use_edns(False)
        head = b"\0\0\x84\0\0\1\0\1\0\0\0\0" + query.to_wire()[12:]
        pointer = (0xC000 + len(head) + 16).to_bytes(2)
        return head + pointer + b"\0\1\0\1\0\0\0\x3c\0\4\xc0\0\2\1" + query.question[0].name.to_wire()

    internet = Internet.of(plain())
    internet.faults[LEAF] = point_forwards
    assert await outcome(internet.resolver(), "a.example.com") == UNREACHABLE


@in_virtual_time
async def test_a_forwarders_yxdomain_needs_a_dname():
    internet = Internet.of(plain())
    resolver = internet.resolver(validate=False, routes=[internet.forward(fault=rcode(dns.rcode.YXDOMAIN))])
    assert await outcome(resolver, "a.example.com") == "INVALID_DATA"


@in_virtual_time
async def test_bogus_data_is_asked_of_eight_servers_at_most():
    zone = Zone("example.com.", {f"ns{n}.example.com.": f"203.0.113.{n}" for n in range(12)}, "www A 192.0.2.1")
    internet = Internet.of(zone)
    zone.add("www A 192.0.2.9")
    internet.delays = dict.fromkeys(zone.servers.values(), 0.001)
    resolver = internet.resolver()
    await resolve(resolver, "example.com", "SOA")  # It meets a near server, so no others are asked beside that.
    assert await outcome(resolver, "www.example.com") == "DNSSEC_BOGUS"
    assert [sent.name for sent in internet.sent].count("www.example.com.") == 8


@pytest.mark.parametrize(("aliases", "expected"), [(8, TRUE), (9, UNREACHABLE)])
@in_virtual_time
async def test_a_name_server_may_be_an_alias_through_a_few_zones(aliases, expected):
    texts = [*(f"host CNAME host.z{n + 1}.com." for n in range(aliases)), f"host A {DEEP}"]
    zone = Zone("example.com.", {"host.z0.com.": DEEP}, "a A 192.0.2.1", denial=None)
    internet = Internet.of(zone, *(plain(f"z{n}.com.", text) for n, text in enumerate(texts)))
    assert await outcome(internet.resolver(), "a.example.com") == expected
