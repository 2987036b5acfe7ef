"""How much of a name each zone sees (RFC 9156): a registry one further label, and a registrant all of its own names."""

import asyncio

import dns.rcode
import pytest
from dns.rdatatype import NS, NSEC

from tests.support.hierarchy.internet import EPOCH, Internet, in_virtual_time, outcome, rcode, resolve, silence, stub
from tests.support.hierarchy.sample import COM, DEEP, LEAF, NET, ORG, ROOT, leaf

FOUND = "insecure 192.0.2.1"
UK, CO_UK, IO = ORG, NET, COM
FAILURES = {
    "NXDOMAIN": rcode(dns.rcode.NXDOMAIN),
    "REFUSED": rcode(dns.rcode.REFUSED),
    "SERVFAIL": rcode(dns.rcode.SERVFAIL),
    "silence": silence,
}


def plain(origin, text="* A 192.0.2.1", address=LEAF):
    return leaf(origin, text, address, denial=None)


def names_seen(internet, address):
    return {sent.name for sent in internet.sent if sent.address == address}


def british():
    return Internet.of(plain("uk.", "", UK), plain("co.uk.", "", CO_UK), plain("one.co.uk."), plain("two.co.uk."))


def with_company_suffix(text="* A 192.0.2.1"):
    return Internet.of(plain("io.", "", IO), plain("github.io.", text, DEEP))


@in_virtual_time
async def test_registries_see_one_further_label_and_the_registrant_is_asked_once():
    internet = british()
    resolver = internet.resolver(validate=False)
    assert not internet.sent
    await resolve(resolver, "a.b.c.one.co.uk", "TXT")
    asked = [internet.asked(address) for address in (ROOT, UK, CO_UK, LEAF)]
    assert asked == [["uk. A", ". NS"], ["co.uk. A"], ["one.co.uk. A"], ["a.b.c.one.co.uk. TXT"]]


@pytest.mark.parametrize("how", ["validated", "CD", "not validating"])
@pytest.mark.parametrize(
    ("server", "domain", "proven"),
    [(ROOT, "nosuchtld.", True), (COM, "absent.com.", True), (ORG, "absent.org.", False), (NET, "absent.net.", False)],
    ids=["root", "NSEC", "opt-out", "unsigned"],
)
@in_virtual_time
async def test_a_registrys_denial_keeps_the_rest_of_the_name_private(server, domain, proven, how):
    internet = Internet.small()
    found = await outcome(internet.resolver(validate=how != "not validating"), f"my.printer.{domain}", cd=how == "CD")
    assert found == ("secure NXDOMAIN" if proven and how == "validated" else "insecure NXDOMAIN")
    assert domain in names_seen(internet, server)
    assert not any("printer" in sent.name for sent in internet.sent)


@pytest.mark.parametrize("denial", ["nsec", "nsec3"])
@in_virtual_time
async def test_a_denial_whose_proof_shows_that_the_name_exists_gets_one_more_label(denial):
    def denies_empty_non_terminals(_, reply):
        if not reply.answer and reply.authority[0].rdtype != NS:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        return reply

    internet = Internet.of(leaf("org.", "", ORG, denial=denial), leaf("shop.also.empty.org."))
    internet.faults[ORG] = denies_empty_non_terminals
    assert await outcome(internet.resolver(), "www.shop.also.empty.org") == "secure 192.0.2.1"
    assert names_seen(internet, ORG) == {"org.", "empty.org.", "also.empty.org.", "shop.also.empty.org."}


@pytest.mark.parametrize(("server", "domain"), [(ROOT, "nosuchtld."), (COM, "absent.com.")])
@in_virtual_time
async def test_a_denial_that_lacks_its_proof_gets_no_more_of_the_name(server, domain):
    def without_proof(_, reply):
        if reply.rcode() == dns.rcode.NXDOMAIN:
            reply.authority = [rrset for rrset in reply.authority if NSEC not in (rrset.rdtype, rrset.covers)]
        return reply

    internet = Internet.small()
    internet.faults[server] = without_proof
    assert await outcome(internet.resolver(), f"my.printer.{domain}") == "NSEC_MISSING"
    assert not any("printer" in sent.name for sent in internet.sent)


@pytest.mark.parametrize("server", [ROOT, UK, CO_UK])
@in_virtual_time
async def test_an_empty_reply_does_not_say_that_a_name_exists(server):
    internet = british()
    internet.faults[server] = rcode(dns.rcode.NOERROR)
    resolver = internet.resolver(validate=False, min_negative_ttl=60)
    assert [await outcome(resolver, "private.one.co.uk") for _ in range(2)] == ["NO_REACHABLE_AUTHORITY"] * 2
    assert not any("private" in sent.name for sent in internet.sent)


@in_virtual_time
async def test_a_stub_zone_for_the_root_sees_one_label():
    internet = british()
    assert await outcome(internet.resolver(validate=False, routes=[stub(".", ROOT)]), "my.lan") == "insecure NXDOMAIN"
    assert names_seen(internet, ROOT) == {"lan."}


@in_virtual_time
async def test_a_registry_below_a_stub_zone_sees_no_more_than_any_other():
    internet = british()
    resolver = internet.resolver(validate=False, routes=[stub("uk", UK)])
    assert await outcome(resolver, "private.absent.co.uk") == "insecure NXDOMAIN"
    assert names_seen(internet, CO_UK) == {"absent.co.uk."}


@pytest.mark.parametrize("server", [ROOT, UK, CO_UK])
@in_virtual_time
async def test_a_registry_that_is_silent_for_a_while_sees_no_more(server):
    internet, loop = british(), asyncio.get_running_loop()
    internet.faults[server] = lambda _, reply: reply if loop.time() > 3.7 else None
    resolver = internet.resolver(validate=False)
    assert await outcome(resolver, "private.one.co.uk") == await outcome(resolver, "private.two.co.uk") == FOUND
    seen = [names_seen(internet, address) for address in (ROOT, UK, CO_UK)]
    assert seen == [{".", "uk."}, {"co.uk."}, {"one.co.uk.", "two.co.uk."}]


@pytest.mark.parametrize("fault", FAILURES.values(), ids=FAILURES)
@in_virtual_time
async def test_a_registry_that_fails_a_domain_never_sees_the_host(fault):
    internet = british()
    internet.faults[CO_UK] = fault
    assert await outcome(internet.resolver(), "private.one.co.uk", seconds=15) != FOUND
    assert not any("private" in sent.name for sent in internet.sent)


@in_virtual_time
async def test_a_registry_that_fails_the_type_a_is_asked_for_ns():
    internet = british()
    internet.faults[CO_UK] = lambda q, reply: reply if q.question[0].rdtype == NS else FAILURES["SERVFAIL"](q, reply)
    assert await outcome(internet.resolver(), "private.one.co.uk") == FOUND
    assert "private.one.co.uk." not in names_seen(internet, CO_UK)


@pytest.mark.parametrize("fault", FAILURES.values(), ids=FAILURES)
@in_virtual_time
async def test_a_registry_that_fails_its_own_empty_suffix_is_asked_for_the_domain(fault):
    internet = Internet.of(plain("uk.", "", UK), plain("one.co.uk."))
    internet.faults[UK] = lambda q, reply: fault(q, reply) if str(q.question[0].name) == "co.uk." else reply
    assert await outcome(internet.resolver(validate=False), "private.one.co.uk", seconds=15) == FOUND
    assert names_seen(internet, UK) - {"ns.uk."} == {"co.uk.", "one.co.uk."}


@in_virtual_time
async def test_a_dname_in_a_registry_needs_no_more_of_the_name():
    internet = Internet.of(leaf("example.com."))
    internet.zones["com."].add("old DNAME example")
    internet.zones["com."].sign(EPOCH)

    assert await outcome(internet.resolver(), "private.x.old.com") == "secure NXDOMAIN"
    assert not any("private" in name for name in names_seen(internet, COM))


@in_virtual_time
async def test_a_companys_suffix_is_asked_label_by_label_and_it_is_remembered_where_there_is_no_cut():
    internet, long = with_company_suffix(), "x" * 63
    resolver = internet.resolver(validate=False)
    for label in "ab":
        await resolve(resolver, f"{label}.c\\.d.{long}.e.github.io")
    ancestors = ["e", f"{long}.e", f"c\\.d.{long}.e", f"a.c\\.d.{long}.e", f"b.c\\.d.{long}.e"]
    assert internet.asked(DEEP) == [f"{ancestor}.github.io. A" for ancestor in ancestors]


@in_virtual_time
async def test_a_long_name_takes_at_most_ten_steps():
    internet = with_company_suffix()
    assert await outcome(internet.resolver(), "a." * 100 + "github.io") == FOUND
    assert len(internet.asked(DEEP)) == 10


@pytest.mark.parametrize("delay", [0.01, 0.2])
@pytest.mark.parametrize("servers", [1, 2, 5, 13])
@pytest.mark.parametrize("fault", FAILURES.values(), ids=FAILURES)
@pytest.mark.parametrize("origin", ["github.io.", "example.io."])
@in_virtual_time
async def test_servers_that_fail_empty_non_terminals_are_asked_for_the_whole_name(origin, fault, servers, delay):
    zone = plain(origin, "www.deep.down A 192.0.2.1\nmail.deep.down A 192.0.2.1")
    zone.servers = {f"ns{number}.{origin}": f"203.0.113.{number}" for number in range(servers)}
    internet = Internet.of(plain("io.", "", IO), zone)
    for address in zone.servers.values():
        internet.delays[address] = delay
        internet.faults[address] = lambda query, reply: reply if reply.answer else fault(query, reply)
    resolver = internet.resolver(validate=False)
    assert await outcome(resolver, f"www.deep.down.{origin}") == FOUND
    began = asyncio.get_running_loop().time()
    assert await outcome(resolver, f"mail.deep.down.{origin}") == FOUND
    assert asyncio.get_running_loop().time() - began == pytest.approx(delay)


@pytest.mark.parametrize("seconds", [0.3, 1.5, 3.7])
@in_virtual_time
async def test_a_companys_suffix_that_is_silent_for_a_while_sees_no_more(seconds):
    internet = Internet.of(plain("org.", "", ORG), plain("eu.org.", "", DEEP), plain("me.eu.org."))
    internet.faults[DEEP] = lambda _, reply: reply if asyncio.get_running_loop().time() > seconds else None
    assert await outcome(internet.resolver(), "private.me.eu.org", seconds=15) == FOUND
    assert names_seen(internet, DEEP) <= {"eu.org.", "ns.eu.org.", "me.eu.org."}


@pytest.mark.parametrize("cd", [False, True])
@pytest.mark.parametrize("denial", ["nsec", "nsec3", "opt-out"])
@in_virtual_time
async def test_a_signed_suffix_that_denies_empty_non_terminals_still_resolves(denial, cd):
    def denies_empty_non_terminals(_, reply):
        reply.set_rcode(reply.rcode() if reply.answer else dns.rcode.NXDOMAIN)
        return reply

    internet = Internet.of(leaf("uk.com.", "www.deep.down A 192.0.2.1", DEEP, denial=denial))
    internet.faults[DEEP] = denies_empty_non_terminals
    assert (await outcome(internet.resolver(), "www.deep.down.uk.com", cd=cd)).endswith(" 192.0.2.1")


@in_virtual_time
async def test_a_stub_zone_of_one_label_is_not_asked_for_a_before_aaaa():
    internet = Internet.of(plain("lan.", "nas AAAA fd00::1"))
    resolver = internet.resolver(validate=False, routes=[stub("lan", LEAF)])
    assert await outcome(resolver, "nas.lan", "AAAA") == "insecure fd00::1"
    assert internet.asked(LEAF) == ["nas.lan. AAAA"]


@in_virtual_time
async def test_a_reverse_zone_with_bare_denials_is_asked_once_for_each_label():
    def bare(_, reply):
        reply.authority = []
        return reply

    zone = plain("10.in-addr.arpa.", "1.2.3 PTR host.example.")
    zone.servers = {f"ns{number}.10.in-addr.arpa.": f"203.0.113.{number}" for number in range(3)}
    internet = Internet.of(plain("arpa.", "", ORG), zone)
    internet.faults = dict.fromkeys(zone.servers.values(), bare) | {"203.0.113.0": silence}
    assert await outcome(internet.resolver(validate=False), "1.2.3.10.in-addr.arpa", "PTR") == "insecure host.example."
    assert asyncio.get_running_loop().time() < 0.1
