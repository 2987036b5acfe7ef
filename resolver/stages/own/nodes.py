"""The records of own names, by name."""

from collections.abc import Callable

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, failure
from resolver.stages.addresses import ADDRESS_TYPES
from resolver.stages.own.table import NO_RECORD, RecordSource, RecordTable, TableRow
from resolver.stages.query import Answer
from resolver.stages.records import NODE_BYTES, DataError, Record, fixed
from resolver.verdict import Verdict
from resolver.wire.names import Name, substitute
from resolver.wire.records import FIXED
from resolver.wire.writer import ASKED

RECENT_NODES = 1024
MANY_ROWS = 64
"""The node of a name with more rows is slow to make, so it is kept for good."""

_BESIDE_CNAME = (RdataType.RRSIG, RdataType.NSEC)
_TOO_LONG = failure(EDECode.OTHER, "the DNAME makes too long a name", dns.rcode.YXDOMAIN)


class ZoneNode:
    """The records of one name."""

    __slots__ = ("records", "size", "verdict")

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict
        self.records: dict[int, dict[bytes, int]] = {}
        """For each type, the TTL of each datum."""
        self.size = 0

    def add(self, row: TableRow) -> bool:
        """Adds a record, and returns whether it is new. Raises DataError."""
        if row.rdtype == NO_RECORD or row.rdata in self.records.get(row.rdtype, ()):
            return False
        if not self.records:
            self.verdict = row.source.verdict(row.line)
        self.records.setdefault(row.rdtype, {})[row.rdata] = row.ttl
        self.size += len(ASKED) + FIXED.size + len(row.rdata)
        if self.size > NODE_BYTES:
            raise _refusal(row, f"the records of one name must fit in {NODE_BYTES} bytes")
        if RdataType.CNAME in self.records:
            others = sum(len(data) for rdtype, data in self.records.items() if rdtype not in _BESIDE_CNAME)
            if others > 1:
                raise _refusal(row, f"a name with a CNAME can have no other record (see {self.verdict.source})")
        return True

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


class ZoneNodes:
    """Makes a name's `ZoneNode` from its rows when it is asked for, and keeps the latest."""

    def __init__(self, verdict: Verdict) -> None:
        """`verdict` is that of a name without records."""
        self._verdict = verdict
        self.table = RecordTable()
        self._is_empty = True
        self._from_hosts: Callable[[Name, list[TableRow]], list[TableRow]] | None = None
        self._recent: dict[Name, ZoneNode] = {}
        self._large: dict[Name, ZoneNode] = {}

    def get(self, name: Name) -> ZoneNode | None:
        """Returns None if the name does not exist. Raises DataError if its rows do not go together."""
        if self._is_empty:
            return None
        if node := self._recent.get(name) or self._large.get(name):
            return node
        rows = self.table.find(name)
        if self._from_hosts:
            rows += self._from_hosts(name, rows)
        if not rows:
            return None
        node = ZoneNode(self._verdict)
        for row in rows:
            node.add(row)
        if len(self._recent) >= RECENT_NODES:
            self._recent = {}
        (self._large if len(rows) > MANY_ROWS else self._recent)[name] = node
        return node

    def add(self, record: Record, source: RecordSource, line: int = 0) -> None:
        """Raises DataError if the record does not go with the others of its name."""
        name, rdtype, ttl, rdata = record
        if not (node := self.get(name)) or node.add(TableRow(rdtype, ttl, rdata, source, line)):
            self.table.extend([name], [self.table.tag(source, rdtype, ttl, len(rdata))], [line], [rdata])
            self.table.index()
            self._is_empty = False
        if len(rdata) > NODE_BYTES // 2:
            self.get(name)  # which checks the size of a first record too

    def join(self, from_hosts: Callable[[Name, list[TableRow]], list[TableRow]]) -> None:
        """From now on, each name also has the rows that `from_hosts` gives for it and its own rows."""
        self._from_hosts, self._recent, self._large, self._is_empty = from_hosts, {}, {}, False


def _refusal(row: TableRow, cause: str) -> DataError:
    return DataError(row.source.verdict(row.line).source, cause)
