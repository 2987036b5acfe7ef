"""From a result's RRsets to a cache entry, and back."""

from collections.abc import Generator, Iterator
from contextlib import suppress

from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.result import UNBOUNDED, ResolutionError, Result, TtlBounds
from resolver.wire.names import Name, read
from resolver.wire.reader import MalformedError
from resolver.wire.records import AA, AD, LARGEST_TTL, Key, RRset, split_key
from resolver.wire.writer import LARGEST, Records, Writer

DNSSEC_TYPES = frozenset((RdataType.RRSIG, RdataType.NSEC, RdataType.NSEC3))

_SOA, _RRSIG, _ANY = RdataType.SOA.value, RdataType.RRSIG.value, RdataType.ANY.value

RECORDS_PER_TURN = 128

Sections = list[tuple[int, RRset]]
"""RRsets, each after the number of its section."""


def pack(key: Key, result: Result, now: int = 0, ttls: TtlBounds = UNBOUNDED) -> Entry:
    """Without `now` the entry does not age, which suits local data. Raises ResolutionError if it is too large."""
    return next(filter(None, pack_in_turns(key, result, now, ttls)))


def pack_in_turns(key: Key, result: Result, now: int, ttls: TtlBounds) -> Iterator[Entry | None]:
    """Gives None wherever a large answer should let other clients have their turn, and the entry at last."""
    _, rdtype, rdclass = split_key(key)
    min_ttl, min_negative_ttl, max_ttl = ttls
    if now and result.expires is not None:
        max_ttl = min(max_ttl, max(0, int(result.expires) - now))
    # RFC 2308 §5: a denial lives as long as its SOA allows, and without one it is not kept at all.
    keep, denial_ttl, floors = result.unfinished, LARGEST_TTL, [min_ttl] * 3
    for rrset in result.authority:
        if rrset.rdtype == _SOA and rrset.rdatas:
            keep, denial_ttl, floors[1] = True, min(denial_ttl, rrset.denial_ttl), min_negative_ttl
    signed: Sections = []
    lifetime, has_dnssec = LARGEST_TTL, False
    for at, section in enumerate((result.answer, result.authority, result.additional)):
        for rrset in section:
            ttl = min(max(min(rrset.ttl, denial_ttl if at == 1 else LARGEST_TTL), floors[at]), max_ttl)
            signed.append((at, rrset.lasting(ttl)))
            lifetime = min(lifetime, ttl)
            asked = rrset.signatures if rdtype == _RRSIG else rrset.rdtype == rdtype and rrset.rdatas
            keep = keep or (not at and (bool(asked) or rdtype == _ANY))
            has_dnssec = has_dnssec or bool(rrset.signatures) or rrset.rdtype in DNSSEC_TYPES
    entry = Entry(
        result.rcode,
        (yield from _write(key, rdclass, without_dnssec(signed, rdtype) if has_dnssec else signed)),
        (yield from _write(key, rdclass, signed)) if has_dnssec else None,
        flags=(AD if result.secure else 0) | (AA if result.authoritative else 0),
        error=result.error,
        stored=now,
        ttl=lifetime if keep else 0,
        upstream=result.upstream,
    )
    entry.unfinished = result.unfinished
    yield entry


def without_dnssec(sections: Sections, asked: int) -> Sections:
    """RFC 4035 §3.2.1: without DO, DNSSEC records go only to a client that asks for their very type."""
    return [
        (at, rrset if not at and asked == _RRSIG else RRset(*rrset[:4]))
        for at, rrset in sections
        if rrset.rdtype not in DNSSEC_TYPES or (not at and asked in (rrset.rdtype, _RRSIG))
    ]


def unpack(key: Key, entry: Entry, now: int, signed: bool = True) -> Result:
    """The records of the entry for the question `key`, with the TTLs that they have at `now`."""
    message, age = (entry.signed if signed else entry.plain).read(key), entry.age(now)
    answer, authority, additional = (
        [rrset.lasting(rrset.ttl - age) for rrset in section.values()]
        for section in (message.answer, message.authority, message.additional)
    )
    return Result(
        entry.rcode, answer, authority, additional, bool(entry.flags & AD), bool(entry.flags & AA), entry.error
    )


def names_in(slot: bytes, entry: Entry) -> list[Name]:
    """The question's name, and the target of each CNAME in the answer."""
    name = read(slot)
    with suppress(MalformedError, IndexError):  # an entry from the shared cache may be damaged
        key = slot[: len(name) + 4]
        return [name, *entry.plain.aliases(key), *(entry.head.plain.aliases(key) if entry.head else ())]
    return [name]


def _write(key: Key, rdclass: int, sections: Sections) -> Generator[None, None, Records]:
    writer, count = Writer(key, rdclass), 0
    for at, (name, rdtype, ttl, rdatas, signatures) in sections:
        for index, rdata in enumerate(rdatas + signatures):
            writer.add(at, name, rdtype if index < len(rdatas) else _RRSIG, ttl, rdata)
            if writer.size > LARGEST:
                raise ResolutionError(EDECode.OTHER, "the answer is too large for a DNS message")
            if not (count := count + 1) % RECORDS_PER_TURN:
                yield
    return writer.records()
