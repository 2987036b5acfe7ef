"""Questions and RRsets, with their data as on the wire: what signatures cover, and what is cheap to keep."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

import cython
import dns.exception
import dns.wire
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.wire import names
from resolver.wire.names import Name

HEADER = struct.Struct("!6H")
FIXED = struct.Struct("!HHIH")
"""A record's type, class, TTL and length."""

QR, OPCODE, AA, TC, RD, RA, AD, CD = 0x8000, 0x7800, 0x0400, 0x0200, 0x0100, 0x0080, 0x0020, 0x0010
DO = 0x8000
"""In the OPT record's TTL."""
IN = 1
EDNS_SIZE = 1232
LARGEST_TTL = 2**31 - 1
LONGEST_DENIAL = 3600
"""Seconds for which another server's denial is kept at most, so that a new name soon appears (RFC 2308 §5)."""
OBJECT_BYTES = 64
"""About what Python spends on one more small object and the pointer to it."""

_DS, _NAPTR = RdataType.DS.value, RdataType.NAPTR.value
_TYPE_AND_CLASS = struct.Struct("!HH").pack

Key = bytes
"""A question as on the wire, with its name in lower case. Caches and resolutions are keyed by it."""


def make_key(name: Name, rdtype: int, rdclass: int = IN) -> Key:
    return name + _TYPE_AND_CLASS(rdtype, rdclass)


def split_key(key: Key) -> tuple[Name, int, int]:
    """The name, type and class."""
    end = len(key) - 4
    return key[:end], key[end] << 8 | key[end + 1], key[end + 2] << 8 | key[end + 3]


class ExtendedError(NamedTuple):
    """An Extended DNS Error (RFC 8914). The text reaches clients, so it names no secret."""

    code: EDECode
    text: str = ""


@cython.no_gc
@cython.auto_pickle(True)
@cython.cclass
@dataclass(unsafe_hash=True)
class RRset:
    """The records of one name and type. Caches share these objects, so none is ever changed."""

    name: Name
    rdtype: int
    ttl: int
    rdatas: tuple[bytes, ...]
    """Without compression, in the letter case that they came in. Empty if only signatures came."""
    signatures: tuple[bytes, ...] = ()
    """The data of the RRSIG records that cover it."""

    @property
    def target(self) -> Name:
        """Where a CNAME or DNAME points."""
        return self.rdatas[0].lower()

    @property
    def denial_ttl(self) -> int:
        """For an SOA: how long a denial from its zone lives (RFC 2308 §5)."""
        return min(self.ttl, int.from_bytes(self.rdatas[0][-4:]))

    def size(self) -> int:
        size = len(self.name) + 5 * OBJECT_BYTES
        for rdata in self.rdatas + self.signatures:
            size += len(rdata) + OBJECT_BYTES
        return size

    def lasting(self, ttl: int) -> "RRset":
        return self if ttl == self.ttl else RRset(self.name, self.rdtype, ttl, self.rdatas, self.signatures)

    def holding(self, rdatas: tuple[bytes, ...]) -> "RRset":
        return self if rdatas == self.rdatas else RRset(self.name, self.rdtype, self.ttl, rdatas, self.signatures)


class Layout(NamedTuple):
    """Where the names are in a type's data."""

    before: int
    names: int
    after: int | None = 0
    """None for any length."""


_LAYOUTS = {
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
LAYOUTS = {rdtype.value: layout for rdtype, layout in _LAYOUTS.items()}
"""The types whose names may come compressed (RFC 3597 §4) or are signed in lower case, and the two of fixed size."""


def first_name_at(rdtype: int, data: bytes, start: int) -> int:
    """Where the names begin in data of one of the LAYOUTS."""
    at = start + LAYOUTS[rdtype].before
    if rdtype == _NAPTR:
        for _ in ("flags", "services", "regexp"):
            at += 1 + data[at]
    return at


def address_hints(binding: bytes) -> list[bytes] | None:
    """The addresses in SVCB or HTTPS data (RFC 9460 §7.3), as the most lenient client reads it. None if none could."""
    parser, hints = dns.wire.Parser(binding), []
    try:
        parser.get_uint16()
        while length := parser.get_uint8():
            if length > 63:
                return None
            parser.get_bytes(length)
        while parser.remaining():
            size, value = {4: 4, 6: 16}.get(parser.get_uint16()), dns.wire.Parser(parser.get_counted_bytes(2))
            while size and value.remaining():
                hints.append(value.get_bytes(size))
    except dns.exception.DNSException:
        return None
    return hints


def describe(name: Name, rdtype: int) -> str:
    return f"{names.to_text(name)} {RdataType.to_text(RdataType.make(rdtype))}"


def holder(name: Name, rdtype: int) -> Name:
    """A name in the zone that holds such records: a DS belongs to the parent (RFC 4035 §2.4)."""
    return names.parent(name) if rdtype == _DS else name
