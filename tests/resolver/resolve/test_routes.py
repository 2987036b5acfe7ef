import dns.flags
import dns.rcode
import dns.rrset
import pytest
from dns.edns import EDECode
from dns.rdatatype import NSEC, RRSIG

from resolver.resolve.routing import Route
from resolver.rrcache.delegation import Address
from tests.support.hierarchy.internet import Cache, Internet, failure, in_virtual_time, name, resolve, strip, texts
from tests.support.hierarchy.sample import LEAF, ROOT, leaf

PRIVATE = "10.0.0.1"


def forwarding(*faults, zone=".", dnssec=False):
    internet = Internet.small()
    cache = Cache(internet.zones.values(), faults or (None,))
    return internet, cache, internet.resolver(routes=[Route(name(zone), cache, dnssec=dnssec)])


@pytest.mark.parametrize("cd", [False, True])
@in_virtual_time
async def test_a_whole_chain_takes_one_query_with_the_clients_cd(cd):
    _, cache, resolver = forwarding()
    result = await resolve(resolver, "out.good.com", cd=cd)
    assert texts(result.answer) == ["www.plain.com.", "192.0.2.1", "192.0.2.2"]
    assert cache.asked == [("out.good.com.", "A", cd)]
    assert not result.secure


@in_virtual_time
async def test_signatures_and_proofs_pass_without_validation():
    result = await resolve(forwarding()[2], "any.wild.good.com")
    assert [rrset.rdtype for rrset in result.answer + result.authority] == [1, RRSIG, NSEC, RRSIG]


@in_virtual_time
async def test_records_that_do_not_belong_are_dropped():
    def pad(_, reply):
        for section in reply.sections[1:]:
            section.append(dns.rrset.from_text("bank.example.", 60, "IN", "A", "203.0.113.66"))
            section.append(dns.rrset.from_text("mail.plain.com.", 60, "IN", "TXT", "unasked"))
            section.append(dns.rrset.from_text("example.", 60, "IN", "SOA", ". . 1 1 1 1 1"))
        return reply

    resolver = forwarding(pad)[2]
    found, denied = await resolve(resolver, "mail.plain.com"), await resolve(resolver, "no.plain.com")
    assert texts(found.answer + found.authority + found.additional) == ["192.0.2.3"]
    assert [str(rrset.name) for rrset in denied.answer + denied.authority] == ["plain.com."]


@in_virtual_time
async def test_a_forwarder_does_not_speak_for_a_target_outside_its_zone():
    internet, _, resolver = forwarding(zone="good.com")
    assert len(texts((await resolve(resolver, "out.good.com")).answer)) == 3
    assert "www.plain.com. A" in internet.asked(LEAF)


@pytest.mark.parametrize("tail", [b"", b"\xc0\x0c\0\5\0\1\0\0\0\1\0\1\5"], ids=["cut short", "bad CNAME data"])
@in_virtual_time
async def test_a_malformed_reply_sends_us_to_the_next_upstream(tail):
    def mangle(query, _):
        query.use_edns(False)
        return b"\0\0\x81\x80\0\1\0\1\0\0\0\0" + query.to_wire()[12:] + tail

    assert texts((await resolve(forwarding(mangle, None)[2], "www.plain.com", "TXT")).answer) == ['"hello"']
    assert (await failure(forwarding(mangle)[2], "www.plain.com", "TXT")).code == EDECode.INVALID_DATA


@in_virtual_time
async def test_a_referral_from_a_forwarder_is_no_denial():
    def refer(_, reply):
        reply.flags &= ~dns.flags.RA
        reply.answer, reply.authority = [], [dns.rrset.from_text("com.", 60, "IN", "NS", "ns.com.")]
        return reply

    assert "[[stub]]" in (await failure(forwarding(refer)[2], "www.plain.com")).text


@in_virtual_time
async def test_a_forwarder_that_strips_signatures_is_passed_over_and_logged_once(caplog):
    assert (await resolve(forwarding(strip, None, dnssec=True)[2], "www.good.com")).secure
    caplog.clear()
    resolver = forwarding(strip, dnssec=True)[2]
    for host in ("www.good.com", "www.plain.com"):
        assert (await failure(resolver, host)).code == EDECode.RRSIGS_MISSING
    assert caplog.text.count("--no-dnssec") == 1
    assert "good" not in caplog.text


@in_virtual_time
async def test_a_private_stub_zone_needs_dnssec_off_and_is_not_denied_by_the_root():
    internet = Internet.small()
    internet.zones["corp."] = leaf("corp.", "www A 10.1.1.1\nout CNAME www.good.com.", PRIVATE, denial=None)
    servers = (Address(PRIVATE),)
    resolver = internet.resolver(routes=[Route(name("corp"), servers=servers, dnssec=False)])
    assert texts((await resolve(resolver, "www.corp")).answer) == ["10.1.1.1"]
    assert not internet.asked(ROOT)
    assert (await resolve(resolver, "cork")).rcode == dns.rcode.NXDOMAIN
    out = await resolve(resolver, "out.corp")
    assert (len(texts(out.answer)), out.secure) == (3, False)
    strict = internet.resolver(routes=[Route(name("corp"), servers=servers)])
    assert (await failure(strict, "www.corp")).code == EDECode.RRSIGS_MISSING


@in_virtual_time
async def test_a_signed_stub_zone_gets_its_ds_from_the_parent():
    resolver = Internet.small().resolver(routes=[Route(name("good.com"), servers=(Address(LEAF),))])
    assert (await resolve(resolver, "www.good.com")).secure
