"""One measurement: client processes run a plan while this process watches the server."""

import asyncio
import signal
import socket
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import uvloop

from sheetbend.bench.clients.base import UNTRUSTED, SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.clients.http import BAD_STATUS
from sheetbend.bench.plan import Ending, Plan, Target
from sheetbend.bench.tally import Tally
from sheetbend.bench.upstream import ADDRESS, LATE_ADDRESS, Upstream
from sheetbend.bench.usage import ProcessTree, Usage
from sheetbend.bench.worker import PROGRESS_EVERY, Worker
from sheetbend.errors import UserError

T = TypeVar("T")
Progress = Callable[[float, int, int], None]
"""Takes the seconds gone, the sessions or answers finished, and the answers lost."""


@dataclass
class Resolutions:
    """What became of the new names, by the ending of the session that asked."""

    started: Counter[Ending] = field(default_factory=Counter)
    """The upstream was asked."""
    lost: Counter[Ending] = field(default_factory=Counter)
    """Started, and afterwards not in the cache."""
    not_started: Counter[Ending] = field(default_factory=Counter)
    """The server refused the query, dropped it, or had not read it when the client left."""


@dataclass
class Measurement:
    plan: Plan
    tally: Tally
    usage: list[tuple[float, Usage]]
    """The server's, from just before the run to just after it. Empty if it is not on this machine."""
    resolutions: Resolutions | None = None
    server_counters: dict[str, int] | None = None

    @property
    def server_cpu(self) -> float:
        return self.usage[-1][1].cpu - self.usage[0][1].cpu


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


async def reach(target: Target, query: bytes) -> Target:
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


async def measure(plan: Plan, server: ProcessTree | None, progress: Progress | None = None) -> Measurement:
    result = Measurement(plan, Tally(), [])
    async with AsyncExitStack() as stack:
        workers = []
        for number in range(plan.processes):
            workers.append(await Worker.spawn(plan, number))
            stack.push_async_callback(workers[-1].stop)
        for worker in workers:
            await worker.ready()
        if server:
            result.usage.append((0, server.usage()))
        began = time.monotonic()
        runs = [asyncio.create_task(worker.run()) for worker in workers]
        for run in runs:
            stack.push_async_callback(_discard, run)
        while not all(run.done() for run in runs):
            await asyncio.wait(runs, timeout=max(PROGRESS_EVERY, plan.seconds / 500))
            elapsed = time.monotonic() - began
            if server:
                result.usage.append((elapsed, server.usage()))
            if progress:
                progress(elapsed, sum(worker.finished for worker in workers), sum(worker.lost for worker in workers))
        for run in runs:
            result.tally.add(run.result())
    return result


async def _discard(run: asyncio.Task[Tally]) -> None:
    run.cancel()
    await asyncio.gather(run, return_exceptions=True)


async def audit_resolutions(tally: Tally, upstream: Upstream, server: Target, workers: int = 1) -> Resolutions:
    """Asks each new name again while the upstream gives another address. Only a cached result has the old one."""
    seen = -1
    deadline = time.monotonic() + server.timeout + upstream.delay
    while (upstream.owed or upstream.queries != seen) and time.monotonic() < deadline:
        seen = upstream.queries
        await asyncio.sleep(0.2)
    resolutions = Resolutions()
    started = {query: ending for ending, query in tally.fresh if upstream.was_asked(query)}
    resolutions.started.update(started.values())
    resolutions.not_started.update(ending for ending, query in tally.fresh if query not in started)
    dialer, missing = Dialer(server), dict(started)
    delay, upstream.delay, upstream.address = upstream.delay, 0, LATE_ADDRESS
    try:
        # Each worker has its own cache, and the system picks one for each connection. So many tries reach them all.
        for _ in range(1 if workers == 1 else 20 * workers):
            for query, answer in (await dialer.ask_all(list(missing))).items():
                if isinstance(answer, bytes) and ADDRESS in answer[len(query) :]:
                    del missing[query]
    except SessionError as error:
        raise UserError(f"cannot use {server.endpoint} after the run: {error}") from None
    finally:
        upstream.delay, upstream.address = delay, ADDRESS
    resolutions.lost.update(missing.values())
    return resolutions
