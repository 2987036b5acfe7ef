"""The supervisor's side of the workers: starting them, giving orders, and replacing one that dies or stands still."""

import asyncio
import logging
import signal
import socket
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any

from boundary.tasks import Tasks
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.control.sockets import BindAddress
from sheetbend.daemon.channel import Channel
from sheetbend.daemon.child import Child
from sheetbend.daemon.messages import Heartbeat, Order, Reply, Report, WorkerArgs
from sheetbend.observe.log import Log
from sheetbend.observe.metrics import Metrics, counters_only, merged
from sheetbend.observe.records import DnstapFrames, HistoryRows, Records

log = logging.getLogger(__name__)

TICK_SECONDS = 0.25
START_SECONDS = 60
"""Beyond the watchdog's time, for loading the cache."""
REPORT_SECONDS = 1
"""A worker that takes longer is represented by its last metrics."""
LONGEST_PAUSE = 5
"""Before replacing a worker that keeps dying young."""
YOUNG_SECONDS = 5

MakeArgs = Callable[[int, socket.socket], WorkerArgs]
Record = Callable[[Records], None]


def _run_worker(args: WorkerArgs, line: socket.socket, output: Log) -> None:
    from sheetbend.daemon.worker import run_worker  # after the fork: the supervisor has no use for what serves

    run_worker(args, line, output)


class WorkerProcess:
    """One worker process."""

    def __init__(self, slot: int, make_args: MakeArgs) -> None:
        self.slot = slot
        self.metrics: Metrics = Counter()
        self.addresses: set[BindAddress] = set()
        self.serving = False
        self.fault: ConfigError | None = None
        """Why it could not start."""
        self.silence = 0.0
        """Seconds, counted in the supervisor's own ticks: a clock that jumps, or a laptop's sleep, adds only one."""
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._serials = count()
        self._fd_channel, theirs = socket.socketpair()
        with theirs:
            args = make_args(slot, theirs)
            keep = [theirs, *args.sockets.values()]
            self.child = Child(
                partial(_run_worker, args), keep, args.running.components.config.log, args.running.components.limits
            )

    async def connect(self) -> None:
        self._channel = await Channel.over(self.child.line)

    def ask(self, order: Order, sockets: Sequence[socket.socket] | None = None) -> asyncio.Future[Any]:
        """The reply is None if the worker ends first."""
        if sockets is not None:
            with suppress(ConnectionError):
                socket.send_fds(self._fd_channel, [b"."], [sock.fileno() for sock in sockets])
        serial = next(self._serials)
        reply = self._replies[serial] = asyncio.get_running_loop().create_future()
        self._channel.send((serial, order))
        return reply

    async def follow(self, changed: Callable[[], None], record: Record) -> None:
        """Returns when the process has let go of its line."""
        while message := await self._channel.receive():
            self.silence = 0
            match message:
                case Heartbeat(metrics, addresses):
                    self.metrics, self.addresses, self.serving = metrics, addresses, True
                    changed()
                case Reply(serial, value) if not (reply := self._replies.pop(serial)).done():
                    reply.set_result(value)
                case ConfigError():
                    self.fault = message
                case DnstapFrames() | HistoryRows():
                    record(message)
        self._channel.close()
        self._fd_channel.close()
        for reply in self._replies.values():
            if not reply.done():
                reply.set_result(None)


class Pool:
    def __init__(self, size: int, lock: asyncio.Lock, make_args: MakeArgs, record: Record) -> None:
        self.size = size
        self.workers: list[WorkerProcess] = []
        self.stopping = False
        self._lock = lock
        """Held to fork, and to change what a worker inherits. So none misses a change, or copies a busy thread."""
        self._make_args = make_args
        self._record = record
        self._departed: Metrics = Counter()
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._keepers = Tasks()

    @property
    def responsive(self) -> int:
        return sum(worker.serving and worker.silence <= 2 * REPORT_SECONDS for worker in self.workers)

    def start(self) -> asyncio.Future[None]:
        """The result is there once every worker serves. It is a UserError if one ends before that."""
        for slot in range(self.size):
            self._keepers.spawn(self._keep(slot), "keeping a worker")
        return self._started

    async def ask(self, order: Order) -> list[Any]:
        return await asyncio.gather(*(worker.ask(order) for worker in self.workers))

    def tell(self, order: Order) -> None:
        """Awaits no reply, so a stuck worker holds up nobody."""
        for worker in self.workers:
            worker.ask(order)

    async def refresh_metrics(self) -> None:
        if replies := [m.ask(Report()) for m in self.workers if m.serving and m.silence <= REPORT_SECONDS]:
            await asyncio.wait(replies, timeout=REPORT_SECONDS)

    def metrics(self) -> Metrics:
        return merged([self._departed, *(worker.metrics for worker in self.workers)])

    def tick(self, watchdog: float) -> None:
        """Stuck code is never interrupted in place."""
        for worker in self.workers:
            worker.silence += TICK_SECONDS
            if worker.silence > watchdog + (0 if worker.serving else START_SECONDS):
                log.error("worker %d has stood still for %g s; killing it", worker.child.pid, watchdog)
                worker.silence = 0
                worker.serving = False
                worker.child.signal(signal.SIGKILL)

    def signal(self, number: int) -> None:
        self.stopping = True
        for worker in self.workers:
            worker.child.signal(number)

    async def ended(self, patience: float) -> None:
        """Waits for the workers, and kills those that take longer."""
        deadline = asyncio.get_running_loop().time() + patience
        while self.workers and asyncio.get_running_loop().time() < deadline:  # noqa: ASYNC110
            await asyncio.sleep(0.005)
        self.signal(signal.SIGKILL)

    async def _keep(self, slot: int) -> None:
        loop, pause = asyncio.get_running_loop(), 0.0
        while True:
            born = loop.time()
            try:
                fate = await self._run_one(slot)
            except OSError as error:
                fate = f"a worker could not be started: {error.strerror}"
            if self.stopping:
                return
            if not self._started.done():
                self._started.set_exception(UserError(f"{fate} during start-up") if isinstance(fate, str) else fate)
                return
            log.error("%s; starting another", fate)
            self._departed["worker_replacements",] += 1
            pause = pause if loop.time() - born < YOUNG_SECONDS else 0
            await asyncio.sleep(pause)
            pause = min(2 * pause or 0.1, LONGEST_PAUSE)

    async def _run_one(self, slot: int) -> str | ConfigError:
        """Runs one worker, and says how it ended."""
        async with self._lock:
            if self.stopping:
                return ""
            worker = WorkerProcess(slot, self._make_args)
            await worker.connect()
            self.workers.append(worker)
        if self.stopping:
            worker.child.signal(signal.SIGTERM)
        await worker.follow(self._note_serving, self._record)
        self.workers.remove(worker)
        self._departed.update(counters_only(worker.metrics))
        self._departed["queries_undeliverable", "worker_ended"] += worker.metrics["queries_pending",]
        worker.child.signal(signal.SIGKILL)
        status = await worker.child.ended()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return worker.fault or f"worker {worker.child.pid} {how}"

    def _note_serving(self) -> None:
        if not self._started.done() and sum(worker.serving for worker in self.workers) == self.size:
            self._started.set_result(None)
