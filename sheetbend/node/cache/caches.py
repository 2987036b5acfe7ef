"""Loads, saves, flushes and describes a node's cache, and drops the answers that a reload makes wrong."""

import asyncio
import math
from collections.abc import Callable, Coroutine
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dns.flags
import dns.name
import dns.rcode

from resolver.cache.entry import Entry
from resolver.cache.packing import names_in, unpack
from resolver.cache.table import UNCHECKED
from resolver.config import CoreConfig
from resolver.core import Core
from resolver.resolutions import SharedCache
from resolver.wire import names
from resolver.wire.objects import to_lines
from resolver.wire.records import describe, split_key
from sheetbend.base import durable
from sheetbend.base.errors import ConfigError
from sheetbend.base.ticks import next_tick
from sheetbend.config.operating import CacheConfig
from sheetbend.node.cache import cache_file
from sheetbend.node.cache.cache_file import in_turns
from sheetbend.node.cache.flushes import Flushes
from sheetbend.node.wiring.components import Components
from sheetbend.node.wiring.provenance import Provenance

if TYPE_CHECKING:
    from sheetbend.node.cache.shared_cache import RedisCache

LOAD_PATIENCE = 0.5
"""Seconds for which a start waits for the saved cache. The rest of a large one is loaded while queries are served."""

Spawn = Callable[[Coroutine[Any, Any, None], str], asyncio.Task[None]]
Configure = Callable[[Components, SharedCache | None], CoreConfig]

SAVE_CHECK_SECONDS = 5
"""How often it is checked whether a save is due, unless `save_interval` is less than a minute."""
SAVED_BYTES_PER_SECOND = 2048
"""The average rate of writes that saving may cause. It is 169 MiB a day, which an SD card stands for years."""


def pause_after_save(settings: CacheConfig, size: int) -> float:
    """Returns the seconds until the next save, after the workers have written so many bytes in all."""
    chosen = "save_interval" in settings.model_fields_set
    return settings.save_interval if chosen else max(settings.save_interval, size / SAVED_BYTES_PER_SECOND)


def import_shared_cache(settings: CacheConfig) -> None:
    """Imports redis-py if it is needed, and checks the URL. Too slow for a serving loop. Raises ConfigError."""
    if settings.shared:
        try:
            from sheetbend.node.cache.shared_cache import check_url
        except ModuleNotFoundError:
            raise ConfigError("cache.shared: it needs redis-py; install sheetbend[redis]") from None
        check_url(settings.shared)


class Caches:
    def __init__(
        self,
        core: Core,
        built: Components,
        configure: Configure,
        flushes: Flushes,
        spawn: Spawn,
        slot: int,
        workers: int,
    ) -> None:
        self._core, self._components, self._configure = core, built, configure
        self._flushes, self._spawn, self._slot, self._workers = flushes, spawn, slot, workers
        self.shared: RedisCache | None = None
        self._saver: asyncio.Task[None] | None = None
        self._loader: asyncio.Task[None] | None = None
        self._closed = False
        self._saved_after: int | None = 0
        """How many resolutions had ended at the last save; None if the file may have been removed since."""
        self._whole = asyncio.Lock()
        """Held while going through the cache, so that a file never has entries that are about to be dropped."""
        self._connect()
        core.apply(configure(self._components, self.shared))

    @property
    def _file(self) -> Path:
        return cache_file.path_of(self._components.config.state_dir, self._slot)

    async def load(self) -> None:
        """Fills the cache from the state directory, and begins to save it there from time to time."""
        if self._components.config.cache.save_interval:
            self._loader = self._spawn(self._load(), "loading the cache")
            await asyncio.wait([self._loader], timeout=LOAD_PATIENCE)
        self._keep_saving()

    async def close(self, deadline: float) -> None:
        """Saves the cache a last time, as far as `deadline` (loop time) allows, and leaves the shared one."""
        self._closed = True
        if self._saver:
            self._saver.cancel()
        if not (self._loader and self._loader.cancel()):  # a file that is not loaded yet has more than the cache
            await self._save(deadline)
        if self.shared:
            self._spawn(self.shared.close(), "closing the shared cache")

    async def apply(self, new: Components) -> None:
        """Hands the core the new configuration, and drops the answers that it outdates."""
        old = self._components
        outdating = new.specs.provenance != old.specs.provenance
        moved = new.specs.network.route != old.specs.network.route
        async with self._whole if outdating or moved else nullcontext():
            self._components = new
            if old.specs.shared_cache != new.specs.shared_cache:
                self._connect()
            self._core.apply(self._configure(new, self.shared))
            if new.resolver is not old.resolver:
                old.resolver.flush()  # which frees its memory a little at a time
            if outdating:
                await self._drop_outdated(old.specs.provenance, new.specs.provenance)
            if moved:
                await self._forget_failures()
            if outdating or not old.config.cache.save_interval:
                self._saved_after = None
        self._keep_saving()

    async def flush(self, top: dns.name.Name, at: int) -> int:
        self._flushes.note(top, at)
        async with self._whole:
            self._components.resolver.flush(zone := top.to_digestable())
            if top == dns.name.root:
                removed = self._core.flush()
            else:
                self._core.resolutions.disown(lambda slot: names.within(names.read(slot), zone))
                removed = await self._sweep(lambda *item: any(names.within(name, zone) for name in names_in(*item)))
            await cache_file.remove_file(self._file)
            self._saved_after = None
        if self.shared and self._slot == 0:
            await self.shared.remove(top)
        return removed

    async def describe(self, name: dns.name.Name) -> dict[str, list[str]]:
        """Returns the state and the records of each cached question with this name."""
        wire, found = name.to_digestable(), {}
        async for turn in in_turns(self._core.cache):
            for slot, entry in turn:
                if slot.startswith(wire):
                    key = slot.removesuffix(UNCHECKED)
                    unchecked = " (for clients that set CD)" if slot.endswith(UNCHECKED) else ""
                    found[describe(*split_key(key)[:2]) + unchecked] = _describe(key, entry, self._now())
        return found

    def _now(self) -> int:
        return int(self._components.environment.clock())

    async def _load(self) -> None:
        async with self._whole:
            config, fingerprint = self._components.config, self._components.specs.provenance.fingerprint
            await cache_file.load(self._core.cache, config.state_dir, self._slot, fingerprint, self._now())

    def _keep_saving(self) -> None:
        if self._components.config.cache.save_interval and not (self._saver or self._closed):
            self._saver = self._spawn(self._save_periodically(), "saving the cache")

    async def _save_periodically(self) -> None:
        loop = asyncio.get_running_loop()
        saved_at, size = loop.time(), 0
        while (config := self._components.config).cache.save_interval:
            failed = self._file in durable.unwritten(config.state_dir)
            changed = failed or self._core.counters.resolutions != self._saved_after
            pause = pause_after_save(config.cache, 0 if failed else size * self._workers)
            if changed and loop.time() - saved_at >= pause:
                saved_at, self._saved_after = loop.time(), self._core.counters.resolutions
                size = await self._save()
            await next_tick(1 if config.cache.save_interval < 60 else SAVE_CHECK_SECONDS)
        self._saver = None

    async def _save(self, deadline: float = math.inf) -> int:
        async with self._whole:
            config, fingerprint = self._components.config, self._components.specs.provenance.fingerprint
            if not config.cache.save_interval:
                return 0
            return await cache_file.save(self._core.cache, self._file, fingerprint, self._now(), deadline)

    def _connect(self) -> None:
        if self.shared:
            self._spawn(self.shared.close(), "closing the shared cache")
        self.shared = None
        if spec := self._components.specs.shared_cache:
            from sheetbend.node.cache.shared_cache import RedisCache  # redis-py is optional

            self.shared = RedisCache(spec, self._flushes, self._components.limits)

    async def _drop_outdated(self, old: Provenance, new: Provenance) -> None:
        if new.anchors != old.anchors:
            self._core.flush()
            return

        def outdated(slot: bytes, entry: Entry) -> bool:
            if entry.rcode == dns.rcode.SERVFAIL or new.outdates_ttls(old, entry):
                return True
            return any(new.outdates_name(old, name) for name in names_in(slot, entry))

        # Which aliases a resolution under way will meet is not known yet, so the cache keeps none of them.
        self._core.resolutions.disown(lambda _: True)
        await self._sweep(outdated)

    async def _forget_failures(self) -> None:
        def has_failed(slot: bytes, entry: Entry) -> bool:
            if entry.retry_at and (held := self._core.cache.peek(slot)):
                held.retry_at = 0
            return entry.rcode == dns.rcode.SERVFAIL

        self._core.resolutions.disown(lambda _: True)
        await self._sweep(has_failed)

    async def _sweep(self, doomed: Callable[[bytes, Entry], bool]) -> int:
        """Removes the entries that `doomed` picks, while queries are served. Returns their number."""
        cache, removed = self._core.cache, 0
        async for turn in in_turns(cache):
            for slot, entry in turn:
                if doomed(slot, entry):
                    cache.remove(slot)
                    removed += 1
        return removed


def _describe(key: bytes, entry: Entry, now: int) -> list[str]:
    left = entry.stored + entry.ttl - now
    state = [dns.rcode.Rcode.to_text(entry.rcode), f"expires in {left} s" if left > 0 else f"expired {-left} s ago"]
    state += ["validated"] if entry.flags & dns.flags.AD else []
    state += [entry.error.text] if entry.error and entry.error.text else []
    state += ["its last alias was not followed"] if entry.unfinished else []
    result = unpack(key, entry, now)
    return [", ".join(state), *to_lines(result.answer + result.authority)]
