"""What exists once, however many workers serve: sockets, certificate, list downloads, dnstap, admin port and reload."""

import asyncio
import logging
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import dns.name

from boundary.tasks import Tasks
from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.blame import blaming
from sheetbend.config.fields import parse_name
from sheetbend.config.inert import inert_settings
from sheetbend.config.overlay import with_settings
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import stand_in_for
from sheetbend.control.control_socket import ControlSocket
from sheetbend.control.devices.seen import SeenDevices
from sheetbend.control.downloads.copies import Outcome, prepare_downloads, refresh_copy
from sheetbend.control.downloads.refresher import Refresher
from sheetbend.control.downloads.schedule import ListDownloads
from sheetbend.control.health.conditions import CONDITIONS
from sheetbend.control.health.judgement import Health
from sheetbend.control.health.service import DRAINING, FILES_UNUSABLE, RELOAD_FAILED
from sheetbend.control.history.switch import History
from sheetbend.control.network import NetworkWatch
from sheetbend.control.nodes import Nodes, replies
from sheetbend.control.settings.entries import Entries
from sheetbend.control.settings.rules import Rules
from sheetbend.control.settings.store import Effects, Reply, SettingsStore
from sheetbend.control.settings.verdicts import Verdicts
from sheetbend.control.settings.views import Views
from sheetbend.control.sockets import Sockets
from sheetbend.control.startup import check_outputs, in_memory
from sheetbend.control.status import Status
from sheetbend.control.tls import certificates
from sheetbend.control.tls.keeper import POLL_SECONDS, CertificateKeeper
from sheetbend.node.cache import cache_file
from sheetbend.node.explanation import ExplainRequest
from sheetbend.node.host import Host
from sheetbend.node.node import Node
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import Components, build_components
from sheetbend.node.wiring.specs import Specs, read_specs
from sheetbend.observe.dnstap import Dnstap
from sheetbend.observe.records import DnstapFrames, Records
from sheetbend.policy.lists.sources import ListSource, all_lists
from sheetbend.policy.local import compile_ahead
from sheetbend.policy.steering import Steering

if TYPE_CHECKING:
    from sheetbend.control.backup.archive import Archive

log = logging.getLogger(__name__)

T = TypeVar("T")

STORE_POLLS = 10
"""After so many looks at the certificate, compiled lists that the disk has refused are written again."""
NEED_RESTART = ("state_dir", "workers", "user")


class ConfigSource(NamedTuple):
    path: Path | None
    """The file, for messages."""
    read: Callable[[], Config]


class ControlPlane:
    """Starts and stops the parts, and changes the configuration. Its owner starts the nodes, and adds them to `nodes`.

    The public methods below `ready` are what the commands and the console call.
    """

    def __init__(self, source: ConfigSource, running: RunningConfig, sockets: Sockets, host: Host) -> None:
        self.source, self.running, self.sockets, self._host = source, running, sockets, host
        self.lock = lock = host.lock
        self.changing = asyncio.Lock()
        """Held through a whole change of the configuration. It comes before `lock`, which only the swap holds."""
        self.stopping = False
        self.nodes = nodes = Nodes()
        self.health = health = Health(CONDITIONS)
        self.tasks = tasks = Tasks(health.task_failed)
        self.followers: list[Callable[[], Awaitable[None]]] = []
        """Are called after each change of the configuration, while the lock is held."""
        self._started = asyncio.Event()
        """Set once the nodes serve, or never will."""
        self._watchers: list[asyncio.Task[None]] = []
        """Empty until the nodes serve."""
        self._certificates = CertificateKeeper(running, lock, health, tasks, nodes)
        self._downloads = ListDownloads(running, Refresher(self._download, host.limits), self._files_changed, tasks)
        self._network = NetworkWatch(running, lambda: self._uninterrupted(self._load_files()), health)
        self.dnstap = Dnstap(host.limits)
        self.history = History(host.limits, nodes.catch_up, health)
        self.status = Status(
            running,
            nodes,
            host.limits,
            health,
            lambda: bool(self._watchers) and not self.stopping,
            self._certificates,
            self._downloads,
            self.history,
        )
        self._seen = SeenDevices(running, nodes, tasks)
        effects = Effects(self._uninterrupted, self.changing, lock, self._configure, self._steer)
        self.settings = settings = SettingsStore(running, effects, tasks)
        self.verdicts = Verdicts(running, settings, self._seen.mac_of)
        self.rules = rules = Rules(settings, self.verdicts)
        self.entries = entries = Entries(settings, self._downloads.fetch_new)
        self.views = Views(running, settings, self._seen, self._downloads, self.status)
        changes = rules.undo, rules.pause, rules.resume, entries.add, entries.edit, entries.remove, settings.revert
        own = self.status.stats, self.flush, self.lookup, self.explain, self.refresh, self._network.portal
        named = {
            "reload": lambda: self.reload(),
            "add_rule": rules.add,
            "config_file": self.config_file,
            "write_history": self.history.write,
            "erase_history": self.history.erase,
        }
        commands = {each.__name__: each for each in (*own, *changes, settings.changes, self.views.show)} | named
        self.control_socket = ControlSocket(self.config.state_dir, commands)

    @property
    def config(self) -> Config:
        return self.running.components.specs.written

    @property
    def ready(self) -> bool:
        return bool(self.nodes.responsive) and not self.stopping

    # The control commands.

    async def reload(self, source: ConfigSource | None = None) -> list[str]:
        """Reads the configuration again, or another, and returns remarks. On UserError, nothing has changed."""

        async def change() -> list[str]:
            async with self.changing:
                with self._host.reloading():
                    return await self._reload(source or self.source)

        return await self._uninterrupted(change())

    async def flush(self, name: str) -> int:
        """Removes the answers at and below the name, and returns their number."""

        async def remove(top: dns.name.Name, now: int) -> int:
            async with self.lock:
                self.running.flushes.note(top, now)
                removed = await self.nodes.call_all(Node.flush, top, now)
                if len(removed) < self.running.workers:  # a node that lives removes its own file
                    cache_file.remove_files(self.config.state_dir)
                return sum(removed)

        return await self._uninterrupted(remove(_name(name), int(time.time())))

    async def lookup(self, name: str) -> dict[str, list[str]]:
        """Describes what the nodes have cached for the name, by question."""
        found = await self.nodes.call_all(Node.lookup, _name(name))
        return {question: lines for each in found for question, lines in each.items()}

    async def explain(self, *request: str) -> list[str]:
        """Has a node answer the question, and returns the lines that say why it answered so."""
        return await self.nodes.call_one(Node.explain, ExplainRequest(*request))

    async def refresh(self) -> list[str]:
        self._check_running()
        return await self._downloads.refresh(self._load_lists)

    async def restore(self, archive: "Archive") -> Reply:
        """Puts a backup's settings, keys and lists in force. On UserError, nothing has changed."""
        from sheetbend.control.backup.restoring import restore_running

        return await self._uninterrupted(restore_running(archive, self.settings, self._load_files))

    async def config_file(self) -> str | None:
        """Returns the path of the configuration file, for commands that were not given it."""
        return str(self.source.path) if self.source.path else None

    def record(self, records: Records) -> None:
        """Takes what a worker has for dnstap or the history."""
        if isinstance(records, DnstapFrames):
            self.dnstap.put(records.frames, records.queries)
        else:
            self.history.put(records)

    # Starting and stopping.

    async def open(self) -> None:
        """From here on, clients wait for their node. The caller holds the lock. Raises UserError."""
        self.sockets.listen()
        await self._follow_config()

    def on_serving(self) -> None:
        """The last step of a start, once every node serves."""
        cache_file.remove_files(self.config.state_dir, keep=self.running.workers)
        self.settings.start()
        self._watchers = [
            self.tasks.spawn(self._watch(), "watching the certificate"),
            self.tasks.spawn(self._network.run(), "following the network"),
            self.tasks.spawn(self.status.keep_judging(), "judging the health"),
            self.tasks.spawn(self._seen.run(), "noting which devices ask"),
        ]
        self._started.set()
        self._certificates.start()
        for remark in inert_settings(self.config):
            log.warning("%s", remark)
        for tally in self.running.components.local.report():
            log.info("%s", tally)

    def stop_accepting(self) -> None:
        """The first step of a shutdown. The admin port and the control socket go on answering."""
        self.stopping = True
        self._started.set()
        self.settings.stop()
        self._certificates.stop()
        self._downloads.stop()
        if self._watchers:
            self.health.report(DRAINING)
        self.sockets.close()  # or connections would gather in their queues, with nobody to accept them
        for task in self._watchers:
            task.cancel()

    async def _uninterrupted(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs the work in a task of ours, so that cancelling the caller cannot leave a change half made."""
        task = asyncio.create_task(work)

        async def own() -> None:
            await asyncio.gather(task, return_exceptions=True)

        self.tasks.spawn(own(), "a control command")
        return await asyncio.shield(task)

    def _check_running(self) -> None:
        if self.stopping:
            raise UserError("the server is stopping")

    def _release_sockets(self) -> None:
        self.sockets.release(keep={address for node in self.nodes.handles for address in node.report.addresses})

    # Changing the configuration. The callers of `_reload` and `_change` hold `changing`.

    async def _prepare(self, specs: Specs, undo: ExitStack) -> Components:
        """Builds here first, for the workers that will be forked later, and so that lists are compiled only once."""
        with self._host.computing():
            new = await in_thread(lambda: build_components(specs, self.running.components))
        undo.callback(self.nodes.notify_all, Node.discard)
        here = os.getpid()
        await replies(
            [node.call(Node.prepare, specs, new if node.pid == here else None) for node in self.nodes.handles]
        )
        return new

    async def _commit(self, new: Components) -> None:
        self.running.components = new
        self._host.reconfigured(new.config)
        handles, sockets = self.nodes.handles, self.sockets
        await replies([node.call(Node.commit, node.hand_over(sockets.of_worker(node.slot))) for node in handles])

    async def _configure(self, config: Config) -> None:
        """Puts a change of the settings store in force. Raises UserError."""
        try:
            await self._change(config)
        except Exception as cause:
            raise _as_user_error(cause) from None

    async def _steer(self, steering: Steering) -> None:
        self.running.components = self.running.components.steered(steering)
        await self.nodes.call_all(Node.steer, steering)

    async def _reload(self, source: ConfigSource) -> list[str]:
        try:
            config = with_settings(source.read(), self.running.stored)
            if self.config.state_dir == stand_in_for(config.state_dir):
                config = in_memory(config)
            fixed = {key: getattr(self.config, key) for key in NEED_RESTART}
            remarks = [f"the change of {key} takes a restart" for key in fixed if getattr(config, key) != fixed[key]]
            self._check_running()
            config = config.model_copy(update={**fixed, "listen": self.sockets.listeners_for(config)})
            with blaming(source.path, config):
                keep = config.tls == self.config.tls and certificates.out_of_reach(config)
                await self._change(config, None if keep else certificates.given(config))
        except Exception as cause:
            error = _as_user_error(cause)
            self.status.reloads["failed"] += 1
            log.error("reload failed, and the old configuration stays: %s", error)
            if not self.stopping:
                self.health.report(RELOAD_FAILED)
            raise error from None
        self.health.clear(RELOAD_FAILED.subject)
        self.source = source
        self.status.reloads["done"] += 1
        for remark in (*remarks, *inert_settings(config)):
            log.warning("%s", remark)
        log.info("reloaded the configuration")
        return remarks

    async def _change(self, config: Config, given: certificates.Certificates | None = None) -> None:
        """`given` are the certificates of `[tls]`, unless those in use are to stay.

        Lists can take long to compile, so that is done without the lock, which a dead worker's replacement needs.
        """
        lists = self.running.components.local.lists.inputs
        if all_lists(config.local) and lists.file not in durable.unwritten(config.state_dir):
            with suppress(OSError, UserError):  # the swap then compiles them itself, and meets any fault again
                await self._host.run_apart(partial(compile_ahead, config.local, config.state_dir, lists))
        async with self.lock:
            await self._swap(config, self._certificates.given if given is None else given)

    async def _swap(self, config: Config, given: certificates.Certificates) -> None:
        """First all that can fail, here and in every worker; then the swap itself."""
        old = self.running.components
        with ExitStack() as undo:
            check_outputs(config)
            await in_thread(lambda: prepare_downloads(config.local))
            sockets = self.sockets.rebound(config)
            undo.callback(sockets.close, keep=self.sockets)
            config = config.model_copy(update={"listen": sockets.listeners})
            attachment = self._network.read(config)
            specs = await in_thread(lambda: read_specs(config, certificates.names_for(config, given), attachment))
            new = None if await in_thread(lambda: old.match(specs)) else await self._prepare(specs, undo)
            self._check_running()
            sockets.listen()
            credentials = certificates.complete(config, given)
            undo.pop_all()
        self.sockets.close(keep=sockets)
        self.sockets = sockets
        self._certificates.use(credentials)
        if new:
            await self._commit(new)
        self.health.clear(FILES_UNUSABLE.subject)
        self._release_sockets()
        if specs.provenance != old.specs.provenance or not config.cache.save_interval:
            cache_file.remove_files(config.state_dir)
        await self._follow_config()
        for follow in self.followers:
            await follow()

    async def _follow_config(self) -> None:
        config = self.config
        self.dnstap.configure(config.log)
        if self.stopping:
            return
        if self._watchers:
            self._certificates.follow_config()
        await self.history.configure(self.running.components)
        self._downloads.follow_config()

    async def _download(self, source: ListSource, config: Config) -> Outcome:
        try:
            work = partial(refresh_copy, source, source.path(config.state_dir), config.local)
            return await self._host.run_asking(work, self._addresses)
        except OSError as error:
            return Outcome(error=f"a process cannot be started: {error.strerror}" if error.errno else str(error))

    async def _addresses(self, host: str) -> list[str]:
        """The first downloads begin before the nodes serve."""
        await self._started.wait()
        return await self.nodes.addresses(host)

    async def _load_files(self) -> None:
        """Reads the files again, with the configuration in force, whatever its own file says now."""
        async with self.changing:
            self._check_running()
            try:
                with blaming(self.source.path, self.config):
                    await self._change(self.config)
            except Exception as cause:
                raise _as_user_error(cause) from None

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

        self.tasks.spawn(load(), "loading lists")

    async def _watch(self) -> None:
        """Picks up a renewed certificate, and frees the ports of removed listeners whose sessions have ended."""
        for polls in count(1):
            await asyncio.sleep(POLL_SECONDS)
            local = self.running.components.local
            if polls % STORE_POLLS == 0 and local.lists.inputs.file in durable.unwritten(self.config.state_dir):
                async with self.lock:
                    await in_thread(self.running.components.local.store)
            async with self.lock:
                self._release_sockets()
                if self._certificates.poll():  # discovery announces one of the names
                    self._files_changed()


def _as_user_error(error: Exception) -> UserError:
    """Whatever makes a change of the configuration fail is counted and reported in the same way."""
    if isinstance(error, UserError):
        return error
    if isinstance(error, MemoryError):
        return UserError("the server ran out of memory")
    log.error("changing the configuration failed", exc_info=error)
    return UserError("internal error; the server's log has the details")


def _name(text: str) -> dns.name.Name:
    try:
        return parse_name(text)
    except ValueError as error:
        raise UserError(f"NAME: {error}") from None
