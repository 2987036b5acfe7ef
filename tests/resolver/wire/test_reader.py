from contextlib import suppress

import dns.message
import dns.name
import pytest
from hypothesis import given
from hypothesis import strategies as st

from resolver.wire import names
from resolver.wire.reader import MalformedError, parse

REPLY = dns.message.from_text("""id 1
flags QR AA
edns 0
;QUESTION
www.Example.com. IN A
;ANSWER
WWW.example.com. 60 IN CNAME Host.example.com.
host.example.com. 60 IN A 192.0.2.1
host.example.com. 60 IN RRSIG A 13 3 60 20300101000000 20200101000000 1 example.com. AAAA
host.example.com. 60 IN MX 10 mail.example.com.
host.example.com. 60 IN NAPTR 1 2 "S" "SIP" "" _sip.example.com.
host.example.com. 60 IN SRV 1 2 3 host.example.com.
;AUTHORITY
example.com. 60 IN SOA ns.example.com. admin.example.com. 1 2 3 4 5
example.com. 60 IN NSEC host.example.com. A SOA
""")
WIRE = REPLY.to_wire()


def answer(*records):
    return bytes.fromhex(f"0000 8000 0000 {len(records):04x} 0000 0000" + "".join(records))


def test_it_reads_what_dnspython_wrote():
    message = parse(WIRE)
    for ours, theirs in ((message.answer, REPLY.answer), (message.authority, REPLY.authority)):
        expected = [(rrset.name.to_digestable(), rrset[0].to_wire().lower()) for rrset in theirs]
        assert [(r.name, rdata.lower()) for r in ours.values() for rdata in r.rdatas + r.signatures] == expected


def test_duplicates_merge_and_the_lowest_ttl_holds():
    records = (f"00 0001 0001 {ttl:08x} 0004 c0000201" for ttl in (60, 30))
    (rrset,) = parse(answer(*records)).answer.values()
    assert (rrset.ttl, len(rrset.rdatas)) == (30, 1)


def test_a_ttl_with_the_top_bit_is_zero_and_other_classes_are_dropped():
    message = parse(answer("00 0001 0001 80000001 0004 c0000201", "00 0010 0003 00000001 0001 00"))
    assert [(rrset.rdtype, rrset.ttl) for rrset in message.answer.values()] == [(1, 0)]


@pytest.mark.parametrize(
    "record",
    [
        "c00c 0001 0001 00000001 0004 c0000201",
        "0161 c00c 0001 0001 00000001 0004 c0000201",
        "4000 0001 0001 00000001 0004 c0000201",
        "0161" * 128 + "00 0001 0001 00000001 0004 c0000201",
        "00 0001 0001 00000001 0003 c00002",
        "00 0005 0001 00000001 0001 0161 00",
        "00 0010 0001 00000001 0009 00",
        "00 002e 0001 00000001 0002 0001",
    ],
)
def test_a_malformed_record_is_refused(record):
    with pytest.raises(MalformedError):
        parse(answer(record))


@given(st.dictionaries(st.integers(0, len(WIRE) - 1), st.integers(0, 255), max_size=4), st.integers(0, len(WIRE)))
def test_damage_gives_a_refusal_or_proper_names(changes, length):
    damaged = bytes(changes.get(at, byte) for at, byte in enumerate(WIRE))
    for wire in (damaged, damaged[:length]):
        with suppress(MalformedError):
            assert all(names.to_dnspython(name).is_absolute() for name, _ in parse(wire).answer)


@given(st.lists(st.lists(st.binary(min_size=1, max_size=3), max_size=3), min_size=2, max_size=2))
def test_names_compare_as_dnspython_compares_them(labels):
    one, other = (dns.name.Name([*each, b""]) for each in labels)
    ours = one.to_digestable(), names.read(other.to_wire())
    assert (names.labels(ours[0]) < names.labels(ours[1]), names.within(*ours)) == (
        one < other,
        one.is_subdomain(other),
    )
