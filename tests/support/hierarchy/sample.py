"""A small signed hierarchy with every kind of zone, and questions with the outcomes that they must have."""

from typing import NamedTuple

import dns.rrset
from dns.dnssectypes import Algorithm
from dns.edns import EDECode
from dns.rdatatype import A

from tests.support.hierarchy.zones import DAY, SigningKey, Zone

ROOT, COM, ORG, NET, LEAF, SECOND, DEEP = (f"198.51.100.{host}" for host in range(1, 8))
"""The servers. SECOND serves good.com. too, and DEEP serves its children."""

LONG = ".".join(["x" * 60] * 3)

CONTENT = f"""
@ MX 10 Mail
www 600 A 192.0.2.1
www 600 A 192.0.2.2
www TXT "hello"
mail A 192.0.2.3
alias 900 CNAME www
dangling CNAME nowhere
far CNAME www.good.com.
out CNAME www.plain.com.
loop CNAME loop2
loop2 CNAME loop
a.b.empty A 192.0.2.4
*.wild A 192.0.2.5
*.wildalias CNAME www
moved DNAME good.com.
long DNAME {LONG}.good.com.
"""

ALGORITHMS = {
    "rsasha1": Algorithm.RSASHA1,
    "rsasha256": Algorithm.RSASHA256,
    "rsasha512": Algorithm.RSASHA512,
    "p384": Algorithm.ECDSAP384SHA384,
    "ed25519": Algorithm.ED25519,
    "ed448": Algorithm.ED448,
}

BROKEN = {
    "expired.com.": EDECode.SIGNATURE_EXPIRED,
    "early.com.": EDECode.SIGNATURE_NOT_YET_VALID,
    "wrongkey.com.": EDECode.DNSKEY_MISSING,
    "keyless.com.": EDECode.DNSKEY_MISSING,
    "stripped.com.": EDECode.RRSIGS_MISSING,
    "forged.com.": EDECode.DNSSEC_BOGUS,
}
"""Zones in which `www` is bogus, and why."""


def leaf(origin, text="www 600 A 192.0.2.1", address=LEAF, **options):
    return Zone(origin, {f"ns.{origin}": address}, text, **options)


def build(now, extra=(), *, whole=True):
    """The zones, signed at `now`, with `extra` ones delegated too. Without `whole`, just the commonest."""
    zones = [
        Zone(".", {"a.root-servers.net.": ROOT}, algorithm=Algorithm.RSASHA256),
        leaf("com.", "", COM),
        leaf("org.", "", ORG, denial="opt-out"),
        leaf("net.", f"a.root-servers A {ROOT}", NET, denial=None),
        Zone("good.com.", {"ns.good.com.": LEAF, "ns2.good.com.": SECOND}, CONTENT),
        leaf("plain.com.", CONTENT, denial=None),
        leaf("hashed.org.", CONTENT, denial="nsec3", iterations=2),
        *(_rarer() if whole else ()),
        *extra,
    ]
    delegate(zones)
    by_origin = {str(zone.origin): zone for zone in zones}
    if whole:
        by_origin["com."].add(f"keyless DS {by_origin['good.com.'].ds()}\nunknown DS 1 200 2 {'00' * 32}")
    sign(now, zones)
    if whole:
        _break(by_origin, now)
    return zones


def delegate(zones):
    """Delegates each zone but the first from the closest one above it."""
    for child in zones[1:]:
        above = (zone for zone in zones if zone is not child and child.origin.is_subdomain(zone.origin))
        max(above, key=lambda zone: len(zone.origin)).delegate(child, ds=child.origin[0] != b"island")
    return zones


def sign(now, zones):
    for zone in zones:
        zone.sign(now)
    return zones


def _rarer():
    return [
        leaf("optout.org.", CONTENT, denial="opt-out"),
        leaf("plain.org.", denial=None),
        leaf("costly.org.", denial="nsec3", iterations=200),
        leaf("island.com."),
        leaf("signed.net."),
        leaf("sub.good.com.", address=DEEP),
        leaf("open.deep.good.com.", address=DEEP, denial=None),
        leaf("cohosted.hashed.org."),
        leaf("bare.hashed.org.", denial=None),
        Zone("glueless.org.", {"ns.good.com.": LEAF}, "www 600 A 192.0.2.1"),
        leaf("unknown.com.", denial=None),
        *(leaf(f"{label}.com.", algorithm=algorithm) for label, algorithm in ALGORITHMS.items()),
        *(leaf(origin, denial=None if origin == "keyless.com." else "nsec") for origin in BROKEN),
    ]


def _break(zones, now):
    zones["expired.com."].sign(now, since=-9 * DAY, until=-2 * DAY)
    zones["early.com."].sign(now, since=2 * DAY)
    zones["wrongkey.com."].ksks = [SigningKey(Algorithm.ECDSAP256SHA256, "another key", 257)]
    zones["wrongkey.com."].sign(now)
    del zones["stripped.com."].signatures[zones["stripped.com."].name("www"), A]
    www = zones["forged.com."].name("www")
    zones["forged.com."].rrsets[www, A] = dns.rrset.from_text(www, 600, "IN", "A", "203.0.113.66")


class Case(NamedTuple):
    name: str
    rdtype: str
    rcode: str
    secure: bool


def _content_cases(origin, signed, proofs):
    """`proofs` is false where opt-out makes what rests on a name's absence insecure."""
    absent = signed and proofs
    for label, rdtype, rcode, secure in [
        *(("", rdtype, "NOERROR", signed) for rdtype in ("SOA", "NS", "MX", "DNSKEY", "AAAA")),
        *(("www.", rdtype, "NOERROR", signed) for rdtype in ("A", "TXT", "AAAA", "CNAME", "DS")),
        *(("alias.", rdtype, "NOERROR", signed) for rdtype in ("A", "AAAA", "CNAME")),
        ("nowhere.", "A", "NXDOMAIN", absent),
        ("deep.down.nowhere.", "A", "NXDOMAIN", absent),
        ("under.www.", "A", "NXDOMAIN", absent),
        ("dangling.", "A", "NXDOMAIN", absent),
        ("far.", "A", "NOERROR", signed),
        ("out.", "A", "NOERROR", False),
        ("loop.", "A", "SERVFAIL", False),
        ("empty.", "A", "NOERROR", signed),
        ("b.empty.", "A", "NOERROR", signed),
        ("a.b.empty.", "A", "NOERROR", signed),
        ("wild.", "A", "NOERROR", signed),
        ("*.wild.", "A", "NOERROR", signed),
        ("one.wild.", "A", "NOERROR", absent),
        ("two.labels.wild.", "A", "NOERROR", absent),
        ("one.wild.", "TXT", "NOERROR", absent),
        ("one.wildalias.", "A", "NOERROR", absent),
        ("one.wildalias.", "MX", "NOERROR", absent),
        ("moved.", "DNAME", "NOERROR", signed),
        ("moved.", "A", "NOERROR", signed),
        ("www.moved.", "A", "NOERROR", signed),
        ("alias.moved.", "A", "NOERROR", signed),
        ("nowhere.moved.", "A", "NXDOMAIN", signed),
    ]:
        yield Case(label + origin, rdtype, rcode, secure)


SECURE = ("sub.good.com.", "cohosted.hashed.org.", "glueless.org.", "costly.org.", *(f"{a}.com." for a in ALGORITHMS))
INSECURE = ("plain.org.", "island.com.", "signed.net.", "open.deep.good.com.", "bare.hashed.org.", "unknown.com.")

CASES = [
    *_content_cases("good.com.", signed=True, proofs=True),
    *_content_cases("hashed.org.", signed=True, proofs=True),
    *_content_cases("optout.org.", signed=True, proofs=False),
    *_content_cases("plain.com.", signed=False, proofs=False),
    *(Case(f"www.{origin}", "A", "NOERROR", origin in SECURE) for origin in SECURE + INSECURE),
    *(Case(f"no.{o}", "A", "NXDOMAIN", o in SECURE and o != "costly.org.") for o in SECURE + INSECURE),
    *(Case(origin, "DS", "NOERROR", origin not in ("plain.org.", "signed.net.")) for origin in SECURE + INSECURE),
    *(Case(f"www.{origin}", "A", "SERVFAIL", False) for origin in BROKEN),
    *(Case(".", rdtype, "NOERROR", True) for rdtype in ("SOA", "NS", "DNSKEY", "TXT")),
    Case("www.example.nosuchtld.", "A", "NXDOMAIN", True),
    Case("www.absent.com.", "A", "NXDOMAIN", True),
    Case("www.absent.org.", "A", "NXDOMAIN", False),
    Case("www.absent.net.", "A", "NXDOMAIN", False),
]
