"""RRsets in wire form, which is what signatures cover and what is cheap to keep. dnspython reads the final ones."""

from typing import NamedTuple

from dns.rdatatype import RdataType

from resolver.lookup import names
from resolver.lookup.names import Name

OBJECT_BYTES = 64
"""About what Python spends on one more small object and the pointer to it."""


class RRset(NamedTuple):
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
        return names.from_wire(self.rdatas[0])

    @property
    def minimum(self) -> int:
        """The negative TTL of an SOA."""
        return int.from_bytes(self.rdatas[0][-4:])

    @property
    def size(self) -> int:
        parts = (*self.name, *self.rdatas, *self.signatures)
        return sum(map(len, parts)) + OBJECT_BYTES * (len(parts) + 4)

    def lasting(self, ttl: int) -> "RRset":
        return self if ttl == self.ttl else RRset(self.name, self.rdtype, ttl, self.rdatas, self.signatures)


def describe(name: Name, rdtype: int) -> str:
    return f"{names.to_text(name)} {RdataType.to_text(RdataType.make(rdtype))}"


def holder(name: Name, rdtype: int) -> Name:
    """A name in the zone that holds such records: a DS belongs to the parent (RFC 4035 §2.4)."""
    return name[:-1] if rdtype == RdataType.DS else name
