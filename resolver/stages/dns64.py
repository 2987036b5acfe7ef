"""DNS64 (RFC 6147): AAAA records that lead through a NAT64 translator, for names that have only A records."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network

import dns.exception
import dns.rcode
import dns.reversename
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry
from resolver.cache.packing import unpack
from resolver.result import Result
from resolver.stages.addresses import WELL_KNOWN_PREFIX, addresses_in, as_number, embed, extract, is_ipv4, is_private
from resolver.stages.own.table import RecordSource
from resolver.stages.own.zones import Zone
from resolver.stages.query import Answer, Question
from resolver.stages.records import Record, fixed, placeholder_soa
from resolver.stages.rewriting import altered, kept
from resolver.verdict import Kind, Verdict
from resolver.wire.names import from_text, to_dnspython
from resolver.wire.records import IN, RRset, make_key
from resolver.wire.writer import ASKED

STAGE, SOURCE = "dns64", "RFC 6147"
LONGEST_TTL = 600
"""When the denial of AAAA came without an SOA record (§5.1.7)."""

_IP6_ARPA = from_text("ip6.arpa.")
_BOGUS = range(EDECode.DNSSEC_INDETERMINATE, EDECode.NSEC_MISSING + 1)


class Dns64:
    def __init__(self, prefix: IPv6Network) -> None:
        self._prefix = prefix

    def prefix_zone(self) -> Zone:
        """ipv4only.arpa, from which clients learn the prefix (RFC 8880 §7.1)."""
        zone = Zone(placeholder_soa(from_text("ipv4only.arpa."), LONGEST_TTL), RecordSource(STAGE, "RFC 8880"))
        for address in (IPv4Address("192.0.0.170").packed, IPv4Address("192.0.0.171").packed):
            zone.add(Record(zone.apex, RdataType.A, LONGEST_TTL, address))
            zone.add(Record(zone.apex, RdataType.AAAA, LONGEST_TTL, embed(self._prefix, address)))
        return zone

    def pointer(self, question: Question) -> Answer | None:
        """Makes the reverse name of a synthetic address an alias of the IPv4 one's (§5.3.1)."""
        if not _applies(question, RdataType.PTR) or _IP6_ARPA not in question.names:
            return None
        try:
            ipv4 = extract(
                self._prefix, IPv6Address(dns.reversename.to_address(to_dnspython(question.names[0]))).packed
            )
        except (dns.exception.DNSException, ValueError):
            return None
        if not ipv4:
            return None
        target = from_text(IPv4Address(ipv4).reverse_pointer)
        entry = fixed([Record(ASKED, RdataType.CNAME, LONGEST_TTL, target)])
        return Answer(entry, Verdict(Kind.LOCAL, STAGE, SOURCE), target)

    def needs_ipv4(self, question: Question, entry: Entry) -> bool:
        """Whether this is an AAAA question with no usable address. Most failures count as that too (§5.1.2)."""
        if not _applies(question, RdataType.AAAA) or entry.rcode == dns.rcode.NXDOMAIN:
            return False
        return not (entry.error and entry.error.code in _BOGUS) and all(map(is_ipv4, addresses_in(entry)))

    def synthesise(self, question: Question, answer: Answer, ipv4: Answer, now: int) -> Answer:
        """Makes the answer from that to the A question, if it can."""
        if not ipv4.entry.plain.offsets:
            return ipv4  # a failure is passed on (§5.1.6)
        denial = unpack(question.key, answer.entry, now).authority
        ceiling = min((rrset.ttl for rrset in denial if rrset.rdtype == RdataType.SOA), default=LONGEST_TTL)
        result = unpack(make_key(question.names[0], RdataType.A), ipv4.entry, now)
        ipv4.entry.signed.rotate()
        records = [self._translate(rrset, ceiling) if rrset.rdtype == RdataType.A else rrset for rrset in result.answer]
        if not any(rrset.rdatas and rrset.rdtype == RdataType.AAAA for rrset in records):
            return answer
        entry = altered(question.key, Result(result.rcode, records, error=result.error))
        return Answer(entry, ipv4.verdict._replace(stage=STAGE, source=SOURCE))

    def without_mapped(self, question: Question, answer: Answer, now: int) -> Answer:
        """Removes addresses under ::ffff:0:0/96, which are of no use to a client with IPv6 alone (§5.1.4)."""
        if not _applies(question, RdataType.AAAA) or not any(map(is_ipv4, addresses_in(answer.entry))):
            return answer
        result = unpack(question.key, answer.entry, now)
        result.answer = kept(result.answer, lambda rdtype, data: rdtype == RdataType.AAAA and is_ipv4(as_number(data)))
        return Answer(altered(question.key, result), answer.verdict._replace(stage=STAGE, source=SOURCE))

    def _translate(self, rrset: RRset, ceiling: int) -> RRset:
        """The well-known prefix cannot carry private addresses (RFC 6052 §3.1)."""
        usable = (each for each in rrset.rdatas if self._prefix != WELL_KNOWN_PREFIX or not is_private(as_number(each)))
        return RRset(rrset.name, RdataType.AAAA, min(rrset.ttl, ceiling), tuple(embed(self._prefix, a) for a in usable))


def _applies(question: Question, rdtype: int) -> bool:
    """A client that validates for itself would reject synthetic records (RFC 6147 §5.5)."""
    validates = question.flags.dnssec_ok and question.flags.checking_disabled
    return question.rdtype == rdtype and question.rdclass == IN and not validates
