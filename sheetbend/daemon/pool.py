"""Keeps the workers running: it starts them, and replaces one that dies or stands still."""

import asyncio
import logging
import signal

from boundary.tasks import Tasks
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.control.plane import ControlPlane
from sheetbend.daemon.worker import HEARTBEAT_SECONDS, WorkerHandle
from sheetbend.observe.metrics import counters_only

log = logging.getLogger(__name__)

LONGEST_PAUSE = 5
"""The longest pause before replacing a worker that keeps dying soon after its start."""
YOUNG_SECONDS = 5


class Pool:
    def __init__(self, plane: ControlPlane) -> None:
        self._plane, self._nodes = plane, plane.nodes
        self.workers: list[WorkerHandle] = []
        self._stopping = False
        self._started: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._tasks = Tasks()

    def start(self) -> asyncio.Future[None]:
        """Starts the workers. The future is done once all serve, and has a UserError if one ends before that."""
        for slot in range(self._plane.running.workers):
            self._tasks.spawn(self._keep(slot), "keeping a worker")
        return self._started

    def signal(self, number: int) -> None:
        """Sends the signal to every worker. From now on none is replaced."""
        self._stopping = True
        for worker in self.workers:
            worker.child.signal(number)

    async def ended(self, patience: float) -> None:
        """Waits for the workers, and kills those that take longer. A pause of our own counts as half a tick."""
        loop = asyncio.get_running_loop()
        while self.workers and patience > 0:
            began = loop.time()
            await asyncio.sleep(0.005)
            patience -= min(loop.time() - began, HEARTBEAT_SECONDS / 2)
        self.signal(signal.SIGKILL)

    async def _keep(self, slot: int) -> None:
        loop, pause = asyncio.get_running_loop(), 0.0
        while True:
            born = loop.time()
            try:
                fate = await self._run_one(slot)
            except OSError as error:
                fate = f"a worker could not be started: {error.strerror}"
            if self._stopping:
                return
            if not self._started.done():
                self._started.set_exception(UserError(f"{fate} during start-up") if isinstance(fate, str) else fate)
                return
            log.error("%s; starting another", fate)
            self._nodes.departed["worker_replacements",] += 1
            pause = pause if loop.time() - born < YOUNG_SECONDS else 0
            await asyncio.sleep(pause)
            pause = min(2 * pause or 0.1, LONGEST_PAUSE)

    async def _run_one(self, slot: int) -> str | ConfigError:
        """Runs one worker, and says how it ended."""
        plane, nodes = self._plane, self._nodes
        async with plane.lock:  # so that it misses no change, and copies no busy thread
            if self._stopping:
                return ""
            worker = WorkerHandle(slot, plane, self._note_start)
            await worker.connect()
            self.workers.append(worker)
            nodes.handles.append(worker)
        if self._stopping:
            worker.child.signal(signal.SIGTERM)
        await worker.channel.serve(worker, self._tasks.spawn)
        worker.close()
        self.workers.remove(worker)
        nodes.handles.remove(worker)
        nodes.departed.update(counters_only(worker.report.metrics))
        nodes.departed["queries_undeliverable", "worker_ended"] += worker.report.metrics["queries_pending",]
        worker.child.signal(signal.SIGKILL)
        status = await worker.child.ended()
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        return worker.fault or f"worker {worker.pid} {how}"

    def _note_start(self) -> None:
        if not self._started.done() and sum(each.serving for each in self.workers) == self._plane.running.workers:
            self._started.set_result(None)
