"""The kinds of work that are compared, their targets, and the rounds in which the servers take turns."""

import math
import statistics
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from benchmarks import loads
from benchmarks.hierarchy import zones_in_com
from benchmarks.loads import Cost, Measure, Round
from benchmarks.servers import Contender, Program
from benchmarks.signed import UNSIGNED_ZONE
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
    rival: str | None
    """The peer that is usually the best at it, or that its goal names. `--quick` runs no other."""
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

    def suits(self, program: Program, quick: bool = False) -> bool:
        """Tells whether the program runs this row. One that does not validate would do less work on a miss."""
        able = self.scheme in program.schemes and (program.validates or not (self.misses or self.zones))
        return able and not (quick and program.package and program.name != self.rival)


def _zipf(title: str, scheme: str, must: float) -> Row:
    return Row(title, scheme, loads.zipf, "unbound", Goal(must, 0.5, "unbound"), EVERY_POPULAR, 1 / NEW_EVERY, 1)


_cached = partial(Row, cached=SHUFFLED)
_resumed = partial(loads.sessions, resume=True)
_unsigned = partial(loads.misses, zone=UNSIGNED_ZONE)
ROWS = {
    "dot-session": Row("DoT session", "tls", loads.sessions, "kresd", Goal(1.1, 0.5)),
    "doh-session": Row("DoH session", "https", loads.sessions, "unbound", Goal(1.25, 0.5)),
    "doq-session": Row("DoQ session", "quic", loads.sessions, "kresd", Goal(2.5, 1, "kresd")),
    "doq": _cached("Cached, DoQ", "quic", loads.own_load, "kresd", Goal(1.7, 1, "kresd")),
    "household": _cached("Cached, DoT, one at a time", "tls", loads.household, "unbound", Goal(1.6, 1)),
    "udp": _cached("Cached, UDP", "udp", loads.shuffled, "unbound", Goal(1.1, 0.5), passes=2),
    "dot": _cached("Cached, DoT, pipelined", "tls", loads.shuffled, "dnsdist", Goal(0.8, 0.5), passes=1),
    "doh": _cached("Cached, DoH", "https", loads.shuffled_doh, "dnsdist", Goal(1, 0.5), passes=1),
    "zipf-udp": _zipf("A tenth new, UDP", "udp", 1.3),
    "zipf-dot": _zipf("A tenth new, DoT", "tls", 0.9),
    "miss": Row("Forwarded miss, validated", "udp", loads.misses, "unbound", Goal(2, 1, "unbound"), misses=1),
    "miss-unsigned": Row("Forwarded miss, unsigned zone", "udp", _unsigned, "unbound", misses=1),
    "cold": Row(
        "Cold recursion, validated", "udp", partial(loads.cold, zones_in_com), "unbound", cached=(), zones=zones_in_com
    ),
    "dot-resumed": Row("DoT session, resumed", "tls", _resumed, "kresd"),
    "doh-resumed": Row("DoH session, resumed", "https", _resumed, "kresd"),
    "doq-resumed": Row("DoQ session, resumed", "quic", _resumed, "kresd"),
    "post-quantum": Row("DoT session, post-quantum", "tls", partial(loads.sessions, groups=BROWSER), "kresd"),
    "doq-post-quantum": Row("DoQ session, post-quantum", "quic", partial(loads.sessions, groups=BROWSER), "kresd"),
    "h3-session": Row("DoH3 session", "h3", loads.sessions, None),
    "h3": _cached("Cached, DoH3", "h3", loads.own_load, None),
}


def checked(cost: Cost, misses: float, colliding: float = 0) -> Cost:
    """Refuses a round in which the upstream saw more or fewer queries than the row claims."""
    expected = math.floor(misses * cost.units)
    if not expected <= cost.forwarded <= RESENT * expected + math.ceil(colliding * cost.units):
        raise UnsoundError(f"the upstream got {cost.forwarded:,} of {cost.units:,} queries, and not {expected:,}")
    return cost


async def run_row(
    row: Row,
    servers: Sequence[Contender],
    rounds: int,
    seconds: float,
    profiler: AbstractAsyncContextManager[None] | None = None,
) -> dict[str, dict[str, Any]]:
    """Returns each server's medians, or its error. The servers take turns, and each round another goes first."""
    costs: dict[str, list[Cost]] = {server.name: [] for server in servers}
    errors: dict[str, dict[str, Any]] = {}

    async def turn(server: Contender, number: int | None) -> None:
        try:
            if number is None:
                await loads.warm(server, row.scheme, row.cached)
            elif server.name not in errors:
                cost = await row.measure(Round(server, row.scheme, number, seconds))
                costs[server.name].append(checked(cost, row.misses, COLLIDING * (server.name == "dnsdist")))
        except UnsoundError as error:
            errors[server.name] = {"error": str(error)}

    for server in servers:
        await turn(server, None)
    async with profiler or nullcontext():
        for number in range(row.turns(rounds, seconds)):
            for place in range(len(servers)):
                await turn(servers[(place + number) % len(servers)], number)
    return {name: errors.get(name) or medians(own) for name, own in costs.items()}


def medians(costs: Sequence[Cost]) -> dict[str, Any]:
    each = [round(1e6 * cost.cpu / cost.units, 2) for cost in costs]
    per_second = statistics.median(cost.units / cost.seconds for cost in costs)
    return {"cpu_us": round(statistics.median(each), 2), "per_second": round(per_second), "rounds_cpu_us": each}
