"""DNS64 (RFC 6147): AAAA records that lead through a NAT64 translator, for names that have only A records."""

from collections.abc import Callable
from ipaddress import IPv4Address, IPv6Address, IPv6Network

import dns.exception
import dns.rcode
import dns.reversename
import dns.rrset
from dns.edns import EDECode
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.cache.packing import unpack
from resolver.local.addresses import WELL_KNOWN_PREFIX, as_number, embed, extract, is_ipv4, is_private
from resolver.local.answers import addresses_in, altered, kept
from resolver.local.names import to_name, wire
from resolver.local.records import ASKED, Record, Verdict, fixed, placeholder_soa
from resolver.local.zones import Zone
from resolver.result import CLASS_IN, Result
from resolver.stages import Asked

STAGE = "dns64"
LONGEST_TTL = 600
"""When the denial of AAAA came without an SOA record (§5.1.7)."""

_IP6_ARPA = wire("ip6.arpa.")
_BOGUS = range(EDECode.DNSSEC_INDETERMINATE, EDECode.NSEC_MISSING + 1)


class Dns64:
    def __init__(self, prefix: IPv6Network) -> None:
        self._prefix = prefix

    def prefix_zone(self) -> Zone:
        """ipv4only.arpa, from which clients learn the prefix (RFC 8880 §7.1)."""
        zone = Zone(placeholder_soa(wire("ipv4only.arpa."), LONGEST_TTL), STAGE, "RFC 8880")
        for address in (IPv4Address("192.0.0.170").packed, IPv4Address("192.0.0.171").packed):
            zone.add(Record(zone.apex, RdataType.A, LONGEST_TTL, address), STAGE, zone.source)
            zone.add(Record(zone.apex, RdataType.AAAA, LONGEST_TTL, embed(self._prefix, address)), STAGE, zone.source)
        return zone

    def pointer(self, name: bytes) -> Verdict | None:
        """The reverse name of a synthetic address is an alias of the IPv4 one's (§5.3.1)."""
        if not name.endswith(_IP6_ARPA):
            return None
        try:
            ipv4 = extract(self._prefix, IPv6Address(dns.reversename.to_address(to_name(name))).packed)
        except (dns.exception.DNSException, ValueError):
            return None
        if not ipv4:
            return None
        target = wire(IPv4Address(ipv4).reverse_pointer)
        return Verdict(STAGE, fixed([Record(ASKED, RdataType.CNAME, LONGEST_TTL, target)]), "RFC 6147", target)

    def synthesise(self, asked: Asked, entry: Entry, ask: Callable[[bytes], Verdict]) -> Verdict | None:
        """None if `entry`, the answer to an AAAA question, stands. `ask` applies the other stages to the A question."""
        if entry.rcode == dns.rcode.NXDOMAIN or (entry.error and entry.error.code in _BOGUS):
            return None  # any other failure counts as an empty answer (§5.1.2)
        addresses = addresses_in(entry)
        if not all(map(is_ipv4, addresses)):
            if any(map(is_ipv4, addresses)):
                return Verdict(STAGE, altered(asked.key, _without_mapped(unpack(asked.key, entry, asked.now))))
            return None
        key = asked.key[:-4] + RdataType.A.to_bytes(2) + CLASS_IN
        verdict = ask(key)
        if not verdict.entry.plain.offsets:
            return verdict  # a failure is passed on (§5.1.6)
        denial = _without_mapped(unpack(asked.key, entry, asked.now))
        result = unpack(key, verdict.entry, asked.now)
        ceiling = min((rrset.ttl for rrset in denial.authority if rrset.rdtype == RdataType.SOA), default=LONGEST_TTL)
        answer = [self._translate(rrset, ceiling) if rrset.rdtype == RdataType.A else rrset for rrset in result.answer]
        if not any(rrset and rrset.rdtype == RdataType.AAAA for rrset in answer):
            return Verdict(STAGE, altered(asked.key, denial)) if addresses else None
        return Verdict(STAGE, altered(asked.key, Result(result.rcode, answer, error=result.error)))

    def _translate(self, rrset: dns.rrset.RRset, ceiling: int) -> dns.rrset.RRset:
        """The well-known prefix cannot carry private addresses (RFC 6052 §3.1)."""
        addresses = [
            str(IPv6Address(embed(self._prefix, ipv4)))
            for ipv4 in (rdata.to_wire() for rdata in rrset)
            if self._prefix != WELL_KNOWN_PREFIX or not is_private(as_number(ipv4))
        ]
        return dns.rrset.from_text_list(rrset.name, min(rrset.ttl, ceiling), RdataClass.IN, RdataType.AAAA, addresses)


def _without_mapped(result: Result) -> Result:
    """An address under ::ffff:0:0/96 is of no use to a client with IPv6 alone (§5.1.4)."""
    result.answer = kept(result.answer, lambda rdtype, data: rdtype == RdataType.AAAA and is_ipv4(as_number(data)))
    return result
