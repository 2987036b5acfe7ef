"""What lookups remember, under one bound in bytes. The least recently used item makes room."""

from collections import Counter, OrderedDict
from typing import Any, Generic, TypeVar

from resolver.result import Clock, TtlBounds
from resolver.rrcache.steps import Step
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import OBJECT_BYTES

T = TypeVar("T")

Key = tuple[object, Name, int]
"""The shelf, a name and a type."""


class Store:
    def __init__(self, capacity: int, ttls: TtlBounds, clock: Clock, acted: Counter[str]) -> None:
        self.capacity = capacity
        self._min_ttl, self._min_negative_ttl, self.max_ttl = ttls
        self.size = 0
        self._clock = clock
        self._latest = 0
        self._acted = acted
        self._items: OrderedDict[Key, tuple[Any, int, int]] = OrderedDict()
        """Each value, when it expires, and its size."""

    def now(self) -> int:
        """If the clock has been set back, all is dropped: it would be kept for that much too long."""
        before, self._latest = self._latest, int(self._clock())
        if self._latest < before - 1:
            self._items.clear()
            self.size = 0
        return self._latest

    def expiry(self, received: int, ttl: int) -> int:
        return received + min(max(ttl, self._min_ttl), self.max_ttl)

    def end_of(self, step: Step) -> int:
        """Not even a raised TTL outlasts a signature."""
        floor = self._min_ttl if step.answer else self._min_negative_ttl
        expires = step.origin.received + min(max(step.ttl, floor), self.max_ttl)
        return expires if step.signed_until is None else min(expires, step.signed_until)

    def get(self, key: Key) -> Any:
        if (item := self._items.get(key)) is None:
            return None
        if self._clock() >= item[1]:
            self.drop(key)
            return None
        self._items.move_to_end(key)
        return item[0]

    def put(self, key: Key, value: object, expires: int, size: int) -> None:
        self.drop(key)
        if expires <= self._clock():
            return
        size += len(key[1]) + 6 * OBJECT_BYTES
        self._items[key] = value, expires, size
        self.size += size
        while self.size > self.capacity:
            self._acted["recursion_cache_bytes"] += 1
            self.drop(next(iter(self._items)))

    def drop(self, key: Key) -> None:
        if item := self._items.pop(key, None):
            self.size -= item[2]

    def flush(self, name: Name) -> None:
        """Drops everything at and below `name`."""
        for key in [key for key in self._items if names.within(key[1], name)]:
            self.drop(key)


class Shelf(Generic[T]):
    """The items of one kind."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def get(self, name: Name, rdtype: int = 0) -> T | None:
        found: T | None = self._store.get((self, name, rdtype))
        return found

    def put(self, name: Name, value: T, expires: int, size: int, rdtype: int = 0) -> None:
        self._store.put((self, name, rdtype), value, expires, size)

    def drop(self, name: Name, rdtype: int = 0) -> None:
        self._store.drop((self, name, rdtype))


def is_fresh(received: int, expires: int, now: int) -> bool:
    """Whether a client may be answered from an item. A prefetch comes in the last tenth, and must get new data."""
    return expires - now > (expires - received) / 10 + 1
