import re

import dns.name
import dns.rdata
import dns.zone
import pytest
from dns.edns import EDECode
from dns.rcode import NOERROR, NXDOMAIN, SERVFAIL

from resolver.wire.names import from_text
from sheetbend.base.errors import ConfigError
from sheetbend.config.zone_file import read_records
from tests.support.local import PUBLIC, SOA, Home, data, texts

HOSTS = """\
127.0.0.1 localhost
192.168.1.5\tNAS.lan nas  # storage
192.168.1.5 backup.lan
fd00::5 nas.lan
fe80::1%eth0 router.lan
192.168.1.6 bücher.lan.
192.168.1.7 *.dev.lan
192.168.1.300 typo.lan
0.0.0.0 null.lan
"""

ZONE = r"""$ORIGIN office.example.
$TTL 1h
@ IN SOA ns hostmaster ( 1 ; serial (of the day
    3600 600 86400
    120 )
    NS ns
    MX 10 Mail
ns 300 IN A 10.0.0.1
   IN 300 AAAA fd00::1
www CNAME ns
out CNAME www.example.com.
gone CNAME missing
loop CNAME loop
a.b TXT "semi;colon (and" "\"more\""
_sip._tcp SRV 0 0 5060 ns
odd\.label TYPE65280 \# 2 abcd
*.wild A 10.0.0.2
x.wild TXT "x"
old DNAME office.example.
sub NS ns.example.com.
$GENERATE 1-3 pc$ A 10.0.1.$
$ORIGIN lab
scope A 10.0.2.1
"""


@pytest.fixture
def office(tmp_path):
    return Home(tmp_path, 'zones = ["office.zone"]', {"office.zone": ZONE})


@pytest.mark.parametrize("content", [HOSTS, "\ufeff" + HOSTS.replace("\n", "\r\n"), HOSTS.upper()])
def test_hosts_file(tmp_path, content):
    home = Home(tmp_path, 'hosts = ["hosts"]', {"hosts": content})
    for name in ("nas.lan", "nas", "backup.lan"):
        assert data(home.ask(name)) == ["192.168.1.5"]
    assert data(home.ask("nas.lan", "AAAA")) == ["fd00::5"]
    assert data(home.ask("router.lan", "AAAA")) == ["fe80::1"]
    assert data(home.ask("xn--bcher-kva.lan")) == ["192.168.1.6"]
    assert data(home.ask("a.b.dev.lan")) == ["192.168.1.7"]
    assert data(home.ask("localhost", "AAAA")) == ["::1"]
    assert data(home.ask("5.1.168.192.in-addr.arpa", "PTR")) == ["nas.lan."]
    assert data(home.ask("5" + ".0" * 29 + ".d.f.ip6.arpa", "PTR")) == ["nas.lan."]
    assert home.ask("0.0.0.0.in-addr.arpa", "PTR").rcode == NXDOMAIN
    other_type = home.ask("backup.lan", "AAAA")
    assert (other_type.rcode, other_type.answer, other_type.authority[0].rdtype.name) == (NOERROR, [], "SOA")
    assert home.looked_up == []
    assert data(home.ask("x.nas.lan")) == data(home.ask("dev.lan")) == [PUBLIC]
    assert home.local.report() == [f"hosts {tmp_path}/hosts: 9 loaded, 1 skipped (1 junk, first on line 8)"]


def test_the_zone_reader_agrees_with_dnspython():
    ours = {
        (record.owner, record.ttl, dns.rdata.from_wire("IN", record.rdtype, record.rdata, 0, len(record.rdata)))
        for _, record in read_records(ZONE.splitlines(), "zone", from_text("unused."), 0)
    }
    theirs = dns.zone.from_text(ZONE, relativize=False).iterate_rdatas()
    assert ours == {(name.to_digestable(), ttl, rdata) for name, ttl, rdata in theirs}


@pytest.mark.parametrize(
    ("name", "rdtype", "rcode", "answer"),
    [
        ("ns", "A", NOERROR, ["10.0.0.1"]),
        ("ns", "ANY", NOERROR, ["10.0.0.1", "fd00::1"]),
        ("www", "A", NOERROR, ["ns.office.example.", "10.0.0.1"]),
        ("www", "CNAME", NOERROR, ["ns.office.example."]),
        ("www", "MX", NOERROR, ["ns.office.example."]),
        ("gone", "A", NXDOMAIN, ["missing.office.example."]),
        ("missing", "A", NXDOMAIN, []),
        ("b", "A", NOERROR, []),
        ("p.q.wild", "A", NOERROR, ["10.0.0.2"]),
        ("x.wild", "A", NOERROR, []),
        ("y.x.wild", "A", NXDOMAIN, []),
        ("ns.old", "A", NOERROR, ["office.example.", "ns.office.example.", "10.0.0.1"]),
        ("pc2", "A", NOERROR, ["10.0.1.2"]),
        ("sub", "DS", NOERROR, []),
    ],
)
def test_zone_answers(office, name, rdtype, rcode, answer):
    result = office.ask(f"{name}.office.example", rdtype)
    assert (result.rcode, data(result), result.authoritative, office.looked_up) == (rcode, answer, True, [])


def test_a_denial_lives_as_long_as_the_soa_says(office):
    (soa,) = office.ask("missing.office.example").authority
    assert (str(soa.name), soa.ttl) == ("office.example.", 120)


def test_a_cname_leads_outside_and_loses_ad(office):
    office.publish("www.example.com", "A", "www.example.com. 300 A 198.18.0.9", age=100, secure=True)
    result = office.ask("out.office.example")
    assert texts(result.answer) == [
        "out.office.example. 3600 CNAME www.example.com.",
        "www.example.com. 200 A 198.18.0.9",
    ]
    assert not result.secure


def test_a_failure_outside_is_passed_on(office):
    office.fail("www.example.com", "A", EDECode.DNSSEC_BOGUS)
    result = office.ask("out.office.example")
    assert (result.rcode, result.error.code) == (SERVFAIL, EDECode.DNSSEC_BOGUS)


def test_a_public_cname_leads_inside(office):
    chain = ("a.example.com. 60 CNAME NS.office.example.", "NS.office.example. 60 A 198.18.0.9")
    office.publish("a.example.com", "A", *chain)
    assert data(office.ask("a.example.com")) == ["NS.office.example.", "10.0.0.1"]


def test_loops_fail(office):
    office.publish("www.example.com", "A", "www.example.com. 60 CNAME out.office.example.")
    assert office.ask("loop.office.example").rcode == office.ask("out.office.example").rcode == SERVFAIL
    assert office.verdict[:2] == ("failed", "alias_loop")


def test_a_delegation_is_resolved_unless_it_is_private(office, tmp_path):
    assert data(office.ask("www.sub.office.example")) == [PUBLIC]
    home = Home(tmp_path, 'zones = ["home.arpa.zone"]', {"home.arpa.zone": SOA + "sub NS ns.example.com."})
    assert (home.ask("www.sub.home.arpa").rcode, home.looked_up) == (SERVFAIL, [])


@pytest.mark.parametrize(
    ("file", "head"),
    [
        ("home.arpa.zone", SOA),
        ("db.home.arpa", SOA),
        ("Home.Arpa.db", SOA),
        ("db.example.com", SOA.replace("@", "home.arpa.")),
        ("x", SOA.replace("@", "home.arpa.")),
        ("x", f"$origin HOME.arpa\n{SOA}"),
    ],
)
def test_the_origin_comes_from_the_file_or_its_name(tmp_path, file, head):
    home = Home(tmp_path, f'zones = ["{file}"]', {file: f"\ufeff{head}nas a 10.0.0.5\r\n"})
    assert data(home.ask("nas.home.arpa")) == ["10.0.0.5"]
    assert data(home.ask("home.arpa", "SOA"))[0].startswith("ns.home.arpa. ")
    assert home.local.report() == [f"zone home.arpa. in {tmp_path}/{file}: 2 loaded, 0 skipped"]


@pytest.mark.parametrize(
    ("file", "head"),
    [
        *((file, SOA) for file in ("db.192", "db.192.168.1", "db.local", "office.zone", "example.com", "zone")),
        *((f"example.com.{end}", SOA) for end in ("hosts", "zone.signed", "rev.zone")),
        *((file, SOA) for file in ("named.example.com", "named.example.com.zone", "db.example.com.signed")),
        ("example.com.zone", SOA.replace("@", "example.com")),
        ("x", "www.example.com. CNAME web\n" + SOA.replace("@", "example.com.")),
    ],
)
def test_an_unknown_or_doubtful_origin_is_refused(tmp_path, file, head):
    with pytest.raises(ConfigError, match=re.escape(f"{file}: line 2: the zone's name is not known; add") + ".*ORIGIN"):
        Home(tmp_path, f'zones = ["{file}"]', {file: f"; note\n{head}10 PTR ns.example.com.\n"})


@pytest.mark.parametrize("origin", ["", "$ORIGIN home.arpa.\n"])
@pytest.mark.parametrize(
    ("head", "ttl"), [(SOA.replace("@ 3600", "@"), 120), (SOA, 3600), ("$TTL 7\n" + SOA.replace("@ 3600", "@"), 7)]
)
def test_the_ttl_of_a_record_that_gives_none(tmp_path, origin, head, ttl):
    home = Home(tmp_path, 'zones = ["home.arpa.zone"]', {"home.arpa.zone": f"{origin}{head}nas A 10.0.0.5\n"})
    assert home.ask("nas.home.arpa").answer[0].ttl == home.ask("home.arpa", "SOA").answer[0].ttl == ttl


def test_records_join_their_zone_or_stand_alone(tmp_path):
    records = '["ns.office.example TXT hello", "*.dev.lan 5 A 10.0.0.9", "a.b.home.arpa CNAME example.com"]'
    forward = '[[forward]]\nzone = "far.dev.lan"\nupstreams = ["127.0.0.1:9"]'
    home = Home(tmp_path, f'zones = ["z"]\nrecords = {records}', {"z": ZONE}, forward)
    assert data(home.ask("ns.office.example", "TXT")) == ['"hello"']
    assert data(home.ask("ns.office.example")) == ["10.0.0.1"]
    assert texts(home.ask("a.dev.lan").answer) == ["a.dev.lan. 5 A 10.0.0.9"]
    assert data(home.ask("a.far.dev.lan")) == [PUBLIC]
    assert data(home.ask("a.b.home.arpa")) == ["example.com.", PUBLIC]
    assert home.ask("b.home.arpa").rcode == NOERROR


def test_a_dname_outside_a_zone_redirects(tmp_path):
    home = Home(tmp_path, 'records = ["old.lan DNAME new.example", "kept.old.lan A 10.0.0.1"]')
    assert data(home.ask("a.b.old.lan")) == ["new.example.", "a.b.new.example.", PUBLIC]
    assert data(home.ask("a.old.lan", "CNAME")) == ["new.example.", "a.new.example."]
    assert (data(home.ask("old.lan")), data(home.ask("kept.old.lan"))) == ([], ["10.0.0.1"])
    assert home.looked_up == ["a.b.new.example."]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("www A 10.0.0.300", "not valid A data"),
        ("www A 10.0.0.1 10.0.0.2", "not valid A data"),
        ("www AA 10.0.0.1", "'AA' is not a record type"),
        ("www 1x A 10.0.0.1", "'1x' is not a TTL"),
        ("www", "type and data are missing"),
        ('www TXT "open', "not valid TXT data"),
        ("www TXT ( a\n b", "not closed"),
        ("a..b A 10.0.0.1", "label is empty"),
        ("www.example.com. A 10.0.0.1", "outside the zone z.lan."),
        ("@ CNAME www", "CNAME can have no other record"),
        ("other SOA a b 1 1 1 1 1", "second SOA"),
        ("$INCLUDE more", "not supported"),
        ("$GENERATE 1-99999999 a$ A 10.0.0.1", "at most 65536"),
        ("$TTL", "wrong number of values"),
        ("caf\udce9 A 10.0.0.1", "not UTF-8"),
    ],
)
def test_a_broken_zone_names_the_file_and_line(tmp_path, line, cause):
    content = f"{SOA}\n{line}\n".encode(errors="surrogateescape")
    with pytest.raises(ConfigError, match=f"z.lan.zone: line 3: .*{re.escape(cause)}"):
        Home(tmp_path, 'zones = ["z.lan.zone"]', {"z.lan.zone": content})


@pytest.mark.parametrize(
    ("local", "message"),
    [
        ('zones = ["plain"]', "plain: line 1: a zone must begin with an SOA"),
        *((f'{key} = ["missing"]', "missing: No such file") for key in ("zones", "hosts", "blocklists", "rpz")),
        ('allowlists = ["."]', "Is a directory"),
        ('blocklists = ["wide"]', "wide: line 1: not UTF-8"),
        ('records = ["nas.lan 10.0.0.1"]', "records.*write .nas.lan A 10.0.0.1"),
        ('blocklists = ["http://127.0.0.1/list"]', "blocklists.*https://"),
        ('dns64_prefix = "64:ff9b::/80"', "dns64_prefix.*/96"),
        ('groups = [{name = "a"}, {name = "a"}]', "two groups have the name a"),
        ('groups = [{name = "a/b"}]', "part of a URL"),
    ],
)
def test_bad_settings(tmp_path, local, message):
    with pytest.raises(ConfigError, match=message):
        Home(tmp_path, local, {"plain": "www A 10.0.0.1\n", "wide": "ads.example\n".encode("utf-16")})
