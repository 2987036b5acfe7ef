"""DNSKEY records, and the DS records that vouch for them."""

from collections.abc import Collection, Iterable

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from dns.dnssectypes import DSDigest
from dns.rdtypes.dnskeybase import Flag

from resolver.dnssec.algorithms import ALGORITHMS, DIGESTS, Verify
from resolver.lookup import names
from resolver.lookup.names import Name

ZONE, REVOKE, SEP = Flag.ZONE.value, Flag.REVOKE.value, Flag.SEP.value
PROTOCOL = 3
FIXED_BYTES = 4
"""Before the key in a DNSKEY, and before the digest in a DS."""


class Key:
    __slots__ = ("_verify", "algorithm", "flags", "rdata", "tag")

    def __init__(self, rdata: bytes) -> None:
        self.rdata = rdata
        self.flags = int.from_bytes(rdata[:2])
        self.algorithm = rdata[3]
        total = (sum(rdata[::2]) << 8) + sum(rdata[1::2])  # RFC 4034 appendix B
        self.tag = (total + (total >> 16)) & 0xFFFF
        self._verify: Verify | None = None

    @property
    def signs_zone(self) -> bool:
        """RFC 4034 §2.1 and RFC 5011 §2.1."""
        return self.flags & (ZONE | REVOKE) == ZONE and self.rdata[2] == PROTOCOL

    def verifies(self, signature: bytes, data: bytes) -> bool:
        try:
            self._verify = self._verify or ALGORITHMS[self.algorithm](self.rdata[FIXED_BYTES:])
            self._verify(signature, data)
        except (InvalidSignature, UnsupportedAlgorithm, ValueError):
            return False
        return True

    def ds(self, zone: Name, digest: int = DSDigest.SHA256) -> bytes:
        return (
            self.tag.to_bytes(2) + bytes((self.algorithm, digest)) + DIGESTS[digest](names.to_wire(zone) + self.rdata)
        )


def read_keys(rdatas: Iterable[bytes]) -> list[Key]:
    return [Key(rdata) for rdata in rdatas if len(rdata) > FIXED_BYTES and rdata[3] in ALGORITHMS]


def usable_ds(rdatas: Iterable[bytes]) -> set[bytes]:
    """Those that we can check. SHA-1 is ignored beside a stronger digest (RFC 4509 §3)."""
    known = {ds for ds in rdatas if len(ds) > FIXED_BYTES and ds[2] in ALGORITHMS and ds[3] in DIGESTS}
    return {ds for ds in known if ds[3] != DSDigest.SHA1} or known


def vouched_for(zone: Name, keys: Iterable[Key], ds: Collection[bytes]) -> list[Key]:
    """Hashes each key once for each kind of digest, however many tags collide."""
    tags, digests = {int.from_bytes(each[:2]) for each in ds}, {each[3] for each in ds}
    return [key for key in keys if key.tag in tags and any(key.ds(zone, digest) in ds for digest in digests)]
