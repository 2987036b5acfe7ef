"""The kinds of work that are compared, and how one round of each is measured."""

import asyncio
import secrets
import statistics
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from benchmarks.servers import Server
from benchmarks.tools import UnsoundError, dnsperf, h2load, write_names, write_urls
from sheetbend.bench.churn import Churn
from sheetbend.bench.clients.base import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.load import Load
from sheetbend.bench.plan import Plan
from sheetbend.bench.questions import ZONE, cached_names, make_query, rcode
from sheetbend.bench.upstream import ADDRESS

NAMES = cached_names(1000)
QUERIES = tuple(map(make_query, NAMES))
MISSES_PER_SECOND = 100_000
"""More new names than any server gets through."""


class Cost(NamedTuple):
    units: int
    cpu: float
    seconds: float

    def without(self, set_up: "Cost") -> "Cost":
        if self.units <= set_up.units or self.cpu <= set_up.cpu:
            raise UnsoundError("the round was too short to outweigh its handshakes")
        return Cost(self.units - set_up.units, self.cpu - set_up.cpu, self.seconds)


async def cost_of(server: Server, work: Awaitable[int], hits: bool = True) -> Cost:
    asked, cpu, began = server.upstream.queries, server.process.tree.usage().cpu, time.monotonic()
    units = await work
    seconds = time.monotonic() - began
    await asyncio.sleep(0.05)  # the server has yet to close its side
    cpu, asked = server.process.tree.usage().cpu - cpu, server.upstream.queries - asked
    if asked > 0 if hits else asked < units:
        raise UnsoundError(f"the upstream got {asked:,} queries for {units:,} cache {'hits' if hits else 'misses'}")
    return Cost(units, cpu, seconds)


async def sessions(server: Server, scheme: str, seconds: float, resume: bool = False, group: str = "X25519") -> Cost:
    target = replace(server.target(scheme), group=group)
    return await _drive(server, Churn(Plan("churn", target, QUERIES, seconds, 10, 1, resume=resume), 0))


async def own_load(server: Server, scheme: str, seconds: float) -> Cost:
    return await _drive(server, Load(Plan("load", server.target(scheme), QUERIES, seconds, 10, 10), 0))


async def _drive(server: Server, driver: Churn | Load) -> Cost:
    async def work() -> int:
        tally = await driver.run()
        if tally.failed or tally.lost or set(tally.rcodes) != {0}:
            raise UnsoundError(f"errors {dict(tally.failed + tally.loss_causes)}, response codes {dict(tally.rcodes)}")
        if driver.plan.resume and tally.resumed < 0.98 * tally.sessions.total():
            raise UnsoundError(f"only {tally.resumed:,} of {tally.sessions.total():,} sessions were resumed")
        return tally.answered.total()

    await driver.prepare()
    return await cost_of(server, work())


async def dnsperf_hits(server: Server, scheme: str, seconds: float, clients: int, in_flight: int) -> Cost:
    endpoint, options = server.endpoints[scheme], ("-c", clients, "-q", in_flight)
    names = write_names(server.folder / "names", NAMES)
    cost = await cost_of(server, dnsperf(endpoint, names, *options, "-l", seconds))
    if not endpoint.encrypted:
        return cost
    few = write_names(server.folder / "few", NAMES[:clients])
    return cost.without(await cost_of(server, dnsperf(endpoint, few, *options, "-n", 1)))


async def h2load_hits(server: Server, scheme: str, seconds: float) -> Cost:
    urls = write_urls(server.folder / "urls", server.endpoints[scheme], NAMES)
    cost = await cost_of(server, h2load(urls, "-c", 10, "-m", 10, "-D", f"{round(seconds * 1000)}ms"))
    return cost.without(await cost_of(server, h2load(urls, "-c", 10, "-n", 10)))


async def misses(server: Server, scheme: str, seconds: float) -> Cost:
    batch = secrets.token_hex(3)
    new = (f"m{number}-{batch}.{ZONE}" for number in range(int(MISSES_PER_SECOND * seconds)))
    names = write_names(server.folder / "new", new)
    return await cost_of(server, dnsperf(server.endpoints[scheme], names, "-n", 1, "-l", seconds), hits=False)


class Bound(NamedTuple):
    """At most `ratio` times the CPU of `peer`, or of the best peer."""

    ratio: float
    peer: str | None = None


@dataclass(frozen=True)
class Row:
    title: str
    scheme: str
    measure: Callable[[Server, str, float], Awaitable[Cost]]
    must: Bound | None = None
    goal: Bound | None = None


_dot = partial(dnsperf_hits, clients=10, in_flight=100)
_udp = partial(dnsperf_hits, clients=1, in_flight=100)
ROWS = {
    "session": Row("DoT session: full handshake, one query, close", "tls", sessions, Bound(1.1), Bound(0.8)),
    "dot": Row("Cached answer, DoT, 10 connections, 100 in flight", "tls", _dot, Bound(1.5), Bound(0.9)),
    "udp": Row("Cached answer, UDP, 100 in flight", "udp", _udp, Bound(1.5), Bound(0.9)),
    "doh": Row(
        "Cached answer, DoH GET, 10 connections of 10 streams", "https", h2load_hits, Bound(4, "kresd"), Bound(1)
    ),
    "miss": Row("Forwarded cache miss, UDP upstream", "udp", misses, Bound(5, "unbound"), Bound(1.5, "unbound")),
    "dot-single": Row("Cached answer, DoT, one in flight", "tls", partial(dnsperf_hits, clients=1, in_flight=1)),
    "any-group": Row("DoT session, any key exchange", "tls", partial(sessions, group="")),
    "resumed": Row("DoT session, resumed", "tls", partial(sessions, resume=True)),
    "doq-session": Row("DoQ session", "quic", sessions),
    "doq": Row("Cached answer, DoQ, 10 connections of 10 streams", "quic", own_load),
    "h3-session": Row("DoH3 session", "h3", sessions),
    "h3": Row("Cached answer, DoH3, 10 connections of 10 streams", "h3", own_load),
}


async def warm(server: Server, scheme: str) -> None:
    """Gets every name cached as this transport asks it, and checks each answer."""
    try:
        answers = await Dialer(server.target(scheme)).ask_all(QUERIES)
    except SessionError as error:
        raise UnsoundError(str(error)) from None
    for query, answer in answers.items():
        if isinstance(answer, str) or rcode(answer) or ADDRESS not in answer[len(query) :]:
            raise UnsoundError(f"a wrong answer while warming up: {answer!r}")


async def run_row(row: Row, servers: Sequence[Server], rounds: int, seconds: float) -> list[dict[str, Any]]:
    """Each server's medians, or its error. The servers take turns, and each round another goes first."""
    costs: list[list[Cost]] = [[] for _ in servers]
    errors: dict[int, str] = {}
    for round_ in range(rounds):
        for turn in range(len(servers)):
            if (index := (turn + round_) % len(servers)) not in errors:
                try:
                    if round_ == 0:
                        await warm(servers[index], row.scheme)
                    costs[index].append(await row.measure(servers[index], row.scheme, seconds))
                except UnsoundError as error:
                    errors[index] = str(error)
    return [{"error": errors[index]} if index in errors else medians(own) for index, own in enumerate(costs)]


def medians(costs: Sequence[Cost]) -> dict[str, Any]:
    each = [round(1e6 * cost.cpu / cost.units, 2) for cost in costs]
    per_second = statistics.median(cost.units / cost.seconds for cost in costs)
    return {"cpu_us": statistics.median(each), "per_second": round(per_second), "rounds_cpu_us": each}
