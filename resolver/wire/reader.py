"""Splits a message into RRsets. It reads only the framing and the names, so odd record data passes through."""

from dataclasses import dataclass

from dns.rdatatype import RdataType

from resolver.wire.names import LONGEST, Name
from resolver.wire.records import HEADER, IN, LARGEST_TTL, LAYOUTS, RRset, first_name_at

MOST_LABELS = 32_768
"""In all the names of a reply. Compression lets 64 KB hold a million, and each costs time. Honest ones stay below."""
RRSETS_KEPT = 128
"""Of each section. The longest chain with its proofs has about 50."""

_OPT, _RRSIG = RdataType.OPT.value, RdataType.RRSIG.value

Section = dict[tuple[Name, int], RRset]


class MalformedError(Exception):
    pass


class _WrongLengthError(MalformedError):
    """One record's data does not fit its type. The records after it can still be read."""


@dataclass
class Message:
    flags: int
    rcode: int
    answer: Section
    authority: Section
    additional: Section
    options: bytes | None
    """The data of the OPT record, if there is one."""


def parse(wire: bytes, rdclass: int = IN) -> Message:
    """Raises MalformedError. Records of other classes are left out."""
    try:
        return Reader(bytes(wire), HEADER.size, rdclass).message()  # compiled, it takes no subclass
    except IndexError:
        raise MalformedError("it ends too soon") from None


class Reader:
    """A place in one message. Reading past its end raises IndexError."""

    def __init__(self, wire: bytes, at: int, rdclass: int = IN) -> None:
        self._rdclass = rdclass
        self._wire = wire
        self._at = at
        self.extended_rcode = 0
        self.options: bytes | None = None
        # Each place is read once, however many pointers lead there.
        self._suffixes: dict[int, tuple[bytes, int]] = {}
        self._labels = self._asked = 0

    def message(self) -> Message:
        flags = self._short(2)
        for _ in range(self._short(4)):
            self.name()
            self._asked = self._short(self._at)
            self._at += 4
        answer = self._section(self._short(6), True, False)
        authority = self._section(self._short(8), not answer, False)
        additional = self._section(self._short(10), False, True)
        return Message(flags, self.extended_rcode << 4 | flags & 0xF, answer, authority, additional, self.options)

    def record(self) -> bytes:
        """The next record's data. Its other fields are left in `owner`, `rdtype`, `rdclass` and `ttl`."""
        self.owner, at = self.name().lower(), self._at
        self.rdtype, self.rdclass = self._short(at), self._short(at + 2)
        self.ttl = self._short(at + 4) * 0x10000 + self._short(at + 6)
        self._at = at + 10
        rdata = self._rdata(self.rdtype if self.rdclass == IN else 0, at + 10 + self._short(at + 8))
        if self.rdtype == _OPT:
            self.extended_rcode, self.options = self.ttl >> 24, rdata
        elif self.ttl > LARGEST_TTL:
            self.ttl = 0  # RFC 2181 §8
        return rdata

    def name(self) -> bytes:
        """The next name, without compression and in its own letter case."""
        wire, start = self._wire, self._at
        at = self._labels_end(start)
        if not wire[at]:
            self._at = at + 1
            name = wire[start : at + 1]
        else:
            self._at = at + 2
            name = wire[start:at] + self._suffix(at, start, LONGEST // 2)
        if len(name) > LONGEST:
            raise MalformedError("a name is too long")
        if self._labels > MOST_LABELS:
            raise MalformedError(f"its names have more than {MOST_LABELS} labels")
        return name

    def _section(self, count: int, is_needed: bool, last: bool) -> Section:
        """A record of the wrong length is left out. If the section `is_needed`, its name must have a sound one of its
        type or of the question's, or a damaged answer would pass for a denial.

        Some servers and routers count an OPT record that they leave out, so the `last` section may be one short.
        """
        section: Section = {}
        damaged: list[tuple[Name, int]] = []
        further: dict[tuple[Name, int], list[RRset]] = {}
        for at in range(count):
            if last and at == count - 1 and self._at == len(self._wire):
                break
            try:
                rdata = self.record()
            except _WrongLengthError:
                damaged.append((self.owner, self.rdtype))
                continue
            if self.rdclass != self._rdclass or self.rdtype == _OPT:
                continue
            if self.rdtype == _RRSIG:
                record = RRset(self.owner, int.from_bytes(rdata[:2]), self.ttl, (), (rdata,))
            else:
                record = RRset(self.owner, self.rdtype, self.ttl, (rdata,), ())
            if (key := (record.name, record.rdtype)) in section:
                further.setdefault(key, []).append(record)
            elif len(section) < RRSETS_KEPT:
                section[key] = record
        for key, records in further.items():
            section[key] = _joined(section[key], records)
        for owner, rdtype in damaged if is_needed else ():
            if not ((sound := section.get((owner, rdtype)) or section.get((owner, self._asked))) and sound.rdatas):
                raise MalformedError("a record has the wrong length")
        return section

    def _rdata(self, rdtype: int, end: int) -> bytes:
        if end > len(self._wire):
            raise MalformedError("it ends too soon")
        start, head = self._at, b""
        if layout := LAYOUTS.get(rdtype):
            before, count, after = layout[:]  # compiled, only a plain tuple unpacks quickly
            if count and start == end:
                raise _WrongLengthError("a record is empty")
            self._at = first_name_at(rdtype, self._wire, start) if count else start + before
            head = self._wire[start : self._at]
            for _ in range(count):
                head += self.name()
            start = self._at
            if start > end or (after is not None and after != end - start):
                self._at = end
                raise _WrongLengthError("a record has the wrong length")
        self._at = end
        return head + self._wire[start:end]

    def _suffix(self, pointer: int, before: int, hops: int) -> bytes:
        wire = self._wire
        start = self._short(pointer) & 0x3FFF
        if wire[pointer] < 0xC0 or start >= before or not hops:
            raise MalformedError("a name has a bad label or pointer")
        if known := self._suffixes.get(start):
            self._labels += known[1]
            return known[0]
        counted = self._labels
        at = self._labels_end(start)
        suffix = wire[start:at] + (self._suffix(at, start, hops - 1) if wire[at] else b"\0")
        self._suffixes[start] = suffix, self._labels - counted
        return suffix

    def _labels_end(self, at: int) -> int:
        wire = self._wire
        while 0 < (length := wire[at]) < 64:
            at += 1 + length
            self._labels += 1
        return at

    def _short(self, at: int) -> int:
        return self._wire[at] << 8 | self._wire[at + 1]


def _joined(first: RRset, others: list[RRset]) -> RRset:
    """Makes one RRset of its records. Duplicates count once, and the lowest TTL holds for all (RFC 2181 §5)."""
    ttl, rdatas, signatures = first.ttl, list(first.rdatas), list(first.signatures)
    for record in others:
        ttl = min(ttl, record.ttl)
        rdatas += record.rdatas
        signatures += record.signatures
    return RRset(first.name, first.rdtype, ttl, _distinct(rdatas), _distinct(signatures))


def _distinct(items: list[bytes]) -> tuple[bytes, ...]:
    return tuple(dict.fromkeys(items)) if len(items) > 1 else tuple(items)
