"""What exists once, however many workers serve: sockets, certificate, list downloads, dnstap, admin port and reload."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import ExitStack
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import dns.name

from boundary.tasks import Tasks
from sheetbend import __version__
from sheetbend.admin.control import ControlSocket
from sheetbend.admin.metrics import Metrics, as_document
from sheetbend.cache import cache_file
from sheetbend.compiled import FORM
from sheetbend.config.blame import blaming
from sheetbend.config.fields import parse_name
from sheetbend.config.inert import inert_settings
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import stand_in_for
from sheetbend.errors import UserError
from sheetbend.explanation import ExplainRequest
from sheetbend.health.conditions import CONDITIONS
from sheetbend.health.judgement import STATES, Health, Problem
from sheetbend.health.lists import ListStatus, list_statuses
from sheetbend.health.resolving import upstream_metrics
from sheetbend.health.service import DRAINING, FILES_UNUSABLE, RELOAD_FAILED, expiry, missing_workers
from sheetbend.lists.downloads import Outcome
from sheetbend.lists.refresher import Refresher, list_urls
from sheetbend.lists.sources import ListSource
from sheetbend.logs.dnstap import Dnstap
from sheetbend.logs.records import DnstapFrames, Records
from sheetbend.server.history import History
from sheetbend.server.network import NetworkWatch
from sheetbend.server.running import RunningConfig
from sheetbend.server.sockets import BindAddress, Sockets
from sheetbend.server.startup import check_outputs, in_memory
from sheetbend.server.steering import SteeringCommands
from sheetbend.steering import Steering
from sheetbend.threads import in_thread
from sheetbend.tls import certificates
from sheetbend.tls.keeper import POLL_SECONDS, Keeper, Renew, Workers
from sheetbend.wiring.components import Components, build_components
from sheetbend.wiring.specs import Specs, read_specs
from transports.server.credentials import Challenges

if TYPE_CHECKING:
    from sheetbend.console.listener import Console

log = logging.getLogger(__name__)

T = TypeVar("T")

NEED_RESTART = ("state_dir", "workers", "user")
JUDGE_SECONDS = 1


class ConfigSource(NamedTuple):
    path: Path | None
    """The file, for messages."""
    read: Callable[[], Config]


class ControlPlane(ABC):
    """Steers the workers. A subclass reaches them: as the supervisor's processes, or as one embedded server."""

    def __init__(self, source: ConfigSource, running: RunningConfig, sockets: Sockets, limits: Counter[str]) -> None:
        self.stopping = False
        self.health = Health(CONDITIONS)
        self._source = source
        self._running = running
        self._sockets = sockets
        self._limits = limits
        """The control plane's own counts. Those of the components are the workers'."""
        self._lock = asyncio.Lock()
        """Held to change the running configuration."""
        self._tasks = Tasks()
        self._keeper = Keeper(running, self._lock, self.health, self._tasks, Workers(self._change_tls, self._addresses))
        self._refresher = Refresher(self._download, limits)
        self.steering = SteeringCommands(running, self._lock, self._steer, self.health, self._tasks)
        self._network = NetworkWatch(running, lambda: self._uninterrupted(self._load_files()), self.health)
        commands = {"stats": self.stats, "reload": self.reload, "flush": self.flush, "lookup": self.lookup}
        others = {
            "explain": self.explain,
            "refresh": self.refresh,
            "portal": self._network.portal,
            "write_history": self.write_history,
            "erase_history": self.erase_history,
            **self.steering.commands,
        }
        self._control = ControlSocket(self.config.state_dir, commands | others)
        self._dnstap = Dnstap(limits)
        self.history = History(limits)
        self._console: Console | None = None
        self._watching: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self._judging: asyncio.Task[None] | None = None
        self._downloading: asyncio.Task[None] | None = None
        self._download_settings: object = None
        self._reloads: Counter[str] = Counter()
        self._began = time.time()

    @property
    def config(self) -> Config:
        return self._running.components.specs.written

    @property
    def ready(self) -> bool:
        return self._serving() > 0 and not self.stopping

    # The control commands.

    async def metrics(self) -> Metrics:
        await self._refresh_metrics()
        metrics = self._judge()
        metrics.update(upstream_metrics(self.health.readings))
        for status in self.lists():
            metrics.update(status.metrics(metrics))
        return metrics

    def lists(self) -> list[ListStatus]:
        return list(list_statuses(self._running.components, self._refresher.errors))

    def _judge(self) -> Metrics:
        """Brings the health up to date with what the workers last reported, and returns that with our own counts."""
        metrics = self._worker_metrics()
        metrics.update({("limits", name): times for name, times in dict(self._limits).items()})  # threads count too
        metrics.update({("reloads", outcome): self._reloads[outcome] for outcome in ("done", "failed")})
        metrics["workers",] = self._serving()
        metrics["start_time_seconds",] = int(self._began)
        valid_until = self._keeper.first_to_expire.not_valid_after_utc
        metrics["certificate_expiry_timestamp_seconds",] = int(valid_until.timestamp())
        if self._judging and not self.stopping:
            self.health.judge(metrics.copy(), asyncio.get_running_loop().time(), self._problems())
        metrics.update({("health", state): int(state == self.health.state) for state in STATES})
        metrics["health_problems",] = len(self.health.problems)
        return metrics

    def _problems(self) -> Iterator[Problem]:
        yield from missing_workers(self._serving(), self._sockets.workers)
        yield from expiry(self._keeper.first_to_expire, datetime.now(UTC))
        yield from filter(None, (status.problem for status in self.lists()))
        yield from self.history.problems()

    async def stats(self) -> dict[str, Any]:
        metrics = await self.metrics()
        return {
            "health": self.health.state,
            "problems": self.health.problems,
            **as_document(metrics),
            "lists": [status.document(metrics, time.time()) for status in self.lists()],
            "paused": self.steering.paused,
            "version": __version__,
            "form": FORM,
            "listeners": [listener.public for listener in self.config.listen],
            "certificate_names": self._keeper.names,
            "worker_pids": self._worker_pids(),
        }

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
        """Downloads every list URL and loads all files again. If one fails, the others are in force all the same."""
        self._check_running()
        sources = list_urls(self.config)
        outcomes = await self._refresher.refresh(sources, self.config)
        await self._load_files()
        failed = [
            f"{source.label}: {each.error!r}" for source, each in zip(sources, outcomes, strict=True) if each.error
        ]
        if failed:
            raise UserError(f"cannot refresh {'; '.join(failed)}")
        return self._running.components.local.report() or ["there are no lists"]

    async def write_history(self) -> float:
        """Brings the file up to date for a reader, and returns `keep`."""
        if self.config.history.keep:
            await self._refresh_metrics()
            await self.history.write()
        return self.config.history.keep

    async def erase_history(self) -> None:
        await self._refresh_metrics()
        await self.history.erase()

    # The workers' side.

    def record(self, records: Records) -> None:
        if isinstance(records, DnstapFrames):
            self._dnstap.put(records.frames, records.queries)
        else:
            self.history.put(records)

    @abstractmethod
    def _serving(self) -> int:
        """How many workers serve."""

    @abstractmethod
    def _worker_pids(self) -> list[int]: ...

    @abstractmethod
    def _held_addresses(self) -> set[BindAddress]:
        """Where a worker holds a socket."""

    @abstractmethod
    def _worker_metrics(self) -> Metrics:
        """As they last reported them."""

    @abstractmethod
    async def _refresh_metrics(self) -> None:
        """Has the workers report now, and hand in their records."""

    @abstractmethod
    async def _flush(self, top: dns.name.Name, now: int) -> int: ...

    @abstractmethod
    async def _lookup(self, name: dns.name.Name) -> dict[str, list[str]]: ...

    @abstractmethod
    async def _explain(self, request: ExplainRequest) -> list[str]: ...

    @abstractmethod
    async def _commit(self, new: Components) -> None:
        """Makes these the running components, at once, and has the workers serve with them on the new sockets."""

    @abstractmethod
    async def _steer(self, steering: Steering) -> None:
        """Puts it in force, here and in every worker. The caller holds the lock."""

    @abstractmethod
    async def _download(self, source: ListSource, config: Config) -> Outcome:
        """Runs `refresh_copy`, where it cannot hold up the event loop."""

    @abstractmethod
    async def _addresses(self, host: str) -> list[str]:
        """As a worker resolves them."""

    async def _prepare(self, specs: Specs, undo: ExitStack) -> Components:
        """Builds the new components beside the running ones. `undo` is closed if they will not be committed."""
        return await in_thread(lambda: build_components(specs, self._running.components))

    def _change_tls(self, order: Renew | Challenges) -> Awaitable[object]:
        """Repeats a change of `running.tls` in each worker that has a copy. The result need not be awaited."""
        return asyncio.gather()

    # Starting and stopping.

    async def _open(self) -> None:
        """From here on, clients wait for their worker. Raises UserError."""
        self._sockets.listen()
        await self._follow_config()

    def _on_serving(self, workers: int) -> None:
        cache_file.remove_files(self.config.state_dir, keep=workers)
        self.steering.time_pauses()
        self._watching = self._tasks.spawn(self._watch(), "watching the certificate")
        self._following = self._tasks.spawn(self._network.run(), "following the network")
        self._judging = self._tasks.spawn(self._keep_judging(), "judging the health")
        self._keeper.start()
        for remark in inert_settings(self.config):
            log.warning("%s", remark)
        for tally in self._running.components.local.report():
            log.info("%s", tally)

    def stop_accepting(self) -> None:
        """The first step of a shutdown. The admin port and the control socket go on answering."""
        self.stopping = True
        self.steering.stop()
        self._keeper.stop()
        if self._judging:
            self.health.report(DRAINING)
        self._sockets.close()  # or connections would gather in their queues, with nobody to accept them
        for task in filter(None, (self._watching, self._following, self._judging, self._downloading)):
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
                await self._change(config, self._keeper.given if keep else certificates.given(config))
        except UserError as error:
            self._reloads["failed"] += 1
            log.error("reload failed, and the old configuration stays: %s", error)
            if not self.stopping:
                self.health.report(RELOAD_FAILED)
            raise
        self.health.clear(RELOAD_FAILED.subject)
        self._source = source
        self._reloads["done"] += 1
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
        self._keeper.use(credentials)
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
        if self._watching:
            self._keeper.follow_config()
        await self.history.configure(self._running.components)
        if (config.local, config.log) != self._download_settings:
            self._download_settings = config.local, config.log
            if self._downloading:
                self._downloading.cancel()
            if list_urls(config):
                work = self._refresher.keep_fresh(config, self._files_changed)
                self._downloading = self._tasks.spawn(work, "list downloads")

    async def _follow_admin(self) -> None:
        """The caller holds the lock. At the start it comes after the workers' fork, so they lack the web framework."""
        if self.stopping:
            return
        if self._sockets.admin and not self._console:
            module = await in_thread(lambda: import_module("sheetbend.console.listener"))
            self._console = None if self.stopping else module.Console(self)
        if self._console and self._sockets.admin:
            await self._console.configure(self._sockets.admin, self.config.admin.hosts)
        elif self._console:
            self._console.stop()
            self._tasks.spawn(self._console.close(), "closing the console")  # a request may be waiting for the lock
            self._console = None

    async def _close_outputs(self) -> None:
        """The last step of a shutdown."""
        await asyncio.gather(self.history.close(), *([self._console.close()] if self._console else []))

    async def _load_files(self) -> None:
        """Reads the files again, with the configuration in force, whatever its own file says now."""
        async with self._lock:
            self._check_running()
            with blaming(self._source.path, self.config):
                await self._change(self.config, self._keeper.given)

    def _files_changed(self) -> None:
        async def load() -> None:
            try:
                await self._load_files()
            except UserError as error:
                if not self.stopping:
                    log.error("the lists and names in use stay: %s", error)
                    self.health.report(FILES_UNUSABLE)

        self._tasks.spawn(load(), "loading lists")

    async def _keep_judging(self) -> None:
        """So that the log tells of a problem even if nobody asks."""
        while True:
            self._judge()
            await asyncio.sleep(JUDGE_SECONDS)

    async def _watch(self) -> None:
        """Picks up a renewed certificate, and frees the ports of removed listeners whose sessions have ended."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            async with self._lock:
                self._release_sockets()
                if self._keeper.poll():  # discovery announces one of the names
                    self._files_changed()


def _name(text: str) -> dns.name.Name:
    try:
        return parse_name(text)
    except ValueError as error:
        raise UserError(f"NAME: {error}") from None
