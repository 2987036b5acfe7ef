"""The records of own names, by name."""

from binascii import hexlify, unhexlify
from collections import defaultdict

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.cache.entry import Entry, failure
from resolver.stages.addresses import ADDRESS_TYPES
from resolver.stages.query import Answer
from resolver.stages.records import NODE_BYTES, DataError, Record, fixed
from resolver.verdict import Kind, Verdict
from resolver.wire.names import Name, substitute
from resolver.wire.records import FIXED
from resolver.wire.writer import ASKED

BUCKETS = 2**14
MOST_PACKED = 8
"""Records of one name. A name with more becomes a `ZoneNode`, which checks their size."""
PTR = RdataType.PTR.value

HostsFile = tuple[str, int]
"""A hosts file's label, and the TTL of its records."""

_MARK = b"\xff"
"""Begins each packed record. No host name has this byte, and the rest of a record is ASCII."""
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


class ZoneNodes:
    """A `ZoneNode` for each name. The entries of hosts files are packed, since there may be millions of them.

    A packed record takes about 50 bytes in one of a fixed number of buckets. So the garbage collector has nothing to
    walk, and no table has to grow in one step. Its node is made when it is asked for.
    """

    def __init__(self, verdict: Verdict) -> None:
        """`verdict` is that of a name without records."""
        self._verdict = verdict
        self._nodes: dict[Name, ZoneNode] = {}
        self._buckets: defaultdict[int, bytearray] = defaultdict(bytearray)
        self._files: list[HostsFile] = []

    def __contains__(self, name: Name) -> bool:
        return name in self._nodes or _MARK + name in self._buckets.get(hash(name) % BUCKETS, b"")

    def has_only(self, name: Name) -> bool:
        return len(self._nodes) == 1 and name in self._nodes and not self._buckets

    def get(self, name: Name) -> ZoneNode | None:
        if (node := self._nodes.get(name)) or not self._buckets or name not in self:
            return node
        node = ZoneNode(self._verdict)
        for packed in self._buckets[hash(name) % BUCKETS].split(_MARK + name)[1:]:
            if record := packed.partition(_MARK)[0]:
                *numbers, data = record.split(b" ", 3)
                file, line, rdtype = map(int, numbers)
                label, ttl = self._files[file]
                source = f"{label}: line {line}"
                if not node.records:
                    node.verdict = Verdict(Kind.LOCAL, "hosts", source)
                node.add(Record(name, rdtype, ttl, bytes(data) if rdtype == PTR else unhexlify(data)), source)
        if any(len(each) > 1 for each in node.records.values()):  # it must remember whose turn it is
            self._nodes[name] = node
        return node

    def make(self, name: Name) -> ZoneNode:
        """Returns the name's node for changing it. The name exists from now on."""
        return self._nodes.setdefault(name, self.get(name) or ZoneNode(self._verdict))

    def pack(self, name: Name, rdtype: int, rdata: bytes, file: HostsFile, line: int, most: int) -> bool:
        """Adds a record of a host name, unless the name has a node already, or `most` packed records."""
        if name in self._nodes or (bucket := self._buckets[hash(name) % BUCKETS]).count(key := _MARK + name) >= most:
            return False
        if not self._files or self._files[-1] is not file:
            self._files.append(file)
        bucket += b"%b%d %d %d %b" % (
            key,
            len(self._files) - 1,
            line,
            rdtype,
            rdata if rdtype == PTR else hexlify(rdata),
        )
        return True

    def pack_empty(self, name: Name) -> None:
        """Makes a host name exist without records, as the ancestor of others."""
        self._buckets[hash(name) % BUCKETS] += _MARK + name
