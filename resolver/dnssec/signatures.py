"""Checks the signatures of one RRset (RFC 4035 §5.3)."""

import asyncio
import struct
from collections.abc import Iterable
from typing import NamedTuple

from dns.edns import EDECode
from dns.rdataclass import IN
from dns.rdatatype import RdataType

from resolver.dnssec.keys import Key
from resolver.lookup import names
from resolver.lookup.effort import Budget, RejectedError
from resolver.lookup.message import FIXED, LAYOUTS, first_name_at
from resolver.lookup.names import Name
from resolver.lookup.records import RRset, describe

_FIELDS = struct.Struct("!HBBIIIH")

Keyring = dict[tuple[int, int], list[Key]]
"""Keys by algorithm and tag."""


class Signature(NamedTuple):
    covered: int
    algorithm: int
    labels: int
    original_ttl: int
    expiration: int
    inception: int
    tag: int
    signer: Name
    value: bytes

    @classmethod
    def from_wire(cls, rdata: bytes) -> "Signature":
        end = names.end_of(rdata, _FIELDS.size)
        return cls._make((*_FIELDS.unpack_from(rdata), names.from_wire(rdata, _FIELDS.size), rdata[end:]))


class Verified(NamedTuple):
    owner: Name
    """The name that was signed: the RRset's own, or the wildcard that it was made from."""
    original_ttl: int
    until: int
    key: Key


def keyring(keys: Iterable[Key]) -> Keyring:
    ring: Keyring = {}
    for key in keys:
        ring.setdefault((key.algorithm, key.tag), []).append(key)
    return ring


def signers(rrset: RRset) -> list[Name]:
    return [names.from_wire(rdata, _FIELDS.size) for rdata in rrset.signatures]


async def verify(rrset: RRset, zone: Name, keys: Keyring, now: int, budget: Budget) -> Verified:
    """One good signature by `zone` is enough (RFC 6840 §5.4). Raises RejectedError."""
    code, fault = EDECode.RRSIGS_MISSING, "has no signature"
    if rrset.signatures:
        code, fault = EDECode.DNSSEC_BOGUS, f"is not signed by a trusted key of {names.to_text(zone)}"
    for signature in map(Signature.from_wire, rrset.signatures):
        candidates = keys.get((signature.algorithm, signature.tag))
        if not candidates or signature.signer != zone or not len(zone) <= signature.labels <= len(rrset.name):
            continue
        if (left := _seconds_until(signature.expiration, now)) < 0:
            code, fault = EDECode.SIGNATURE_EXPIRED, "has an expired signature"
        elif _seconds_until(signature.inception, now) > 0:
            code, fault = EDECode.SIGNATURE_NOT_YET_VALID, "has a signature that is not yet valid"
        else:
            owner = (
                rrset.name if signature.labels == len(rrset.name) else names.wildcard(rrset.name[: signature.labels])
            )
            data = _signed_data(rrset, owner, signature)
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


def _signed_data(rrset: RRset, owner: Name, signature: Signature) -> bytes:
    """RFC 4034 §3.1.8.1."""
    name = names.to_wire(owner)
    parts = [_FIELDS.pack(*signature[:7]), names.to_wire(signature.signer)]
    for rdata in sorted({_canonical(rrset.rdtype, rdata) for rdata in rrset.rdatas}):
        parts += (name, FIXED.pack(rrset.rdtype, IN, signature.original_ttl, len(rdata)), rdata)
    return b"".join(parts)


def _canonical(rdtype: int, rdata: bytes) -> bytes:
    """RFC 4034 §6.2. The name in an NSEC keeps its case (RFC 6840 §5.1)."""
    layout = LAYOUTS.get(rdtype)
    if not layout or not layout.names or rdtype == RdataType.NSEC:
        return rdata
    start = end = first_name_at(rdtype, rdata, 0)
    for _ in range(layout.names):
        end = names.end_of(rdata, end)
    return rdata[:start] + rdata[start:end].lower() + rdata[end:]
