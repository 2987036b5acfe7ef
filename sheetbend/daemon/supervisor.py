"""The first process. It serves no query: it owns the sockets, the configuration and the workers."""

import asyncio
import logging
import signal
import socket
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import dns.name

from boundary.tasks import Tasks
from sheetbend.admin.control import ControlSocket
from sheetbend.admin.metrics import Metrics, as_document
from sheetbend.admin.web import Web
from sheetbend.cache import cache_file
from sheetbend.config.blame import blaming
from sheetbend.config.fields import parse_name
from sheetbend.config.schema import Config
from sheetbend.daemon import systemd
from sheetbend.daemon.banner import banner
from sheetbend.daemon.child import SIGNALS
from sheetbend.daemon.downloads import Downloads
from sheetbend.daemon.messages import Commit, Discard, DnstapFrames, Flush, Lookup, Prepare, Renew
from sheetbend.daemon.pool import TICK_SECONDS, Pool
from sheetbend.daemon.worker import WorkerArgs
from sheetbend.errors import ConfigError, UserError
from sheetbend.logs.dnstap import Dnstap
from sheetbend.logs.handler import Log, always
from sheetbend.server.running import RunningConfig
from sheetbend.server.sockets import Sockets
from sheetbend.server.startup import check_outputs
from sheetbend.threads import in_thread
from sheetbend.tls import certificates
from sheetbend.tls.credentials import names_of, to_pem
from sheetbend.wiring.components import Components, assemble
from transports.server.tls import Credentials

log = logging.getLogger(__name__)

KILL_AFTER = 7.5
NEED_RESTART = ("state_dir", "workers", "user")


@dataclass(frozen=True)
class Origin:
    """What the supervisor is started with and never changes."""

    path: Path | None
    read: Callable[[], Config]
    log: Log
    limits: Counter[str]
    """The supervisor's own. Those of an components are the workers' to count in."""


class Supervisor:
    def __init__(self, origin: Origin, running: RunningConfig, sockets: Sockets, workers: int) -> None:
        self._origin = origin
        self._running = running
        self._sockets = sockets
        self._pool = Pool(workers, self._make_args, self._tapped)
        self._downloads = Downloads(
            self._pool.config_lock, origin.limits, lambda: self._tasks.spawn(self._rebuild(), "loading lists")
        )
        self._dnstap = Dnstap()
        self._web = Web(self.metrics, self.stats, lambda: self._pool.responsive > 0 and not self._stop.done())
        self._tasks = Tasks()
        self._reloads: Counter[str] = Counter()
        self._reload_wanted = False
        self._began = time.time()
        self._version = metadata.version("sheetbend")
        self._stop: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    @property
    def config(self) -> Config:
        return self._running.components.config

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._on_hangup)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._on_stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
        commands = {"stats": self.stats, "reload": self.reload, "flush": self.flush, "lookup": self.lookup}
        async with ControlSocket(self.config.state_dir, commands):
            try:
                self._sockets.listen()
                async with self._pool.config_lock:
                    await self._follow_config()
                    started = self._pool.start()
                self._tasks.spawn(self._watch(), "the watchdog")
                await asyncio.wait([started, self._stop], return_when=asyncio.FIRST_COMPLETED)
                if not self._stop.done():
                    started.result()
                    self._begin()
                    await self._stop
            finally:
                await self._end()
        totals = as_document(await self._pool.metrics())
        outcomes = (totals[f"queries_{outcome}"] for outcome in ("accepted", "answered", "undeliverable"))
        log.info("stopped; queries: %d accepted, %d answered, %d undeliverable", *outcomes)

    # The control commands.

    async def metrics(self) -> Metrics:
        metrics = await self._pool.metrics()
        metrics.update({("limits", name): times for name, times in self._origin.limits.items()})
        metrics.update({("reloads", outcome): self._reloads[outcome] for outcome in ("done", "failed")})
        metrics["workers",] = self._pool.responsive
        metrics["start_time_seconds",] = int(self._began)
        expiry = self._running.tls.credentials.chain[0].not_valid_after_utc
        metrics["certificate_expiry_timestamp_seconds",] = int(expiry.timestamp())
        return metrics

    async def stats(self) -> dict[str, Any]:
        return as_document(await self.metrics()) | {
            "version": self._version,
            "listeners": list(map(str, self.config.listen)),
            "certificate_names": names_of(self._running.tls.credentials),
            "worker_pids": [worker.child.pid for worker in self._pool.workers],
        }

    async def reload(self) -> list[str]:
        """Returns remarks. If it raises UserError, nothing has changed."""
        async with self._pool.config_lock:
            self._reload_wanted = False
            systemd.notify_reloading()
            try:
                config, remarks = self._read()
                await self._change(config, reread_certificate=True)
            except UserError as error:
                self._reloads["failed"] += 1
                log.error("reload failed, and the old configuration stays: %s", error)
                raise
            finally:
                systemd.notify("STOPPING=1" if self._stop.done() else "READY=1")
        self._reloads["done"] += 1
        for remark in remarks:
            log.warning("%s", remark)
        log.info("reloaded the configuration")
        return remarks

    async def flush(self, name: str) -> int:
        order = Flush(_name(name), int(time.time()))
        async with self._pool.config_lock:
            self._running.flushes.note(order.name, order.at)
            removed = await self._pool.ask(order)
            if sum(count is not None for count in removed) < self._pool.size:  # a worker that lives removes its own
                cache_file.remove_files(self.config.state_dir)
        return sum(filter(None, removed))

    async def lookup(self, name: str) -> dict[str, list[str]]:
        found = await self._pool.ask(Lookup(_name(name)))
        return {question: lines for each in filter(None, found) for question, lines in each.items()}

    # Starting and stopping.

    def _begin(self) -> None:
        cache_file.remove_files(self.config.state_dir, keep=self._pool.size)
        self._tasks.spawn(self._follow_certificate(), "watching the certificate")
        certificates.warn_if_expired(self._running.tls.credentials)
        for tally in self._running.components.local.report():
            log.info("%s", tally)
        always.info("%s", banner(self.config, self._pool.size))
        systemd.notify("READY=1")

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
            self._stop.set_result(None)
            log.info("stopping: delivering the answers that are owed; a second signal exits at once")

    async def _end(self) -> None:
        systemd.notify("STOPPING=1")
        self._sockets.close()  # or connections would gather in their queues, with nobody to accept them
        self._downloads.close()
        self._pool.signal(signal.SIGTERM)
        await self._pool.ended(KILL_AFTER)
        self._dnstap.close(patience=0.1)

    def _make_args(self, slot: int, fd_channel: socket.socket) -> WorkerArgs:
        return WorkerArgs(slot, self._running, self._sockets.of_worker(slot), fd_channel)

    def _tapped(self, batch: DnstapFrames) -> None:
        if not self._dnstap.put(batch.frames):
            self._origin.limits["dnstap_buffer"] += batch.queries

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._pool.tick(self.config.watchdog)
            if not self._pool.config_lock.locked():
                self._release_sockets()
            if systemd.wants_watchdog():
                systemd.notify("WATCHDOG=1")

    def _release_sockets(self) -> None:
        self._sockets.release(keep={place for worker in self._pool.workers for place in worker.addresses})

    # Changing the configuration. The callers of `_change` and `_renew` hold `config_lock`.

    def _read(self) -> tuple[Config, list[str]]:
        config = self._origin.read()
        fixed = {key: getattr(self.config, key) for key in NEED_RESTART}
        remarks = [f"the change of {key} takes a restart" for key in fixed if getattr(config, key) != fixed[key]]
        self._check_running()
        return config.model_copy(update={**fixed, "listen": self._sockets.listeners_for(config)}), remarks

    async def _change(self, config: Config, reread_certificate: bool = False) -> None:
        """First all that can fail, here and in every worker; then the swap."""
        old, pool = self._running.components, self._pool
        self._check_running()
        with blaming(self._origin.path, config), ExitStack() as undo:
            check_outputs(config)
            keep = not reread_certificate or (config.tls == old.config.tls and certificates.out_of_reach(config))
            given = self._running.tls.credentials if keep else certificates.given(config)
            names = certificates.names_for(config, given)
            sockets = self._sockets.rebound(config)
            undo.callback(sockets.close, keep=self._sockets)
            new = await self._prepare(config, names)
            undo.callback(lambda: [worker.ask(Discard()) for worker in pool.workers])
            self._check_running()
            sockets.listen()
            credentials = given or certificates.own(config)
            undo.pop_all()
        self._sockets.close(keep=sockets)
        self._sockets = sockets
        self._running.swap(new)
        self._renew(credentials)
        commits = []
        for worker in pool.workers:
            its = sockets.of_worker(worker.slot)
            commits.append(worker.ask(Commit(list(its)), list(its.values())))
        await asyncio.gather(*commits)
        self._release_sockets()
        if new.provenance != old.provenance or not config.cache.save_interval:
            cache_file.remove_files(config.state_dir)
        await self._follow_config()

    async def _prepare(self, config: Config, names: list[str]) -> Components:
        """The supervisor builds too, for the workers that it will fork later."""
        old = self._running.components
        here = in_thread(lambda: assemble(config, names, old.secret, old))
        new, faults = await asyncio.gather(here, self._pool.ask(Prepare(config, names)), return_exceptions=True)
        assert not isinstance(faults, BaseException)
        if isinstance(new, Components) and not any(faults):
            return new
        await self._pool.ask(Discard())
        raise new if isinstance(new, BaseException) else ConfigError(next(filter(None, faults)))

    def _check_running(self) -> None:
        if self._stop.done():
            raise UserError("the server is stopping")

    async def _follow_config(self) -> None:
        self._origin.log.configure(self.config.log)
        self._dnstap.configure(self.config.log)
        if not self._stop.done():
            self._downloads.configure(self.config)
            await self._web.configure(self._sockets.admin, self.config.admin.hosts)

    async def _rebuild(self) -> None:
        """With the configuration in force, whatever its file says now."""
        async with self._pool.config_lock:
            try:
                await self._change(self.config)
            except UserError as error:
                log.error("the lists and names in use stay: %s", error)

    def _renew(self, credentials: Credentials) -> None:
        if credentials.chain != self._running.tls.credentials.chain:
            self._running.tls.renew(credentials)
            for worker in self._pool.workers:  # no reply is awaited: a stuck worker must not hold up the others
                worker.ask(Renew(to_pem(credentials)))
            log.info("using a new certificate, valid until %s", credentials.chain[0].not_valid_after_utc.date())
            certificates.warn_if_expired(credentials)

    async def _follow_certificate(self) -> None:
        renewals = certificates.Renewals()
        while True:
            await asyncio.sleep(certificates.POLL_SECONDS)
            async with self._pool.config_lock:
                names = names_of(self._running.tls.credentials)
                if renewed := renewals.poll(self.config, self._running.tls.credentials):
                    self._renew(renewed)
            if renewed and names_of(renewed) != names:  # discovery announces one of them
                await self._rebuild()


def _name(text: str) -> dns.name.Name:
    try:
        return parse_name(text)
    except ValueError as error:
        raise UserError(f"NAME: {error}") from None
