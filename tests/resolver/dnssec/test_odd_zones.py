"""Correct but unusual zones. Each answer must be the same from an empty cache, a full one and a forwarder."""

from random import Random

import dns.rcode
import dns.rdata
import dns.rdatatype
import dns.rrset
import pytest

from resolver.dnssec.anchors import Anchors
from resolver.resolve.routing import Route
from tests.support.hierarchy import sample
from tests.support.hierarchy.internet import EPOCH, Cache, Internet, in_virtual_time, name, resolve, texts
from tests.support.hierarchy.sample import COM, DEEP, LEAF, leaf
from tests.support.objects import Question, pack, unpack

CONTENT = """
* TXT "any"
host A 192.0.2.1
sub.*.star A 192.0.2.2
*.down CNAME www.open.e.n.t
*.gone CNAME no.closed.e.n.t
up CNAME @
tocut CNAME closed.e.n.t
into DNAME closed.e.n.t
into A 192.0.2.3
\\000.\\255 A 192.0.2.4
"""

QUESTIONS = [
    # The label, the type, the response code, how many records, and whether it is secure.
    ("x.y", "TXT", "NOERROR", 1, True),
    ("x.y", "A", "NOERROR", 0, True),
    ("x", "DS", "NOERROR", 0, True),
    ("x", "ANY", "NOERROR", 1, True),
    ("*", "TXT", "NOERROR", 1, True),
    ("x.*", "TXT", "NXDOMAIN", 0, True),
    ("host", "TXT", "NOERROR", 0, True),
    ("x.host", "TXT", "NXDOMAIN", 0, True),
    ("x.star", "A", "NOERROR", 0, True),
    ("sub.x.star", "A", "NOERROR", 0, True),
    ("sub.*.star", "A", "NOERROR", 1, True),
    ("\\255", "TXT", "NOERROR", 0, True),
    ("\\000.\\255", "A", "NOERROR", 1, True),
    ("n.t", "TXT", "NOERROR", 0, True),
    ("n.t", "DS", "NOERROR", 0, True),
    ("n.t", "ANY", "NOERROR", 0, True),
    ("n.t", "RRSIG", "NOERROR", 0, True),
    ("x.e.n.t", "DS", "NXDOMAIN", 0, True),
    ("closed.e.n.t", "DS", "NOERROR", 1, True),
    ("closed.e.n.t", "NS", "NOERROR", 1, True),
    ("closed.e.n.t", "TXT", "NOERROR", 0, True),
    ("www.closed.e.n.t", "A", "NOERROR", 1, True),
    ("www.closed.e.n.t", "DS", "NOERROR", 0, True),
    ("open.e.n.t", "DS", "NOERROR", 0, True),
    ("open.e.n.t", "TXT", "NOERROR", 0, False),
    ("www.open.e.n.t", "DS", "NOERROR", 0, False),
    ("www.lost.open.e.n.t", "A", "NOERROR", 1, False),
    ("www.island.open.e.n.t", "A", "NOERROR", 1, True),
    ("no.island.open.e.n.t", "A", "NXDOMAIN", 0, True),
    ("x.down", "A", "NOERROR", 2, False),
    ("x.down", "CNAME", "NOERROR", 1, True),
    ("x.down", "ANY", "NOERROR", 1, True),
    ("x.gone", "A", "NXDOMAIN", 1, True),
    ("up", "DS", "NOERROR", 2, True),
    ("up", "DNSKEY", "NOERROR", 3, True),
    ("tocut", "DS", "NOERROR", 2, True),
    ("tocut", "SOA", "NOERROR", 2, True),
    ("into", "A", "NOERROR", 1, True),
    ("into", "DS", "NOERROR", 0, True),
    ("www.into", "A", "NOERROR", 3, True),
    ("www.into", "CNAME", "NOERROR", 2, True),
    ("www.into", "DS", "NOERROR", 2, True),
    ("www.into", "DNAME", "NOERROR", 2, True),
    ("a.b.into", "A", "NXDOMAIN", 2, True),
    ("apex", "DS", "NOERROR", 1, True),
    ("apex", "DNAME", "NOERROR", 1, True),
    ("www.apex", "A", "NOERROR", 4, True),
]


def zones(denial, parent_at, children_at):
    def child(label, text="www A 192.0.2.1", **options):
        return leaf(f"{label}.odd.com.", text, children_at, **{"denial": denial} | options)

    apex = sample.Zone("apex.odd.com.", {"ns.closed.e.n.t.odd.com.": children_at}, "@ DNAME good.com.", denial=denial)
    children = [child("closed.e.n.t"), child("open.e.n.t", denial=None), child("lost.open.e.n.t"), apex]
    extra = [leaf("odd.com.", CONTENT, parent_at, denial=denial), child("island.open.e.n.t"), *children]
    return sample.build(EPOCH, extra, whole=False)


@pytest.mark.parametrize(
    ("denial", "parent_at", "children_at", "way"),
    [
        ("nsec", LEAF, DEEP, "minimised"),
        ("nsec3", LEAF, DEEP, "forwarded"),
        ("nsec3", COM, COM, "minimised"),
        ("nsec", DEEP, COM, "whole names"),
    ],
)
@in_virtual_time
async def test_answers(denial, parent_at, children_at, way):
    internet = Internet(zones(denial, parent_at, children_at))
    anchored = (".", "island.open.e.n.t.odd.com.")
    options = {
        "anchors": Anchors({name(origin): [internet.zones[origin].ds().to_digestable()] for origin in anchored}),
        "settings": {"qname_minimisation": way == "minimised"},
        "routes": [Route(name("."), Cache(internet.zones.values()))] * (way == "forwarded"),
    }
    warm, wrong = internet.resolver(**options), []
    for label, rdtype, *expected in Random(way).sample(QUESTIONS, len(QUESTIONS)):
        for resolver in (internet.resolver(**options), warm):
            result = await resolve(resolver, f"{label}.odd.com", rdtype)
            found = [dns.rcode.to_text(result.rcode), len(texts(result.answer)), result.secure]
            if found != expected:
                wrong.append((label, rdtype, found, resolver is warm))
    assert not wrong


@pytest.mark.parametrize(
    ("rdtype", "data"),
    [
        pytest.param("HTTPS", b"\0\0\3svc\3com\0\0\1\0\3\2h2", id="AliasMode with parameters"),
        pytest.param("CAA", b"\0\x0aissue-wildca.example", id="tag with a hyphen"),
        pytest.param("CDS", b"\0\1\x0d\2" + bytes(20), id="digest of the wrong length"),
        pytest.param("LOC", b"\1" + bytes(15), id="version 1"),
        pytest.param("URI", b"\0\1\0\1", id="empty target"),
        pytest.param("TXT", b"", id="no strings"),
        pytest.param("APL", b"\0\1\x08\2\x0a\0", id="a trailing zero, which dnspython would drop"),
    ],
)
@in_virtual_time
async def test_data_that_we_need_not_read_is_passed_on_as_it_was_signed(rdtype, data):
    zone = leaf("odd.com.", "")
    rdata = dns.rdata.GenericRdata(1, dns.rdatatype.from_text(rdtype), data)
    question = Question(zone.name("x"), rdata.rdtype)
    zone.rrsets[question.name, rdata.rdtype] = dns.rrset.from_rdata(question.name, 60, rdata)
    internet = Internet.small(zone)
    for routes in ([], [Route(name("."), Cache(internet.zones.values()))]):
        result = await resolve(internet.resolver(routes=routes), "x.odd.com", rdtype)
        (served,) = unpack(question.key, pack(question, result, EPOCH), EPOCH).answer[0]
        assert (result.secure, served.to_wire()) == (True, data)
        assert rdtype == "APL" or served.to_text() == rdata.to_text()


@pytest.mark.parametrize("checking_disabled", [False, True])
@in_virtual_time
async def test_both_nsec_records_of_a_zone_cut_in_one_reply(checking_disabled):
    internet = Internet.small(leaf("shop.com.", "* CNAME app"), leaf("app.shop.com.", "@ A 192.0.2.7", DEEP))
    resolver = internet.resolver(routes=[Route(name("."), Cache(internet.zones.values()))])
    result = await resolve(resolver, "b.shop.com", "AAAA", cd=checking_disabled)
    at_cut = [rrset[0] for rrset in result.authority if str(rrset.name) == "app.shop.com."]
    assert result.secure != checking_disabled
    assert sorted("SOA" in str(rdata) for rdata in at_cut if rdata.rdtype == dns.rdatatype.NSEC) == [False, True]
