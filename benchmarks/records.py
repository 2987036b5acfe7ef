"""The figures that are not CPU for a unit of work: memory, start-up and losses."""

import asyncio
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from typing import Any

from benchmarks.loads import CONNECTIONS, ask_checked, queries
from benchmarks.rows import SIDE_ROUNDS
from benchmarks.servers import Contender, Setting
from benchmarks.tools import UnsoundError
from benchmarks.traffic import FEW
from sheetbend.bench.audit import audit_resolutions
from sheetbend.bench.churn import ChurnDriver
from sheetbend.bench.clients.causes import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.measure import Measurement
from sheetbend.bench.plan import ENDINGS, ClientEnding, LoadPlan
from sheetbend.bench.questions import has_address
from sheetbend.bench.report import build_report

IDLE_SESSIONS = 10_000
LOSS_DELAY = 0.1
LOSS_SESSIONS = 10
"""For each ending."""


async def at_rest(setting: Setting) -> dict[str, Any]:
    """Returns each server's time to its first answer, and its memory after one answer on each transport."""
    found = {}
    for program in setting.programs:
        starts = []
        for _ in range(min(setting.rounds, SIDE_ROUNDS)):
            async with setting.start(program) as server:
                starts.append(server.process.start_up)
                for scheme in server.endpoints:
                    await ask_checked(server, scheme, FEW[:1])
                await asyncio.sleep(0.3)
                memory = server.process.tree.usage().memory
        found[program.name] = {"start_seconds": round(statistics.median(starts), 3), "bytes": memory}
    return found


async def idle(setting: Setting, count: int = IDLE_SESSIONS) -> dict[str, Any]:
    """Returns the memory that each server adds to hold DoT sessions that have had one answer each."""
    found = {}
    for program in setting.programs:
        # Unbound sets descriptors aside for each listener, so the servers have only one.
        async with setting.start(program._replace(schemes=("tls",)), idle_timeout=120, sessions=count) as server:
            found[program.name] = {"sessions": count, "bytes": await _hold_sessions(server, count)}
    return found


async def _hold_sessions(server: Contender, count: int) -> int:
    await ask_checked(server, "tls", FEW[:1])
    before, dialer, answers = server.process.tree.usage(), Dialer(server.target("tls")), list[bool]()
    with ExitStack() as sessions:

        async def open_some(share: range) -> None:
            for _ in share:
                session = await dialer.open(lambda asked, result: answers.append(has_address(asked.query, result)))
                sessions.enter_context(closing(session))
                session.ask(queries(FEW[:1])[0], time.monotonic())
                session.flush()
                await session.drain()

        try:
            await asyncio.gather(*(open_some(range(first, count, CONNECTIONS)) for first in range(CONNECTIONS)))
        except SessionError as error:
            raise UnsoundError(f"{server.name} took only {len(answers):,} sessions: {error}") from None
        after = server.process.tree.usage()
    # A few descriptors of the first count may have closed since.
    held = after.descriptors - before.descriptors
    if sum(answers) < count or held < count - CONNECTIONS:
        raise UnsoundError(f"{server.name} answered {sum(answers):,} of {count:,} sessions, and held {held:,}")
    return after.memory - before.memory


async def losses(setting: Setting) -> dict[str, Any]:
    """Returns the losses by server, scheme and ending. The rate is low, so that none comes from overload."""
    found: dict[str, Any] = {}
    for program in setting.programs:
        async with setting.start(program) as server:
            found[program.name] = {scheme: await _losses(server, scheme) for scheme in program.schemes[1:]}
        async with setting.start(program, idle_timeout=1) as server:
            schemes = ("tls", "https")
            for scheme, counts in zip(schemes, await _slow_readers(server, schemes), strict=True):
                found[program.name][scheme]["endings"] |= counts
    return found


async def _slow_readers(server: Contender, schemes: Sequence[str]) -> list[dict[str, Any]]:
    """The readers pause for longer than the server's idle timeout. Their names are cached, so all answers are ready."""

    async def run(scheme: str) -> dict[str, Any]:
        await ask_checked(server, scheme, FEW)
        endings = (ClientEnding.SLOW_READER,)
        plan = LoadPlan("churn", server.target(scheme), queries(FEW), LOSS_SESSIONS / 40, 100, 1, 40, endings)
        return dict(build_report(Measurement(plan, await ChurnDriver(plan, 0).run()))["endings"])

    return await asyncio.gather(*map(run, schemes))


async def _losses(server: Contender, scheme: str) -> dict[str, Any]:
    endings, rate = ENDINGS[scheme], 40
    seconds = LOSS_SESSIONS * len(endings) / rate
    target = server.target(scheme)
    plan = LoadPlan("churn", target, queries(FEW), seconds, 100, 3, rate, endings, fresh=1, patience=LOSS_DELAY / 2)
    server.upstream.delay = LOSS_DELAY
    try:
        tally = await ChurnDriver(plan, 0).run()
        # Over the same transport, since dnsdist caches answers apart by how it fetched them.
        resolutions = await audit_resolutions(tally, server.upstream, target)
    finally:
        server.upstream.delay = 0
    report = build_report(Measurement(plan, tally, [], resolutions))
    return {"endings": report["endings"], "errors": report["errors"]}
