"""The fields of DNSSEC's records (RFC 4034, RFC 5155), and the bytes that signatures and digests cover."""

import struct
from dataclasses import dataclass
from typing import NamedTuple

from dns.rdatatype import RdataType

from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import FIXED, IN, LAYOUTS, RRset, first_name_at

_RRSIG = struct.Struct("!HBBIIIH")
_SIGNER_AT = _RRSIG.size
_KEY_OR_DS = struct.Struct("!HBB")
_NSEC3 = struct.Struct("!BBHB")
_DNAME, _NS, _NSEC, _SOA = (RdataType[name].value for name in ("DNAME", "NS", "NSEC", "SOA"))

_MADE_UP = (
    b"\0\6" + bytes(5) + b"\3",
    b"\0\x11" + bytes(5) + b"\3" + bytes(10) + b"\x80",
    b"\0\x11" + bytes(16) + b"\x80",
)
"""The bitmaps of RRSIG and NSEC, of those and NXNAME, and of NXNAME alone."""


@dataclass
class Signature:
    covered: int
    algorithm: int
    labels: int
    original_ttl: int
    expiration: int
    inception: int
    tag: int
    signer: Name
    value: bytes
    head: bytes
    """All that comes before the signer's name."""

    def signed_data(self, rrset: RRset, owner: Name) -> bytes:
        """RFC 4034 §3.1.8.1. `owner` is the RRset's own name, or the wildcard that it was made from."""
        parts = [self.head, self.signer]
        rdatas = [_canonical(rrset.rdtype, rdata) for rdata in rrset.rdatas]
        for rdata in sorted(set(rdatas)) if len(rdatas) > 1 else rdatas:
            parts += (owner, FIXED.pack(rrset.rdtype, IN, self.original_ttl, len(rdata)), rdata)
        return b"".join(parts)


def read_signature(rdata: bytes) -> Signature:
    head, signer = rdata[:_SIGNER_AT], names.read(rdata, _SIGNER_AT)
    covered, algorithm, labels, ttl, expiration, inception, tag = _RRSIG.unpack(head)
    value = rdata[_SIGNER_AT + len(signer) :]
    return Signature(covered, algorithm, labels, ttl, expiration, inception, tag, signer, value, head)


class Dnskey(NamedTuple):
    flags: int
    protocol: int
    algorithm: int
    key: bytes

    @classmethod
    def read(cls, rdata: bytes) -> "Dnskey | None":
        return cls._make((*_KEY_OR_DS.unpack_from(rdata), rdata[4:])) if len(rdata) > 4 else None

    def write(self) -> bytes:
        return _KEY_OR_DS.pack(*self[:3]) + self.key

    def tag(self) -> int:
        """RFC 4034 appendix B."""
        rdata = self.write()
        total = (sum(rdata[::2]) << 8) + sum(rdata[1::2])
        return (total + (total >> 16)) & 0xFFFF


class Ds(NamedTuple):
    tag: int
    algorithm: int
    digest_type: int
    digest: bytes

    @classmethod
    def read(cls, rdata: bytes) -> "Ds | None":
        return cls._make((*_KEY_OR_DS.unpack_from(rdata), rdata[4:])) if len(rdata) > 4 else None

    def write(self) -> bytes:
        return _KEY_OR_DS.pack(*self[:3]) + self.digest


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
        return self.has(_NS) and not self.has(_SOA)

    @property
    def ends_zone(self) -> bool:
        """Whether the names below belong elsewhere, so that this zone can deny none of them (RFC 6840 §4.1)."""
        return self.is_delegation or self.has(_DNAME)


def read_nsec(rdata: bytes) -> tuple[Name, Types]:
    """The next name, and the owner's types."""
    following = names.read(rdata)
    return following, Types(rdata[len(following) :])


class Nsec3(NamedTuple):
    algorithm: int
    flags: int
    iterations: int
    salt: bytes
    following: bytes
    types: Types

    @classmethod
    def read(cls, rdata: bytes) -> "Nsec3 | None":
        if len(rdata) < _NSEC3.size or len(rdata) <= (at := _NSEC3.size + rdata[4]):
            return None
        if len(rdata) < (end := at + 1 + rdata[at]):
            return None
        algorithm, flags, iterations, _ = _NSEC3.unpack_from(rdata)
        return cls(algorithm, flags, iterations, rdata[_NSEC3.size : at], rdata[at + 1 : end], Types(rdata[end:]))


def _canonical(rdtype: int, rdata: bytes) -> bytes:
    """RFC 4034 §6.2. The name in an NSEC keeps its case (RFC 6840 §5.1)."""
    layout = LAYOUTS.get(rdtype)
    if not layout or not layout.names or rdtype == _NSEC:
        return rdata
    start = end = first_name_at(rdtype, rdata, 0)
    for _ in range(layout.names):
        end = names.end_of(rdata, end)
    return rdata[:start] + rdata[start:end].lower() + rdata[end:]
