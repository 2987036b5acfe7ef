"""NSEC and NSEC3 records, as links of a ring: each says what one name has, and that none follows until the next."""

import base64
import binascii
import hashlib
from typing import NamedTuple

from dns.rdatatype import RdataType

from resolver.lookup import names
from resolver.lookup.names import Name
from resolver.lookup.records import RRset

SHA1 = 1
SHA1_BYTES = 20
OPT_OUT = 1

_MADE_UP = (
    b"\0\6" + bytes(5) + b"\3",
    b"\0\x11" + bytes(5) + b"\3" + bytes(10) + b"\x80",
    b"\0\x11" + bytes(16) + b"\x80",
)
"""The bitmaps of RRSIG and NSEC, of those and NXNAME, and of NXNAME alone."""


class Types(bytes):
    """A type bitmap (RFC 4034 §4.1.2)."""

    def has(self, rdtype: int) -> bool:
        window, byte, at = rdtype >> 8, (rdtype & 0xFF) >> 3, 0
        while at + 2 <= len(self):
            end = at + 2 + self[at + 1]
            if self[at] == window:
                return at + 2 + byte < min(end, len(self)) and bool(self[at + 2 + byte] & 0x80 >> (rdtype & 7))
            at = end
        return False

    @property
    def has_data(self) -> bool:
        """False for an empty non-terminal, and for a name that a compact denial makes up (RFC 9824)."""
        return bool(self) and self not in _MADE_UP

    @property
    def is_delegation(self) -> bool:
        return self.has(RdataType.NS) and not self.has(RdataType.SOA)

    @property
    def ends_zone(self) -> bool:
        """Whether the names below belong elsewhere, so that this zone can deny none of them (RFC 6840 §4.1)."""
        return self.is_delegation or self.has(RdataType.DNAME)


class Hashing(NamedTuple):
    iterations: int
    salt: bytes

    def place(self, name: Name) -> Name:
        """RFC 5155 §5."""
        digest = names.to_wire(name)
        for _ in range(self.iterations + 1):
            digest = hashlib.sha1(digest + self.salt).digest()
        return (digest,)


class Link(NamedTuple):
    start: Name
    """The owner of an NSEC; for an NSEC3 a single label, the hash."""
    end: Name
    types: Types
    rrset: RRset
    hashing: Hashing | None = None
    opt_out: bool = False

    def spans(self, place: Name) -> bool:
        if self.start < self.end:
            return self.start < place < self.end
        return place > self.start or place < self.end


def read_link(rrset: RRset, rdata: bytes, owner: Name, zone: Name) -> Link | None:
    """`owner` is the name that was signed. None for a record that must be ignored (RFC 5155 §8.1 and §8.2)."""
    if rrset.rdtype == RdataType.NSEC:
        following = names.from_wire(rdata)
        if not names.within(following, zone):
            return None
        return Link(owner, following, Types(rdata[names.end_of(rdata, 0) :]), rrset)
    if len(rdata) < 5 or rdata[0] != SHA1 or rdata[1] > OPT_OUT or not owner or owner[:-1] != zone:
        return None
    at = 5 + rdata[4]
    try:
        start = base64.b32hexdecode(owner[-1], casefold=True)
    except binascii.Error:
        return None
    end = rdata[at + 1 : at + 1 + SHA1_BYTES]
    if not len(start) == len(end) == SHA1_BYTES or rdata[at] != SHA1_BYTES:
        return None
    hashing = Hashing(int.from_bytes(rdata[2:4]), rdata[5:at])
    return Link((start,), (end,), Types(rdata[at + 1 + SHA1_BYTES :]), rrset, hashing, rdata[1] == OPT_OUT)
