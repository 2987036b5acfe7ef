"""From a chain of steps to the result for the client."""

import asyncio

import dns.exception
import dns.rcode
import dns.rrset
import dns.wire
from dns.edns import EDECode
from dns.rdataclass import IN
from dns.rdatatype import RdataType

from resolver.cache.rdata import read_rdata
from resolver.lookup import names
from resolver.lookup.effort import RejectedError
from resolver.lookup.records import RRset
from resolver.lookup.steps import Kind, Security, Step
from resolver.result import Result

RCODES = {Kind.NXDOMAIN: dns.rcode.NXDOMAIN, Kind.OVERFLOW: dns.rcode.YXDOMAIN}

BYTES_PER_TURN = 1024
"""dnspython reads records slowly, so other clients get their turn after so much data."""


class Draft:
    """A result that grows step by step."""

    def __init__(self) -> None:
        self.result = Result(dns.rcode.NOERROR, secure=True)
        self._included: set[object] = set()
        self._bytes_read = 0

    async def extend(self, step: Step, now: int) -> None:
        """Raises RejectedError, and changes nothing, if one of the step's records is malformed."""
        result, age = self.result, max(0, now - step.origin.received)
        answer: list[dns.rrset.RRset] = []
        authority: list[dns.rrset.RRset] = []
        added: set[object] = set()
        for section, rrsets in ((answer, step.answer), (authority, step.authority)):
            for rrset in rrsets:
                # Steps can share a DNAME or a proof.
                key = section is answer, rrset.name, rrset.rdtype, tuple(map(bytes.lower, rrset.rdatas))
                if key not in self._included:
                    added.add(key)
                    try:
                        section += await self._read(rrset, max(0, rrset.ttl - age))
                    except dns.exception.DNSException:
                        text = f"the reply for {step} has a malformed record"
                        raise RejectedError(EDECode.INVALID_DATA, text) from None
        self._included |= added
        result.answer += answer
        result.authority += authority
        result.rcode = RCODES.get(step.kind, dns.rcode.NOERROR)
        result.secure &= step.security is Security.SECURE
        result.error = result.error or step.remark
        if step.signed_until is not None:
            result.expires = min(result.expires or step.signed_until, step.signed_until)

    async def _read(self, rrset: RRset, ttl: int) -> list[dns.rrset.RRset]:
        """The records, then their signatures."""
        owner = names.to_dnspython(rrset.name)
        read = []
        for rdtype, rdatas in ((rrset.rdtype, rrset.rdatas), (RdataType.RRSIG, rrset.signatures)):
            if rdatas:
                read.append(records := dns.rrset.RRset(owner, IN, RdataType.make(rdtype)))
                for rdata in rdatas:
                    records.add(read_rdata(IN, records.rdtype, dns.wire.Parser(rdata)), ttl)
                    self._bytes_read += len(rdata)
                    if self._bytes_read >= BYTES_PER_TURN:
                        self._bytes_read = 0
                        await asyncio.sleep(0)
        return read
