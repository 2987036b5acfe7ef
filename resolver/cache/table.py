"""The cache of finished answers: bounded in bytes, and least recently used goes first."""

from collections import Counter, OrderedDict
from collections.abc import Iterator

import dns.flags
import dns.rcode
from dns.edns import EDECode

from resolver.cache.entry import Entry, Records
from resolver.result import ExtendedError
from resolver.settings import CacheSettings

UNCHECKED = b"c"
"""Follows the question in the slot of an answer that was fetched for a client with CD set."""

STALE_TTL = 30
"""RFC 8767 §4."""

SHORTEST_PREFETCHED_TTL = 5

# What CPython spends beside the bytes themselves; a test holds these against tracemalloc.
_ENTRY_OVERHEAD = 400
_RECORDS_OVERHEAD = 220
_OFFSET_OVERHEAD = 40


class Cache:
    """Keyed by slot: a question's key, then UNCHECKED or nothing."""

    def __init__(self, settings: CacheSettings, limits: Counter[str]) -> None:
        self.settings = settings
        self.bytes = 0
        self._limits = limits
        self._entries: OrderedDict[bytes, Entry] = OrderedDict()

    def __len__(self) -> int:
        return len(self._entries)

    def configure(self, settings: CacheSettings) -> None:
        self.settings = settings
        self._trim()

    def get(self, slot: bytes) -> Entry | None:
        """Fresh or not."""
        entry = self._entries.get(slot)
        if entry:
            self._entries.move_to_end(slot)
        return entry

    def put(self, slot: bytes, entry: Entry) -> None:
        self.remove(slot)
        if entry.ttl:
            self._entries[slot] = entry
            self.bytes += _cost(slot, entry)
            self._trim()

    def remove(self, slot: bytes) -> None:
        if entry := self._entries.pop(slot, None):
            self.bytes -= _cost(slot, entry)

    def clear(self) -> int:
        count, self.bytes = len(self._entries), 0
        self._entries.clear()
        return count

    def items(self, newest_first: bool = False) -> Iterator[tuple[bytes, Entry]]:
        """In the order of their last use. The cache may change while the caller goes through them."""
        slots = list(reversed(self._entries) if newest_first else self._entries)
        return ((slot, entry) for slot in slots if (entry := self._entries.get(slot)))

    def may_serve_stale(self, entry: Entry, now: int) -> bool:
        grace = self.settings.serve_stale
        return entry.rcode != dns.rcode.SERVFAIL and grace > 0 and now < entry.stored + entry.ttl + grace

    def wants_refresh(self, entry: Entry, now: int) -> bool:
        """Whether a hit on this fresh entry should begin a prefetch."""
        return (
            entry.stored + entry.ttl - now <= (entry.ttl // 10 or 1)
            and self.settings.prefetch
            and entry.ttl >= SHORTEST_PREFETCHED_TTL
            and entry.rcode != dns.rcode.SERVFAIL
            and now >= entry.retry_at
        )

    def _trim(self) -> None:
        while self.bytes > self.settings.size:
            self._limits["cache_size"] += 1
            self.bytes -= _cost(*self._entries.popitem(last=False))


def stale(entry: Entry) -> Entry:
    """An expired entry as a client gets it (RFC 8767). It loses AD, since its signatures may have run out."""
    code = EDECode.STALE_NXDOMAIN_ANSWER if entry.rcode == dns.rcode.NXDOMAIN else EDECode.STALE_ANSWER
    return Entry(
        entry.rcode,
        entry.plain.with_ttl(STALE_TTL),
        entry.signed.with_ttl(STALE_TTL),
        flags=entry.flags & ~dns.flags.AD.value,
        error=ExtendedError(code, "no fresh answer came in time"),
        ttl=STALE_TTL,
    )


def _cost(slot: bytes, entry: Entry) -> int:
    cost = _ENTRY_OVERHEAD + len(slot) + _records_cost(entry.plain)
    if entry.signed is not entry.plain:
        cost += _records_cost(entry.signed)
    return cost + (_RECORDS_OVERHEAD + len(entry.error.text) if entry.error else 0)


def _records_cost(records: Records) -> int:
    return _RECORDS_OVERHEAD + len(records.wire) + _OFFSET_OVERHEAD * len(records.offsets)
