"""Copies the usual reply into an answer's records, with no RRsets in between."""

from collections.abc import Callable

import dns.rcode
from dns.rdatatype import RdataType

from resolver.wire.names import Name, within
from resolver.wire.reader import Reader
from resolver.wire.records import IN, LARGEST_TTL, LONGEST_DENIAL, Key, split_key
from resolver.wire.writer import LARGEST, Writer

MOST_RECORDS = 64
"""So few reach none of the reader's limits, and need not be packed in turns."""

_CNAME, _SOA, _NXDOMAIN = RdataType.CNAME.value, RdataType.SOA.value, dns.rcode.NXDOMAIN.value
_SPECIAL = frozenset(RdataType[name].value for name in ("ANY", "DNAME", "RRSIG", "NSEC", "NSEC3"))


class Copier:
    """The usual reply has CNAMEs in their order, and then one RRset or a denial, all unsigned."""

    def __init__(self, key: Key, min_ttl: int, min_negative_ttl: int, max_ttl: int) -> None:
        self._key, self._min_ttl, self._min_negative_ttl, self._max_ttl = key, min_ttl, min_negative_ttl, max_ttl
        self.writer, self.rcode, self.ttl = Writer(key), 0, LARGEST_TTL

    def copy(self, wire: bytes, may_follow: Callable[[list[Name], int], bool]) -> bool:
        """False for any other reply. `may_follow` sees each alias, after the names before it. Raises as Reader does."""
        (name, rdtype, _), reader = split_key(self._key), Reader(wire, 12 + len(self._key))
        if rdtype in _SPECIAL or wire[6] or wire[8] or wire[10] or wire[7] + wire[9] + wire[11] > MOST_RECORDS:
            return False
        chain, ttl, self.rcode = [name], LARGEST_TTL, wire[3] & 0xF
        rdatas: dict[bytes, None] = {}
        for _ in range(wire[7]):
            rdata = reader.record()
            if reader.owner != name or reader.rdclass != IN:
                return False
            if reader.rdtype == rdtype != _CNAME:
                rdatas[rdata], ttl = None, min(ttl, reader.ttl)
                continue
            chain.append(rdata.lower())
            if rdatas or not reader.rdtype == _CNAME != rdtype or not may_follow(chain, rdtype):
                return False
            self._add(0, name, _CNAME, reader.ttl, rdata)
            name = chain[-1]
        for rdata in rdatas:
            self._add(0, name, rdtype, ttl, rdata)
        if not rdatas and not (wire[9] == 1 and self._copy_denial(reader, name)):
            return False
        for _ in range(wire[11] + (wire[9] if rdatas else 0)):  # dropped, but they must be well-formed
            reader.record()
        usual_rcode = not reader.extended_rcode and self.rcode in (0, 0 if rdatas else _NXDOMAIN)
        return usual_rcode and self.writer.size <= LARGEST

    def _copy_denial(self, reader: Reader, name: Name) -> bool:
        soa = reader.record()
        if reader.rdtype != _SOA or reader.rdclass != IN or not within(name, reader.owner):
            return False
        self._add(1, reader.owner, _SOA, min(reader.ttl, int.from_bytes(soa[-4:]), LONGEST_DENIAL), soa)  # RFC 2308 §5
        return True

    def _add(self, section: int, name: Name, rdtype: int, ttl: int, rdata: bytes) -> None:
        ttl = min(max(ttl, self._min_negative_ttl if section else self._min_ttl), self._max_ttl)
        self.ttl = min(self.ttl, ttl)
        self.writer.add(section, name, rdtype, ttl, rdata)
