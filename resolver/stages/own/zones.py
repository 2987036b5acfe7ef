"""Own names: whole zones, and single records that shadow only their own name."""

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, failure
from resolver.stages.addresses import ADDRESS_TYPES
from resolver.stages.query import Answer
from resolver.stages.records import NODE_BYTES, DataError, Record, fixed, placeholder_soa
from resolver.verdict import Kind, Verdict
from resolver.wire.names import WILDCARD, Lineage, Name, from_text, lineage, substitute
from resolver.wire.records import FIXED, RRset
from resolver.wire.writer import ASKED

LOCALHOST = from_text("localhost.")

_BESIDE_CNAME = (RdataType.RRSIG, RdataType.NSEC)
_NO_STUB = failure(EDECode.NO_REACHABLE_AUTHORITY, "a private zone delegates this name, and no stub zone covers it")
_TOO_LONG = failure(EDECode.OTHER, "the DNAME makes too long a name", dns.rcode.YXDOMAIN)


class Node:
    """The records of one name."""

    __slots__ = ("records", "size", "verdict")

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.records: dict[int, dict[bytes, int]] = {}
        """For each type, the TTL of each datum."""
        self.size = 0

    def add(self, record: Record, source: str) -> None:
        data = self.records.setdefault(record.rdtype, {})
        if record.rdata in data:
            return
        data[record.rdata] = record.ttl
        self.size += len(ASKED) + FIXED.size + len(record.rdata)
        if self.size > NODE_BYTES:
            raise DataError(source, f"the records of one name must fit in {NODE_BYTES} bytes")
        if RdataType.CNAME in self.records:
            others = sum(len(data) for rdtype, data in self.records.items() if rdtype not in _BESIDE_CNAME)
            if others > 1:
                raise DataError(source, f"a name with a CNAME can have no other record (see {self.verdict.source})")

    def rrset(self, rdtype: int, owner: Name = ASKED) -> list[Record]:
        data = self.records.get(rdtype, {})
        ttl = min(data.values(), default=0)  # RFC 2181 §5.2
        return [Record(owner, rdtype, ttl, rdata) for rdata in data]

    def answer(self, rdtype: int, nodata: Entry) -> Answer:
        types = self.records if rdtype == RdataType.ANY else [rdtype]
        if records := [record for each in types for record in self.rrset(each)]:
            if rdtype in ADDRESS_TYPES:  # they take turns
                self.records[rdtype][records[0].rdata] = self.records[rdtype].pop(records[0].rdata)
            return Answer(fixed(records), self.verdict)
        if records := self.rrset(RdataType.CNAME):
            return Answer(fixed(records), self.verdict, records[0].rdata.lower())
        return Answer(nodata, self.verdict)

    def redirect(self, owner: Name, name: Name, rdtype: int) -> Answer:
        """Applies the DNAME that this node, at `owner`, holds (RFC 6672 §2.2)."""
        dname = self.rrset(RdataType.DNAME, owner)[0]
        if not (target := substitute(name, owner, dname.rdata.lower())):
            return Answer(_TOO_LONG, self.verdict)
        entry = fixed([dname, Record(ASKED, RdataType.CNAME, dname.ttl, target)])
        return Answer(entry, self.verdict, b"" if rdtype == RdataType.CNAME else target)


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
        self._nodes = {self.apex: Node(self.verdict)}
        self.add(soa)

    def add(self, record: Record, verdict: Verdict | None = None) -> None:
        """`verdict` says where the record comes from, if not from where the zone does."""
        verdict = verdict or self.verdict
        node = self.make(record.owner)
        if not node.records:
            node.verdict = verdict
        node.add(record, verdict.source)

    def make(self, name: Name) -> Node:
        """Makes the name exist, and so its ancestors."""
        for ancestor in lineage(name):
            if ancestor in self._nodes:
                break
            self._nodes[ancestor] = Node(self.verdict)
        return self._nodes[name]

    def has_records(self, name: Name) -> bool:
        return name in self._nodes and bool(self._nodes[name].records)

    def delegates(self, names: Lineage) -> bool:
        nodes = (self._nodes.get(name) for name in names[: names.index(self.apex)])
        return any(node and RdataType.NS in node.records for node in nodes)

    def answer(self, names: Lineage, rdtype: int) -> Answer | None:
        """None for a name that is delegated to the public DNS."""
        if self.delegates(names[1:] if rdtype == RdataType.DS and names[0] != self.apex else names):
            return Answer(_NO_STUB, self.verdict) if self.private else None
        encloser = next(name for name in names if name in self._nodes)
        node = self._nodes[encloser]
        if encloser == names[0]:
            return node.answer(rdtype, self._nodata)
        if RdataType.DNAME in node.records:
            return node.redirect(encloser, names[0], rdtype)
        if wildcard := self._nodes.get(WILDCARD + encloser):
            return wildcard.answer(rdtype, self._nodata)
        return Answer(self._nxdomain, self.verdict)


class OwnNames:
    """The longest match decides among zones, DNAMEs, wildcards and the zones that other servers answer."""

    def __init__(self, zones: dict[Name, Zone | None], ttl: int) -> None:
        """In `zones`, None marks a forward or stub zone."""
        self._zones = zones
        self._single: dict[Name, Node] = {}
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
        self._single.setdefault(record.owner, Node(verdict)).add(record, source)
        if record.owner.startswith(WILDCARD):
            self._enclosers.add(names[1])
        if record.rdtype == RdataType.DNAME:
            self._enclosers.add(record.owner)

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

    def _zone_of(self, names: Lineage) -> Zone | None:
        zone = next((self._zones[name] for name in names if name in self._zones), None)
        return zone if zone and not zone.delegates(names) else None
