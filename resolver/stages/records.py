"""Records that come from the configuration, and the answers made of them."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import dns.rcode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.wire.names import Name, from_text
from resolver.wire.records import AA, IN, ExtendedError
from resolver.wire.writer import Writer

NODE_BYTES = 60_000
"""The records of one name must fit in one message."""

_SOA_NAMES = from_text("localhost.") + from_text("nobody.invalid.")


class Record(NamedTuple):
    owner: Name
    rdtype: int
    ttl: int
    rdata: bytes


class DataError(Exception):
    """Own data that cannot be served. The message begins with the file and line."""

    def __init__(self, source: str, cause: object) -> None:
        super().__init__(f"{source}: {cause}")


def fixed(
    answer: Sequence[Record] = (),
    authority: Sequence[Record] = (),
    additional: Sequence[Record] = (),
    *,
    rcode: int = dns.rcode.NOERROR,
    error: ExtendedError | None = None,
    rdclass: int = IN,
) -> Entry:
    """An answer that does not age. It is authoritative, unless `error` owns up to a forgery."""
    writer = Writer(rdclass=rdclass)
    for at, section in enumerate((answer, authority, additional)):
        for record in section:
            writer.add(at, *record)
    records = writer.records()
    return Entry(rcode, records, flags=0 if error else AA, error=error, ttl=min(records.ttls()))


def placeholder_soa(owner: Name, ttl: int) -> Record:
    """Lets clients cache a denial that comes from no zone file (RFC 6303 §3)."""
    return Record(owner, RdataType.SOA, ttl, _SOA_NAMES + struct.pack("!5I", 1, 3600, 1200, 604800, ttl))
