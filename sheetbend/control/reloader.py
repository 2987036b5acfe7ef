"""Changes the configuration of a running server, for a reload, the settings store, a new list or a new network."""

import asyncio
import logging
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from boundary.tasks import Tasks
from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.base.ticks import next_tick
from sheetbend.config.blame import blaming
from sheetbend.config.inert import inert_settings
from sheetbend.config.overlay import with_settings
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import stand_in_for
from sheetbend.control.health.judgement import ServerHealth
from sheetbend.control.health.service import FILES_UNUSABLE, RELOAD_FAILED
from sheetbend.control.network import NetworkWatch
from sheetbend.control.nodes import Nodes, replies
from sheetbend.control.sockets import Sockets
from sheetbend.control.startup import check_outputs, import_optional, in_memory
from sheetbend.control.tls import certificates
from sheetbend.control.tls.keeper import POLL_SECONDS, CertificateKeeper
from sheetbend.node.cache import cache_file
from sheetbend.node.host import Host
from sheetbend.node.node import Node
from sheetbend.node.running import RunningConfig
from sheetbend.node.wiring.components import Components, build_components
from sheetbend.node.wiring.specs import Specs, read_specs
from sheetbend.policy.lists.sources import all_lists
from sheetbend.policy.local import compile_ahead
from sheetbend.policy.own_rules import RulesInForce

log = logging.getLogger(__name__)

T = TypeVar("T")

STORE_POLLS = 10
"""At every so many polls, compiled lists that the disk has refused are written again."""
NEED_RESTART = ("state_dir", "workers", "user")


class ConfigSource(NamedTuple):
    """Where a reload gets its configuration."""

    path: Path | None
    """The file, for messages."""
    read: Callable[[], Config]


class Reloader:
    """Makes one change at a time. A change that fails leaves the running configuration as it was."""

    def __init__(
        self,
        source: ConfigSource,
        running: RunningConfig,
        sockets: Sockets,
        host: Host,
        nodes: Nodes,
        health: ServerHealth,
        tasks: Tasks,
        keeper: CertificateKeeper,
    ) -> None:
        self.source, self._running, self.sockets, self._host = source, running, sockets, host
        self._nodes, self._health, self._tasks, self._certificates = nodes, health, tasks, keeper
        self.changing = asyncio.Lock()
        """Held through a whole change of the configuration. It comes before `Host.lock`, which only the swap holds."""
        self.followers: list[Callable[[], Awaitable[None]]] = []
        """The functions to call after each change of the configuration, while `Host.lock` is held."""
        self.reloads: Counter[str] = Counter()
        self.network = NetworkWatch(running, lambda: self.uninterrupted(self.load_files()), health)

    @property
    def config(self) -> Config:
        return self._running.components.specs.written

    async def reload(self, source: ConfigSource | None = None) -> list[str]:
        """Reads the configuration again, or another, and returns remarks. On UserError, nothing has changed."""

        async def change() -> list[str]:
            async with self.changing:
                with self._host.reloading():
                    return await self._reload(source or self.source)

        return await self.uninterrupted(change())

    async def load_files(self) -> None:
        """Reads the files again, with the configuration in force, whatever its own file says now."""
        async with self.changing:
            self.check_running()
            try:
                with blaming(self.source.path, self.config):
                    await self._change(self.config)
            except Exception as cause:
                raise _as_user_error(cause) from None

    async def load_lists(self) -> None:
        """Does `load_files`, and shows a failure in the log and the health."""
        try:
            await self.load_files()
        except UserError as error:
            if not self._host.stopping:
                log.error("cannot load the changed lists and names, so the old ones stay: %s", error)
                self._health.report(FILES_UNUSABLE)
            raise

    def files_changed(self) -> None:
        """Starts `load_lists` in the background."""

        async def load() -> None:
            with suppress(UserError):
                await self.load_lists()

        self._tasks.spawn(load(), "loading lists")

    async def watch(self) -> None:
        """Picks up a renewed certificate, and frees the ports of removed listeners whose sessions have ended."""
        for polls in count(1):
            await next_tick(POLL_SECONDS)
            if polls % STORE_POLLS and not (self.config.tls.files or self.sockets.has_retired):
                continue
            local = self._running.components.local
            if polls % STORE_POLLS == 0 and local.lists.inputs.file in durable.unwritten(self.config.state_dir):
                async with self._host.lock:
                    await in_thread(self._running.components.local.store)
            async with self._host.lock:
                self._release_sockets()
                if self._certificates.poll():  # discovery announces one of the names
                    self.files_changed()

    async def configure(self, config: Config) -> None:
        """Puts a change of the settings store in force. Raises UserError."""
        try:
            await self._change(config)
        except Exception as cause:
            raise _as_user_error(cause) from None

    async def use_rules(self, in_force: RulesInForce) -> None:
        """Puts the user's own rules and pauses in force, which needs no reload."""
        self._running.components = self._running.components.with_rules(in_force)
        await self._nodes.call_all(Node.use_rules, in_force)

    async def _reload(self, source: ConfigSource) -> list[str]:
        try:
            config = with_settings(source.read(), self._running.stored)
            if self.config.state_dir == stand_in_for(config.state_dir):
                config = in_memory(config)
            fixed = {key: getattr(self.config, key) for key in NEED_RESTART}
            remarks = [f"the change of {key} takes a restart" for key in fixed if getattr(config, key) != fixed[key]]
            self.check_running()
            config = config.model_copy(update={**fixed, "listen": self.sockets.listeners_for(config)})
            with blaming(source.path, config):
                keep = config.tls == self.config.tls and certificates.out_of_reach(config)
                await self._change(config, None if keep else certificates.given(config))
        except Exception as cause:
            error = _as_user_error(cause)
            self.reloads["failed"] += 1
            log.error("reload failed, and the old configuration stays: %s", error)
            if not self._host.stopping:
                self._health.report(RELOAD_FAILED)
            raise error from None
        self._health.clear(RELOAD_FAILED.subject)
        self.source = source
        self.reloads["done"] += 1
        for remark in (*remarks, *inert_settings(config)):
            log.warning("%s", remark)
        log.info("reloaded the configuration")
        return remarks

    async def _change(self, config: Config, given: certificates.Certificates | None = None) -> None:
        """Puts a configuration in force, with the certificates `given` or else those in use. Hold `changing`.

        Lists can take long to compile, so that is done without the lock, which a dead worker's replacement needs.
        """
        lists = self._running.components.local.lists.inputs
        if all_lists(config.local) and lists.file not in durable.unwritten(config.state_dir):
            with suppress(OSError, UserError):  # the swap then compiles them itself, and meets any fault again
                await self._host.run_apart(partial(compile_ahead, config.local, config.state_dir, lists))
        async with self._host.lock:
            await self._swap(config, self._certificates.given if given is None else given)

    async def _swap(self, config: Config, given: certificates.Certificates) -> None:
        """Prepares all that can fail, here and in every node, and only then commits the change."""
        old = self._running.components
        with ExitStack() as undo:
            check_outputs(config)
            await in_thread(lambda: import_optional(config))
            sockets = self.sockets.rebound(config)
            undo.callback(sockets.close, keep=self.sockets)
            config = config.model_copy(update={"listen": sockets.listeners})
            network = self.network.read(config)
            specs = await in_thread(lambda: read_specs(config, certificates.names_for(config, given), network))
            new = None if await in_thread(lambda: old.match(specs)) else await self._prepare(specs, undo)
            self.check_running()
            sockets.listen()
            credentials = certificates.complete(config, given)
            undo.pop_all()
        self.sockets.close(keep=sockets)
        self.sockets = sockets
        self._certificates.use(credentials)
        if new:
            await self._commit(new)
        self._health.clear(FILES_UNUSABLE.subject)
        self._release_sockets()
        if specs.provenance != old.specs.provenance or not config.cache.save_interval:
            await cache_file.remove_files(config.state_dir)
        for follow in self.followers:
            await follow()

    async def _prepare(self, specs: Specs, undo: ExitStack) -> Components:
        """Builds the parts here, for workers that are forked later, and then has each node build its own."""
        with self._host.computing():
            new = await in_thread(lambda: build_components(specs, self._running.components))
        undo.callback(self._nodes.notify_all, Node.discard)
        here = os.getpid()
        await replies(
            [node.call(Node.prepare, specs, new if node.pid == here else None) for node in self._nodes.handles]
        )
        return new

    async def _commit(self, new: Components) -> None:
        self._running.components = new
        self._host.reconfigured(new.config)
        handles, sockets = self._nodes.handles, self.sockets
        await replies([node.call(Node.commit, node.hand_over(sockets.of_worker(node.slot))) for node in handles])

    async def uninterrupted(self, work: Coroutine[Any, Any, T]) -> T:
        """Runs the work in a task of ours, so that cancelling the caller cannot leave a change half made."""
        task = asyncio.create_task(work)

        async def own() -> None:
            await asyncio.gather(task, return_exceptions=True)

        self._tasks.spawn(own(), "a control command")
        return await asyncio.shield(task)

    def check_running(self) -> None:
        if self._host.stopping:
            raise UserError("the server is stopping")

    def _release_sockets(self) -> None:
        self.sockets.release(keep={address for node in self._nodes.handles for address in node.report.addresses})


def _as_user_error(error: Exception) -> UserError:
    """Turns any failure of a change into a UserError, so that all are counted and reported in the same way."""
    if isinstance(error, UserError):
        return error
    if isinstance(error, MemoryError):
        return UserError("the server ran out of memory")
    log.error("changing the configuration failed", exc_info=error)
    return UserError("internal error; the server's log has the details")
