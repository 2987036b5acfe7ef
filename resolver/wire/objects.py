"""Between our RRsets and dnspython's objects, which are what people and users' code see."""

from collections.abc import Iterable

import dns.edns
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rcode
import dns.rdata
import dns.rrset
from dns.rdataclass import IN
from dns.rdatatype import RdataType

from resolver.wire import names
from resolver.wire.answers import Packed
from resolver.wire.queries import QueryFlags
from resolver.wire.records import CD, DO, EDNS_SIZE, RRset


def to_objects(section: Iterable[RRset]) -> list[dns.rrset.RRset]:
    """Each RRset, and then its signatures. Data that dnspython rejects is kept as generic data (RFC 3597)."""
    return [
        dns.rrset.from_rdata_list(names.to_dnspython(rrset.name), rrset.ttl, [_rdata(kind, data) for data in datas])
        for rrset in section
        for kind, datas in ((RdataType.make(rrset.rdtype), rrset.rdatas), (RdataType.RRSIG, rrset.signatures))
        if datas
    ]


def from_objects(section: Iterable[dns.rrset.RRset]) -> list[RRset]:
    """Names that lack their last dot are taken to be absolute."""
    converted = []
    for rrset in filter(None, section):
        name = rrset.name.to_digestable(dns.name.root)
        datas = tuple(rdata.to_wire(origin=dns.name.root) or b"" for rdata in rrset)
        if rrset.rdtype == RdataType.RRSIG:
            converted.append(RRset(name, rrset.covers, rrset.ttl, (), datas))
        else:
            converted.append(RRset(name, rrset.rdtype, rrset.ttl, datas))
    return converted


def to_lines(section: Iterable[RRset]) -> list[str]:
    """The records in zone-file form."""
    return [line for rrset in to_objects(section) for line in rrset.to_text().splitlines()]


def read_query(wire: bytes, flags: QueryFlags) -> dns.message.Message:
    """A query that has been admitted. Options are left out if dnspython rejects one, as it does some client subnets."""
    query = dns.message.from_wire(wire, keyring=False, continue_on_error=True)
    if flags.edns and query.edns < 0:
        query.use_edns(0, DO * flags.dnssec_ok, flags.size)
    return query


def make_response(query: dns.message.Message, packed: Packed, sections: Iterable[list[RRset]]) -> dns.message.Message:
    response = dns.message.make_response(query, recursion_available=True)
    response.flags |= dns.flags.Flag(packed.flags | query.flags & CD)
    if query.edns >= 0:
        options: list[dns.edns.Option] = [dns.edns.EDEOption(*packed.error)] if packed.error else []
        response.use_edns(0, query.ednsflags & DO, EDNS_SIZE, options=options)
    response.set_rcode(dns.rcode.Rcode.make(packed.rcode))
    response.answer, response.authority, response.additional = map(to_objects, sections)
    return response


def _rdata(rdtype: RdataType, data: bytes) -> dns.rdata.Rdata:
    try:
        return dns.rdata.from_wire(IN, rdtype, data, 0, len(data))
    except (dns.exception.DNSException, ValueError):
        return dns.rdata.GenericRdata(IN, rdtype, data)
