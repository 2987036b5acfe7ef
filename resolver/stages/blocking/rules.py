"""The rules of all lists, in one table that is small and never makes the interpreter pause."""

from array import array
from collections.abc import Iterable, Sequence
from enum import Enum, IntEnum, IntFlag, auto
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from resolver.stages.blocking.tally import Tally
from resolver.stages.records import Record

SOURCE_BYTES_PER_SLOT = 12
"""Two or three slots for each line of a usual list, so that most chains are empty."""
_number = int.from_bytes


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

    It is a chained hash table in flat columns, so views of a mapped file can take their place. A key's hash is its
    remainder by `prime`: the same in every process, yet a list's author cannot make collisions without knowing it.
    """

    def __init__(self, source_bytes: int, prime: int = 1_000_000_007) -> None:
        self.prime = prime
        self.keys = bytearray()
        self.shortest = 255
        self.heads = array("I", [0]) * (source_bytes // SOURCE_BYTES_PER_SLOT + 1)
        self.starts, self.tags, self.lines, self.next = (array("I", [0]) for _ in range(4))  # item 0 ends a chain
        self.rules: list[Rule] = []
        self.prefix_lengths: dict[Tally, set[int]] = {}
        """Those of each list's address triggers."""

    def tag(self, rule: Rule) -> int:
        """The number by which `add` takes the rule."""
        self.rules.append(rule)
        return len(self.rules) - 1

    def add(self, keys: Sequence[bytes], tags: Sequence[int], lines: Iterable[int]) -> None:
        """A key that is repeated with the same tag keeps its first line."""
        self.starts.extend(islice(accumulate(map(len, keys), initial=len(self.keys)), len(keys)))
        self.keys += b"".join(keys)
        self.tags.extend(tags)
        self.lines.extend(lines)
        self.shortest = min([self.shortest, *map(len, keys)])
        if len(self.starts) > 2 * len(self.heads):  # $GENERATE makes many keys of few bytes
            self.heads, self.next = array("I", [0]) * (2 * len(self.starts)), array("I", [0])
            keys = [bytes(self.keys[start:end]) for start, end in pairwise([*self.starts[1:], len(self.keys)])]
        heads, slots, following, prime = self.heads, len(self.heads), self.next, self.prime
        for item, number in enumerate(map(_number, keys), first := len(following)):
            other = heads[slot := number % prime % slots]
            following.append(other)
            while other:
                if self.keys.startswith(keys[item - first], self.starts[other]) and self.tags[other] == self.tags[item]:
                    break
                other = following[other]
            else:
                heads[slot] = item

    def find(self, keys: list[bytes]) -> list[tuple[int, Rule, int]]:
        """The rules of those keys, each between the index of its key and its line number. Later lines come first."""
        found, heads = [], self.heads
        for index, key in enumerate(keys):
            item = len(key) >= self.shortest and heads[_number(key) % self.prime % len(heads)]
            while item:
                if self.keys[(start := self.starts[item]) : start + len(key)] == key:
                    found.append((index, self.rules[self.tags[item]], self.lines[item]))
                item = self.next[item]
        return found


def address_key(address: int, prefix_length: int) -> bytes:
    """For an IPv6 address, or an IPv4 address mapped to one. No name begins with "@", a label length of 64."""
    return b"@%x/%d\0" % (address >> 128 - prefix_length, prefix_length)
