"""Splits an upstream's reply into RRsets.

Most of what a lookup receives is referrals, keys and proofs that no client sees. Building dnspython's objects for
them would cost more than all the rest of the lookup, so this reads only the framing and the names.
"""

import struct
from typing import NamedTuple

from dns.rdataclass import IN
from dns.rdatatype import RdataType

from resolver.cache.packing import HEADER, received_ttl
from resolver.lookup import names
from resolver.lookup.names import Name
from resolver.lookup.records import RRset

FIXED = struct.Struct("!HHIH")
"""A record's type, class, TTL and length."""

MOST_LABELS = 32_768
"""In all the names of a reply. Compression lets 64 KB hold a million, and each costs time. Honest ones stay below."""
RRSETS_KEPT = 128
"""Of each section. The longest chain with its proofs has about 50."""

Section = dict[tuple[Name, int], RRset]


class Layout(NamedTuple):
    """Where the names are in a type's data."""

    before: int
    names: int
    after: int | None = 0
    """None for any length."""


LAYOUTS: dict[int, Layout] = {
    **dict.fromkeys((RdataType.NS, RdataType.CNAME, RdataType.DNAME, RdataType.PTR), Layout(0, 1)),
    **dict.fromkeys((RdataType.MD, RdataType.MF, RdataType.MB, RdataType.MG, RdataType.MR), Layout(0, 1)),
    **dict.fromkeys((RdataType.MX, RdataType.AFSDB, RdataType.RT, RdataType.KX), Layout(2, 1)),
    **dict.fromkeys((RdataType.MINFO, RdataType.RP), Layout(0, 2)),
    **dict.fromkeys((RdataType.RRSIG, RdataType.SIG), Layout(18, 1, None)),
    **dict.fromkeys((RdataType.NSEC, RdataType.NXT), Layout(0, 1, None)),
    RdataType.SOA: Layout(0, 2, 20),
    RdataType.PX: Layout(2, 2),
    RdataType.SRV: Layout(6, 1),
    RdataType.NAPTR: Layout(4, 1),
    RdataType.A: Layout(4, 0),
    RdataType.AAAA: Layout(16, 0),
}
"""The types whose names may come compressed (RFC 3597 §4) or are signed in lower case, and the two of fixed size."""


class MalformedError(Exception):
    pass


class Message(NamedTuple):
    flags: int
    rcode: int
    answer: Section
    authority: Section
    additional: Section


def parse(wire: bytes) -> Message:
    """Raises MalformedError. Records of other classes than IN are left out."""
    try:
        return _Reader(wire).message()
    except (IndexError, struct.error):
        raise MalformedError("it ends too soon") from None


def first_name_at(rdtype: int, data: bytes, start: int) -> int:
    """Where the names begin in data of one of the LAYOUTS."""
    at = start + LAYOUTS[rdtype].before
    if rdtype == RdataType.NAPTR:
        for _ in ("flags", "services", "regexp"):
            at += 1 + data[at]
    return at


class _Reader:
    def __init__(self, wire: bytes) -> None:
        self._wire = wire
        self._at = HEADER.size
        self._extended_rcode = 0
        # Each place is read once, however many pointers lead there.
        self._suffixes: dict[int, tuple[bytes, int]] = {}
        self._labels = 0
        self._owners: dict[bytes, Name] = {}

    def message(self) -> Message:
        _, flags, questions, *counts = HEADER.unpack_from(self._wire)
        for _ in range(questions):
            self._name()
            self._at += 4
        answer, authority, additional = map(self._section, counts)
        return Message(flags, self._extended_rcode << 4 | flags & 0xF, answer, authority, additional)

    def _section(self, count: int) -> Section:
        found: dict[tuple[Name, int], tuple[list[int], list[bytes], list[bytes]]] = {}
        for _ in range(count):
            spelt = self._name()
            rdtype, rdclass, ttl, length = FIXED.unpack_from(self._wire, self._at)
            self._at += FIXED.size
            rdata = self._rdata(rdtype if rdclass == IN else 0, self._at + length)
            if rdtype == RdataType.OPT:
                self._extended_rcode = ttl >> 24
            elif rdclass == IN:
                if (owner := self._owners.get(spelt)) is None:
                    owner = self._owners[spelt] = names.from_wire(spelt)
                signature = rdtype == RdataType.RRSIG
                covered = int.from_bytes(rdata[:2]) if signature else rdtype
                if len(found) >= RRSETS_KEPT and (owner, covered) not in found:
                    continue
                ttls, rdatas, signatures = found.setdefault((owner, covered), ([], [], []))
                ttls.append(received_ttl(ttl))
                (signatures if signature else rdatas).append(rdata)
        # RFC 2181 §5: duplicates count once, and the lowest TTL holds for all.
        return {
            key: RRset(*key, min(ttls), tuple(dict.fromkeys(rdatas)), tuple(dict.fromkeys(signatures)))
            for key, (ttls, rdatas, signatures) in found.items()
        }

    def _rdata(self, rdtype: int, end: int) -> bytes:
        if end > len(self._wire):
            raise MalformedError("it ends too soon")
        head = b""
        if layout := LAYOUTS.get(rdtype):
            start, self._at = self._at, first_name_at(rdtype, self._wire, self._at)
            head = self._wire[start : self._at]
            for _ in range(layout.names):
                head += self._name()
            if self._at > end or layout.after not in (None, end - self._at):
                raise MalformedError("a record has the wrong length")
        start, self._at = self._at, end
        return head + self._wire[start:end]

    def _name(self) -> bytes:
        """The next name, without compression."""
        wire, start = self._wire, self._at
        at = self._labels_end(start)
        if not wire[at]:
            self._at = at + 1
            name = wire[start : at + 1]
        else:
            self._at = at + 2
            name = wire[start:at] + self._suffix(at, start, names.LONGEST // 2)
        if len(name) > names.LONGEST:
            raise MalformedError("a name is too long")
        if self._labels > MOST_LABELS:
            raise MalformedError(f"its names have more than {MOST_LABELS} labels")
        return name

    def _suffix(self, pointer: int, before: int, hops: int) -> bytes:
        wire = self._wire
        start = (wire[pointer] & 0x3F) << 8 | wire[pointer + 1]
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
