"""From dnspython's records to a cache entry, and back."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress

import dns.exception
import dns.flags
import dns.name
import dns.rcode
import dns.rrset
import dns.wire
from dns.edns import EDECode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, Records
from resolver.cache.rdata import COMPRESSIBLE, read_rdata
from resolver.result import Addresses, Question, ResolutionError, Result

HEADER = struct.Struct("!6H")
_OWN_RECORD = struct.Struct("!HHHIH")
"""A pointer to the question's name, then type, class, TTL and length."""
LARGEST_TTL = 2**31 - 1
LARGEST_MESSAGE = 65535 - 300
"""Leaves room for the client's OPT record."""

DNSSEC_TYPES = (RdataType.RRSIG, RdataType.NSEC, RdataType.NSEC3)

Section = list[tuple[dns.rrset.RRset, int]]
"""RRsets, each with the TTL to write."""


def pack(question: Question, result: Result, now: int = 0, min_ttl: int = 0, max_ttl: int = LARGEST_TTL) -> Entry:
    """Without `now` the entry does not age, which suits local data. Raises ResolutionError if it is too large."""
    if now and result.expires is not None:
        max_ttl = min(max_ttl, max(0, int(result.expires) - now))

    def timed(rrsets: list[dns.rrset.RRset], ceiling: int = LARGEST_TTL) -> Section:
        return [(rrset, clamp(min(received_ttl(rrset.ttl), ceiling), min_ttl, max_ttl)) for rrset in rrsets]

    # RFC 2308 §5: a denial lives as long as its SOA allows, and without one it is not kept at all.
    soa = next((rrset for rrset in result.authority if rrset.rdtype == RdataType.SOA), None)
    denial_ttl = min(soa.ttl, soa[0].minimum) if soa else LARGEST_TTL
    signed = [timed(result.answer), timed(result.authority, denial_ttl), timed(result.additional)]
    rdtype = question.rdtype
    answered = any(rdtype in (rrset.rdtype, RdataType.ANY) for rrset in result.answer)
    lifetime = min(ttl for section in signed for _, ttl in section) if answered or soa else 0

    # RFC 4035 §3.2.1: without DO, DNSSEC records go only to a client that asks for their very type.
    plain = [
        [item for item in section if item[0].rdtype not in DNSSEC_TYPES or (not at and item[0].rdtype == rdtype)]
        for at, section in enumerate(signed)
    ]
    same = sum(map(len, plain)) == sum(map(len, signed))
    return Entry(
        result.rcode,
        _render(question, plain),
        None if same else _render(question, signed),
        flags=(dns.flags.AD.value if result.secure else 0) | (dns.flags.AA.value if result.authoritative else 0),
        error=result.error,
        stored=now,
        ttl=lifetime,
    )


def pack_addresses(addresses: Addresses, now: int, min_ttl: int, max_ttl: int) -> Entry:
    """Gives what `pack` gives for the same records."""
    ttl = clamp(addresses.ttl, min_ttl, max_ttl)
    size = len(addresses.packed[0])
    head = _OWN_RECORD.pack(0xC000 | HEADER.size, RdataType.A if size == 4 else RdataType.AAAA, 1, ttl, size)
    wire = head + head.join(addresses.packed)
    offsets = tuple(range(6, len(wire), len(head) + size))
    return Entry(dns.rcode.NOERROR, Records.of((len(offsets), 0, 0), wire, offsets), stored=now, ttl=ttl)


def unpack(key: bytes, entry: Entry, now: int) -> Result:
    """The records of the entry for the question `key`, with the TTLs that they have at `now`."""
    parser = dns.wire.Parser(bytes(HEADER.size) + key + entry.signed.aged(entry.age(now)), HEADER.size + len(key))
    answer, authority, additional = (_read_section(parser, count) for count in entry.signed.counts)
    return Result(
        dns.rcode.Rcode.make(entry.rcode),
        answer,
        authority,
        additional,
        secure=bool(entry.flags & dns.flags.AD),
        authoritative=bool(entry.flags & dns.flags.AA),
        error=entry.error,
    )


def names_in(key: bytes, entry: Entry) -> Iterator[dns.name.Name]:
    """The question's name, and the target of each CNAME in the answer. Bytes after the key are ignored."""
    name, length = dns.name.from_wire(key, 0)
    yield name
    records = entry.plain
    start = HEADER.size + length + 4
    for offset in records.offsets[: records.counts[0]]:
        if int.from_bytes(records.wire[offset - 4 : offset - 2]) == RdataType.CNAME:
            with suppress(dns.exception.DNSException):  # an entry from the shared cache may be damaged
                yield dns.name.from_wire(bytes(HEADER.size) + key[: length + 4] + records.wire, start + offset + 6)[0]


def received_ttl(ttl: int) -> int:
    """RFC 2181 §8: a TTL with the top bit set means zero."""
    return ttl if ttl <= LARGEST_TTL else 0


def clamp(ttl: int, min_ttl: int, max_ttl: int) -> int:
    return min(max(ttl, min_ttl), max_ttl)


def _render(question: Question, sections: list[Section]) -> Records:
    out = io.BytesIO()
    out.write(bytes(HEADER.size))
    names: dict[dns.name.Name, int] = {}
    question.name.to_wire(out, names)
    start = out.tell() + out.write(bytes(4))
    offsets = []
    for section in sections:
        for rrset, ttl in section:
            for rdata in rrset:
                rrset.name.to_wire(out, names)
                fixed = out.tell()
                offsets.append(fixed + 4 - start)
                out.write(bytes(10))
                rdata.to_wire(out, names if rrset.rdtype in COMPRESSIBLE else None)
                if out.tell() > LARGEST_MESSAGE:
                    raise ResolutionError(EDECode.OTHER, "the answer is too large for a DNS message")
                length = out.tell() - fixed - 10
                struct.pack_into("!HHIH", out.getbuffer(), fixed, rrset.rdtype, rrset.rdclass, ttl, length)
    answer, authority, additional = (sum(len(rrset) for rrset, _ in section) for section in sections)
    return Records.of((answer, authority, additional), out.getvalue()[start:], tuple(offsets))


def _read_section(parser: dns.wire.Parser, count: int) -> list[dns.rrset.RRset]:
    """In an entry, the records of an RRset stand together."""
    section: list[dns.rrset.RRset] = []
    for _ in range(count):
        name = dns.name.from_wire_parser(parser)
        rdtype, rdclass, ttl, length = parser.get_struct("!HHIH")
        with parser.restrict_to(length):
            rdata = read_rdata(RdataClass.make(rdclass), RdataType.make(rdtype), parser)
        kind = name, rdata.rdclass, rdata.rdtype, rdata.covers()
        if not section or not section[-1].full_match(*kind):
            section.append(dns.rrset.RRset(*kind))
        section[-1].add(rdata, ttl)
    return section
