"""The first process. It serves no query: it is the control plane of the workers, and takes the signals."""

import asyncio
import logging
import signal
import socket
from collections import Counter
from collections.abc import Awaitable
from contextlib import ExitStack, suppress

import dns.name

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.config.blame import blaming
from sheetbend.config.schema import Config
from sheetbend.control.downloads.copies import Outcome
from sheetbend.control.plane import ConfigSource, ControlPlane
from sheetbend.control.sockets import BindAddress, Sockets
from sheetbend.control.tls.keeper import Renew
from sheetbend.daemon import systemd
from sheetbend.daemon.banner import banner
from sheetbend.daemon.child import SIGNALS
from sheetbend.daemon.downloads import download_in_child
from sheetbend.daemon.interpreter import collect_garbage_after, release_memory, short_switch_interval
from sheetbend.daemon.messages import Addresses, Commit, Discard, Flush, Lookup, Prepare, WorkerArgs
from sheetbend.daemon.pool import TICK_SECONDS, Pool
from sheetbend.node.cache import cache_file
from sheetbend.node.explanation import ExplainRequest
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import Components
from sheetbend.node.wiring.specs import Specs
from sheetbend.observe.log import Log, always
from sheetbend.observe.metrics import Metrics, as_document
from sheetbend.policy.lists.sources import ListSource
from sheetbend.policy.steering import Steering
from transports.server.credentials import Challenges

log = logging.getLogger(__name__)

KILL_AFTER = 7.5


class Supervisor(ControlPlane):
    def __init__(
        self, source: ConfigSource, running: RunningConfig, sockets: Sockets, limits: Counter[str], output: Log
    ) -> None:
        super().__init__(source, running, sockets, limits)
        self._output = output
        self._pool = Pool(sockets.workers, self._lock, self._worker_args, self.record)
        self._reload_wanted = False
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def run(self, show_token: bool) -> None:
        """Returns after SIGTERM or SIGINT, when the workers have ended. Raises UserError."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._on_hangup)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        async with self._control:
            try:
                async with self._lock:
                    await self._open()
                    started = self._pool.start()
                    await asyncio.sleep(0)  # the workers' forks are now next in line for the lock
                async with self._lock:
                    await self._follow_admin()
                self._tasks.spawn(self._run_watchdog(), "the watchdog")
                await asyncio.wait([started, self._stop], return_when=asyncio.FIRST_COMPLETED)
                if not self.stopping:
                    with blaming(self._source.path, self.config):
                        started.result()
                    self._on_serving(self._pool.size)
                    release_memory()
                    token = self._admin.token if show_token else ""
                    always.info("%s", banner(self.config, self._pool.size, token))
                    systemd.notify("READY=1")
                    await self._stop
            finally:
                systemd.notify("STOPPING=1")
                self.stop_accepting()
                self._pool.signal(signal.SIGTERM)
                killed_at = loop.time() + KILL_AFTER
                await self._pool.ended(KILL_AFTER)
                await asyncio.wait([loop.create_task(self._close_outputs())], timeout=max(0.1, killed_at - loop.time()))
                self._dnstap.close(patience=0.1)
        totals = as_document(self._pool.metrics())
        outcomes = (totals[f"queries_{outcome}"] for outcome in ("accepted", "answered", "undeliverable"))
        log.info("stopped; queries: %d accepted, %d answered, %d undeliverable", *outcomes)

    def _on_hangup(self) -> None:
        async def reload() -> None:
            with suppress(UserError):  # it has been logged
                await self.reload()

        if not self._reload_wanted:  # one that has not begun will read the file as it is then
            self._reload_wanted = True
            self._tasks.spawn(reload(), "reload")

    def _on_stop(self) -> None:
        if self._stop.done():
            self._pool.signal(signal.SIGKILL)
        else:
            self.stopping = True
            self._stop.set_result(None)
            log.info("stopping: delivering the answers that are owed; a second signal exits at once")

    async def _run_watchdog(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._pool.tick(self.config.watchdog)
            if systemd.wants_watchdog():
                systemd.notify("WATCHDOG=1")

    def _worker_args(self, slot: int, fd_channel: socket.socket) -> WorkerArgs:
        return WorkerArgs(slot, self._running, self._sockets.of_worker(slot), fd_channel)

    # What the control plane leaves to us.

    def _serving(self) -> int:
        return self._pool.responsive

    def _worker_pids(self) -> list[int]:
        return [worker.child.pid for worker in self._pool.workers]

    def _held_addresses(self) -> set[BindAddress]:
        return {address for worker in self._pool.workers for address in worker.addresses}

    def _worker_metrics(self) -> Metrics:
        return self._pool.metrics()

    async def _refresh_metrics(self) -> None:
        await self._pool.refresh_metrics()

    async def _flush(self, top: dns.name.Name, now: int) -> int:
        removed = await self._pool.ask(Flush(top, now))
        if sum(count is not None for count in removed) < self._pool.size:  # a worker that lives removes its own
            cache_file.remove_files(self.config.state_dir)
        return sum(filter(None, removed))

    async def _lookup(self, name: dns.name.Name) -> dict[str, list[str]]:
        found = await self._pool.ask(Lookup(name))
        return {question: lines for each in filter(None, found) for question, lines in each.items()}

    async def _steer(self, steering: Steering) -> None:
        self._running.components = self._running.components.steered(steering)
        await self._pool.ask(steering)

    async def _download(self, source: ListSource, config: Config) -> Outcome:
        return await download_in_child(source, config, self._lock)

    async def _reload(self, source: ConfigSource) -> list[str]:
        self._reload_wanted = False
        systemd.notify_reloading()
        try:
            return await super()._reload(source)
        finally:
            systemd.notify("STOPPING=1" if self.stopping else "READY=1")

    async def _prepare(self, specs: Specs, undo: ExitStack) -> Components:
        """Builds here first, for the workers that will be forked later, and so that lists are compiled only once."""
        with short_switch_interval():
            new = await super()._prepare(specs, undo)
        undo.callback(self._pool.tell, Discard())
        if fault := next(filter(None, await self._pool.ask(Prepare(specs))), None):
            raise ConfigError(fault)
        return new

    async def _explain(self, request: ExplainRequest) -> list[str]:
        member = next((member for member in self._pool.workers if member.serving), None)
        lines: list[str] | UserError | None = await member.ask(request) if member else None
        if not isinstance(lines, list):
            raise lines or UserError("no worker is serving just now; try again")
        return lines

    async def _commit(self, new: Components) -> None:
        self._running.components = new
        collect_garbage_after(1)
        self._output.configure(new.config.log)
        commits = []
        for worker in self._pool.workers:
            sockets = self._sockets.of_worker(worker.slot)
            commits.append(worker.ask(Commit(list(sockets)), list(sockets.values())))
        await asyncio.gather(*commits)

    def _change_tls(self, order: Renew | Challenges) -> Awaitable[object]:
        return asyncio.gather(*(worker.ask(order) for worker in self._pool.workers))

    async def _addresses(self, host: str) -> list[str]:
        worker = next((worker for worker in self._pool.workers if worker.serving), None)
        return (worker and await worker.ask(Addresses(host))) or []
