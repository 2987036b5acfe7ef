"""A worker's care of its caches: saving, flushing, looking in, and dropping what a reload makes wrong."""

import asyncio
import math
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import dns.flags
import dns.name
import dns.rcode
import dns.rdatatype

from resolver.cache.entry import Entry
from resolver.cache.packing import names_in, unpack
from resolver.cache.table import UNCHECKED
from resolver.core import Core
from resolver.result import Question
from sheetbend.cache import cache_file
from sheetbend.cache.flushes import Flushes
from sheetbend.threads import in_turns
from sheetbend.wiring.components import Components
from sheetbend.wiring.provenance import Provenance

if TYPE_CHECKING:
    from sheetbend.cache.shared_cache import RedisCache


class Caches:
    def __init__(self, core: Core, components: Components, slot: int, flushes: Flushes) -> None:
        self.shared: RedisCache | None = None
        self._core = core
        self._components = components
        self._slot = slot
        self._flushes = flushes
        self._saved_after: int | None = 0
        """How many resolutions had ended at the last save; None if the file may have been removed since."""
        self._whole = asyncio.Lock()
        """Held while going through the cache, so that a file never has entries that are about to be dropped."""
        self._connect(components)
        core.apply(components.setup(self.shared))

    def load(self) -> None:
        config, fingerprint = self._components.config, self._components.provenance.fingerprint
        if config.cache.save_interval:
            cache_file.load(self._core.cache, config.state_dir, self._slot, fingerprint, int(time.time()))

    async def save(self, deadline: float = math.inf) -> None:
        async with self._whole:
            config, fingerprint = self._components.config, self._components.provenance.fingerprint
            if config.cache.save_interval:
                path = cache_file.path_of(config.state_dir, self._slot)
                await cache_file.save(self._core.cache, path, fingerprint, int(time.time()), deadline)

    async def save_periodically(self) -> None:
        loop = asyncio.get_running_loop()
        saved_at = loop.time()
        while True:
            await asyncio.sleep(1)
            changed = self._core.counters.resolutions != self._saved_after
            if changed and loop.time() - saved_at >= self._components.config.cache.save_interval:
                saved_at, self._saved_after = loop.time(), self._core.counters.resolutions
                await self.save()

    async def apply(self, new: Components) -> None:
        """Hands the core the new configuration."""
        async with self._whole:
            old, self._components = self._components, new
            if _shared_settings(old) != _shared_settings(new):
                self._connect(new)
            self._core.apply(new.setup(self.shared))
            if new.provenance != old.provenance:
                await self._drop_outdated(old.provenance, new.provenance)
            self._saved_after = None

    async def flush(self, top: dns.name.Name, at: int) -> int:
        self._flushes.note(top, at)
        async with self._whole:
            self._components.resolver.flush(None if top == dns.name.root else top)
            if top == dns.name.root:
                removed = self._core.flush()
            else:
                self._core.resolutions.disown(lambda slot: Question.from_key(slot).name.is_subdomain(top))
                removed = await self._sweep(lambda *item: any(name.is_subdomain(top) for name in names_in(*item)))
            cache_file.remove_file(cache_file.path_of(self._components.config.state_dir, self._slot))
            self._saved_after = None
        if self.shared and self._slot == 0:
            await self.shared.remove(top)
        return removed

    async def describe(self, name: dns.name.Name) -> dict[str, list[str]]:
        """For each cached question with this name, its state and then its records."""
        wire, found = name.to_digestable(), {}
        async for turn in in_turns(self._core.cache):
            for slot, entry in turn:
                if slot.startswith(wire):
                    key = slot.removesuffix(UNCHECKED)
                    unchecked = " (for clients that set CD)" if slot.endswith(UNCHECKED) else ""
                    question = f"{name} {dns.rdatatype.to_text(Question.from_key(key).rdtype)}"
                    found[question + unchecked] = _describe(key, entry, int(time.time()))
        return found

    def _connect(self, components: Components) -> None:
        if self.shared:
            self.shared.close()
        self.shared = None
        url, fingerprint, patience = _shared_settings(components)
        if url:
            from sheetbend.cache.shared_cache import RedisCache  # redis-py is optional

            self.shared = RedisCache(url, fingerprint, patience, self._flushes, components.limits)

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

    async def _sweep(self, doomed: Callable[[bytes, Entry], bool]) -> int:
        """Removes those entries. Queries are served meanwhile."""
        cache, removed = self._core.cache, 0
        async for turn in in_turns(cache):
            for slot, entry in turn:
                if doomed(slot, entry):
                    cache.remove(slot)
                    removed += 1
        self._core.forget_repeats()
        return removed


def _shared_settings(components: Components) -> tuple[str | None, bytes, float]:
    return components.config.cache.shared, components.provenance.fingerprint, components.config.cache.shared_timeout


def _describe(key: bytes, entry: Entry, now: int) -> list[str]:
    left = entry.stored + entry.ttl - now
    state = [dns.rcode.Rcode.to_text(entry.rcode), f"expires in {left} s" if left > 0 else f"expired {-left} s ago"]
    state += ["validated"] if entry.flags & dns.flags.AD else []
    state += [entry.error.text] if entry.error and entry.error.text else []
    result = unpack(key, entry, now)
    records = (line for rrset in (*result.answer, *result.authority) for line in rrset.to_text().splitlines())
    return [", ".join(state), *records]
