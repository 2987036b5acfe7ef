"""Has client processes run a plan against one server after another, while this process watches that server."""

import asyncio
import signal
import time
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import uvloop

from sheetbend.base.channel import Channel, ChannelClosedError
from sheetbend.base.child import child_process
from sheetbend.base.errors import UserError
from sheetbend.bench.audit import CacheAudit, audit_resolutions
from sheetbend.bench.plan import LoadPlan
from sheetbend.bench.progress import ProgressBar
from sheetbend.bench.subjects import Subject
from sheetbend.bench.tally import LoadCounts
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.bench.usage import Usage
from sheetbend.bench.worker import ClientProcess, serve_parent

T = TypeVar("T")

PROGRESS_EVERY = 0.25


@dataclass
class Measurement:
    """What was seen of one server, in all the rounds so far."""

    plan: LoadPlan
    tally: LoadCounts = field(default_factory=LoadCounts)
    usage: list[tuple[float, Usage]] = field(default_factory=list)
    """Samples of what the server used, with their times. There are none if it is not on this machine."""
    resolutions: CacheAudit | None = None
    subject: Subject | None = None
    server_counters: dict[str, int] | None = None
    server_cpu: float = 0
    delay: float | None = None
    """The built-in upstream's delay, if the server forwards there."""
    paces: list[float] = field(default_factory=list)
    """Sessions (churn) or answers (load) a second in each round."""
    failure: str = ""
    """How the server stopped during the run."""
    processes_ended: int = 0


def run_to_end(work: Coroutine[Any, Any, T]) -> T:
    """Runs `work`. Like Ctrl-C, SIGTERM and SIGHUP cancel it, so that it ends the processes that it started."""

    async def main() -> T:
        task = asyncio.ensure_future(work)
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await task

    try:
        return uvloop.run(main())
    except asyncio.CancelledError:
        raise KeyboardInterrupt from None


@dataclass
class Bench:
    """The servers, and the client processes that take turns at them."""

    subjects: Sequence[Subject]
    upstream: BuiltinUpstream | None
    progress: ProgressBar
    _clients: list[Channel] = field(default_factory=list)

    @asynccontextmanager
    async def running(self) -> AsyncIterator["Bench"]:
        async with AsyncExitStack() as stack:
            for _ in range(self.subjects[0].plan.processes):
                self._clients.append(await stack.enter_async_context(child_process(main=serve_parent)))
            try:
                yield self
            except ChannelClosedError:
                raise UserError("a client process of the benchmark ended early") from None

    def order(self, round_: int) -> list[int]:
        """Returns the servers' order in a round. Each goes first in turn, so that all meet the same conditions."""
        return [(round_ + turn) % len(self.subjects) for turn in range(len(self.subjects))]

    async def rounds(self) -> list[Measurement]:
        results = [Measurement(subject.plan) for subject in self.subjects]
        for round_ in range(self.subjects[0].plan.rounds):
            for index in self.order(round_):
                if not results[index].failure:
                    await self.turn(index, replace(results[index].plan, round=round_), results[index])
        return results

    async def turn(self, index: int, plan: LoadPlan, result: Measurement) -> Measurement:
        """Runs one round against one server, and adds it to `result`."""
        subject = result.subject = self.subjects[index]
        prepared: list[asyncio.Future[None]] = [
            client.call(ClientProcess.prepare, index, plan, number) for number, client in enumerate(self._clients)
        ]
        await asyncio.gather(*prepared)
        before = subject.processes.members() if subject.processes else []
        tally = await self._watch(plan, subject, result)
        result.tally.extend(tally)
        result.paces.append(tally.work(plan) / tally.seconds)
        result.failure = await subject.failure(suspect=bool(tally.failed or tally.lost))
        result.processes_ended += sum(not process.is_running() for process in before)
        if self.upstream:
            result.delay, result.resolutions = self.upstream.delay, result.resolutions or CacheAudit()
            if not result.failure:
                self.progress.announce("checking the cache")
                result.server_counters = await subject.counters()
                await audit_resolutions(tally, self.upstream, plan.target, subject.workers, result.resolutions)
        return result

    async def _watch(self, plan: LoadPlan, subject: Subject, result: Measurement) -> LoadCounts:
        server, began = subject.processes, time.monotonic()
        usage = [(plan.offset, server.usage())] if server else []
        calls: list[asyncio.Future[LoadCounts]] = [client.call(ClientProcess.run) for client in self._clients]
        runs = asyncio.gather(*calls)
        try:
            while not runs.done():
                await asyncio.wait([runs], timeout=max(PROGRESS_EVERY, plan.seconds / 500))
                elapsed = time.monotonic() - began
                if server and server.alive:
                    usage.append((plan.offset + elapsed, server.usage()))
                done = await asyncio.gather(*(client.call(ClientProcess.progress) for client in self._clients))
                self.progress.show_round(plan, elapsed, *map(sum, zip(*done, strict=True)))
        finally:
            runs.cancel()
            await asyncio.gather(runs, return_exceptions=True)
        result.usage = [(min(at, plan.offset), earlier) for at, earlier in result.usage] + usage
        result.server_cpu += usage[-1][1].cpu - usage[0][1].cpu if usage else 0
        tally = LoadCounts()
        for part in runs.result():
            tally.add(part)
        return tally
