"""Own records in flat arrays, since a zone or a hosts file may have millions. The garbage collector walks none."""

import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple
from zlib import crc32

from resolver.verdict import Kind, Verdict
from resolver.wire import names
from resolver.wire.names import Name

NO_RECORD = 0
"""The type of a row that only makes its name exist, as the ancestor of others."""

_HEAD = struct.Struct("=II")
"""Lies between a row's name and its data, and has the row's tag and its line number."""


class RecordSource(NamedTuple):
    """Where records come from. The label is a file's name, or a description if there are no line numbers."""

    stage: str
    label: str

    def verdict(self, line: int) -> Verdict:
        return Verdict(Kind.LOCAL, self.stage, f"{self.label}: line {line}" if line else self.label)


class TableRow(NamedTuple):
    rdtype: int
    ttl: int
    rdata: bytes
    source: RecordSource
    line: int


class RecordTable:
    """A chained hash table of records by their name. A record takes about 25 bytes beside its name and data."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._starts, self._hashes, self._next, self._heads = (array("I", [0]) for _ in range(4))  # 0 ends a chain
        self._tags: dict[tuple[RecordSource, int, int, int], int] = {}
        self._shared: list[tuple[RecordSource, int, int, int]] = []

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __iter__(self) -> Iterator[Name]:
        """Yields the name of each row."""
        return map(self.name_at, self._starts[1:])

    def tag(self, source: RecordSource, rdtype: int, ttl: int, length: int) -> int:
        """Returns the number that stands for what many records share. `length` is that of their data."""
        shared = source, rdtype, ttl, length
        if (tag := self._tags.setdefault(shared, len(self._shared))) == len(self._shared):
            self._shared.append(shared)
        return tag

    def extend(
        self, owners: Sequence[Name], tags: Iterable[int], lines: Iterable[int], rdatas: Iterable[bytes]
    ) -> list[int]:
        """Adds rows, and returns where each starts. `find` sees them after the next `index`."""
        rows = list(map(b"".join, zip(owners, map(_HEAD.pack, tags, lines), rdatas, strict=True)))
        starts = list(accumulate(map(len, rows), initial=len(self._data)))[:-1]
        self._data += b"".join(rows)
        self._starts.fromlist(starts)
        self._hashes.fromlist(list(map(crc32, owners)))
        return starts

    def index(self) -> None:
        """Links the new rows into their chains. If the chains have become long, it makes more of them."""
        if len(self._hashes) > 2 * len(self._heads):
            self._heads, self._next = array("I", [0]) * len(self._hashes), array("I", [0])
        heads, slots, link = self._heads, len(self._heads), self._next.append
        for row, number in enumerate(memoryview(self._hashes)[len(self._next) :], len(self._next)):
            link(heads[slot := number % slots])
            heads[slot] = row

    def find(self, name: Name) -> list[TableRow]:
        """Returns the name's rows, in the order in which they were added."""
        found, number = [], crc32(name)
        row = self._heads[number % len(self._heads)]
        while row:
            if self._hashes[row] == number and self._data.startswith(name, self._starts[row]):
                found.append(self.row_at(self._starts[row] + len(name)))
            row = self._next[row]
        return found[::-1]

    def name_at(self, start: int) -> Name:
        return names.read(bytes(self._data[start : start + 255]))

    def row_at(self, end_of_name: int) -> TableRow:
        tag, line = _HEAD.unpack_from(self._data, end_of_name)
        (source, rdtype, ttl, length), at = self._shared[tag], end_of_name + _HEAD.size
        return TableRow(rdtype, ttl, bytes(self._data[at : at + length]), source, line)

    def crowded(self, most: int) -> set[Name]:
        """Returns the names that have more than so many rows, and perhaps a few that share a chain with them."""
        slots, found = len(self._heads), set()
        lengths = array("I", [0]) * slots
        for number, start in zip(self._hashes, self._starts, strict=True):
            slot = number % slots
            lengths[slot] += 1
            if lengths[slot] > most:
                found.add(self.name_at(start))
        return found
