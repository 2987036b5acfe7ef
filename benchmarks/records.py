"""The figures that stand beside the table: losses, workers, start-up, and large caches."""

import random
import statistics
from collections.abc import Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from benchmarks.rows import QUERIES, ROWS, Cost, cost_of, medians, run_row, warm
from benchmarks.servers import Server, start
from benchmarks.tools import dnsperf, write_names
from sheetbend.bench.churn import Churn
from sheetbend.bench.measure import Measurement, audit_resolutions
from sheetbend.bench.plan import ENDINGS, Plan
from sheetbend.bench.questions import ZONE
from sheetbend.bench.report import build_report
from sheetbend.bench.upstream import Upstream

SIDE_ROUNDS = 3
"""For figures that have no target."""
LOSS_DELAY = 0.1
LOSS_SESSIONS = 10
"""For each ending."""
SMALL_CACHE = 8 * 2**20
LARGE_CACHE = 4 * 2**30


@dataclass(frozen=True)
class Setting:
    upstream: Upstream
    server_cores: Sequence[int]
    """The first is the servers' core. A second worker also gets the next, which on two cores is the load's."""
    names: Sequence[str]
    rounds: int
    seconds: float
    cache_names: int
    fill_seconds: float


async def losses(setting: Setting) -> dict[str, Any]:
    """By server, scheme and ending. The rate is low, so that no loss is from overload."""
    found: dict[str, Any] = {}
    for name in setting.names:
        async with start(name, setting.upstream, setting.server_cores[:1]) as server:
            schemes = [scheme for scheme in ("tls", "https", "quic", "h3") if scheme in server.endpoints]
            found[name] = {scheme: await _losses(server, scheme) for scheme in schemes}
    return found


async def _losses(server: Server, scheme: str) -> dict[str, Any]:
    endings, rate = ENDINGS[scheme], 40
    seconds = LOSS_SESSIONS * len(endings) / rate
    target = server.target(scheme)
    plan = Plan("churn", target, QUERIES, seconds, 100, 3, rate, endings, fresh=1, patience=LOSS_DELAY / 2)
    server.upstream.delay = LOSS_DELAY
    try:
        tally = await Churn(plan, 0).run()
        # Over the same transport, since dnsdist caches answers apart by how it fetched them.
        resolutions = await audit_resolutions(tally, server.upstream, target)
    finally:
        server.upstream.delay = 0
    report = build_report(Measurement(plan, tally, [], resolutions))
    return {"endings": report["endings"], "errors": report["errors"]}


async def workers(setting: Setting) -> dict[str, Any]:
    """DoH, since h2load needs the least CPU for the work that it causes."""
    async with AsyncExitStack() as stack:
        servers = [
            await stack.enter_async_context(start("sheetbend", setting.upstream, setting.server_cores[:count], count))
            for count in (1, 2)
        ]
        for _ in range(20):  # each worker has its own cache, and the system picks one for each connection
            await warm(servers[1], "tcp")
        one, two = await run_row(ROWS["doh"], servers, min(setting.rounds, SIDE_ROUNDS), setting.seconds)
    return {"1": one, "2": two}


async def start_up(setting: Setting) -> dict[str, Any]:
    times: dict[str, list[float]] = {name: [] for name in setting.names}
    for _ in range(min(setting.rounds, SIDE_ROUNDS)):
        for name in setting.names:
            async with start(name, setting.upstream, setting.server_cores[:1]) as server:
                times[name].append(server.process.start_up)
    return {name: round(statistics.median(seconds), 3) for name, seconds in times.items()}


async def cache(setting: Setting) -> dict[str, Any]:
    """Memory and the cost of a UDP hit as the cache grows. A fill that runs out of time records the size it reached."""
    sizes, count, time_left = [], 0, setting.fill_seconds
    async with start("sheetbend", setting.upstream, setting.server_cores[:1], cache_size=LARGE_CACHE) as server:
        for wanted in (setting.cache_names // 1000, setting.cache_names // 10, setting.cache_names):
            fill = await _fill(server, range(count, wanted), time_left)
            count, time_left = count + fill.units, time_left - fill.seconds
            sample = map(_name, random.sample(range(count), min(count, 200_000)))
            names, udp = write_names(server.folder / "sample", sample), server.endpoints["udp"]
            costs = [await cost_of(server, dnsperf(udp, names, "-l", setting.seconds)) for _ in range(setting.rounds)]
            sizes.append({"names": count, "memory_bytes": server.process.tree.usage().memory, **medians(costs)})
            if time_left <= 0:
                break
    return {"sizes": sizes, "limit": await _byte_limit(setting)}


async def _byte_limit(setting: Setting) -> dict[str, Any]:
    """Memory when the cache is offered more than it may hold, and then as much again."""
    async with start("sheetbend", setting.upstream, setting.server_cores[:1], cache_size=SMALL_CACHE) as server:
        names, memory = [0], [server.process.tree.usage().memory]
        for _ in range(2):
            fill = await _fill(server, range(names[-1], names[-1] + setting.cache_names // 25), 15)
            names.append(names[-1] + fill.units)
            memory.append(server.process.tree.usage().memory)
    return {"bytes": SMALL_CACHE, "names": names, "memory_bytes": memory}


def _name(number: int) -> str:
    return f"c{number}.{ZONE}"


async def _fill(server: Server, numbers: range, seconds: float) -> Cost:
    """Over TLS, where no query is dropped: a name that was missed would spoil the hits."""
    names = write_names(server.folder / "fill", map(_name, numbers))
    return await cost_of(server, dnsperf(server.endpoints["tls"], names, "-n", 1, "-l", seconds), hits=False)


RECORDS = {"losses": losses, "workers": workers, "start-up": start_up, "cache": cache}
