"""Fixed records, and the answers made of them without a message object."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import dns.flags
import dns.rcode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, Records
from resolver.local.names import wire
from resolver.result import ExtendedError

ASKED = b"\xc0\x0c"
"""A pointer to the question's name. An answer whose owner this is fits every name."""

NODE_BYTES = 60_000
"""The records of one name must fit in one message."""

_FIXED = struct.Struct("!HHIH")
_SOA_NAMES = wire("localhost.") + wire("nobody.invalid.")
_BESIDE_CNAME = (RdataType.RRSIG, RdataType.NSEC)


class Record(NamedTuple):
    owner: bytes
    rdtype: int
    ttl: int
    rdata: bytes
    rdclass: int = RdataClass.IN


class Verdict(NamedTuple):
    """What a stage makes of a question."""

    stage: str
    entry: Entry
    source: str = ""
    """The file and line behind it, for the operator's eyes only."""
    alias: bytes = b""
    """The entry ends in a CNAME to this name, which is still to be followed."""


class DataError(Exception):
    """Own data that cannot be served. The message begins with the file and line."""

    def __init__(self, source: str, cause: object) -> None:
        super().__init__(f"{source}: {cause}")


class Node:
    """The records of one name."""

    __slots__ = ("records", "size", "source", "stage")

    def __init__(self, stage: str, source: str) -> None:
        self.stage = stage
        self.source = source
        self.records: dict[int, dict[bytes, int]] = {}
        """For each type, the TTL of each datum."""
        self.size = 0

    def add(self, record: Record, source: str) -> None:
        data = self.records.setdefault(record.rdtype, {})
        if record.rdata in data:
            return
        data[record.rdata] = record.ttl
        self.size += len(ASKED) + _FIXED.size + len(record.rdata)
        if self.size > NODE_BYTES:
            raise DataError(source, f"the records of one name must fit in {NODE_BYTES} bytes")
        if RdataType.CNAME in self.records:
            others = sum(len(data) for rdtype, data in self.records.items() if rdtype not in _BESIDE_CNAME)
            if others > 1:
                raise DataError(source, f"a name with a CNAME can have no other record (see {self.source})")

    def rrset(self, rdtype: int, owner: bytes = ASKED) -> list[Record]:
        data = self.records.get(rdtype, {})
        ttl = min(data.values(), default=0)  # RFC 2181 §5.2
        return [Record(owner, rdtype, ttl, rdata) for rdata in data]

    def answer(self, rdtype: int, nodata: Entry, error: ExtendedError | None = None) -> Verdict:
        if rdtype == RdataType.ANY and self.records:
            records = [record for present in self.records for record in self.rrset(present)]
        elif rdtype in self.records:
            records = self.rrset(rdtype)
        elif records := self.rrset(RdataType.CNAME):
            return Verdict(self.stage, fixed(records, error=error), self.source, records[0].rdata.lower())
        else:
            return Verdict(self.stage, nodata, self.source)
        return Verdict(self.stage, fixed(records, error=error), self.source)


def fixed(
    answer: Sequence[Record] = (),
    authority: Sequence[Record] = (),
    additional: Sequence[Record] = (),
    *,
    rcode: int = dns.rcode.NOERROR,
    error: ExtendedError | None = None,
) -> Entry:
    """An answer that does not age. It is authoritative, unless `error` owns up to a forgery."""
    records = (*answer, *authority, *additional)
    body = b""
    offsets = []
    for owner, rdtype, ttl, rdata, rdclass in records:
        offsets.append(len(body) + len(owner) + 4)
        body += owner + _FIXED.pack(rdtype, rdclass, ttl, len(rdata)) + rdata
    return Entry(
        rcode,
        Records((len(answer), len(authority), len(additional)), body, tuple(offsets)),
        flags=0 if error else dns.flags.AA.value,
        error=error,
        ttl=min(record.ttl for record in records),
    )


def placeholder_soa(owner: bytes, ttl: int) -> Record:
    """Lets clients cache a denial that comes from no zone file (RFC 6303 §3)."""
    return Record(owner, RdataType.SOA, ttl, _SOA_NAMES + struct.pack("!5I", 1, 3600, 1200, 604800, ttl))
