"""Own names: whole zones, and single records that shadow only their own name."""

from collections.abc import Sequence
from functools import partial
from itertools import chain, takewhile

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import failure
from resolver.stages.own.hosts import LOCALHOST, Hosts
from resolver.stages.own.nodes import MANY_ROWS, ZoneNodes
from resolver.stages.own.table import NO_RECORD, RecordSource, TableRow
from resolver.stages.query import Answer
from resolver.stages.records import Record, fixed, placeholder_soa
from resolver.verdict import Kind, Verdict
from resolver.wire.names import WILDCARD, Lineage, Name, lineage
from resolver.wire.records import RRset
from resolver.wire.writer import ASKED

_NO_STUB = failure(EDECode.NO_REACHABLE_AUTHORITY, "a private zone delegates this name, and no stub zone covers it")


class Zone:
    """Answers for every name at or below its apex, as RFC 1034 §4.3.2 and RFC 4592 describe."""

    def __init__(self, soa: Record, source: RecordSource, line: int = 0) -> None:
        self.apex, self.source = soa.owner, source
        self.verdict = source.verdict(line)
        self.private = False
        """Not even a name that it delegates may go to the public DNS."""
        denial = [soa._replace(ttl=RRset(soa.owner, soa.rdtype, soa.ttl, (soa.rdata,)).denial_ttl)]
        self._nodata = fixed(authority=denial)
        self._nxdomain = fixed(authority=denial, rcode=dns.rcode.NXDOMAIN)
        self.nodes = ZoneNodes(self.verdict)
        self.has_subdomains = False
        self._has_delegations = False
        self._begin(soa, line)

    def _begin(self, soa: Record, line: int) -> None:
        self.nodes.add(soa, self.source, line)

    def add(self, record: Record, source: RecordSource | None = None, line: int = 0) -> None:
        """`source` says where the record comes from, if not from where the zone does. Raises DataError."""
        if record.owner != self.apex:
            self.make_ancestors(record.owner)
            self._has_delegations |= record.rdtype == RdataType.NS
        self.nodes.add(record, source or self.source, line)

    def make(self, name: Name) -> None:
        """Makes the name exist, even if it gets no records."""
        self.add(Record(name, NO_RECORD, 0, b""))

    def make_ancestors(self, name: Name) -> None:
        """Makes the names between this one and the apex exist, so that they are not denied (RFC 8020)."""
        self.has_subdomains = True
        for ancestor in takewhile(lambda each: not self.nodes.get(each), lineage(name)[1:]):
            self.nodes.add(Record(ancestor, NO_RECORD, 0, b""), self.source)

    def delegates(self, names: Lineage) -> bool:
        """Looks from the apex down, since the records below a delegation are not the zone's."""
        nodes = map(self.nodes.get, reversed(names[: names.index(self.apex)]) if self._has_delegations else ())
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
        self._hosts = Hosts()
        self._top_domains = tuple({lineage(apex)[-2:][0] for apex, zone in zones.items() if zone})
        self._enclosers = set(zones)
        """The apexes, the owners of DNAMEs, and the parents of wildcards. Most questions are below none of them."""
        self._nodata = fixed(authority=[placeholder_soa(ASKED, ttl)])

    def add(self, record: Record, source: RecordSource) -> None:
        """A record joins the zone that it lies in, if there is one. Raises DataError."""
        names = lineage(record.owner)
        if LOCALHOST in names:  # always loopback, whatever a hosts file says (RFC 6761 §6.3)
            return
        if zone := _zone_of(self._zones, names):
            zone.add(record, source)
            return
        self._single.add(record, source)
        if record.owner.startswith(WILDCARD):
            self._enclosers.add(names[1])
        if record.rdtype == RdataType.DNAME:
            self._enclosers.add(record.owner)

    def add_hosts(
        self, names: Sequence[Name], addresses: Sequence[bytes], lines: Sequence[int], label: str, ttl: int
    ) -> None:
        """Adds entries of a hosts file, which come after all records. Call `finish_hosts` after the last."""
        self._hosts.extend(names, addresses, lines, label, ttl)
        if WILDCARD in b"".join(names):
            self._enclosers.update(name.removeprefix(WILDCARD) for name in names if name.startswith(WILDCARD))
        # The names below one parent have the same ancestors, so one stands for all.
        maybe_in_zones = (name for name in names if name.endswith(self._top_domains))
        for parent, name in {name[name[0] + 1 :]: name for name in maybe_in_zones}.items():
            if LOCALHOST not in (above := lineage(parent)) and (zone := _zone_of(self._zones, above)):
                zone.make_ancestors(name)

    def finish_hosts(self) -> None:
        """Puts the entries of the hosts files in force. Raises DataError if a name's records do not go together."""
        if not (table := self._hosts.table):
            return
        self._hosts.index()
        zones = [zone.nodes for zone in self._zones.values() if zone]
        self._single.join(partial(_outside_zones, self._hosts, self._zones))  # a method would make a cycle
        for nodes in zones:
            nodes.join(self._hosts.rows_for)
        shared = (name for nodes in (self._single, *zones) for name in nodes.table if table.find(name))
        for name in chain(shared, table.crowded(MANY_ROWS)):  # only these can be at fault
            (zone.nodes if (zone := _zone_of(self._zones, lineage(name))) else self._single).get(name)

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


def _outside_zones(hosts: Hosts, zones: dict[Name, Zone | None], name: Name, rows: list[TableRow]) -> list[TableRow]:
    found = hosts.rows_for(name, rows)
    return found if found and found[0].rdtype and not _zone_of(zones, lineage(name)) else []


def _zone_of(zones: dict[Name, Zone | None], names: Lineage) -> Zone | None:
    zone = next((zones[name] for name in names if name in zones), None)
    return zone if zone and not zone.delegates(names) else None
