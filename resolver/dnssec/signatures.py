"""Checks the signatures of one RRset (RFC 4035 §5.3)."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from dns.edns import EDECode

from resolver.dnssec.keys import Key
from resolver.rrcache.effort import Budget, RejectedError
from resolver.rrcache.store import Shelf, Store
from resolver.wire import names
from resolver.wire.dnssec import Signature
from resolver.wire.names import Name
from resolver.wire.records import RRset, describe

Keyring = dict[tuple[int, int], list[Key]]
"""Keys by algorithm and tag."""

CHECKS_PER_TURN = 4
"""Then other clients get their turn. A lookup in a new zone needs three."""
SKEW = 3600
"""Seconds by which a signer's clock may differ from ours. It is the least that Unbound allows."""
CLOCK_MEMORY = 300
"""Seconds for which a sign of a wrong clock counts. It is below SKEW, so setting the clock ends it."""


class Verified(NamedTuple):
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
    return [Signature.read(rdata).signer for rdata in rrset.signatures]


class Verifier:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._clock_errors: Shelf[int] = Shelf(store)

    def clock_error(self, zone: Name) -> int:
        """Seconds by which our clock is ahead, or if negative behind, if the zone's last true signature said so."""
        return self._clock_errors.get(zone) or 0

    async def verify(self, rrset: RRset, zone: Name, keys: Keyring, budget: Budget) -> Verified:
        """One good signature by `zone` is enough (RFC 6840 §5.4). Raises RejectedError."""
        code, fault = EDECode.DNSSEC_BOGUS, ""
        now, ancestors = self._store.now(), names.descent(names.ROOT, rrset.name)
        for signature in map(Signature.read, rrset.signatures):
            candidates = keys.get((signature.algorithm, signature.tag))
            if not candidates or signature.signer != zone or not names.depth(zone) <= signature.labels < len(ancestors):
                continue
            signed = ancestors[signature.labels]
            owner = signed if signed == rrset.name else names.WILDCARD + signed
            start, end = _seconds_until(signature.inception, now), _seconds_until(signature.expiration, now)
            # The times are looked at last, so that no forgery can say that our clock is wrong.
            if not (key := await _maker(signature.value, signature.signed_data(rrset, owner), candidates, budget)):
                code, fault = EDECode.DNSSEC_BOGUS, "does not match its signature"
            elif end < max(start, -SKEW):
                code, fault = EDECode.SIGNATURE_EXPIRED, "has an expired signature"
                self._clock_errors.put(zone, -end, now + CLOCK_MEMORY, 0)
            elif start > SKEW:
                code, fault = EDECode.SIGNATURE_NOT_YET_VALID, "has a signature that is not yet valid"
                self._clock_errors.put(zone, -start, now + CLOCK_MEMORY, 0)
            else:
                self._clock_errors.drop(zone)
                return Verified(owner, signature.original_ttl, now + max(end, 0), key)
        if not rrset.signatures:
            code, fault = EDECode.RRSIGS_MISSING, "has no signature"
        fault = fault or f"is not signed by a trusted key of {names.to_text(zone)}"
        raise RejectedError(code, f"{describe(rrset.name, rrset.rdtype)} {fault}")


async def _maker(signature: bytes, data: bytes, candidates: list[Key], budget: Budget) -> Key | None:
    for key in candidates:
        if not budget.spend("signature_checks") % CHECKS_PER_TURN:
            await asyncio.sleep(0)
        if key.verifies(signature, data):
            return key
        budget.spend("signature_failures")
    return None


def _seconds_until(moment: int, now: int) -> int:
    """RFC 4034 §3.1.5: times are serial numbers of 32 bits."""
    return (moment - now + 2**31) % 2**32 - 2**31
