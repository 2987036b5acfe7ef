"""The rules of all lists, in one table that is small and never makes the interpreter pause."""

from array import array
from collections.abc import Iterable, Sequence
from enum import Enum, IntEnum, IntFlag, auto
from itertools import accumulate, islice
from typing import NamedTuple

from resolver.local.records import Record
from resolver.local.tally import Tally

SOURCE_BYTES_PER_SLOT = 12
"""Two or three slots for each line of a usual list, so that most chains are empty."""


class Rank(IntEnum):
    """Among the rules that match a name, the lowest rank wins."""

    ALLOWLIST = auto()
    RPZ = auto()
    IMPORTANT_EXCEPTION = auto()
    IMPORTANT_BLOCK = auto()
    EXCEPTION = auto()
    BLOCK = auto()


class Reach(IntFlag):
    NAME = auto()
    BELOW = auto()


class Action(Enum):
    PASS = auto()
    BLOCK = auto()
    """NXDOMAIN or a null address, as configured."""
    NXDOMAIN = auto()
    NODATA = auto()
    DROP = auto()
    TCP_ONLY = auto()


class Rule(NamedTuple):
    """What the lines of a list have in common. The name and the line number are in the table."""

    origin: Tally
    rank: Rank
    reach: Reach
    action: Action | Record


class RuleTable:
    """From keys (names and address prefixes, of which none begins another) to rules and line numbers.

    A dict of a million names takes over 100 MiB, and holds the interpreter's lock while it grows and when it is
    freed. This is a chained hash table in a few flat arrays, whose pages forked workers go on sharing.
    """

    def __init__(self, source_bytes: int) -> None:
        self._heads = array("I", [0]) * (source_bytes // SOURCE_BYTES_PER_SLOT + 1)
        self._keys = bytearray()
        # One column each, by item. Item 0 ends a chain.
        self._starts, self._tags, self._lines, self._next = (array("I", [0]) for _ in range(4))
        self._rules: list[Rule] = []
        self.prefix_lengths: dict[Tally, set[int]] = {}
        """Those of each list's address triggers."""

    def tag(self, rule: Rule) -> int:
        """The number by which `add` takes the rule."""
        self._rules.append(rule)
        return len(self._rules) - 1

    def add(self, keys: Sequence[bytes], tags: Sequence[int], lines: Iterable[int]) -> None:
        """A key that is repeated with the same tag keeps its first line."""
        heads, slots, following, first = self._heads, len(self._heads), self._next, len(self._next)
        self._starts.extend(islice(accumulate(map(len, keys), initial=len(self._keys)), len(keys)))
        self._keys += b"".join(keys)
        self._tags.extend(tags)
        self._lines.extend(lines)
        for item, key in enumerate(keys, first):
            slot = hash(key) % slots
            other = heads[slot]
            following.append(other)
            while other:
                if self._keys.startswith(key, self._starts[other]) and self._tags[other] == self._tags[item]:
                    break
                other = following[other]
            else:
                heads[slot] = item

    def find(self, keys: list[bytes]) -> list[tuple[int, Rule, int]]:
        """The rules of those keys, each between the index of its key and its line number. Later lines come first."""
        found = []
        heads = self._heads
        for index, key in enumerate(keys):
            item = heads[hash(key) % len(heads)]
            while item:
                if self._keys.startswith(key, self._starts[item]):
                    found.append((index, self._rules[self._tags[item]], self._lines[item]))
                item = self._next[item]
        return found


def address_key(address: int, prefix_length: int) -> bytes:
    """For an IPv6 address, or an IPv4 address mapped to one. No name begins with "@", a label length of 64."""
    return b"@%x/%d\0" % (address >> 128 - prefix_length, prefix_length)
