"""The entries of hosts files, by name and by address. Their PTR records are not stored, but made when asked for."""

import heapq
import re
import struct
from bisect import bisect_left
from collections.abc import Sequence
from operator import add

from dns.rdatatype import RdataType

from resolver.stages.own.table import NO_RECORD, RecordSource, RecordTable, TableRow
from resolver.wire.names import WILDCARD, Name, from_text, labels, within

LOCALHOST = from_text("localhost.")
SORTED_AT_ONCE = 8192
"""Sorting holds the interpreter's lock, for about 3 ms with so many addresses."""

_TYPES = {4: RdataType.A, 16: RdataType.AAAA}
_START = struct.Struct("!I")
_IN_ADDR, _IP6 = from_text("in-addr.arpa."), from_text("ip6.arpa.")
_OCTETS = {b"%d" % octet: b"%02x" % octet for octet in range(256)}
_NIBBLES = re.compile(rb"(?:\x01[0-9a-f]){0,32}")


class Hosts:
    def __init__(self) -> None:
        self.table = RecordTable()
        self._by_address = {length: _SortedAddresses(length) for length in _TYPES}

    def extend(
        self, names: Sequence[Name], addresses: Sequence[bytes], lines: Sequence[int], label: str, ttl: int
    ) -> None:
        """Adds entries of the file with this label. `rows_for` sees them after `index`."""
        tags = {length: self.table.tag(RecordSource("hosts", label), _TYPES[length], ttl, length) for length in _TYPES}
        starts = self.table.extend(names, map(tags.__getitem__, lengths := list(map(len, addresses))), lines, addresses)
        items = list(map(add, addresses, map(_START.pack, starts)))
        if WILDCARD in b"".join(names):
            items = [item for item, name in zip(items, names, strict=True) if not name.startswith(WILDCARD)]
        for length in set(lengths):
            none = bytes(length) + b"\xff" * _START.size  # 0.0.0.0 and :: are nobody's address
            self._by_address[length].extend([item for item in items if len(item) == len(none) and item > none])

    def index(self) -> None:
        self.table.index()
        for addresses in self._by_address.values():
            addresses.merge()

    def rows_for(self, name: Name, others: list[TableRow]) -> list[TableRow]:
        """Returns what these files add to a name's other rows. A PTR record is only for a name without records."""
        if rows := self.table.find(name):
            return [] if within(name, LOCALHOST) else rows  # it is always loopback (RFC 6761 §6.3)
        return [] if any(row.rdtype for row in others) else self._pointer(name)

    def _pointer(self, name: Name) -> list[TableRow]:
        """Returns a PTR record to the first name of a reverse name's address, or an empty row for a name above one."""
        if not name.endswith((_IN_ADDR, _IP6)) or not (prefix := _address_prefix(name)):
            return []
        length, digits = prefix
        if (start := self._by_address[length].first(digits)) is None:
            return []
        row = self.table.row_at(start + len(target := self.table.name_at(start)))
        return [row._replace(rdtype=RdataType.PTR if len(digits) == 2 * length else NO_RECORD, rdata=target)]


class _SortedAddresses:
    """Addresses of one length, each followed by where its row starts. Sorting brings those with one prefix together."""

    def __init__(self, length: int) -> None:
        self._length, self._width = length, length + _START.size
        self._sorted = bytearray()
        self._runs: list[bytes] = []
        self._unsorted: list[bytes] = []

    def extend(self, items: list[bytes]) -> None:
        self._unsorted += items
        if len(self._unsorted) >= SORTED_AT_ONCE:
            self._end_run()

    def merge(self) -> None:
        self._end_run()
        runs, self._runs = self._runs, []
        for (item,) in heapq.merge(*(struct.iter_unpack(f"{self._width}s", run) for run in runs)):
            self._sorted += item

    def first(self, digits: str) -> int | None:
        """Returns where the row of the first address with these leading hexadecimal digits starts, if there is one."""
        items, width = self._sorted, self._width
        lowest = bytearray.fromhex(digits.ljust(2 * self._length, "0"))
        at = width * bisect_left(range(0, len(items), width), lowest, key=lambda at: items[at : at + width])
        item = items[at : at + width]
        return int.from_bytes(item[self._length :]) if item and item.hex().startswith(digits) else None

    def _end_run(self) -> None:
        self._runs.append(b"".join(sorted(self._unsorted)))
        self._unsorted = []


def _address_prefix(name: Name) -> tuple[int, str] | None:
    """Returns the length of the addresses at or below a reverse name, and their leading hexadecimal digits."""
    if within(name, _IP6):  # RFC 3596 §2.5
        nibbles = name[: -len(_IP6)]
        return (16, nibbles[::-2].decode()) if _NIBBLES.fullmatch(nibbles) else None
    octets = labels(name)[2:]  # RFC 1035 §3.5
    if within(name, _IN_ADDR) and len(octets) <= 4 and all(map(_OCTETS.__contains__, octets)):
        return 4, b"".join(map(_OCTETS.__getitem__, octets)).decode()
    return None
