"""What a server is believed about. Names are compared label by label, whatever their lengths and letter case."""

import dns.name
import pytest
from dns.rcode import NXDOMAIN, REFUSED, YXDOMAIN

from tests.support.hierarchy.forgery import forge
from tests.support.hierarchy.internet import Internet, in_virtual_time, outcome, resolve, silence, stub
from tests.support.hierarchy.sample import COM, DEEP, LEAF, SECOND, leaf
from tests.support.hierarchy.zones import Zone

FORGED = "203.0.113.66"
TRUE = "insecure 192.0.2.1"
LOOKALIKES = ["notexample.com.", "not\\007example.com.", "not\\.example.com.", "example.com.com."]
"""None is within example.com., though its text or its bytes on the wire end or begin alike."""


def plain(origin, text="www A 192.0.2.1", address=LEAF):
    return leaf(origin, text, address, denial=None)


def whole_names(internet, **options):
    return internet.resolver(validate=False, settings={"qname_minimisation": False}, **options)


@pytest.mark.parametrize("other", LOOKALIKES)
@in_virtual_time
async def test_a_chain_is_not_followed_into_a_lookalike_zone(other):
    internet = Internet.of(plain("example.com."), plain(other, address=DEEP))
    forge(internet, LEAF, "a.example.com. A", [f"a.example.com. 60 CNAME www.{other}", f"www.{other} 60 A {FORGED}"])
    assert await outcome(whole_names(internet), "a.example.com") == f"insecure www.{other} 192.0.2.1"


@in_virtual_time
async def test_a_chain_is_not_followed_into_a_stub_zone():
    internet = Internet.of(plain("example.com.", f"a CNAME www.corp\nwww.corp A {FORGED}"))
    internet.zones["corp.example.com."] = plain("corp.example.com.", address=DEEP)
    resolver = whole_names(internet, routes=[stub("corp.example.com", DEEP)])
    assert await outcome(resolver, "a.example.com") == "insecure www.corp.example.com. 192.0.2.1"


@in_virtual_time
async def test_a_stub_zone_wins_over_a_delegation_above_it_and_takes_no_lookalike():
    internet = Internet.of(plain("example.com.", "www.notcorp A 192.0.2.1\nwww.not\\004corp A 192.0.2.1"))
    internet.zones["corp.example.com."] = plain("corp.example.com.", "@ A 192.0.2.1", DEEP)
    resolver = whole_names(internet, routes=[stub("CORP.example.com", DEEP)])
    for label in ("www.notcorp", "www.not\\004corp", "corp"):
        assert await outcome(resolver, f"{label}.example.com") == TRUE


@pytest.mark.parametrize("other", LOOKALIKES)
@in_virtual_time
async def test_glue_for_a_lookalike_zone_is_dropped(other):
    child = Zone("sub.example.com.", {f"ns.{other}": DEEP}, "www A 192.0.2.1", denial=None)
    internet = Internet.of(plain("example.com."), plain(other, address=DEEP), child)
    ns, glue = f"sub.example.com. 60 NS ns.{other}", f"ns.{other} 60 A {FORGED}"
    forge(internet, LEAF, "www.sub.example.com. A", [], [ns], [glue], flags=0)
    assert await outcome(whole_names(internet), "www.sub.example.com") == TRUE
    assert not internet.asked(FORGED)


@pytest.mark.parametrize("other", LOOKALIKES)
@in_virtual_time
async def test_a_server_in_a_lookalike_zone_needs_no_glue_and_is_sought_while_another_is_silent(other):
    zone = Zone("example.com.", {f"host.{other}": LEAF, "ns.example.com.": SECOND}, "www A 192.0.2.1", denial=None)
    internet = Internet.of(zone, plain(other, f"host A {LEAF}", DEEP))
    internet.faults[SECOND] = silence
    assert await outcome(internet.resolver(), "www.example.com") == TRUE


@pytest.mark.parametrize(("host", "asked"), [("new.example.com.", True), ("ns.notexample.com.", False)])
@in_virtual_time
async def test_a_zone_gives_addresses_only_for_its_own_further_servers(host, asked):
    internet = Internet.of(plain("example.com."))
    ns, glue = f"example.com. 60 NS {host}", f"{host} 60 A {FORGED}"
    forge(internet, LEAF, "a.example.com. A", ["a.example.com. 60 A 192.0.2.1"], [ns], [glue])
    forge(internet, LEAF, "b.example.com. A", code=REFUSED)
    resolver = whole_names(internet)
    for label in "ab":
        await outcome(resolver, f"{label}.example.com")
    assert bool(internet.asked(FORGED)) == asked


@pytest.mark.parametrize(
    "cut", ["example.com.", "com.", "other.example.com.", "ub.example.com.", "a.www.s\\002ub.example.com."]
)
@in_virtual_time
async def test_a_referral_must_lead_down_and_towards_the_name(cut):
    internet, host = Internet.of(plain("example.com.")), "www.s\\002ub.example.com."
    forge(internet, LEAF, f"{host} A", [], [f"{cut} 60 NS x.example.com."], [f"x.example.com. 60 A {FORGED}"], flags=0)
    assert await outcome(whole_names(internet), host) == "NO_REACHABLE_AUTHORITY"
    assert not internet.asked(FORGED)


@in_virtual_time
async def test_of_two_referrals_the_higher_counts_in_any_letter_case():
    internet = Internet.of(plain("example.com.", "www.a A 192.0.2.1"))
    cuts = ["a.example.com. 60 NS x.com.", "EXAMPLE.com. 60 NS NS.example.COM."]
    forge(
        internet,
        COM,
        "www.a.example.com. A",
        [],
        cuts,
        [f"x.com. 60 A {FORGED}", f"nS.eXample.com. 60 A {LEAF}"],
        flags=0,
    )
    assert await outcome(whole_names(internet), "www.a.example.com") == TRUE


@pytest.mark.parametrize(
    ("dnames", "expected"),
    [
        (["ld.example.com. 60 DNAME wrong.com."], TRUE),
        (["com. 60 DNAME wrong.com."], TRUE),
        (["www.o\\002ld.example.com. 60 DNAME wrong.com."], TRUE),
        (
            ["o\\002ld.example.com. 60 DNAME wrong.com.", "Example.com. 60 DNAME a.com."],
            "insecure a.com. www.o\\002ld.a.com.",
        ),
    ],
    ids=["a lookalike", "above the zone", "at the name", "the higher of two"],
)
@in_virtual_time
async def test_which_dname_applies(dnames, expected):
    internet, host = (
        Internet.of(plain("example.com."), plain("a.com.", "* A 192.0.2.1", DEEP)),
        "www.o\\002ld.example.com.",
    )
    forge(internet, LEAF, f"{host} A", [*dnames, f"{host} 60 A 192.0.2.1"])
    assert await outcome(whole_names(internet), host) == expected + " 192.0.2.1" * (expected != TRUE)


@pytest.mark.parametrize(("length", "code"), [(255, NXDOMAIN), (256, YXDOMAIN)])
@in_virtual_time
async def test_a_dname_overflows_by_bytes_and_not_by_labels(length, code):
    target = dns.name.from_text(".".join(["x" * 63] * 3) + ".com")
    internet = Internet.of(plain("example.com.", f"d DNAME {target}"))
    label = "y" * (length - len(target.to_wire()) - 1)
    assert (await resolve(whole_names(internet), f"{label}.d.example.com")).rcode == code


@pytest.mark.parametrize("apex", ["other.example.com.", "ub.example.com.", "com."])
@in_virtual_time
async def test_a_denial_keeps_only_an_soa_that_is_above_the_name_and_in_the_zone(apex):
    internet, host = Internet.of(plain("example.com.")), "s\\002ub.example.com."
    forge(internet, LEAF, f"{host} A", [], [f"{apex} 60 SOA . . 1 1 1 1 60"], code=NXDOMAIN)
    result = await resolve(whole_names(internet), host)
    assert (result.rcode, result.authority) == (NXDOMAIN, [])


@in_virtual_time
async def test_letter_case_is_folded_for_ascii_only():
    internet = Internet.of(plain("example.com."))
    forge(
        internet,
        LEAF,
        "a\\228.example.com. A",
        [f"a\\196.example.com. 60 A {FORGED}", "A\\228.EXAMPLE.com. 60 A 192.0.2.1"],
    )
    assert await outcome(whole_names(internet), "A\\228.example.COM") == TRUE


@in_virtual_time
async def test_flushing_a_name_forgets_those_below_it_and_no_lookalike():
    internet = Internet.of(*(plain(origin) for origin in ("example.com.", *LOOKALIKES)))
    resolver = whole_names(internet)
    for flush in (True, False):
        internet.sent.clear()
        for origin in ("example.com.", *LOOKALIKES):
            await resolve(resolver, f"www.{origin}")
        if flush:
            resolver.flush(dns.name.from_text("Example.com").to_digestable())
    assert {sent.name for sent in internet.sent} == {"www.example.com."}


@in_virtual_time
async def test_a_parent_that_refers_a_ds_question_to_the_child_is_not_followed():
    internet = Internet.of(plain("example.com.", address=SECOND))
    forge(
        internet,
        COM,
        "example.com. DS",
        [],
        ["example.com. 60 NS ns.example.com."],
        [f"ns.example.com. 60 A {SECOND}"],
        flags=0,
    )
    assert await outcome(whole_names(internet), "example.com", "DS") == "insecure NODATA"
    assert not internet.asked(SECOND)
