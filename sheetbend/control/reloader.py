"""Changes the configuration of a running server, for a reload, the settings store, a new list or a new network."""

import logging
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from sheetbend.base import durable
from sheetbend.base.errors import INTERNAL_ERROR, UserError
from sheetbend.base.threads import in_thread
from sheetbend.base.ticks import next_tick
from sheetbend.config.blame import blaming
from sheetbend.config.inert import inert_settings
from sheetbend.config.overlay import with_settings
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import stand_in_for
from sheetbend.control.health.conditions import FILES_UNUSABLE, RELOAD_FAILED
from sheetbend.control.network import NetworkWatch
from sheetbend.control.nodes import replies
from sheetbend.control.runtime import Runtime
from sheetbend.control.sockets import Sockets
from sheetbend.control.startup import check_files, in_memory
from sheetbend.control.tls import certificates
from sheetbend.control.tls.keeper import POLL_SECONDS, CertificateKeeper
from sheetbend.node.cache import cache_file
from sheetbend.node.node import Node
from sheetbend.node.wiring.components import Components, build_components
from sheetbend.node.wiring.specs import Specs, read_specs
from sheetbend.policy.lists.sources import all_lists
from sheetbend.policy.local import compile_ahead

log = logging.getLogger(__name__)


STORE_POLLS = 10
"""At every so many polls, compiled lists that the disk has refused are written again."""
NEED_RESTART = ("state_dir", "workers", "user")


class ConfigSource(NamedTuple):
    """Where a reload gets its configuration."""

    path: Path | None
    """The file, for messages."""
    read: Callable[[], Config]
    flags: Mapping[str, Any] = {}
    """Those of `sheetbend serve`, with which a command can read the same configuration."""


class Reloader:
    """Makes one change at a time. A change that fails leaves the running configuration as it was."""

    def __init__(self, runtime: Runtime, source: ConfigSource, sockets: Sockets, keeper: CertificateKeeper) -> None:
        self._runtime, self.source, self.sockets, self._certificates = runtime, source, sockets, keeper
        self.followers: list[Callable[[], Awaitable[None]]] = []
        """The functions to call after each change of the configuration, while `Runtime.lock` is held."""
        self.reloads: Counter[str] = Counter()
        self.network = NetworkWatch(runtime, lambda: runtime.uninterrupted(self.load_files()))

    async def reload(self, source: ConfigSource | None = None) -> list[str]:
        """Reads the configuration again, or another, and returns remarks. On UserError, nothing has changed."""

        async def change() -> list[str]:
            async with self._runtime.changing:
                with self._runtime.host.reloading():
                    return await self._reload(source or self.source)

        return await self._runtime.uninterrupted(change())

    async def load_files(self) -> None:
        """Reads the files again, with the configuration in force, whatever its own file says now. Raises UserError."""
        async with self._runtime.changing:
            self._runtime.check_running()
            with blaming(self.source.path, self._runtime.config):
                await self.change(self._runtime.config)

    async def load_lists(self) -> None:
        """Does `load_files`, and shows a failure in the log and the health."""
        try:
            await self.load_files()
        except UserError as error:
            if not self._runtime.stopping:
                log.error("cannot load the changed lists and names, so the old ones stay: %s", error)
                self._runtime.health.report(FILES_UNUSABLE)
            raise

    async def watch(self) -> None:
        """Picks up a renewed certificate, and frees the ports of removed listeners whose sessions have ended."""
        for polls in count(1):
            await next_tick(POLL_SECONDS)
            config, lists = self._runtime.config, self._runtime.components.local.lists
            is_store_poll = polls % STORE_POLLS == 0
            if not (is_store_poll or config.tls.files or self.sockets.has_retired):
                continue
            if is_store_poll and lists.inputs.file in durable.unwritten(config.state_dir):
                async with self._runtime.lock:
                    await in_thread(lists.store)
            async with self._runtime.lock:
                self._release_sockets()
                renamed = self._certificates.poll()
            if renamed:  # discovery announces one of the names
                with suppress(UserError):
                    await self._runtime.uninterrupted(self.load_lists())

    async def _reload(self, source: ConfigSource) -> list[str]:
        try:
            config = with_settings(source.read(), self._runtime.running.stored)
            if self._runtime.config.state_dir == stand_in_for(config.state_dir):
                config = in_memory(config)
            fixed = {key: getattr(self._runtime.config, key) for key in NEED_RESTART}
            remarks = [f"the change of {key} takes a restart" for key in fixed if getattr(config, key) != fixed[key]]
            self._runtime.check_running()
            config = config.model_copy(update={**fixed, "listen": self.sockets.listeners_for(config)})
            with blaming(source.path, config):
                keep = config.tls == self._runtime.config.tls and certificates.out_of_reach(config)
                await self.change(config, None if keep else certificates.read_given(config))
        except Exception as cause:
            error = _as_user_error(cause)
            self.reloads["failed"] += 1
            log.error("reload failed, and the old configuration stays: %s", error)
            if not self._runtime.stopping:
                self._runtime.health.report(RELOAD_FAILED)
            raise error from None
        self._runtime.health.clear(RELOAD_FAILED.subject)
        self.source = source
        self.reloads["done"] += 1
        for remark in (*remarks, *inert_settings(config)):
            log.warning("%s", remark)
        log.info("reloaded the configuration")
        return remarks

    async def change(self, config: Config, given: certificates.Certificates | None = None) -> None:
        """Puts a configuration in force, with the certificates `given` or else those in use. Raises UserError.

        The caller holds `Runtime.changing`. Lists can take long to compile, so that is done without `Runtime.lock`,
        which a dead worker's replacement needs.
        """
        lists = self._runtime.components.local.lists.inputs
        try:
            if all_lists(config.local) and lists.file not in durable.unwritten(config.state_dir):
                with suppress(OSError, UserError):  # the swap then compiles them itself, and meets any fault again
                    work = partial(compile_ahead, config.local, config.state_dir, lists)
                    await self._runtime.host.run_apart(work, self._runtime.addresses)
            async with self._runtime.lock:
                await self._swap(config, self._certificates.given if given is None else given)
        except Exception as cause:
            raise _as_user_error(cause) from None

    async def _swap(self, config: Config, given: certificates.Certificates) -> None:
        """Prepares all that can fail, here and in every node, and only then commits the change."""
        old = self._runtime.components
        with ExitStack() as undo:
            await in_thread(lambda: check_files(config))
            sockets = self.sockets.rebound(config)
            undo.callback(sockets.close, keep=self.sockets)
            config = config.model_copy(update={"listen": sockets.listeners})
            network = self.network.read(config)
            specs = await in_thread(lambda: read_specs(config, certificates.names_for(config, given), network))
            new = None if await in_thread(lambda: old.match(specs)) else await self._prepare(specs, undo)
            self._runtime.check_running()
            sockets.listen()
            credentials = certificates.complete(config, given)
            undo.pop_all()
        self.sockets.close(keep=sockets)
        self.sockets = sockets
        self._certificates.use(credentials)
        if new:
            self._runtime.running.components = new
            self._runtime.host.reconfigured(new.config)
            nodes = self._runtime.nodes.handles
            await replies([node.call(Node.commit, node.hand_over(sockets.of_worker(node.slot))) for node in nodes])
        self._runtime.health.clear(FILES_UNUSABLE.subject)
        self._release_sockets()
        if specs.provenance != old.specs.provenance or not config.cache.save_interval:
            await cache_file.remove_files(config.state_dir)
        for follow in self.followers:
            await follow()

    async def _prepare(self, specs: Specs, undo: ExitStack) -> Components:
        """Builds the parts here, for workers that are forked later, and then has each node build its own."""
        with self._runtime.host.computing():
            new = await in_thread(lambda: build_components(specs, self._runtime.components))
        undo.callback(self._runtime.nodes.notify_all, Node.discard)
        here, nodes = os.getpid(), self._runtime.nodes.handles
        await replies([node.call(Node.prepare, specs, new if node.pid == here else None) for node in nodes])
        return new

    def _release_sockets(self) -> None:
        in_use = {address for node in self._runtime.nodes.handles for address in node.report.addresses}
        self.sockets.release(keep=in_use)


def _as_user_error(error: Exception) -> UserError:
    """Turns any failure of a change into a UserError, so that all are counted and reported in the same way."""
    if isinstance(error, UserError):
        return error
    if isinstance(error, MemoryError):
        return UserError("the server ran out of memory")
    log.error("changing the configuration failed", exc_info=error)
    return UserError(INTERNAL_ERROR)
