"""Makes altered answers out of cached ones, for the stages that change an answer."""

from collections.abc import Callable
from dataclasses import replace

import dns.rcode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.cache.packing import pack, unpack
from resolver.result import ResolutionError, Result
from resolver.stages.query import TRUNCATE, Question
from resolver.wire.records import Key, RRset


def kept(section: list[RRset], unwanted: Callable[[int, bytes], bool]) -> list[RRset]:
    """The section less the records whose type and data are unwanted."""
    return [
        rrset.holding(rdatas)
        for rrset in section
        if (rdatas := tuple(rdata for rdata in rrset.rdatas if not unwanted(rrset.rdtype, rdata)))
    ]


def altered(key: Key, result: Result) -> Entry:
    """Packs a changed result. No signature covers it any more, so it loses them all, and AD."""
    try:
        entry = pack(key, replace(result, secure=False))
    except ResolutionError as error:
        return Entry(dns.rcode.SERVFAIL, error=error.error)
    entry.signed = entry.plain
    return entry


def joined(question: Question, head: Entry, target: Question, tail: Entry, now: int) -> Entry:
    """The CNAME chain of `head` as far as the name of `target`, and then the answer for that."""
    if tail.rcode not in (dns.rcode.NOERROR, dns.rcode.NXDOMAIN) or tail is TRUNCATE:
        return Entry(tail.rcode, error=tail.error) if tail.plain.offsets else tail
    start, result = unpack(question.key, head, now), unpack(target.key, tail, now)
    tail.signed.rotate()
    targets = [rrset.target if rrset.rdtype == RdataType.CNAME else b"" for rrset in start.answer]
    result.answer[:0] = start.answer[: targets.index(target.names[0]) + 1]
    result.authoritative = start.authoritative
    result.error = start.error or result.error
    return altered(question.key, result)
