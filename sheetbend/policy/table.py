"""The rules of many lists, in one table that is small and never makes the interpreter pause."""

from array import array
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, IPv6Address, IPv6Network
from itertools import accumulate, islice, pairwise

from boundary.networks import Network
from resolver.stages.addresses import MAPPED, is_ipv4
from resolver.stages.blocking.rules import Hit, Reach, Rule
from resolver.wire.names import Lineage, dotted, lineage
from sheetbend.policy.patterns import Patterns

SOURCE_BYTES_PER_SLOT = 12
"""Two or three slots for each line of a usual list, so that most chains are empty."""
RULES_PER_KEY = 100
"""The most rules that one list may have for one name. Further ones are skipped."""
CROWDED = f"past {RULES_PER_KEY} for one name"

_NAME, _BELOW = Reach.NAME.value, Reach.BELOW.value
_number = int.from_bytes


class RuleTable:
    """Maps keys (names and address prefixes, of which none begins another) to rules and line numbers.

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
        self.prefix_lengths: list[int] = []
        """The prefix lengths that occur among the address keys, the longest first."""
        self.patterns: list[tuple[str, int, int]] = []
        """Rules that no key can stand for: a regular expression, a tag and a line number."""
        self.pattern_size = 0
        """The sum of the patterns' sizes, which bounds the work for one name."""
        self._tags: dict[Rule, int] = {}
        self._matcher: Patterns | None = None

    def tag(self, rule: Rule) -> int:
        """Returns the number by which `add` takes the rule."""
        if (tag := self._tags.setdefault(rule, len(self.rules))) == len(self.rules):
            self.rules.append(rule)
        return tag

    def address_key(self, network: Network) -> bytes:
        length = network.prefixlen + 128 - network.max_prefixlen
        if length not in self.prefix_lengths:
            self.prefix_lengths = sorted([*self.prefix_lengths, length], reverse=True)
        return _address_key(int(network.network_address) | (MAPPED if network.version == 4 else 0), length)

    def add(self, keys: Sequence[bytes], tags: Sequence[int], lines: Iterable[int]) -> None:
        """Adds keys from one list, and counts them in its tally. A repeated rule keeps its first line number."""
        origin, new = self.rules[tags[0]].origin, len(self.starts)
        origin.loaded += len(keys)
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
            other, alike = heads[slot := number % prime % slots], 0
            following.append(other)
            while other:
                if self.keys.startswith(keys[item - first], self.starts[other]):
                    if self.tags[other] == self.tags[item]:
                        break
                    alike += self.rules[self.tags[other]].origin is self.rules[self.tags[item]].origin
                other = following[other]
            else:
                if alike < RULES_PER_KEY:
                    heads[slot] = item
                elif item >= new:
                    origin.loaded -= 1
                    origin.skip(CROWDED, self.lines[item])

    def seal(self) -> None:
        """Prepares the table for searches. Call it after the last rule has been added."""
        self._tags.clear()
        if self.patterns:
            self._matcher = Patterns([source for source, _, _ in self.patterns])

    def find(self, keys: Sequence[bytes]) -> list[Hit]:
        """Returns the rules for these keys. A hit's distance is the index of its key."""
        found, heads = [], self.heads
        for index, key in enumerate(keys):
            item = len(key) >= self.shortest and heads[_number(key) % self.prime % len(heads)]
            while item:
                if self.keys[(start := self.starts[item]) : start + len(key)] == key:
                    found.append(Hit(index, key, self.rules[self.tags[item]], self.lines[item]))
                item = self.next[item]
        return found

    # What the blocking stage asks.

    @property
    def clients(self) -> frozenset[str]:
        """The clients that any rule names with `$client`."""
        scopes = {rule.scope for rule in self.rules if rule.scope}
        return frozenset(value for scope in scopes for value in scope.clients | scope.not_clients)

    @property
    def has_addresses(self) -> bool:
        return bool(self.prefix_lengths or (self._matcher and self._matcher.has_addresses))

    def by_name(self, names: Lineage) -> list[Hit]:
        if hits := self.find(names):
            hits = [hit for hit in hits if hit.rule.reach.value & (_BELOW if hit.distance else _NAME)]
        if self._matcher and (matched := self._matcher.of_names(dotted(names).decode("latin-1"))):
            hits += self._pattern_hits(matched, len(names))
        return hits

    def by_address(self, addresses: Sequence[int]) -> list[Hit]:
        """Returns the rules that match these addresses. A short IPv6 prefix, such as ::/0, matches no IPv4 one."""
        keys = [
            _address_key(address, length)
            for length in self.prefix_lengths
            for address in addresses
            if length >= 96 or not is_ipv4(address)
        ]
        hits = self.find(keys)
        if self._matcher and self._matcher.has_addresses:
            texts = (str(IPv4Address(each ^ MAPPED) if is_ipv4(each) else IPv6Address(each)) for each in addresses)
            hits += self._pattern_hits(self._matcher.of_addresses(*texts), len(keys))
        return hits

    def spell(self, hit: Hit) -> str:
        if "\0" not in hit.rule.form:
            return hit.rule.form
        subject = _network_text(hit.key) if hit.key[:1] == b"@" else dotted(lineage(hit.key)).decode("latin-1")
        return hit.rule.form.replace("\0", subject)

    def _pattern_hits(self, matched: Iterable[int], distance: int) -> list[Hit]:
        patterns = map(self.patterns.__getitem__, matched)
        return [Hit(distance, source.encode(), self.rules[tag], line) for source, tag, line in patterns]


def _address_key(address: int, prefix_length: int) -> bytes:
    """Returns the key of an IPv6 or mapped IPv4 prefix. No name begins with "@", a label length of 64."""
    return b"@%x/%d\0" % (address >> 128 - prefix_length, prefix_length)


def _network_text(key: bytes) -> str:
    prefix, _, digits = key[1:-1].partition(b"/")
    length = int(digits)
    address = IPv6Address(int(prefix, 16) << 128 - length)
    if ipv4 := length >= 96 and address.ipv4_mapped:
        return f"{ipv4}/{length - 96}".removesuffix("/32")
    return str(IPv6Network((address, length))).removesuffix("/128")
