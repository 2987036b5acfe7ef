"""Record data as dnspython's objects, without letting dnspython judge data that we only pass on."""

import dns.exception
import dns.rdata
import dns.wire
from dns.rdataclass import RdataClass
from dns.rdatatype import RdataType

# RFC 3597 §4: only the types of RFC 1035 may have compressed names in their data.
COMPRESSIBLE = (RdataType.NS, RdataType.CNAME, RdataType.SOA, RdataType.PTR, RdataType.MX)

_UNDERSTOOD = {
    *(*COMPRESSIBLE, RdataType.A, RdataType.AAAA, RdataType.DNAME, RdataType.RRSIG),
    *(RdataType.SRV, RdataType.NAPTR, RdataType.KX, RdataType.RT, RdataType.AFSDB, RdataType.RP, RdataType.PX),
}
"""Addresses, and the types with names whose letter case does not count (RFC 4034 §6.2)."""


class Opaque(dns.rdata.GenericRdata):
    """Keeps its bytes as they came, which is what signatures cover (RFC 3597). It is parsed only to be shown."""

    __slots__ = ()

    def to_styled_text(self, style: dns.rdata.RdataStyle) -> str:
        try:
            return dns.rdata.from_wire(self.rdclass, self.rdtype, self.data, 0, len(self.data)).to_styled_text(style)
        except (dns.exception.DNSException, ValueError):
            return super().to_styled_text(style)


def read_rdata(rdclass: RdataClass, rdtype: RdataType, parser: dns.wire.Parser) -> dns.rdata.Rdata:
    """Takes all that is left in the parser. Raises DNSException, but never for opaque data."""
    if rdtype in _UNDERSTOOD:
        return dns.rdata.from_wire_parser(rdclass, rdtype, parser)
    return Opaque(rdclass, rdtype, parser.get_remaining())
