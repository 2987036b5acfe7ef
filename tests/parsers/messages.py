"""Strategies for well-formed queries and results, as dnspython's objects."""

import dns.edns
import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rrset
from dns.edns import EDECode, OptionType
from hypothesis import strategies as st

from resolver.wire.records import ExtendedError
from tests.support.objects import Result

SIGNATURE = "13 2 300 20300101000000 20200101000000 1 {} AAAA"
DATA = {
    "A": ("192.0.2.1", "192.0.2.2"),
    "AAAA": ("2001:db8::1",),
    "CNAME": ("{}",),
    "DNAME": ("{}",),
    "NS": ("{}", "ns.other."),
    "MX": ("10 {}", "20 ."),
    "SRV": ("1 2 53 {}",),
    "HTTPS": ("1 {} alpn=h2",),
    "TXT": ("short", "x" * 200, " ".join(["y" * 255] * 5), " ".join(["z" * 255] * 65)),
    "NSEC": ("{} A RRSIG",),
    "RRSIG": (f"A {SIGNATURE}",),
    "TYPE65280": ("\\# 2 c00c",),
}
"""The longest text puts the names after it beyond the reach of a compression pointer."""

# Few labels, so that names share suffixes and get compressed. Some hold bytes that look like letters or pointers.
_LABELS = st.sampled_from([b"a", b"example", b"Www", b"\xc0\x0c", b"A.\0", b"\xc4", b"x" * 63])
NAMES = st.lists(_LABELS, max_size=3).map(lambda labels: dns.name.Name([*labels, b""]))
TYPES = st.sampled_from([*DATA, "ANY"])
TTLS = st.sampled_from([300, 0, 1, 5, 60, 86400, 2**31 - 1])
_OPTIONS = st.lists(st.sampled_from([OptionType.PADDING, OptionType.KEEPALIVE, OptionType.NSID, 65001]), unique=True)
_ERRORS = st.builds(ExtendedError, st.sampled_from(EDECode), st.text(st.characters(min_codepoint=32, codec="utf-8")))


@st.composite
def queries(draw, name, rdtype):
    spelt = dns.name.Name(map(draw(st.sampled_from([bytes, bytes.upper, bytes.swapcase])), name.labels))
    flags = sum(draw(st.sets(st.sampled_from([dns.flags.RD, dns.flags.AD, dns.flags.CD, dns.flags.AA, dns.flags.TC]))))
    query = dns.message.make_query(spelt, rdtype, flags=flags, id=draw(st.integers(0, 65535)))
    if draw(st.sampled_from([True, True, False])):
        query.use_edns(
            ednsflags=dns.flags.DO * draw(st.booleans()),
            payload=draw(st.sampled_from([1232, 0, 512, 600, 4096, 65535])),
            options=[dns.edns.GenericOption(code, b"") for code in draw(_OPTIONS)],
        )
    return query


@st.composite
def _rrsets(draw, owners, types):
    rdtype, target = draw(types), draw(NAMES)
    texts = [text.format(target) for text in draw(st.lists(st.sampled_from(DATA[rdtype]), min_size=1, max_size=2))]
    rrset = dns.rrset.from_text_list(draw(owners), 0, "IN", rdtype, texts)
    rrset.ttl = draw(TTLS)
    return rrset


@st.composite
def results(draw, name, rdtype):
    types = st.sampled_from([rdtype] * 6 * (rdtype in DATA) + list(DATA))
    rrsets = _rrsets(st.just(name) | NAMES, types)
    answer, authority, additional = (
        draw(st.lists(rrsets, max_size=most, unique_by=lambda each: (each.name, each.rdtype))) for most in (3, 1, 1)
    )
    if draw(st.booleans()):
        minimum = draw(st.sampled_from([60, 0, 3600]))
        authority.append(dns.rrset.from_text(draw(NAMES), 300, "IN", "SOA", f"ns.example. {name} 1 2 3 4 {minimum}"))
    rcode = draw(st.sampled_from([dns.rcode.NOERROR, dns.rcode.NXDOMAIN]))
    error = draw(st.none() | _ERRORS)
    return Result(rcode, answer, authority, additional, draw(st.booleans()), draw(st.booleans()), error)
