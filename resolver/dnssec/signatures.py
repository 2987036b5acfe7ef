"""Checks the signatures of one RRset (RFC 4035 §5.3)."""

import asyncio
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter

import cython
from dns.edns import EDECode

from resolver.dnssec.keys import Key
from resolver.rrcache.effort import Budget, RejectedError
from resolver.rrcache.store import Partition, Store
from resolver.wire import names
from resolver.wire.dnssec import Signature, read_signature
from resolver.wire.names import Name
from resolver.wire.records import RRset, describe

Keyring = dict[tuple[int, int], list[Key]]
"""Keys by algorithm and tag."""

CHECKS_PER_TURN = 4
"""Then other clients get their turn. A lookup in a new zone needs three."""
REMEMBERED_CHECKS = 1024
"""Signatures that matched, and need no second check. A zone's SOA and much of its proofs come with every denial."""
SKEW = 3600
"""Seconds by which a signer's clock may differ from ours. It is the least that Unbound allows."""
CLOCK_MEMORY = 300
"""Seconds for which a sign of a wrong clock counts. It is below SKEW, so setting the clock ends it."""

_LABELS = itemgetter(3)
"""Reads that field of an RRSIG's data."""


@dataclass
class Verified:
    owner: Name
    """The name that was signed: the RRset's own, or the wildcard that it was made from."""
    original_ttl: int
    until: int
    key: Key


def keyring(keys: Iterable[Key]) -> Keyring:
    ring: Keyring = {}
    for key in keys:
        ring.setdefault((key.fields.algorithm, key.tag), []).append(key)
    return ring


def signers(rrset: RRset) -> list[Name]:
    return [read_signature(rdata).signer for rdata in rrset.signatures]


class Verifier:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._clock_errors: Partition[int] = Partition(store)
        self._matched: set[tuple[bytes, bytes, bytes]] = set()

    def clock_error(self, zone: Name) -> int:
        """Seconds by which our clock is ahead, or if negative behind, if the zone's last true signature said so."""
        return self._clock_errors.get(zone) or 0

    @cython.locals(rrset=RRset, signature=Signature)
    async def verify(self, rrset: RRset, zone: Name, keys: Keyring, budget: Budget) -> Verified:
        """One good signature by `zone` is enough (RFC 6840 §5.4). Raises RejectedError."""
        code, fault = EDECode.DNSSEC_BOGUS, ""
        # One with fewer labels would make the RRset a wildcard's, which needs a proof, so it comes last.
        for rdata in sorted(rrset.signatures, key=_LABELS, reverse=True):
            signature = read_signature(rdata)
            candidates, owner = keys.get((signature.algorithm, signature.tag)), _signed_name(signature, rrset, zone)
            if not candidates or not owner:
                continue
            # The times are looked at last, so that no forgery can say that our clock is wrong.
            if not (key := await self._maker(signature.value, signature.signed_data(rrset, owner), candidates, budget)):
                code, fault = EDECode.DNSSEC_BOGUS, "does not match its signature"
            elif isinstance(until := self._valid_until(signature), int):
                return Verified(owner, signature.original_ttl, until, key)
            else:
                code, fault = until
        if not rrset.signatures:
            code, fault = EDECode.RRSIGS_MISSING, "has no signature"
        fault = fault or f"is not signed by a trusted key of {names.to_text(zone)}"
        raise RejectedError(code, f"{describe(rrset.name, rrset.rdtype)} {fault}")

    def verify_at_once(self, rrset: RRset, zone: Name, keys: Keyring) -> Verified | None:
        """Makes one check at most, and so needs no budget. None leaves the verdict to `verify`."""
        if len(rrset.signatures) != 1:
            return None
        signature = read_signature(rrset.signatures[0])
        candidates, owner = keys.get((signature.algorithm, signature.tag)), _signed_name(signature, rrset, zone)
        if not (
            candidates and owner and self._matches(candidates[0], signature.value, signature.signed_data(rrset, owner))
        ):
            return None
        until = self._valid_until(signature)
        return Verified(owner, signature.original_ttl, until, candidates[0]) if isinstance(until, int) else None

    def _valid_until(self, signature: Signature) -> int | tuple[EDECode, str]:
        """Returns when a true signature runs out, or else why it does not hold now."""
        now = self._store.now()
        start, end = _seconds_until(signature.inception, now), _seconds_until(signature.expiration, now)
        if end < max(start, -SKEW):
            self._clock_errors.put(signature.signer, -end, now + CLOCK_MEMORY, 0)
            return EDECode.SIGNATURE_EXPIRED, "has an expired signature"
        if start > SKEW:
            self._clock_errors.put(signature.signer, -start, now + CLOCK_MEMORY, 0)
            return EDECode.SIGNATURE_NOT_YET_VALID, "has a signature that is not yet valid"
        self._clock_errors.drop(signature.signer)
        return now + max(end, 0)

    async def _maker(self, signature: bytes, data: bytes, candidates: list[Key], budget: Budget) -> Key | None:
        for key in candidates:
            if not budget.spend("signature_checks") % CHECKS_PER_TURN:
                await asyncio.sleep(0)
            if self._matches(key, signature, data):
                return key
            budget.spend("signature_failures")
        return None

    def _matches(self, key: Key, signature: bytes, data: bytes) -> bool:
        claim = key.rdata, signature, hashlib.sha256(data).digest()
        if claim not in self._matched:
            if not key.verifies(signature, data):
                return False
            if len(self._matched) >= REMEMBERED_CHECKS:
                self._matched.clear()
            self._matched.add(claim)
        return True


def _signed_name(signature: Signature, rrset: RRset, zone: Name) -> Name | None:
    """Returns the RRset's own name, or the wildcard that it was made from. None if the zone cannot have signed it."""
    ancestors = names.lineage(rrset.name)
    if signature.signer != zone or signature.labels >= len(ancestors):
        return None
    signed = ancestors[-1 - signature.labels]
    if not names.within(signed, zone):
        return None
    return signed if signed == rrset.name else names.WILDCARD + signed


def _seconds_until(moment: int, now: int) -> int:
    """RFC 4034 §3.1.5: times are serial numbers of 32 bits."""
    return (moment - now + 2**31) % 2**32 - 2**31
