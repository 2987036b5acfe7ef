"""Measuring: client processes run a plan against one server after another, while this process watches it."""

import asyncio
import signal
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

import uvloop

from sheetbend.base.errors import UserError
from sheetbend.bench.audit import CacheAudit, audit_resolutions
from sheetbend.bench.clients.base import UNTRUSTED, SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.clients.http import BAD_STATUS
from sheetbend.bench.plan import Destination, Plan
from sheetbend.bench.tally import LoadCounts
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.bench.usage import ProcessTree, Usage
from sheetbend.bench.worker import PROGRESS_EVERY, Worker

T = TypeVar("T")


class Progress(Protocol):
    def announce(self, step: str) -> None: ...

    def advance(self, plan: Plan, elapsed: float, finished: int, lost: int) -> None:
        """Within one round."""


@dataclass(frozen=True)
class Subject:
    """A server to measure."""

    plan: Plan
    processes: ProcessTree | None = None
    """If it is on this machine."""
    counters: Callable[[], Awaitable[dict[str, int]]] | None = None
    """If the benchmark started it."""
    workers: int = 1


@dataclass
class Measurement:
    plan: Plan
    tally: LoadCounts = field(default_factory=LoadCounts)
    usage: list[tuple[float, Usage]] = field(default_factory=list)
    """The server's, from just before each round to just after it. Empty if it is not on this machine."""
    resolutions: CacheAudit | None = None
    server_counters: dict[str, int] | None = None
    server_cpu: float = 0
    program: str | None = None
    delay: float | None = None
    """Of the built-in upstream, if the server forwards there."""
    paces: list[float] = field(default_factory=list)
    """Sessions (churn) or answers (load) a second in each round."""

    def extend(self, later: "Measurement") -> None:
        self.tally.extend(later.tally)
        self.usage = [(min(at, later.plan.offset), usage) for at, usage in self.usage] + later.usage
        if self.resolutions and later.resolutions:
            self.resolutions.add(later.resolutions)
        self.server_counters = later.server_counters
        self.server_cpu += later.server_cpu
        self.paces += later.paces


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


async def reach(target: Destination, query: bytes) -> Destination:
    """The target at the first of its host's addresses that takes a session. This also gets `query` cached."""
    endpoint = target.endpoint
    try:
        found = await asyncio.get_running_loop().getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise UserError(f"cannot find the address of {endpoint.host}") from None
    causes = []
    for address in dict.fromkeys(str(entry[4][0]) for entry in found):
        candidate = replace(target, address=address)
        try:
            result = (await Dialer(candidate).ask_all([query]))[query]
        except SessionError as error:
            causes.append(str(error))
            continue
        # A server that takes the session and loses the answer is there, and its losses are what we measure.
        if isinstance(result, bytes) or not (endpoint.scheme == "udp" or result.startswith(BAD_STATUS)):
            return candidate
        causes.append(result)
    if untrusted := [cause for cause in causes if cause.startswith(UNTRUSTED)]:
        raise UserError(
            f"{endpoint}: {untrusted[0]}; give --ca-file, the certificate's name as URL#name, or --insecure"
        )
    raise UserError(f"cannot use {endpoint}: {', '.join(dict.fromkeys(causes))}")


class Bench:
    """The client processes, and the servers that they take turns at."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        workers: Sequence[Worker],
        upstream: BuiltinUpstream | None,
        progress: Progress,
    ) -> None:
        self.subjects, self._workers, self._upstream, self._progress = subjects, workers, upstream, progress

    def order(self, round_: int) -> list[int]:
        """In each round another server goes first, so that all meet the same changes of the machine and network."""
        return [(round_ + turn) % len(self.subjects) for turn in range(len(self.subjects))]

    async def rounds(self) -> list[Measurement]:
        results: dict[int, Measurement] = {}
        for round_ in range(self.subjects[0].plan.rounds):
            for index in self.order(round_):
                result = await self.turn(index, replace(self.subjects[index].plan, round=round_))
                if results.setdefault(index, result) is not result:
                    results[index].extend(result)
        return list(results.values())

    async def turn(self, index: int, plan: Plan) -> Measurement:
        """One round for one server. `plan` is that server's, but for the round and the rate."""
        subject = self.subjects[index]
        await asyncio.gather(*(worker.prepare(index, plan) for worker in self._workers))
        result = await self._watch(plan, subject.processes)
        done = result.tally.sessions if plan.kind == "churn" else result.tally.answered
        result.paces.append(done.total() / result.tally.seconds)
        if subject.processes:
            result.server_cpu = result.usage[-1][1].cpu - result.usage[0][1].cpu
            result.program = subject.processes.program
        if self._upstream:
            self._progress.announce("checking the cache")
            result.delay = self._upstream.delay
            result.server_counters = await subject.counters() if subject.counters else None
            result.resolutions = await audit_resolutions(result.tally, self._upstream, plan.target, subject.workers)
        return result

    async def _watch(self, plan: Plan, server: ProcessTree | None) -> Measurement:
        result = Measurement(plan, usage=[(plan.offset, server.usage())] if server else [])
        began, workers = time.monotonic(), self._workers
        runs = [asyncio.create_task(worker.run()) for worker in workers]
        try:
            while not all(run.done() for run in runs):
                await asyncio.wait(runs, timeout=max(PROGRESS_EVERY, plan.seconds / 500))
                elapsed = time.monotonic() - began
                if server:
                    result.usage.append((plan.offset + elapsed, server.usage()))
                finished, lost = sum(worker.finished for worker in workers), sum(worker.lost for worker in workers)
                self._progress.advance(plan, elapsed, finished, lost)
        finally:
            for run in runs:
                run.cancel()
            await asyncio.gather(*runs, return_exceptions=True)
        for run in runs:
            result.tally.add(run.result())
        return result


@asynccontextmanager
async def running_bench(
    subjects: Sequence[Subject], upstream: BuiltinUpstream | None, progress: Progress
) -> AsyncIterator[Bench]:
    async with AsyncExitStack() as stack:
        workers = []
        for number in range(subjects[0].plan.processes):
            workers.append(await Worker.spawn([subject.plan for subject in subjects], number))
            stack.push_async_callback(workers[-1].stop)
        yield Bench(subjects, workers, upstream, progress)
