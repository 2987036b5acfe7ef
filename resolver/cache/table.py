"""The cache of finished answers: bounded in bytes. The oldest goes first, unless it has been used since."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from itertools import repeat

import dns.rcode
from dns.edns import EDECode

from resolver.cache.entry import Entry
from resolver.settings import CacheSettings
from resolver.wire.records import AD, ExtendedError
from resolver.wire.writer import Records

UNCHECKED = b"c"
"""Follows the question in the slot of an answer that was fetched for a client with CD set."""

STALE_TTL = 30
"""RFC 8767 §4."""

SHORTEST_PREFETCHED_TTL = 5

SECOND_CHANCES = 1000
"""Used entries that are passed over to make room for one new entry. It bounds the pause."""

# What CPython spends beside the bytes themselves; a test holds these against tracemalloc.
_ENTRY_OVERHEAD = 430
_RECORDS_OVERHEAD = 220
_OFFSET_OVERHEAD = 40
_SERVFAIL = dns.rcode.SERVFAIL.value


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

    def peek(self, slot: bytes) -> Entry | None:
        """As `get`, but it does not count as a use."""
        return self._entries.get(slot)

    def get(self, slot: bytes) -> Entry | None:
        """Fresh or not."""
        entry = self._entries.get(slot)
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
        self._trim(cost)
        self._entries[slot] = entry
        self.bytes += cost

    def make_newest(self, slot: bytes) -> None:
        if slot in self._entries:
            self._entries.move_to_end(slot)

    def remove(self, slot: bytes) -> None:
        if entry := self._entries.pop(slot, None):
            self.bytes -= _cost(slot, entry)

    def clear(self) -> int:
        count, self.bytes = len(self._entries), 0
        self._entries.clear()
        return count

    def items(self, newest_first: bool = False) -> Iterator[tuple[bytes, Entry]]:
        """In the order in which they would go. The cache may change while the caller goes through them."""
        slots = list(reversed(self._entries) if newest_first else self._entries)
        return ((slot, entry) for slot in slots if (entry := self._entries.get(slot)))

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

    def _trim(self, room: int = 0) -> None:
        chances = SECOND_CHANCES
        while self.bytes + room > self.settings.size:
            slot, entry = self._entries.popitem(last=False)
            if entry.used and chances:
                chances -= 1
                entry.used = False
                self._entries[slot] = entry
            else:
                self._limits["cache_size"] += 1
                self.bytes -= _cost(slot, entry)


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
