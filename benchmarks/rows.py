"""The kinds of work that are compared, their targets, and the rounds in which the servers take turns."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from benchmarks import hierarchy, loads
from benchmarks.loads import Cost, Measure, Round
from benchmarks.servers import Server
from benchmarks.tools import UnsoundError
from benchmarks.traffic import EVERY_POPULAR, FEW, NEW_EVERY, SHUFFLED

BROWSER = "*X25519MLKEM768:*X25519:P-256:P-384"
"""The key exchanges that browsers offer. A star marks those that come with a key."""
SIDE_ROUNDS = 3
"""For figures that have no target."""
RESENT = 1.2
"""A server may ask the upstream this much more often than it misses, since it resends what it thinks lost."""
COLLIDING = 0.001
"""The share of dnsdist's hits that may reach the upstream: it does not cache a query whose hash is another's."""


class Goal(NamedTuple):
    """Ratios to the CPU of `peer`, or of the best peer."""

    must: float
    beyond: float
    peer: str | None = None


@dataclass(frozen=True)
class Row:
    title: str
    scheme: str
    measure: Measure
    goal: Goal | None = None
    cached: Sequence[str] = FEW
    """Questions to put in the cache first."""
    misses: float = 0
    """The share of the queries that must reach the upstream."""
    passes: int = 0
    """Where a turn is one pass over fixed traffic, the turns that stand for a second of a round."""
    zones: Callable[[int], list[str]] | None = None
    """For a row that resolves from the root, the zones of each round."""

    def turns(self, rounds: int, seconds: float) -> int:
        return (rounds if self.goal else min(rounds, SIDE_ROUNDS)) * max(1, math.ceil(self.passes * seconds))


def _cold(title: str, zones: Callable[[int], list[str]], goal: Goal | None = None) -> Row:
    return Row(title, "udp", partial(loads.cold, zones), goal, cached=(), zones=zones)


_cached = partial(Row, cached=SHUFFLED, passes=1)
_zipf = partial(Row, measure=loads.zipf, cached=EVERY_POPULAR, misses=1 / NEW_EVERY, passes=1)
ROWS = {
    "udp": _cached("Cached, UDP", "udp", loads.shuffled, Goal(1.3, 0.9), passes=2),
    "dot": _cached("Cached, DoT, pipelined", "tls", loads.shuffled, Goal(0.9, 0.6)),
    "doh": _cached("Cached, DoH GET", "https", loads.shuffled_doh, Goal(2, 1)),
    "household": Row("Cached, DoT, one at a time at 300 a second", "tls", loads.household, Goal(1.6, 1), SHUFFLED),
    "zipf-udp": _zipf("Zipf with a tenth new, UDP", "udp", goal=Goal(1.5, 0.9, "unbound")),
    "zipf-dot": _zipf("Zipf with a tenth new, DoT", "tls", goal=Goal(1.1, 0.7, "unbound")),
    "miss": Row("Forwarded miss", "udp", loads.misses, Goal(2, 1, "unbound"), misses=1),
    "cold": _cold("Cold recursion with validation", hierarchy.zones_in_com, Goal(2, 1.2, "unbound")),
    "session": Row("DoT session, X25519", "tls", loads.sessions, Goal(1.2, 0.9)),
    "cold-tld": _cold("Cold recursion with validation, in a new TLD", hierarchy.zones_in_new_tlds),
    "any-group": Row("DoT session, post-quantum key offered", "tls", partial(loads.sessions, groups=BROWSER)),
    "resumed": Row("DoT session, resumed", "tls", partial(loads.sessions, resume=True)),
    "doq-session": Row("DoQ session", "quic", loads.sessions),
    "doq": Row("Cached, DoQ", "quic", loads.own_load, cached=SHUFFLED),
    "h3-session": Row("DoH3 session", "h3", loads.sessions),
    "h3": Row("Cached, DoH3", "h3", loads.own_load, cached=SHUFFLED),
}
MEMORY_TITLE = "Memory at rest, one worker, all transports"
MEMORY_MIB = Goal(80, 50)


def checked(cost: Cost, misses: float, colliding: float = 0) -> Cost:
    """Refuses a round in which the upstream saw more or fewer queries than the row claims."""
    expected = math.floor(misses * cost.units)
    if not expected <= cost.forwarded <= RESENT * expected + math.ceil(colliding * cost.units):
        raise UnsoundError(f"the upstream got {cost.forwarded:,} of {cost.units:,} queries, and not {expected:,}")
    return cost


async def run_row(row: Row, servers: Sequence[Server], rounds: int, seconds: float) -> list[dict[str, Any]]:
    """Each server's medians, or its error. The servers take turns, and each round another goes first."""
    costs: list[list[Cost]] = [[] for _ in servers]
    errors: dict[int, str] = {}
    for number in range(-1, row.turns(rounds, seconds)):
        for turn in range(len(servers)):
            if (index := (turn + number) % len(servers)) not in errors:
                try:
                    if number < 0:
                        await loads.warm(servers[index], row.scheme, row.cached)
                    else:
                        cost = await row.measure(Round(servers[index], row.scheme, number, seconds))
                        colliding = COLLIDING * (servers[index].name == "dnsdist")
                        costs[index].append(checked(cost, row.misses, colliding))
                except UnsoundError as error:
                    errors[index] = str(error)
    return [{"error": errors[index]} if index in errors else medians(own) for index, own in enumerate(costs)]


def medians(costs: Sequence[Cost]) -> dict[str, Any]:
    each = [round(1e6 * cost.cpu / cost.units, 2) for cost in costs]
    per_second = statistics.median(cost.units / cost.seconds for cost in costs)
    return {"cpu_us": round(statistics.median(each), 2), "per_second": round(per_second), "rounds_cpu_us": each}
