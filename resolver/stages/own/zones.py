"""Own names: whole zones, and single records that shadow only their own name."""

from itertools import takewhile

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import failure
from resolver.stages.own.nodes import MOST_PACKED, PTR, HostsFile, ZoneNode, ZoneNodes
from resolver.stages.query import Answer
from resolver.stages.records import Record, fixed, placeholder_soa
from resolver.verdict import Kind, Verdict
from resolver.wire.names import WILDCARD, Lineage, Name, from_text, lineage
from resolver.wire.records import RRset
from resolver.wire.writer import ASKED

LOCALHOST = from_text("localhost.")

REMEMBERED_PARENTS = 4096

_NO_STUB = failure(EDECode.NO_REACHABLE_AUTHORITY, "a private zone delegates this name, and no stub zone covers it")


class Zone:
    """Answers for every name at or below its apex, as RFC 1034 §4.3.2 and RFC 4592 describe."""

    def __init__(self, soa: Record, stage: str, source: str) -> None:
        self.apex = soa.owner
        self.verdict = Verdict(Kind.LOCAL, stage, source)
        self.private = False
        """Not even a name that it delegates may go to the public DNS."""
        denial = [soa._replace(ttl=RRset(soa.owner, soa.rdtype, soa.ttl, (soa.rdata,)).denial_ttl)]
        self._nodata = fixed(authority=denial)
        self._nxdomain = fixed(authority=denial, rcode=dns.rcode.NXDOMAIN)
        self.nodes = ZoneNodes(self.verdict)
        self.nodes.make(self.apex)
        self.add(soa)

    def add(self, record: Record, verdict: Verdict | None = None) -> None:
        """`verdict` says where the record comes from, if not from where the zone does."""
        verdict = verdict or self.verdict
        node = self.make(record.owner)
        if not node.records:
            node.verdict = verdict
        node.add(record, verdict.source)

    def make(self, name: Name) -> ZoneNode:
        """Makes the name exist, and so its ancestors."""
        for ancestor in lineage(name)[1:]:
            if name in self.nodes or ancestor in self.nodes:
                break
            self.nodes.make(ancestor)
        return self.nodes.make(name)

    def has_records(self, name: Name) -> bool:
        node = self.nodes.get(name)
        return bool(node and node.records)

    def delegates(self, names: Lineage) -> bool:
        nodes = map(self.nodes.get, names[: names.index(self.apex)])
        return any(node and RdataType.NS in node.records for node in nodes)

    def answer(self, names: Lineage, rdtype: int) -> Answer | None:
        """None for a name that is delegated to the public DNS."""
        if self.delegates(names[1:] if rdtype == RdataType.DS and names[0] != self.apex else names):
            return Answer(_NO_STUB, self.verdict) if self.private else None
        encloser, node = next((name, found) for name in names if (found := self.nodes.get(name)))
        if encloser == names[0]:
            return node.answer(rdtype, self._nodata)
        if RdataType.DNAME in node.records:
            return node.redirect(encloser, names[0], rdtype)
        if wildcard := self.nodes.get(WILDCARD + encloser):
            return wildcard.answer(rdtype, self._nodata)
        return Answer(self._nxdomain, self.verdict)


class OwnNames:
    """The longest match decides among zones, DNAMEs, wildcards and the zones that other servers answer."""

    def __init__(self, zones: dict[Name, Zone | None], ttl: int) -> None:
        """In `zones`, None marks a forward or stub zone."""
        self._zones = zones
        self._single = ZoneNodes(Verdict(Kind.LOCAL))
        self._below: dict[Name, ZoneNodes] = {}
        """Where the children of a name are packed."""
        self._enclosers = set(zones)
        """The apexes, the owners of DNAMEs, and the parents of wildcards. Most questions are below none of them."""
        self._nodata = fixed(authority=[placeholder_soa(ASKED, ttl)])

    def add(self, record: Record, stage: str, source: str) -> None:
        """A record joins the zone that it lies in, if there is one."""
        names = lineage(record.owner)
        if LOCALHOST in names:  # always loopback, whatever a hosts file says (RFC 6761 §6.3)
            return
        verdict = Verdict(Kind.LOCAL, stage, source)
        if zone := self._zone_of(names):
            zone.add(record, verdict)
            return
        if not (node := self._single.make(record.owner)).records:
            node.verdict = verdict
        node.add(record, source)
        if record.owner.startswith(WILDCARD):
            self._enclosers.add(names[1])
        if record.rdtype == RdataType.DNAME:
            self._enclosers.add(record.owner)

    def add_host(self, name: Name, rdtype: int, rdata: bytes, file: HostsFile, line: int) -> None:
        """As `add`, for the many records of hosts files, which come last. A PTR is only for a name without records."""
        parent = name[name[0] + 1 :]
        nodes = self._below.get(parent) or self._place_below(parent)
        if nodes and name not in self._zones and name != LOCALHOST and not name.startswith(WILDCARD):  # noqa: SIM102
            if nodes.pack(name, rdtype, rdata, file, line, 1 if rdtype == PTR else MOST_PACKED):
                return
        if rdtype != PTR or not self.has_records(name):
            self.add(Record(name, rdtype, file[1], rdata), "hosts", f"{file[0]}: line {line}")

    def has_records(self, name: Name) -> bool:
        zone = self._zone_of(lineage(name))
        return zone.has_records(name) if zone else name in self._single

    def answer(self, names: Lineage, rdtype: int) -> Answer | None:
        if node := self._single.get(names[0]):
            return node.answer(rdtype, self._nodata)
        if self._enclosers.isdisjoint(names):
            return None
        for name in names:
            if (node := self._single.get(name)) and RdataType.DNAME in node.records:
                return node.redirect(name, names[0], rdtype)
            if name != names[0] and (node := self._single.get(WILDCARD + name)):
                return node.answer(rdtype, self._nodata)
            if name in self._zones:
                zone = self._zones[name]
                return zone.answer(names, rdtype) if zone else None
        return None

    def _place_below(self, parent: Name) -> ZoneNodes | None:
        """Where a child of this name belongs. In a zone, its ancestors exist from now on."""
        names = lineage(parent)
        if LOCALHOST in names:
            return None
        if zone := self._zone_of(names):
            for ancestor in takewhile(lambda name: name not in zone.nodes, names):
                zone.nodes.pack_empty(ancestor)
        if len(self._below) >= REMEMBERED_PARENTS:
            self._below.clear()
        return self._below.setdefault(parent, zone.nodes if zone else self._single)

    def _zone_of(self, names: Lineage) -> Zone | None:
        zone = next((self._zones[name] for name in names if name in self._zones), None)
        return zone if zone and not zone.delegates(names) else None
