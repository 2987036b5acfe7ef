"""What a line of a list means. The tables that hold the lines are handed in."""

from collections.abc import Sequence
from enum import Enum, IntEnum, IntFlag, auto
from typing import NamedTuple, Protocol

from resolver.stages.addresses import MAPPED, as_number, is_ipv4
from resolver.stages.blocking.tally import Tally
from resolver.stages.records import Record
from resolver.wire.names import Lineage, Name


class Rank(IntEnum):
    """Among the rules that match a name, the lowest rank wins."""

    OWN = auto()
    ALLOWLIST = auto()
    RPZ = auto()
    IMPORTANT_REWRITE = auto()
    REWRITE = auto()
    IMPORTANT_EXCEPTION = auto()
    IMPORTANT_BLOCK = auto()
    EXCEPTION = auto()
    BLOCK = auto()
    SAFE_SEARCH = auto()
    """No exception lifts it."""


class Reach(IntFlag):
    NAME = auto()
    BELOW = auto()


class Action(Enum):
    PASS = auto()
    BLOCK = auto()
    """NXDOMAIN or a null address, as configured."""
    NXDOMAIN = auto()
    NODATA = auto()
    REFUSED = auto()
    SERVFAIL = auto()
    DROP = auto()
    TCP_ONLY = auto()


def leads_nowhere(address: bytes) -> bool:
    """Whether lists give this address to a name in order to block it: unspecified, loopback or broadcast."""
    number = as_number(address)
    number ^= MAPPED if is_ipv4(number) else 0
    return number >> 24 in (0, 127) or number == 0xFFFFFFFF


class Scope(NamedTuple):
    """Narrows a rule: `$dnstype`, `$denyallow` and `$client`. An empty set narrows nothing."""

    types: frozenset[int] = frozenset()
    not_types: frozenset[int] = frozenset()
    not_zones: frozenset[Name] = frozenset()
    clients: frozenset[str] = frozenset()
    not_clients: frozenset[str] = frozenset()

    def takes_in(self, names: Lineage, rdtype: int, client: frozenset[str]) -> bool:
        if (self.types and rdtype not in self.types) or (self.clients and self.clients.isdisjoint(client)):
            return False
        return rdtype not in self.not_types and self.not_zones.isdisjoint(names) and self.not_clients.isdisjoint(client)


class Rule(NamedTuple):
    """What the lines of a list have in common. The name and the line number are in the table."""

    origin: Tally
    rank: Rank
    reach: Reach
    action: Action | Record
    form: str
    """The line, with a NUL where the name stands."""
    scope: Scope | None = None
    is_badfilter: bool = False
    """It has no effect but to remove its like."""
    is_unrewrite: bool = False
    """It has no effect but to remove the rewrites with its action, or all if that is PASS."""


class Hit(NamedTuple):
    distance: int
    """Less for a longer name or prefix."""
    key: bytes
    rule: Rule
    line: int


class Rules(Protocol):
    def by_name(self, names: Lineage) -> list[Hit]:
        """Those that reach the first of the names."""

    def by_address(self, addresses: Sequence[int]) -> list[Hit]: ...

    def spell(self, hit: Hit) -> str:
        """The line of the list."""

    @property
    def has_addresses(self) -> bool: ...
