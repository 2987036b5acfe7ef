"""The figures that are not CPU for a unit of work: memory, losses, workers, start-up, and large caches."""

import asyncio
import random
import statistics
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.configs import Root
from benchmarks.loads import Cost, ask_checked, cost_of, queries, repeated_doh, warm
from benchmarks.rows import ROWS, SIDE_ROUNDS, checked, medians, run_row
from benchmarks.servers import SHEETBEND, Program, Server, start
from benchmarks.tools import dnsperf, write_questions
from benchmarks.traffic import FEW
from sheetbend.bench.audit import audit_resolutions
from sheetbend.bench.churn import Churn
from sheetbend.bench.measure import Measurement
from sheetbend.bench.plan import ENDINGS, Plan
from sheetbend.bench.questions import ZONE
from sheetbend.bench.report import build_report
from sheetbend.bench.upstream import Upstream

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
    programs: Sequence[Program]
    rounds: int
    seconds: float
    cache_names: int
    fill_seconds: float
    root: Root | None

    def start(self, program: Program, recursive: bool = False) -> AbstractAsyncContextManager[Server]:
        return start(program, self.upstream, self.server_cores[:1], self.root if recursive else None)


async def memory(setting: Setting) -> dict[str, Any]:
    """Resident bytes of a validating resolver's processes: once started, and after one answer on each transport."""
    found = {}
    for program in setting.programs:
        async with setting.start(program, recursive=True) as server:
            started = server.process.tree.usage().memory
            for scheme in server.endpoints:
                await ask_checked(server, scheme, FEW[:1])
            await asyncio.sleep(0.5)
            found[program.name] = {"started_bytes": started, "bytes": server.process.tree.usage().memory}
    return found


async def losses(setting: Setting) -> dict[str, Any]:
    """By server, scheme and ending. The rate is low, so that no loss is from overload."""
    found: dict[str, Any] = {}
    for program in setting.programs:
        async with setting.start(program) as server:
            schemes = [scheme for scheme in ("tls", "https", "quic", "h3") if scheme in server.endpoints]
            found[program.name] = {scheme: await _losses(server, scheme) for scheme in schemes}
    return found


async def _losses(server: Server, scheme: str) -> dict[str, Any]:
    endings, rate = ENDINGS[scheme], 40
    seconds = LOSS_SESSIONS * len(endings) / rate
    target = server.target(scheme)
    plan = Plan("churn", target, queries(FEW), seconds, 100, 3, rate, endings, fresh=1, patience=LOSS_DELAY / 2)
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
            await stack.enter_async_context(start(SHEETBEND, setting.upstream, setting.server_cores[:n], workers=n))
            for n in (1, 2)
        ]
        for _ in range(20):  # each worker has its own cache, and the system picks one for each connection
            await warm(servers[1], "tcp", FEW)
        row = replace(ROWS["doh"], measure=repeated_doh, goal=None, cached=FEW, passes=0)
        one, two = await run_row(row, servers, setting.rounds, setting.seconds)
    return {"1": one, "2": two}


async def start_up(setting: Setting) -> dict[str, Any]:
    times: dict[str, list[float]] = {program.name: [] for program in setting.programs}
    for _ in range(min(setting.rounds, SIDE_ROUNDS)):
        for program in setting.programs:
            async with setting.start(program) as server:
                times[program.name].append(server.process.start_up)
    return {name: round(statistics.median(seconds), 3) for name, seconds in times.items()}


async def cache(setting: Setting) -> dict[str, Any]:
    """Memory and the cost of a UDP hit as the cache grows. A fill that runs out of time records the size it reached."""
    sizes, count, time_left = [], 0, setting.fill_seconds
    async with start(SHEETBEND, setting.upstream, setting.server_cores[:1], cache_size=LARGE_CACHE) as server:
        for wanted in (setting.cache_names // 1000, setting.cache_names // 10, setting.cache_names):
            fill = await _fill(server, range(count, wanted), time_left)
            count, time_left = count + fill.units, time_left - fill.seconds
            sample = map(_question, random.choices(range(count), k=100_000))
            names, udp = write_questions(server.folder / "sample", sample), server.endpoints["udp"]
            costs = [
                checked(await cost_of(server, dnsperf(udp, names, "-l", setting.seconds)), 0)
                for _ in range(SIDE_ROUNDS)
            ]
            sizes.append({"names": count, "memory_bytes": server.process.tree.usage().memory, **medians(costs)})
            if time_left <= 0:
                break
    return {"sizes": sizes, "limit": await _byte_limit(setting)}


async def _byte_limit(setting: Setting) -> dict[str, Any]:
    """Memory when the cache is offered more than it may hold, and then as much again."""
    async with start(SHEETBEND, setting.upstream, setting.server_cores[:1], cache_size=SMALL_CACHE) as server:
        names, memory = [0], [server.process.tree.usage().memory]
        for _ in range(2):
            fill = await _fill(server, range(names[-1], names[-1] + setting.cache_names // 25), 10)
            names.append(names[-1] + fill.units)
            memory.append(server.process.tree.usage().memory)
    return {"bytes": SMALL_CACHE, "names": names, "memory_bytes": memory}


def _question(number: int) -> str:
    return f"c{number}.{ZONE} A"


async def _fill(server: Server, numbers: range, seconds: float) -> Cost:
    """Over TLS, where no query is dropped: a name that was missed would spoil the hits."""
    names = write_questions(server.folder / "fill", map(_question, numbers))
    return checked(await cost_of(server, dnsperf(server.endpoints["tls"], names, "-l", seconds)), 1)


RECORDS = {"memory": memory, "losses": losses, "workers": workers, "start-up": start_up, "cache": cache}
