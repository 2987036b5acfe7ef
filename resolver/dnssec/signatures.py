"""Checks the signatures of one RRset (RFC 4035 §5.3)."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from dns.edns import EDECode

from resolver.dnssec.keys import Key
from resolver.rrcache.effort import Budget, RejectedError
from resolver.wire import names
from resolver.wire.dnssec import Signature
from resolver.wire.names import Name
from resolver.wire.records import RRset, describe

Keyring = dict[tuple[int, int], list[Key]]
"""Keys by algorithm and tag."""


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


async def verify(rrset: RRset, zone: Name, keys: Keyring, now: int, budget: Budget) -> Verified:
    """One good signature by `zone` is enough (RFC 6840 §5.4). Raises RejectedError."""
    code, fault = EDECode.RRSIGS_MISSING, "has no signature"
    if rrset.signatures:
        code, fault = EDECode.DNSSEC_BOGUS, f"is not signed by a trusted key of {names.to_text(zone)}"
    ancestors = names.descent(names.ROOT, rrset.name)
    for signature in map(Signature.read, rrset.signatures):
        candidates = keys.get((signature.algorithm, signature.tag))
        if not candidates or signature.signer != zone or not names.depth(zone) <= signature.labels < len(ancestors):
            continue
        if (left := _seconds_until(signature.expiration, now)) < 0:
            code, fault = EDECode.SIGNATURE_EXPIRED, "has an expired signature"
        elif _seconds_until(signature.inception, now) > 0:
            code, fault = EDECode.SIGNATURE_NOT_YET_VALID, "has a signature that is not yet valid"
        else:
            signed = ancestors[signature.labels]
            owner = signed if signed == rrset.name else names.WILDCARD + signed
            data = signature.signed_data(rrset, owner)
            for key in candidates:
                budget.spend("signature_checks")
                await asyncio.sleep(0)  # Other clients get their turn between checks.
                if key.verifies(signature.value, data):
                    return Verified(owner, signature.original_ttl, now + left, key)
                budget.spend("signature_failures")
            code, fault = EDECode.DNSSEC_BOGUS, "does not match its signature"
    raise RejectedError(code, f"{describe(rrset.name, rrset.rdtype)} {fault}")


def _seconds_until(moment: int, now: int) -> int:
    """RFC 4034 §3.1.5: times are serial numbers of 32 bits."""
    return (moment - now + 2**31) % 2**32 - 2**31
