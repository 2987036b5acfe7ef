"""NSEC and NSEC3 records, as links of a ring: each says what one name has, and that none follows until the next."""

import base64
import binascii
import hashlib
from typing import NamedTuple

from dns.rdatatype import RdataType

from resolver.wire import names
from resolver.wire.dnssec import Nsec3, Types, read_nsec
from resolver.wire.names import Name
from resolver.wire.records import RRset

SHA1 = 1
SHA1_BYTES = 20
OPT_OUT = 1
NARROW = 2**64
"""The hashes of two real names are never this close."""
LOWEST_LETTERS = (b"\0", b"!", b"-")
"""What signers add to a name to make the next one: the lowest of all bytes, of printable ones, or of a host name's."""

Place = tuple[bytes, ...]
"""Where a name stands in its zone's ring: its labels from the root down, or with NSEC3 just its hash."""

_NSEC = RdataType.NSEC.value


class Hashing(NamedTuple):
    iterations: int
    salt: bytes

    def place(self, name: Name) -> Place:
        """RFC 5155 §5."""
        digest = name
        for _ in range(self.iterations + 1):
            digest = hashlib.sha1(digest + self.salt).digest()
        return (digest,)


class Link(NamedTuple):
    start: Place
    end: Place
    types: Types
    rrset: RRset
    hashing: Hashing | None = None
    opt_out: bool = False

    def spans(self, place: Place) -> bool:
        if self.start < self.end:
            return self.start < place < self.end
        return place > self.start or place < self.end

    @property
    def is_minimal(self) -> bool:
        """Whether it was made on line for one question (RFC 4470, RFC 7129 appendix B, RFC 9824).

        Such a signer may list any types but the one asked for, so the link proves nothing about another question.
        """
        if self.hashing:
            return 0 < (int.from_bytes(self.end[0]) - int.from_bytes(self.start[0])) % (1 << 8 * SHA1_BYTES) < NARROW
        return bool(self.end) and self.end[-1].endswith(LOWEST_LETTERS)


def is_below(place: Place, other: Place) -> bool:
    """For the places of NSEC records."""
    return len(place) > len(other) and place[: len(other)] == other


def read_link(rrset: RRset, rdata: bytes, owner: Name, zone: Name) -> Link | None:
    """`owner` is the name that was signed. None for a record that must be ignored (RFC 5155 §8.1 and §8.2)."""
    if rrset.rdtype == _NSEC:
        following, types = read_nsec(rdata)
        place = names.labels(owner)
        # One that leads out of the zone still lists its own name's types, but spans nothing.
        return Link(place, names.labels(following) if names.within(following, zone) else (*place, b"\0"), types, rrset)
    nsec3 = Nsec3.read(rdata)
    if not nsec3 or nsec3.algorithm != SHA1 or nsec3.flags > OPT_OUT or len(names.descent(zone, owner)) != 2:
        return None
    try:
        start = base64.b32hexdecode(names.labels(owner)[-1], casefold=True)
    except binascii.Error:
        return None
    if not len(start) == len(nsec3.following) == SHA1_BYTES:
        return None
    hashing = Hashing(nsec3.iterations, nsec3.salt)
    return Link((start,), (nsec3.following,), nsec3.types, rrset, hashing, nsec3.flags == OPT_OUT)
