"""Packs RRsets into the sections of an answer, and notes where the TTLs are so that a cache hit can patch them."""

import struct
from collections.abc import Iterable, Iterator, Sequence

import cython
from dns.rdatatype import RdataType

from resolver.wire.names import ROOT, Name, end_of, lineage
from resolver.wire.reader import Message, Reader, parse
from resolver.wire.records import FIXED, HEADER, IN, LAYOUTS, Key, split_key

ASKED = b"\xc0\x0c"
"""A pointer to the question's name. Records whose owner this is fit every question."""

LARGEST = 65535 - 300
"""Of a message. It leaves room for the client's OPT record."""

# RFC 3597 §4: only the types of RFC 1035 may have compressed names in their data.
_COMPRESSIBLE = frozenset(RdataType[name].value for name in ("NS", "CNAME", "SOA", "PTR", "MX"))
_HEADER_SIZE = HEADER.size
_CNAME = RdataType.CNAME.to_bytes(2)
_ADDRESS_TYPES = RdataType.A.to_bytes(2), RdataType.AAAA.to_bytes(2)
_TTL = struct.Struct("!I")
_PACK_FIXED, _POINTER = FIXED.pack, struct.Struct("!H").pack


@cython.no_gc
@cython.cclass
class Records:
    """The three sections after the question. Names in them may point into the question, whatever its letter case."""

    __slots__ = ("_addresses", "additionals", "answers", "authorities", "offsets", "wire")

    def __init__(self, counts: Sequence[int], wire: bytes, offsets: tuple[int, ...]) -> None:
        self.answers, self.authorities, self.additionals = counts
        self.wire = wire
        self.offsets = offsets
        """Of each record's TTL."""
        self._addresses = self._find_addresses() if self.answers > 1 else None

    def rotate(self) -> None:
        """Moves the first of several addresses behind the others, so that clients spread over them."""
        if self._addresses is not None:
            wire, (first, second, end) = self.wire, self._addresses
            self.wire = b"".join((wire[:first], wire[second:end], wire[first:second], wire[end:]))

    def _find_addresses(self) -> tuple[int, int, int] | None:
        """Where the first and the second begin, and the last ends. They differ in nothing but their data."""
        wire, first = self.wire, 0
        for at in self.offsets[: self.answers]:
            end = second = at + 6 + (wire[at + 4] << 8 | wire[at + 5])
            if first < at and wire.startswith(_ADDRESS_TYPES, at - 4):
                while wire.startswith(wire[first : at + 6], end):
                    end += second - first
                return (first, second, end) if second < end <= len(wire) else None
            first = end
        return None

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.answers, self.authorities, self.additionals

    def ttls(self) -> list[int]:
        return [_TTL.unpack_from(self.wire, offset)[0] for offset in self.offsets]

    def with_ttls(self, ttls: Iterable[int]) -> "Records":
        wire = bytearray(self.wire)
        for offset, ttl in zip(self.offsets, ttls, strict=False):
            _TTL.pack_into(wire, offset, ttl)
        return Records(self.counts, bytes(wire), self.offsets)

    def data(self, all_sections: bool = False) -> Iterator[tuple[int, bytes]]:
        """The type and data of each record in the answer section. Names in the data may be compressed."""
        for at in self.offsets if all_sections else self.offsets[: self.answers]:
            rdtype, _, _, length = FIXED.unpack_from(self.wire, at - 4)
            yield rdtype, self.wire[at + 6 : at + 6 + length]

    def aliases(self, key: Key) -> list[Name]:
        """The target of each CNAME in the answer section, in order."""
        targets = []
        for at in self.offsets[: self.answers]:
            if self.wire.startswith(_CNAME, at - 4):
                head = bytes(_HEADER_SIZE) + key
                targets.append(Reader(head + self.wire, len(head) + at + 6).name().lower())
        return targets

    def read(self, key: Key) -> Message:
        """The RRsets again, as the answer to that question."""
        return parse(HEADER.pack(0, 0, 1, *self.counts) + key + self.wire, split_key(key)[2])


NO_RECORDS = Records((0, 0, 0), b"", ())


class Writer:
    """Writes the records of one answer. Without the question's `key` they fit any question, and are not compressed."""

    def __init__(self, key: Key = b"", rdclass: int = IN) -> None:
        self.size = self._start = _HEADER_SIZE + len(key)
        """Of the message so far."""
        self._asked = key[:-4]
        self._rdclass = rdclass
        self._counts = [0, 0, 0]
        self._parts: list[bytes] = []
        self._offsets: list[int] = []
        self._places: dict[Name, int] = {}

    def records(self) -> Records:
        return Records(self._counts, b"".join(self._parts), tuple(self._offsets))

    def add(self, section: int, name: Name, rdtype: int, ttl: int, rdata: bytes) -> None:
        """Writes one record. Sections come in their order, numbered from zero."""
        self._counts[section] += 1
        owner = ASKED if name == self._asked != ROOT else self._compress(name, self.size)
        fixed_at = self.size + len(owner)
        if rdtype in _COMPRESSIBLE:
            at, count, _ = LAYOUTS[rdtype][:]
            packed = rdata[:at]
            for _ in range(count):
                start, at = at, end_of(rdata, at)
                packed += self._compress(rdata[start:at], fixed_at + 10 + len(packed))
            rdata = packed + rdata[at:]
        self._parts.append(owner + _PACK_FIXED(rdtype, self._rdclass, ttl, len(rdata)) + rdata)
        self._offsets.append(fixed_at + 4 - self._start)
        self.size = fixed_at + 10 + len(rdata)

    def _compress(self, name: bytes, place: int) -> bytes:
        """RFC 1035 §4.1.4. `place` is where the name will stand in the message."""
        if not self._asked or name == ASKED:
            return name
        if not self._places:
            for suffix in lineage(self._asked):
                self._places[suffix] = _HEADER_SIZE + len(self._asked) - len(suffix)
        lower, at = name.lower(), 0
        while name[at]:
            if earlier := self._places.get(lower[at:]):
                return name[:at] + _POINTER(0xC000 | earlier)
            if place + at < 0x4000:
                self._places[lower[at:]] = place + at
            at += name[at] + 1
        return name
