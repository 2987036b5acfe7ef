"""Rebinding protection and DNS64."""

from ipaddress import IPv6Address

import dns.rdata
import dns.rrset
import pytest
from dns.edns import EDECode
from dns.rcode import NOERROR, NXDOMAIN, SERVFAIL

from tests.support.local import NOW, PUBLIC, Home, data, texts
from tests.support.objects import Question, Result, pack

SIGNATURE = "site.example. 60 RRSIG A 13 2 60 20400101000000 20200101000000 1 example. AAAA"


@pytest.fixture
def guarded(tmp_path):
    own = 'records = ["nas.lan A 10.0.0.5"]'
    return Home(tmp_path, f'rebinding_protection = true\nrebinding_exceptions = ["Corp.Example"]\n{own}')


@pytest.fixture
def nat64(tmp_path):
    return Home(tmp_path, 'dns64 = true\nblocklists = ["b"]', {"b": "ads.example"})


@pytest.mark.parametrize(
    "record",
    [
        *(f"A {a}" for a in ("10.0.0.1", "127.0.0.1", "0.0.0.0", "172.31.0.1", "192.168.0.1", "169.254.0.1")),
        *(f"AAAA {a}" for a in ("::", "::1", "fd00::1", "fe80::1", "::ffff:10.0.0.1", "64:ff9b::10.0.0.1")),
        "HTTPS 1 . ipv4hint=10.0.0.1",
    ],
)
def test_private_addresses_are_removed(guarded, record):
    rdtype = record.split()[0]
    guarded.publish("site.example", rdtype, f"site.example. 60 {record}")
    result = guarded.ask("site.example", rdtype)
    assert (result.rcode, result.answer, result.error.code) == (NOERROR, [], EDECode.BLOCKED)


@pytest.mark.parametrize(
    ("binding", "stays"),
    [
        pytest.param("0000 016100 0004 0004 c6120001", True, id="alias with a public hint"),
        pytest.param("0001 00 0002 0000", True, id="no-default-alpn alone"),
        pytest.param("0000 016100 0004 0004 0a000001", False, id="alias with a private hint"),
        pytest.param("0001 00 0004 0004 0a000001 0004 0004 c6120001", False, id="repeated key"),
        pytest.param("0001 00 0006 0010 fd" + "00" * 15 + "0003 0002 01bb", False, id="keys out of order"),
        pytest.param("0001 00 0004 0005 0a000001 00", False, id="hint of odd length"),
        pytest.param("0001 00 0004 0008 0a000001", False, id="cut short"),
        pytest.param("0001 c00c 0004 0004 0a000001", False, id="compressed target"),
        pytest.param("", False, id="empty"),
    ],
)
def test_an_invalid_https_record_hides_no_private_hint(tmp_path, binding, stays):
    home = Home(tmp_path, 'rebinding_protection = true\nrecords = ["own.lan CNAME site.example"]')
    rdatas = [bytes.fromhex(binding), bytes.fromhex("0009 00")]
    rrset = dns.rrset.from_rdata_list("site.example.", 60, [dns.rdata.GenericRdata(1, 65, each) for each in rdatas])
    question = Question(rrset.name, rrset.rdtype)
    home.cache[question.key] = pack(question, Result(NOERROR, [rrset]), NOW)
    for name in ("site.example", "own.lan"):
        assert [rdata.to_wire() for rdata in home.ask(name, "HTTPS").answer[-1]] == rdatas[not stays :]


def test_public_addresses_stay_without_signature_or_ad(guarded):
    guarded.publish("site.example", "A", "site.example. 60 A 10.0.0.1|172.32.0.1", SIGNATURE, secure=True, age=10)
    result = guarded.ask("site.example", do=True)
    assert (texts(result.answer), result.secure) == (["site.example. 50 A 172.32.0.1"], False)


def test_a_clean_answer_is_the_cache_s_own(guarded):
    key, entry = guarded.entry("site.example")
    assert entry is guarded.cache[key]


@pytest.mark.parametrize("target", ["a.corp.example.", "nas.lan."])
def test_exceptions_and_own_names_are_not_reached_through_a_public_cname(guarded, target):
    guarded.publish(target, "A", f"{target} 60 A 10.0.0.5")
    guarded.publish("site.example", "A", f"site.example. 60 CNAME {target}", f"{target} 60 A 10.0.0.5")
    assert data(guarded.ask(target)) == ["10.0.0.5"]
    assert data(guarded.ask("site.example")) == []


@pytest.mark.parametrize(
    ("prefix", "address"),
    [
        ("2001:db8::/32", "2001:db8:c612:1::"),
        ("2001:db8:100::/40", "2001:db8:1c6:1200:1::"),
        ("2001:db8:122::/48", "2001:db8:122:c612:0:100::"),
        ("2001:db8:122:300::/56", "2001:db8:122:3c6:12:1::"),
        ("2001:db8:122:344::/64", "2001:db8:122:344:c6:1200:100:0"),
        ("64:ff9b::/96", "64:ff9b::c612:1"),
    ],
)
def test_synthesis_and_its_reverse(tmp_path, prefix, address):
    home = Home(tmp_path, f'dns64 = true\ndns64_prefix = "{prefix}"')
    assert texts(home.ask("site.example", "AAAA").answer) == [f"site.example. 300 AAAA {address}"]
    home.publish("1.0.18.198.in-addr.arpa", "PTR", "1.0.18.198.in-addr.arpa. 60 PTR site.example.")
    assert data(home.ask(IPv6Address(address).reverse_pointer, "PTR")) == ["1.0.18.198.in-addr.arpa.", "site.example."]


def test_the_chain_stays_and_the_denial_bounds_the_ttl(nat64):
    alias = "site.example. 5000 CNAME cdn.example."
    nat64.publish("site.example", "AAAA", alias, age=100)
    nat64.publish("site.example", "A", alias, f"cdn.example. 5000 A {PUBLIC}", secure=True)
    result = nat64.ask("site.example", "AAAA")
    assert (texts(result.answer), result.secure) == ([alias, "cdn.example. 800 AAAA 64:ff9b::c612:1"], False)


@pytest.mark.parametrize(
    ("published", "answer"),
    [
        ("2001:db8::1", "2001:db8::1"),
        ("::ffff:1.2.3.4|2001:db8::1", "2001:db8::1"),
        ("::ffff:1.2.3.4", "64:ff9b::c612:1"),
    ],
)
def test_real_aaaa_records_win_unless_mapped(nat64, published, answer):
    nat64.publish("site.example", "AAAA", f"site.example. 60 AAAA {published}")
    assert data(nat64.ask("site.example", "AAAA")) == [answer]


def test_where_nothing_is_synthesised(nat64):
    nat64.publish("nx.example", "AAAA", rcode=NXDOMAIN)
    nat64.publish("private.example", "A", "private.example. 60 A 10.0.0.1")
    nat64.fail("bogus.example", "AAAA", EDECode.DNSSEC_BOGUS)
    nat64.fail("down.example", "A", EDECode.NETWORK_ERROR)
    for name, rcode in {
        "nx": NXDOMAIN,
        "ads": NXDOMAIN,
        "private": NOERROR,
        "bogus": SERVFAIL,
        "down": SERVFAIL,
    }.items():
        result = nat64.ask(f"{name}.example", "AAAA")
        assert (result.rcode, result.answer) == (rcode, [])
    assert data(nat64.ask("site.example", "AAAA", do=True, cd=True)) == []


def test_own_names_get_synthetic_addresses_too(tmp_path):
    records = '["v4.lan A 203.0.113.1", "alias.lan CNAME v4.lan", "both.lan A 203.0.113.1", "both.lan AAAA fd00::1"]'
    local = f'dns64 = true\ndns64_prefix = "2001:db8::/96"\nhosts = ["hosts"]\nrecords = {records}'
    home = Home(tmp_path, local, {"hosts": "10.0.0.5 nas.lan"})
    assert {name: data(home.ask(f"{name}.lan", "AAAA")) for name in ("v4", "alias", "both", "nas")} == {
        "v4": ["2001:db8::cb00:7101"],
        "alias": ["v4.lan.", "2001:db8::cb00:7101"],
        "both": ["fd00::1"],
        "nas": ["2001:db8::a00:5"],
    }
    assert (data(home.ask("v4.lan", "AAAA", do=True, cd=True)), home.looked_up) == ([], [])


def test_a_failed_aaaa_counts_as_empty(nat64):
    nat64.fail("site.example", "AAAA", EDECode.NO_REACHABLE_AUTHORITY)
    assert data(nat64.ask("site.example", "AAAA")) == ["64:ff9b::c612:1"]


def test_clients_learn_the_prefix_here(nat64):
    assert (data(nat64.ask("ipv4only.arpa", "AAAA")), nat64.looked_up) == (["64:ff9b::c000:aa", "64:ff9b::c000:ab"], [])


def test_own_aliased_and_synthetic_addresses_take_turns(tmp_path):
    home = Home(tmp_path, 'dns64 = true\nrecords = ["a.lan A 10.0.0.1", "a.lan A 10.0.0.2", "b.lan CNAME c.example."]')
    home.publish("c.example", "A", "c.example. 60 A 198.18.0.1", "c.example. 60 A 198.18.0.2")
    home.publish("c.example", "AAAA")
    for question in (("a.lan", "A"), ("b.lan", "A"), ("c.example", "AAAA")):
        first, second, third = (data(home.ask(*question))[-2:] for _ in range(3))
        assert first == second[::-1] == third != second


def test_dns64_translates_a_lists_rewrite_but_passes_no_block(tmp_path):
    files = {"b": "192.0.2.9 search.example\n||v4.example^$dnstype=AAAA"}
    home = Home(tmp_path, 'dns64 = true\ndns64_prefix = "2001:db8::/96"\nblocklists = ["b"]', files)
    assert data(home.ask("search.example", "AAAA")) == ["2001:db8::c000:209"]
    assert data(home.ask("v4.example", "AAAA")) == []


@pytest.mark.parametrize(
    ("key", "rule"),
    [
        ("blocklists", "||search.example^$dnsrewrite=Safe.search.example"),
        ("rpz", "*.example CNAME safe.search.example."),
    ],
)
def test_a_rewrite_makes_no_alias_of_its_own_target(tmp_path, key, rule):
    home = Home(tmp_path, f'{key} = ["b"]', {"b": rule})
    assert data(home.ask("www.search.example"))[0] == "safe.search.example."
    assert data(home.ask("safe.search.example")) == data(home.ask("www.search.example"))[1:] != []


@pytest.mark.parametrize(
    ("route", "name", "stays"),
    [
        ('[[forward]]\nzone = "lan"\nupstreams = ["192.168.1.1"]', "nas.lan", True),
        ('[[stub]]\nzone = "corp.example"\nservers = ["100.64.0.1", "fd00::1"]', "nas.corp.example", True),
        ("", "dns.example.net", True),
        ('[[forward]]\nzone = "."\nupstreams = ["192.168.1.1"]', "site.example", False),
        ('[[forward]]\nzone = "example"\nupstreams = ["192.168.1.1", "192.0.2.1"]', "site.example", False),
    ],
)
def test_zones_that_are_served_inside_and_our_own_name_keep_private_addresses(tmp_path, route, name, stays):
    home = Home(tmp_path, "rebinding_protection = true", top=route)
    home.publish(name, "A", f"{name}. 60 A 192.168.1.5")
    assert data(home.ask(name)) == ["192.168.1.5"] * stays
