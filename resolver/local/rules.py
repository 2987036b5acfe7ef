"""The rules of all lists, in one table that is small and never makes the interpreter pause."""

from enum import Enum, IntEnum, IntFlag, auto
from typing import NamedTuple

from resolver.local.records import Record
from resolver.local.tally import Tally

MARK = b"\xff"
"""Begins each item of a bucket, so no key in the table may hold it."""

SOURCE_BYTES_PER_BUCKET = 512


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
    """From keys (names, or anything else that ends at its only top-level zero byte) to rules and line numbers.

    A dict of a million names takes 100 MiB, and holds the interpreter's lock while it grows and when it is freed.
    Here some twenty items share one bytes object, which is searched for MARK and the key.
    """

    def __init__(self, source_bytes: int) -> None:
        self._buckets = [b""] * (source_bytes // SOURCE_BYTES_PER_BUCKET + 1)
        self._rules: list[Rule] = []
        self.prefix_lengths: dict[Tally, set[int]] = {}
        """Those of each list's address triggers."""

    def tag(self, rule: Rule) -> bytes:
        """The short form by which `add` takes the rule."""
        self._rules.append(rule)
        return b"%x:" % (len(self._rules) - 1)

    def add(self, key: bytes, tag: bytes, line: int) -> None:
        at = hash(key) % len(self._buckets)
        item = MARK + key + tag
        if self._buckets[at].find(item) < 0:
            self._buckets[at] += b"%b%x" % (item, line)

    def find(self, keys: list[bytes]) -> list[tuple[int, Rule, int]]:
        """The rules of those keys, each between the index of its key and its line number."""
        found = []
        buckets = self._buckets
        for index, key in enumerate(keys):
            bucket = buckets[hash(key) % len(buckets)]
            if bucket.find(MARK + key) >= 0:
                for rest in bucket.split(MARK + key)[1:]:
                    tag, _, line = rest.partition(MARK)[0].partition(b":")
                    found.append((index, self._rules[int(tag, 16)], int(line, 16)))
        return found


def address_key(address: int, prefix_length: int) -> bytes:
    """For an IPv6 address, or an IPv4 address mapped to one. No name begins with "@", a label length of 64."""
    return b"@%x/%d\0" % (address >> 128 - prefix_length, prefix_length)
