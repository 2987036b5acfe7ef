"""An entry as bytes, for the cache file and the shared cache. docs/cache.md describes the format."""

import struct
from itertools import pairwise

import dns.rcode
from dns.edns import EDECode

from resolver.cache.entry import Entry
from resolver.wire.records import AA, AD, LONGEST_DENIAL, ExtendedError
from resolver.wire.writer import Records

VERSION = 1

_HEAD = struct.Struct("!BBHQI??")
"""Version, rcode, flags, time stored, TTL, whether signed records follow, whether an error follows."""
_RECORDS = struct.Struct("!4H")
"""Three section counts and the length of the wire bytes. The offsets of the TTLs follow, then those bytes."""


def encode(entry: Entry) -> bytes:
    signed = entry.signed is not entry.plain
    parts = [_HEAD.pack(VERSION, entry.rcode, entry.flags, entry.stored, entry.ttl, signed, bool(entry.error))]
    for records in (entry.plain, entry.signed)[: 1 + signed]:
        offsets = struct.pack(f"!{len(records.offsets)}H", *records.offsets)
        parts += _RECORDS.pack(*records.counts, len(records.wire)), offsets, records.wire
    if entry.error:
        parts += entry.error.code.to_bytes(2), entry.error.text.encode()
    return b"".join(parts)


def decode(data: bytes) -> Entry:
    """Raises ValueError for anything that could not be served safely."""
    try:
        version, rcode, flags, stored, ttl, has_signed, has_error = _HEAD.unpack_from(data)
        if version != VERSION:
            raise ValueError(f"entry format {version} is not known")
        plain, at = _decode_records(data, _HEAD.size, ttl)
        signed, at = _decode_records(data, at, ttl) if has_signed else (None, at)
        error = None
        if has_error:
            error = ExtendedError(EDECode.make(*struct.unpack_from("!H", data, at)), data[at + 2 :].decode())
    except struct.error:
        raise ValueError("the entry is cut short") from None
    if rcode > dns.rcode.BADVERS or flags & ~(AA | AD) or not 0 < stored < 2**62 or (at != len(data) and not error):
        raise ValueError("the entry is damaged")
    if plain.authorities and ttl > LONGEST_DENIAL:  # earlier releases kept a denial for up to a day
        ttl = LONGEST_DENIAL
        plain, signed = _capped(plain, ttl), signed and _capped(signed, ttl)
    return Entry(rcode, plain, signed, flags=flags, error=error, stored=stored, ttl=ttl)


def _capped(records: Records, most: int) -> Records:
    return records.with_ttls([min(ttl, most) for ttl in records.ttls()])


def _decode_records(data: bytes, at: int, ttl: int) -> tuple[Records, int]:
    answers, authorities, additionals, length = _RECORDS.unpack_from(data, at)
    count = answers + authorities + additionals
    *offsets, wire = struct.unpack_from(f"!{count}H{length}s", data, at + _RECORDS.size)
    records = Records((answers, authorities, additionals), wire, tuple(offsets))
    if any(second < first + 4 for first, second in pairwise(offsets)) or min(records.ttls(), default=ttl) < ttl:
        raise ValueError("a record's TTL is misplaced, or shorter than the entry's")
    return records, at + _RECORDS.size + 2 * count + length
