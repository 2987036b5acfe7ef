"""Special-use names and private reverse zones, which mean nothing to the public DNS."""

from collections.abc import Collection, Iterable
from ipaddress import ip_address

from dns.rdatatype import RdataType

from resolver.stages.own.hosts import LOCALHOST
from resolver.stages.own.table import RecordSource
from resolver.stages.own.zones import Zone
from resolver.stages.query import Answer
from resolver.stages.records import Record, placeholder_soa
from resolver.wire.names import ROOT, WILDCARD, Lineage, Name, from_text, lineage

STAGE = "special_use"
TTL = 10800

_RESOLVER_ARPA = from_text("resolver.arpa.")
_LOOPBACK = {RdataType.A: ip_address("127.0.0.1"), RdataType.AAAA: ip_address("::1")}

_NEVER_FORWARDED = {LOCALHOST: "RFC 6761", from_text("invalid."): "RFC 6761", _RESOLVER_ARPA: "RFC 9462"}

_PRIVATE_IPV4 = ["0", "10", "127", "254.169", "168.192", *(f"{second}.172" for second in range(16, 32))]
_RESERVED_IPV4 = ["2.0.192", "100.51.198", "113.0.203", "255.255.255.255"]
_PRIVATE_IPV6 = ["0" + ".0" * 31, "1" + ".0" * 31, "d.f", "8.e.f", "9.e.f", "a.e.f", "b.e.f", "8.b.d.0.1.0.0.2"]

_FORWARDED_ON_REQUEST = {
    from_text("test."): "RFC 6761",
    from_text("local."): "RFC 6762",
    from_text("onion."): "RFC 7686",
    from_text("home.arpa."): "RFC 8375",
    from_text("alt."): "RFC 9476",
    from_text("service.arpa."): "RFC 9665",
    **{from_text(f"{prefix}.in-addr.arpa."): "RFC 6303" for prefix in _PRIVATE_IPV4 + _RESERVED_IPV4},
    **{from_text(f"{prefix}.ip6.arpa."): "RFC 6303" for prefix in _PRIVATE_IPV6},
    **{from_text(f"{second}.100.in-addr.arpa."): "RFC 7793" for second in range(64, 128)},
}

_ABSENT = {from_text(name) for name in ("alt.", "invalid.", "local.", "onion.", "test.")}


class _Absent(Zone):
    """A top-level domain that does not exist, unless the user has put names into it. It never has an SOA record.

    nss-mdns asks for `local SOA`, and uses multicast only if there is none.
    """

    def _begin(self, soa: Record, line: int) -> None:
        self.make(self.apex)

    def answer(self, names: Lineage, rdtype: int) -> Answer | None:
        if not self.has_subdomains and (apex := self.nodes.get(self.apex)) and not apex.records:
            return Answer(self._nxdomain, self.verdict)
        return super().answer(names, rdtype)


def zone_cuts(own: Iterable[Zone], routed: Collection[Name], special_use: bool) -> dict[Name, Zone | None]:
    """Who answers below each name: an own zone, a special-use zone, or (None) a forward or stub zone."""
    special = _special(special_use)
    cuts: dict[Name, Zone | None] = dict(_built_in(special))
    for apex in routed:
        if apex != ROOT and _NEVER_FORWARDED.keys().isdisjoint(lineage(apex)):
            cuts[apex] = None
    for zone in own:
        zone.private = not special.keys().isdisjoint(lineage(zone.apex))
        cuts[zone.apex] = zone
    for apex in cuts:  # NXDOMAIN for a name above a cut would deny all that is below (RFC 8020)
        if parent := next((cuts[name] for name in lineage(apex)[1:] if name in cuts), None):
            parent.make(apex)
    return cuts


def withheld(routed: Collection[Name], special_use: bool) -> set[Name]:
    """The zones that no other server is asked about, even on the way to a public name's answer."""
    overruled = {apex for apex in routed if not _NEVER_FORWARDED.keys().isdisjoint(lineage(apex))}
    return _special(special_use).keys() - set(routed) | overruled


def _special(special_use: bool) -> dict[Name, str]:
    return _NEVER_FORWARDED | (_FORWARDED_ON_REQUEST if special_use else {})


def _built_in(special: dict[Name, str]) -> dict[Name, Zone]:
    zones = {
        apex: (_Absent if apex in _ABSENT else Zone)(placeholder_soa(apex, TTL), RecordSource(STAGE, rfc))
        for apex, rfc in special.items()
    }

    def add(owner: Name, rdtype: int, rdata: bytes) -> None:
        if zone := next((zones[name] for name in lineage(owner) if name in zones), None):
            zone.add(Record(owner, rdtype, TTL, rdata))

    for apex in zones.keys() - {_RESOLVER_ARPA, *_ABSENT}:
        add(apex, RdataType.NS, LOCALHOST)
    for rdtype, address in _LOOPBACK.items():
        add(LOCALHOST, rdtype, address.packed)
        add(WILDCARD + LOCALHOST, rdtype, address.packed)
        add(from_text(address.reverse_pointer), RdataType.PTR, LOCALHOST)
    zones[_RESOLVER_ARPA].make(WILDCARD + _RESOLVER_ARPA)  # NODATA for every name (RFC 9462 §6.4)
    return zones
