"""Reading a cache entry without a message object, and making an altered one."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import dns.rcode
import dns.rrset
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.cache.packing import DNSSEC_TYPES, HEADER, pack, unpack
from resolver.local.addresses import as_number
from resolver.result import Question, ResolutionError, Result
from resolver.stages import TRUNCATE

_CNAME = RdataType.CNAME.to_bytes(2)
_ADDRESS_TYPES = (RdataType.A, RdataType.AAAA)


def data_in(entry: Entry, all_sections: bool = False) -> Iterator[tuple[int, bytes]]:
    """The type and data of each record in the answer section."""
    counts, wire, offsets = entry.plain
    for ttl_at in offsets if all_sections else offsets[: counts[0]]:
        length = wire[ttl_at + 4] << 8 | wire[ttl_at + 5]
        yield wire[ttl_at - 4] << 8 | wire[ttl_at - 3], wire[ttl_at + 6 : ttl_at + 6 + length]


def addresses_in(entry: Entry) -> list[int]:
    return [as_number(data) for rdtype, data in data_in(entry) if rdtype in _ADDRESS_TYPES]


def aliases_in(key: bytes, entry: Entry) -> list[bytes]:
    """The target of each CNAME in the answer, in order."""
    counts, wire, offsets = entry.plain
    targets = []
    for ttl_at in offsets[: counts[0]]:
        if wire.startswith(_CNAME, ttl_at - 4):
            targets.append(_name_at(key + wire, len(key) + ttl_at + 6))
    return targets


def _name_at(body: bytes, at: int) -> bytes:
    """`body` is a message of our own making, less its header."""
    name = b""
    while length := body[at]:
        if length >= 0xC0:
            at = ((length & 0x3F) << 8 | body[at + 1]) - HEADER.size
        else:
            name += body[at : at + length + 1]
            at += length + 1
    return name.lower() + b"\0"


def kept(section: list[dns.rrset.RRset], unwanted: Callable[[int, bytes], bool]) -> list[dns.rrset.RRset]:
    """The section less the records whose type and data are unwanted."""
    return [
        dns.rrset.from_rdata_list(rrset.name, rrset.ttl, rdatas)
        for rrset in section
        if (rdatas := [rdata for rdata in rrset if not unwanted(rrset.rdtype, rdata.to_wire())])
    ]


def altered(key: bytes, result: Result) -> Entry:
    """No signature covers what we have changed, so the answer loses them all, and AD."""
    question = Question.from_key(key)
    answer, authority, additional = (
        [rrset for rrset in section if rrset.rdtype not in DNSSEC_TYPES or rrset.rdtype == question.rdtype]
        for section in (result.answer, result.authority, result.additional)
    )
    try:
        return pack(question, replace(result, answer=answer, authority=authority, additional=additional, secure=False))
    except ResolutionError as error:
        return Entry(dns.rcode.SERVFAIL, error=error.error)


def joined(key: bytes, head: Entry, target: bytes, tail: Entry, now: int) -> Entry:
    """The CNAME chain of `head` as far as `target`, and then the answer for that name."""
    if tail.rcode not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN) or tail is TRUNCATE:
        return Entry(tail.rcode, error=tail.error) if tail.plain.offsets else tail
    start, result = unpack(key, head, now), unpack(target + key[-4:], tail, now)
    chain = []
    for rrset in start.answer:
        chain.append(rrset)
        if rrset.rdtype == RdataType.CNAME and rrset[0].target.to_digestable() == target:
            break
    result.answer[:0] = chain
    result.authoritative = start.authoritative
    result.error = start.error or result.error
    return altered(key, result)
