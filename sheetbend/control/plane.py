"""What exists once, however many workers serve: sockets, certificate, list downloads, dnstap, admin port and reload."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import dns.name

from boundary.tasks import Tasks
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.blame import blaming
from sheetbend.config.fields import parse_name
from sheetbend.config.inert import inert_settings
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import stand_in_for
from sheetbend.console.admin_port import AdminPort
from sheetbend.control.control_socket import ControlSocket
from sheetbend.control.downloads.refresher import Refresher
from sheetbend.control.downloads.schedule import ListDownloads
from sheetbend.control.health.conditions import CONDITIONS
from sheetbend.control.health.judgement import Health
from sheetbend.control.health.service import DRAINING, FILES_UNUSABLE, RELOAD_FAILED
from sheetbend.control.history.switch import History
from sheetbend.control.network import NetworkWatch
from sheetbend.control.sockets import Sockets
from sheetbend.control.startup import check_outputs, in_memory
from sheetbend.control.status import Reports, Status
from sheetbend.control.steering import SteeringCommands
from sheetbend.control.tls import certificates
from sheetbend.control.tls.keeper import POLL_SECONDS, CertificateKeeper, Workers
from sheetbend.control.worker_link import WorkerLink
from sheetbend.node.cache import cache_file
from sheetbend.node.explanation import ExplainRequest
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import Components, build_components
from sheetbend.node.wiring.specs import Specs, read_specs
from sheetbend.observe.dnstap import Dnstap
from sheetbend.observe.records import DnstapFrames, Records

log = logging.getLogger(__name__)

T = TypeVar("T")

NEED_RESTART = ("state_dir", "workers", "user")


class ConfigSource(NamedTuple):
    path: Path | None
    """The file, for messages."""
    read: Callable[[], Config]


class ControlPlane(WorkerLink):
    """Starts and stops the parts, and changes the configuration. A subclass supplies the `WorkerLink`."""

    def __init__(self, source: ConfigSource, running: RunningConfig, sockets: Sockets, limits: Counter[str]) -> None:
        self.stopping = False
        self.health = Health(CONDITIONS)
        self._source = source
        self._running = running
        self._sockets = sockets
        self._lock = asyncio.Lock()
        """Held to change the running configuration."""
        self._tasks = tasks = Tasks()
        self._watchers: list[asyncio.Task[None]] = []
        """Empty until the workers serve."""
        self._certificates = CertificateKeeper(
            running, self._lock, self.health, tasks, Workers(self._change_tls, self._addresses)
        )
        self._downloads = ListDownloads(running, Refresher(self._download, limits), self._files_changed, tasks)
        self._network = NetworkWatch(running, lambda: self._uninterrupted(self._load_files()), self.health)
        self._admin = AdminPort(self, tasks)
        self._dnstap = Dnstap(limits)
        self.history = History(limits, self._refresh_metrics)
        self.steering = SteeringCommands(running, self._lock, self._steer, self.health, tasks)
        self.status = Status(
            running,
            Reports(self._serving, self._worker_pids, self._worker_metrics, self._refresh_metrics),
            limits,
            self.health,
            lambda: bool(self._watchers) and not self.stopping,
            self._certificates,
            self._downloads,
            self.history,
            self.steering,
        )
        own = self.status.stats, self.reload, self.flush, self.lookup, self.explain, self.refresh, self._network.portal
        history = {"write_history": self.history.write, "erase_history": self.history.erase}
        commands = {each.__name__: each for each in own} | history | self.steering.commands
        self._control = ControlSocket(self.config.state_dir, commands)

    @property
    def config(self) -> Config:
        return self._running.components.specs.written

    @property
    def ready(self) -> bool:
        return self._serving() > 0 and not self.stopping

    # The control commands.

    async def reload(self) -> list[str]:
        """Reads the configuration again, and returns remarks. If it raises UserError, nothing has changed."""
        async with self._lock:
            return await self._reload(self._source)

    async def flush(self, name: str) -> int:
        """Removes the answers at and below the name, and returns their number."""
        top, now = _name(name), int(time.time())
        async with self._lock:
            self._running.flushes.note(top, now)
            return await self._flush(top, now)

    async def lookup(self, name: str) -> dict[str, list[str]]:
        return await self._lookup(_name(name))

    async def explain(self, *request: str) -> list[str]:
        """Has a worker answer the question, and returns the lines that say why it answered so."""
        return await self._explain(ExplainRequest(*request))

    async def refresh(self) -> list[str]:
        self._check_running()
        return await self._downloads.refresh(self._load_lists)

    def record(self, records: Records) -> None:
        """Takes what a worker has for dnstap or the history."""
        if isinstance(records, DnstapFrames):
            self._dnstap.put(records.frames, records.queries)
        else:
            self.history.put(records)

    # Starting and stopping.

    async def _open(self) -> None:
        """From here on, clients wait for their worker. Raises UserError."""
        self._sockets.listen()
        await self._follow_config()

    def _on_serving(self, workers: int) -> None:
        cache_file.remove_files(self.config.state_dir, keep=workers)
        self.steering.time_pauses()
        self._watchers = [
            self._tasks.spawn(self._watch(), "watching the certificate"),
            self._tasks.spawn(self._network.run(), "following the network"),
            self._tasks.spawn(self.status.keep_judging(), "judging the health"),
        ]
        self._certificates.start()
        for remark in inert_settings(self.config):
            log.warning("%s", remark)
        for tally in self._running.components.local.report():
            log.info("%s", tally)

    def stop_accepting(self) -> None:
        """The first step of a shutdown. The admin port and the control socket go on answering."""
        self.stopping = True
        self.steering.stop()
        self._certificates.stop()
        self._downloads.stop()
        if self._watchers:
            self.health.report(DRAINING)
        self._sockets.close()  # or connections would gather in their queues, with nobody to accept them
        for task in self._watchers:
            task.cancel()

    async def _uninterrupted(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs the work in a task of ours, so that cancelling the caller cannot leave a change half made."""
        task = asyncio.create_task(work)

        async def own() -> None:
            await asyncio.gather(task, return_exceptions=True)

        self._tasks.spawn(own(), "a control command")
        return await asyncio.shield(task)

    def _check_running(self) -> None:
        if self.stopping:
            raise UserError("the server is stopping")

    def _release_sockets(self) -> None:
        self._sockets.release(keep=self._held_addresses())

    # Changing the configuration. The callers of `_reload` and `_change` hold the lock.

    def _read(self, source: ConfigSource) -> Config:
        return source.read()

    async def _prepare(self, specs: Specs, undo: ExitStack) -> Components:
        """Builds the new components beside the running ones. `undo` is closed if they will not be committed."""
        return await in_thread(lambda: build_components(specs, self._running.components))

    async def _reload(self, source: ConfigSource) -> list[str]:
        try:
            config = self._read(source)
            if self.config.state_dir == stand_in_for(config.state_dir):
                config = in_memory(config)
            fixed = {key: getattr(self.config, key) for key in NEED_RESTART}
            remarks = [f"the change of {key} takes a restart" for key in fixed if getattr(config, key) != fixed[key]]
            self._check_running()
            config = config.model_copy(update={**fixed, "listen": self._sockets.listeners_for(config)})
            with blaming(source.path, config):
                keep = config.tls == self.config.tls and certificates.out_of_reach(config)
                await self._change(config, self._certificates.given if keep else certificates.given(config))
        except UserError as error:
            self.status.reloads["failed"] += 1
            log.error("reload failed, and the old configuration stays: %s", error)
            if not self.stopping:
                self.health.report(RELOAD_FAILED)
            raise
        self.health.clear(RELOAD_FAILED.subject)
        self._source = source
        self.status.reloads["done"] += 1
        for remark in (*remarks, *inert_settings(config)):
            log.warning("%s", remark)
        log.info("reloaded the configuration")
        return remarks

    async def _change(self, config: Config, given: certificates.Certificates) -> None:
        """First all that can fail, here and in every worker; then the swap. `given` are those of `[tls]`."""
        old = self._running.components
        with ExitStack() as undo:
            check_outputs(config)
            sockets = self._sockets.rebound(config)
            undo.callback(sockets.close, keep=self._sockets)
            config = config.model_copy(update={"listen": sockets.listeners})
            attachment = self._network.read(config)
            specs = await in_thread(lambda: read_specs(config, certificates.names_for(config, given), attachment))
            new = None if await in_thread(lambda: old.match(specs)) else await self._prepare(specs, undo)
            self._check_running()
            sockets.listen()
            credentials = certificates.complete(config, given)
            undo.pop_all()
        self._sockets.close(keep=sockets)
        self._sockets = sockets
        self._certificates.use(credentials)
        if new:
            await self._commit(new)
        self.health.clear(FILES_UNUSABLE.subject)
        self._release_sockets()
        if specs.provenance != old.specs.provenance or not config.cache.save_interval:
            cache_file.remove_files(config.state_dir)
        await self._follow_config()
        await self._follow_admin()

    async def _follow_config(self) -> None:
        config = self.config
        self._dnstap.configure(config.log)
        if self.stopping:
            return
        if self._watchers:
            self._certificates.follow_config()
        await self.history.configure(self._running.components)
        self._downloads.follow_config()

    async def _follow_admin(self) -> None:
        """The caller holds the lock. At the start it comes after the workers' fork, so they lack the web framework."""
        await self._admin.follow(self._sockets.admin)

    async def _close_outputs(self) -> None:
        """The last step of a shutdown."""
        await asyncio.gather(self.history.close(), self._admin.close())

    async def _load_files(self) -> None:
        """Reads the files again, with the configuration in force, whatever its own file says now."""
        async with self._lock:
            self._check_running()
            with blaming(self._source.path, self.config):
                await self._change(self.config, self._certificates.given)

    async def _load_lists(self) -> None:
        try:
            await self._load_files()
        except UserError as error:
            if not self.stopping:
                log.error("the lists and names in use stay: %s", error)
                self.health.report(FILES_UNUSABLE)
            raise

    def _files_changed(self) -> None:
        async def load() -> None:
            with suppress(UserError):
                await self._load_lists()

        self._tasks.spawn(load(), "loading lists")

    async def _watch(self) -> None:
        """Picks up a renewed certificate, and frees the ports of removed listeners whose sessions have ended."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            async with self._lock:
                self._release_sockets()
                if self._certificates.poll():  # discovery announces one of the names
                    self._files_changed()


def _name(text: str) -> dns.name.Name:
    try:
        return parse_name(text)
    except ValueError as error:
        raise UserError(f"NAME: {error}") from None
