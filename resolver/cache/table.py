"""The cache of finished answers: bounded in bytes. The oldest goes first, unless it has been used since.

The garbage collector must not have a whole cache to walk. It does not track a compiled entry. An entry that it would
track is kept as bytes, unless it is among the last few that were asked for.
"""

import asyncio
import gc
from collections import Counter, OrderedDict
from collections.abc import Iterator
from itertools import repeat

import dns.rcode
from dns.edns import EDECode

from resolver.cache.entry import Entry
from resolver.cache.frozen import Freezer
from resolver.settings import CacheSettings
from resolver.sharded import Sharded
from resolver.wire.records import AD, ExtendedError
from resolver.wire.writer import Records

UNCHECKED = b"c"
"""Follows the question in the slot of an answer that was fetched for a client with CD set."""

STALE_TTL = 30
"""RFC 8767 §4."""

SHORTEST_PREFETCHED_TTL = 5

SECOND_CHANCES = 128
"""Used entries that are passed over to make room for one new entry. It bounds the pause."""

THAWED = 8192
"""Entries that are kept as objects although the collector tracks them."""

SHRINK_BYTES = 2**18
"""What goes in one turn of the loop, after a reload has made the cache smaller."""

# What CPython spends beside the bytes themselves; a test holds these against tracemalloc.
_ENTRY_OVERHEAD = 430
_RECORDS_OVERHEAD = 220
_OFFSET_OVERHEAD = 40
_THAWED_BYTES = 1024
_SERVFAIL = dns.rcode.SERVFAIL.value


class Cache:
    """Keyed by slot: a question's key, then UNCHECKED or nothing."""

    def __init__(self, settings: CacheSettings, limits: Counter[str]) -> None:
        self.settings = settings
        self.bytes = 0
        self._limits = limits
        self._entries = Sharded()
        """Each is an Entry, or its bytes, or empty bytes while it is thawed."""
        self._thawed: OrderedDict[bytes, Entry] = OrderedDict()
        self._freezer = Freezer()

    def __len__(self) -> int:
        return len(self._entries)

    def configure(self, settings: CacheSettings) -> None:
        self.settings = settings
        self._shrink()

    def peek(self, slot: bytes) -> Entry | None:
        """As `get`, but it does not count as a use."""
        held = self._entries.get(slot)
        if not isinstance(held, bytes):
            return held  # type: ignore[no-any-return]
        return self._hold(slot, self._freezer.thaw(held)) if held else self._thawed[slot]

    def get(self, slot: bytes) -> Entry | None:
        """Fresh or not. A change to it lasts if it is made at once; later the cache may hold a copy."""
        entry = self.peek(slot)
        if entry:
            entry.used = True  # reordering now would touch five more places in memory, and slow a large cache's hits
        return entry

    def put(self, slot: bytes, entry: Entry) -> None:
        self.remove(slot)
        if not entry.ttl:
            return
        if (cost := _cost(slot, entry)) > self.settings.size:
            self._limits["cache_size"] += 1
            return
        self._trim(max(self.settings.size, self.bytes) - cost, slot)
        self._hold(slot, entry)
        self.bytes += cost

    def remove(self, slot: bytes) -> None:
        if entry := self._take(slot):
            self.bytes -= _cost(slot, entry)

    def clear(self) -> int:
        count, self.bytes = len(self._entries), 0
        self._entries.clear()
        self._thawed.clear()
        return count

    def items(self, newest_first: bool = False) -> Iterator[tuple[bytes, Entry]]:
        """Each shard in the order in which they would go. They may be copies, and the cache may change meanwhile."""
        for slot in self._entries.keys(newest_first):
            if isinstance(held := self._entries.get(slot), bytes):
                held = self._freezer.thaw(held) if held else self._thawed[slot]
            if held:
                yield slot, held

    def reverse(self) -> Iterator[None]:
        """Makes the newest entries the oldest, in short steps."""
        return self._entries.reverse()

    def may_serve_stale(self, entry: Entry, now: int) -> bool:
        grace = self.settings.serve_stale
        usable = entry.rcode != _SERVFAIL and not entry.unfinished
        return usable and grace > 0 and now < entry.stored + entry.ttl + grace

    def refresh_at(self, entry: Entry) -> int:
        """The time from which a hit should begin a prefetch. It is the entry's expiry if none should."""
        expiry = entry.stored + entry.ttl
        if not self.settings.prefetch or entry.ttl < SHORTEST_PREFETCHED_TTL or entry.rcode == _SERVFAIL:
            return expiry
        return min(expiry, max(expiry - (entry.ttl // 10 or 1), entry.retry_at))

    def _hold(self, slot: bytes, entry: Entry) -> Entry:
        if entry.error is None and not gc.is_tracked(entry):
            self._entries.set(slot, entry)
            return entry
        if len(self._thawed) > min(THAWED, self.settings.size // _THAWED_BYTES):
            oldest, unused = self._thawed.popitem(last=False)
            self._entries.set(oldest, self._freezer.freeze(unused))
        self._entries.set(slot, b"")
        self._thawed[slot] = entry
        return entry

    def _take(self, slot: bytes) -> Entry | None:
        held = self._entries.pop(slot)
        if not isinstance(held, bytes):
            return held  # type: ignore[no-any-return]
        return self._freezer.thaw(held) if held else self._thawed.pop(slot)

    def _trim(self, goal: int, beside: bytes) -> None:
        chances = SECOND_CHANCES
        while self.bytes > goal:
            entry = self._take(slot := self._entries.oldest(beside))
            assert entry
            if entry.used and chances:
                chances -= 1
                entry.used = False
                self._hold(slot, entry)
            else:
                self._limits["cache_size"] += 1
                self.bytes -= _cost(slot, entry)

    def _shrink(self) -> None:
        self._trim(max(self.settings.size, self.bytes - SHRINK_BYTES), b"")
        if self.bytes > self.settings.size:
            asyncio.get_running_loop().call_soon(self._shrink)


def stale(entry: Entry) -> Entry:
    """An expired entry as a client gets it (RFC 8767). It loses AD, since its signatures may have run out."""
    code = EDECode.STALE_NXDOMAIN_ANSWER if entry.rcode == dns.rcode.NXDOMAIN else EDECode.STALE_ANSWER
    entry.plain.rotate()
    return Entry(
        entry.rcode,
        entry.plain.with_ttls(repeat(STALE_TTL)),
        entry.signed.with_ttls(repeat(STALE_TTL)),
        flags=entry.flags & ~AD,
        error=ExtendedError(code, "no fresh answer came in time"),
        ttl=STALE_TTL,
        upstream=entry.upstream,
    )


def _cost(slot: bytes, entry: Entry) -> int:
    cost = _ENTRY_OVERHEAD + len(slot) + _records_cost(entry.plain)
    if entry.signed is not entry.plain:
        cost += _records_cost(entry.signed)
    if entry.head:
        cost += _cost(b"", entry.head)
    return cost + (_RECORDS_OVERHEAD + len(entry.error.text) if entry.error else 0)


def _records_cost(records: Records) -> int:
    return _RECORDS_OVERHEAD + len(records.wire) + _OFFSET_OVERHEAD * len(records.offsets)
