"""DNSKEY records, and the DS records that vouch for them."""

from collections.abc import Collection, Iterable

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from dns.dnssectypes import DSDigest
from dns.rdtypes.dnskeybase import Flag

from resolver.dnssec.algorithms import ALGORITHMS, DIGESTS, Verify
from resolver.wire.dnssec import Dnskey, Ds
from resolver.wire.names import Name

ZONE, REVOKE, SEP = Flag.ZONE.value, Flag.REVOKE.value, Flag.SEP.value
PROTOCOL = 3


class Key:
    """A DNSKEY that can check signatures."""

    __slots__ = ("_verify", "fields", "rdata", "tag")

    def __init__(self, fields: Dnskey) -> None:
        self.fields = fields
        self.rdata = fields.write()
        self.tag = fields.tag()
        self._verify: Verify | None = None

    def __reduce__(self) -> tuple[type["Key"], tuple[Dnskey]]:
        """The RRset cache pickles keys. The cryptographic library's object cannot be, and is made again on need."""
        return Key, (self.fields,)

    @property
    def signs_zone(self) -> bool:
        """RFC 4034 §2.1 and RFC 5011 §2.1."""
        return self.fields.flags & (ZONE | REVOKE) == ZONE and self.fields.protocol == PROTOCOL

    def verifies(self, signature: bytes, data: bytes) -> bool:
        try:
            self._verify = self._verify or ALGORITHMS[self.fields.algorithm](self.fields.key)
            self._verify(signature, data)
        except (InvalidSignature, UnsupportedAlgorithm, ValueError):
            return False
        return True

    def ds(self, zone: Name, digest_type: int = DSDigest.SHA256) -> Ds:
        return Ds(self.tag, self.fields.algorithm, digest_type, DIGESTS[digest_type](zone + self.rdata))


def read_keys(rdatas: Iterable[bytes]) -> list[Key]:
    return [Key(fields) for fields in map(Dnskey.read, rdatas) if fields and fields.algorithm in ALGORITHMS]


def usable_ds(records: Iterable[Ds]) -> set[Ds]:
    """Those that we can check. SHA-1 is ignored beside a stronger digest of the same key (RFC 4509 §3).

    A stronger digest of another key does not count, since a parent may still list a key that is long gone.
    """
    known = {ds for ds in records if ds.algorithm in ALGORITHMS and ds.digest_type in DIGESTS}
    strong = {(ds.tag, ds.algorithm) for ds in known if ds.digest_type != DSDigest.SHA1}
    return {ds for ds in known if ds.digest_type != DSDigest.SHA1 or (ds.tag, ds.algorithm) not in strong}


def vouched_for(zone: Name, keys: Iterable[Key], records: Collection[Ds]) -> list[Key]:
    """Hashes each key once for each kind of digest, however many tags collide."""
    tags, kinds = {ds.tag for ds in records}, {ds.digest_type for ds in records}
    return [key for key in keys if key.tag in tags and any(key.ds(zone, kind) in records for kind in kinds)]
