"""Own names: whole zones, and single records that shadow only their own name."""

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import failure
from resolver.local.names import WILDCARD, Lineage, lineage, wire
from resolver.local.records import ASKED, Node, Record, Verdict, fixed, placeholder_soa

LOCALHOST = wire("localhost.")

_NO_STUB = failure(EDECode.NO_REACHABLE_AUTHORITY, "a private zone delegates this name, and no stub zone covers it")
_TOO_LONG = failure(EDECode.OTHER, "the DNAME makes too long a name", dns.rcode.YXDOMAIN)


class Zone:
    """Answers for every name at or below its apex, as RFC 1034 §4.3.2 and RFC 4592 describe."""

    def __init__(self, soa: Record, stage: str, source: str) -> None:
        self.apex = soa.owner
        self.stage = stage
        self.source = source
        self.private = False
        """Not even a name that it delegates may go to the public DNS."""
        denial = [soa._replace(ttl=min(soa.ttl, int.from_bytes(soa.rdata[-4:])))]  # RFC 2308 §3
        self._nodata = fixed(authority=denial)
        self._nxdomain = fixed(authority=denial, rcode=dns.rcode.NXDOMAIN)
        self._nodes = {self.apex: Node(stage, source)}
        self.add(soa, stage, source)

    def add(self, record: Record, stage: str, source: str) -> None:
        node = self.make(record.owner)
        if not node.records:
            node.stage, node.source = stage, source
        node.add(record, source)

    def make(self, name: bytes) -> Node:
        """Makes the name exist, and so its ancestors."""
        for ancestor in lineage(name):
            if ancestor in self._nodes:
                break
            self._nodes[ancestor] = Node(self.stage, self.source)
        return self._nodes[name]

    def has_records(self, name: bytes) -> bool:
        return name in self._nodes and bool(self._nodes[name].records)

    def delegates(self, names: Lineage) -> bool:
        nodes = (self._nodes.get(name) for name in names[: names.index(self.apex)])
        return any(node and RdataType.NS in node.records for node in nodes)

    def answer(self, names: Lineage, rdtype: int) -> Verdict | None:
        """None for a name that is delegated to the public DNS."""
        if self.delegates(names[1:] if rdtype == RdataType.DS and names[0] != self.apex else names):
            return Verdict(self.stage, _NO_STUB, self.source) if self.private else None
        encloser = next(name for name in names if name in self._nodes)
        node = self._nodes[encloser]
        if encloser == names[0]:
            return node.answer(rdtype, self._nodata)
        if RdataType.DNAME in node.records:
            return _redirect(names[0], rdtype, encloser, node)
        if wildcard := self._nodes.get(WILDCARD + encloser):
            return wildcard.answer(rdtype, self._nodata)
        return Verdict(self.stage, self._nxdomain, self.source)


def _redirect(name: bytes, rdtype: int, owner: bytes, node: Node) -> Verdict:
    """RFC 6672 §2.2."""
    dname = node.rrset(RdataType.DNAME, owner)[0]
    target = name.removesuffix(owner) + dname.rdata.lower()
    if len(target) > 255:
        return Verdict(node.stage, _TOO_LONG, node.source)
    entry = fixed([dname, Record(ASKED, RdataType.CNAME, dname.ttl, target)])
    return Verdict(node.stage, entry, node.source, b"" if rdtype == RdataType.CNAME else target)


class OwnNames:
    """The longest match decides among zones, DNAMEs, wildcards and the zones that other servers answer."""

    def __init__(self, zones: dict[bytes, Zone | None], ttl: int) -> None:
        """In `zones`, None marks a forward or stub zone."""
        self._zones = zones
        self._single: dict[bytes, Node] = {}
        self._enclosers = set(zones)
        """The apexes, the owners of DNAMEs, and the parents of wildcards. Most questions are below none of them."""
        self._nodata = fixed(authority=[placeholder_soa(ASKED, ttl)])

    def add(self, record: Record, stage: str, source: str) -> None:
        """A record joins the zone that it lies in, if there is one."""
        names = lineage(record.owner)
        if LOCALHOST in names:  # always loopback, whatever a hosts file says (RFC 6761 §6.3)
            return
        if zone := self._zone_of(names):
            zone.add(record, stage, source)
            return
        self._single.setdefault(record.owner, Node(stage, source)).add(record, source)
        if record.owner.startswith(WILDCARD):
            self._enclosers.add(names[1])
        if record.rdtype == RdataType.DNAME:
            self._enclosers.add(record.owner)

    def has_records(self, name: bytes) -> bool:
        zone = self._zone_of(lineage(name))
        return zone.has_records(name) if zone else name in self._single

    def answer(self, names: Lineage, rdtype: int) -> Verdict | None:
        if node := self._single.get(names[0]):
            return node.answer(rdtype, self._nodata)
        if self._enclosers.isdisjoint(names):
            return None
        for name in names:
            if (node := self._single.get(name)) and RdataType.DNAME in node.records:
                return _redirect(names[0], rdtype, name, node)
            if name != names[0] and (node := self._single.get(WILDCARD + name)):
                return node.answer(rdtype, self._nodata)
            if name in self._zones:
                zone = self._zones[name]
                return zone.answer(names, rdtype) if zone else None
        return None

    def _zone_of(self, names: Lineage) -> Zone | None:
        zone = next((self._zones[name] for name in names if name in self._zones), None)
        return zone if zone and not zone.delegates(names) else None
