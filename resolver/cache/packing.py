"""From a result's RRsets to a cache entry, and back."""

from contextlib import suppress

from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.result import UNBOUNDED, ResolutionError, Result, TtlBounds
from resolver.wire.names import Name, read
from resolver.wire.reader import MalformedError
from resolver.wire.records import AA, AD, LARGEST_TTL, Key, RRset, split_key
from resolver.wire.writer import LARGEST, Writer

DNSSEC_TYPES = frozenset(RdataType[name].value for name in ("RRSIG", "NSEC", "NSEC3"))

_SOA, _RRSIG, _ANY = RdataType.SOA.value, RdataType.RRSIG.value, RdataType.ANY.value

RECORDS_PER_TURN = 128


def pack(key: Key, result: Result, now: int = 0, ttls: TtlBounds = UNBOUNDED) -> Entry:
    """Without `now` the entry does not age, which suits local data. Raises ResolutionError if it is too large."""
    packer = Packer(key, result, now, ttls)
    while (entry := packer.take_turn()) is None:
        pass
    return entry


class Packer:
    """Writes a result into a cache entry. A large one takes several turns, so that other clients get theirs."""

    def __init__(self, key: Key, result: Result, now: int, ttls: TtlBounds) -> None:
        self._result, self._now = result, now
        _, self._asked, rdclass = split_key(key)
        self._rrsets: list[RRset] = []
        self._sections: list[int] = []
        """The number of each RRset's section."""
        self._next_rrset = self._next_record = 0
        self._lifetime, self._is_kept, self._has_dnssec = LARGEST_TTL, result.unfinished, False
        self._bound_ttls(result, ttls)
        self._plain = Writer(key, rdclass)
        self._signed = Writer(key, rdclass) if self._has_dnssec else None

    def take_turn(self) -> Entry | None:
        """Writes some records, and returns the entry once all are written. Raises ResolutionError."""
        for _ in range(RECORDS_PER_TURN):
            if self._next_rrset == len(self._rrsets):
                return self._entry()
            rrset, at = self._rrsets[self._next_rrset], self._next_record
            self._next_record += 1
            if at < len(rrset.rdatas):
                self._write(rrset, rrset.rdtype, rrset.rdatas[at])
            elif at < len(rrset.rdatas) + len(rrset.signatures):
                self._write(rrset, _RRSIG, rrset.signatures[at - len(rrset.rdatas)])
            else:
                self._next_rrset, self._next_record = self._next_rrset + 1, 0
        return None

    def _bound_ttls(self, result: Result, ttls: TtlBounds) -> None:
        """RFC 2308 §5: a denial lives as long as its SOA allows, and without one it is not kept at all."""
        least, least_for_denial, most = ttls[:]
        if self._now and result.expires is not None:
            most = min(most, max(0, int(result.expires) - self._now))
        denial_ttl, floor = LARGEST_TTL, least
        for rrset in result.authority:
            if rrset.rdtype == _SOA and rrset.rdatas:
                self._is_kept, denial_ttl, floor = True, min(denial_ttl, rrset.denial_ttl), least_for_denial
        for rrset in result.answer:
            self._include(0, rrset, min(max(rrset.ttl, least), most))
            asked = rrset.signatures if self._asked == _RRSIG else rrset.rdatas if rrset.rdtype == self._asked else ()
            self._is_kept = self._is_kept or bool(asked) or self._asked == _ANY
        for rrset in result.authority:
            self._include(1, rrset, min(max(min(rrset.ttl, denial_ttl), floor), most))
        for rrset in result.additional:
            self._include(2, rrset, min(max(rrset.ttl, least), most))

    def _include(self, section: int, rrset: RRset, ttl: int) -> None:
        self._rrsets.append(rrset.lasting(ttl))
        self._sections.append(section)
        self._lifetime = min(self._lifetime, ttl)
        self._has_dnssec = self._has_dnssec or bool(rrset.signatures) or rrset.rdtype in DNSSEC_TYPES

    def _write(self, rrset: RRset, rdtype: int, rdata: bytes) -> None:
        """RFC 4035 §3.2.1: without DO, DNSSEC records go only to a client that asks for their very type."""
        section = self._sections[self._next_rrset]
        if rdtype not in DNSSEC_TYPES or (not section and self._asked in (rdtype, _RRSIG)):
            self._plain.add(section, rrset.name, rdtype, rrset.ttl, rdata)
        if self._signed is not None:
            self._signed.add(section, rrset.name, rdtype, rrset.ttl, rdata)
        if self._plain.size > LARGEST or (self._signed is not None and self._signed.size > LARGEST):
            raise ResolutionError(EDECode.OTHER, "the answer is too large for a DNS message")

    def _entry(self) -> Entry:
        result = self._result
        entry = Entry(result.rcode, self._plain.records(), None if self._signed is None else self._signed.records())
        entry.flags = (AD if result.secure else 0) | (AA if result.authoritative else 0)
        entry.stored, entry.ttl = self._now, self._lifetime if self._is_kept else 0
        entry.error, entry.upstream, entry.unfinished = result.error, result.upstream, result.unfinished
        return entry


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
