"""What lookups remember, under one bound in bytes. The least recently used item makes room.

Only the items that were used last are kept as objects. The others are pickled, so that the garbage collector has no
large heap to walk. So change a value soon after you get it, or put it again.
"""

import asyncio
import pickle
import struct
from collections import Counter, OrderedDict
from collections.abc import Iterator
from functools import partial
from itertools import count, islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from resolver.result import Clock, TtlBounds
from resolver.rrcache.steps import Step
from resolver.sharded import Sharded
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import OBJECT_BYTES

T = TypeVar("T")

Key = bytes
"""A name, and then `_TAIL`."""

RECENT_ITEMS = 4096
"""How many of the most recently used items are kept as objects. All others are pickled."""
FLUSHED_PER_TURN = 1024

_TAIL = struct.Struct("!Hi")
"""The partition's number, and a type."""
_TAIL_SIZE = _TAIL.size
_HEAD = struct.Struct("!dq")
"""Before a pickle: when the item expires, and its size."""


class Store:
    def __init__(self, capacity: int, ttls: TtlBounds, clock: Clock, acted: Counter[str]) -> None:
        self.capacity = capacity
        self._min_ttl, self._min_negative_ttl, self.max_ttl = ttls
        self.size = 0
        self._clock = clock
        self._latest = 0
        self._acted = acted
        self.partition_numbers = count()
        self._recent: OrderedDict[Key, tuple[Any, float, int]] = OrderedDict()
        """Each value, when it expires, and its size."""
        self._find_recent, self._use_recent = self._recent.get, self._recent.move_to_end
        self._pickled = Sharded()
        self._flushing: list[Name] = []
        """Names whose pickled items are still being dropped."""

    def now(self) -> int:
        """If the clock has been set back, all is dropped: it would be kept for that much too long."""
        moment = self._clock()
        before, self._latest = self._latest, int(moment)
        if self._latest < before - 1:
            self.flush(names.ROOT)
        return self._latest

    def expiry(self, received: int, ttl: int) -> int:
        return received + min(max(ttl, self._min_ttl), self.max_ttl)

    def end_of(self, step: Step) -> int:
        """Not even a raised TTL outlasts a signature."""
        floor = self._min_ttl if step.answer else self._min_negative_ttl
        expires = step.origin.received + min(max(step.ttl(), floor), self.max_ttl)
        return expires if step.signed_until is None else min(expires, step.signed_until)

    def get(self, key: Key) -> Any:
        if (item := self._find_recent(key) or self._unpickle(key)) is None:
            return None
        if self._clock() >= item[1]:
            self.drop(key)
            return None
        self._use_recent(key)
        return item[0]

    def put(self, key: Key, value: object, expires: int, size: int) -> None:
        self.drop(key)
        if expires <= self._clock():
            return
        size += len(key) - _TAIL_SIZE + 6 * OBJECT_BYTES
        self._keep(key, (value, expires, size))
        self.size += size
        while self.size > self.capacity:
            self._acted["recursion_cache_bytes"] += 1
            self.drop(self._pickled.oldest(key) if self._pickled else next(iter(self._recent)))

    def drop(self, key: Key) -> None:
        if item := self._find_recent(key):
            del self._recent[key]
            self.size -= item[2]
        else:
            self._drop_pickled(key)

    def flush(self, name: Name) -> None:
        """Drops everything at and below `name`. None of it is found again, though going through it takes some turns."""
        if name == names.ROOT:
            self._recent.clear()
            self._pickled.clear()
            self.size = 0
            return
        for key in [key for key in self._recent if _within(key, name)]:
            self.drop(key)
        self._flushing.append(name)
        self._flush_pickled(name, self._pickled.keys())

    def _flush_pickled(self, name: Name, keys: Iterator[Key]) -> None:
        turn = list(islice(keys, FLUSHED_PER_TURN))
        for key in turn:
            if _within(key, name):
                self._drop_pickled(key)
        if turn:
            asyncio.get_running_loop().call_soon(self._flush_pickled, name, keys)
        else:
            self._flushing.remove(name)

    def _keep(self, key: Key, item: tuple[Any, float, int]) -> None:
        self._recent[key] = item
        if len(self._recent) > RECENT_ITEMS:
            key, (value, expires, size) = self._recent.popitem(last=False)
            self._pickled.set(key, _HEAD.pack(expires, size) + pickle.dumps(value, pickle.HIGHEST_PROTOCOL))

    def _unpickle(self, key: Key) -> tuple[Any, float, int] | None:
        if not self._pickled or self._pickled.get(key) is None or any(map(partial(_within, key), self._flushing)):
            return None
        data = self._pickled.pop(key)
        self._keep(key, item := (pickle.loads(data[_HEAD.size :]), *_HEAD.unpack_from(data)))
        return item

    def _drop_pickled(self, key: Key) -> None:
        if self._pickled and (data := self._pickled.pop(key)):
            self.size -= _HEAD.unpack_from(data)[1]


class BasePartition:
    """Does the work of `Partition`, which cannot be compiled since it is generic."""

    def __init__(self, store: Store) -> None:
        self._store, self._number = store, next(store.partition_numbers)
        self._tails: dict[int, bytes] = {}

    def get(self, name: Name, rdtype: int = 0) -> Any:
        return self._store.get(self._key(name, rdtype))

    def put(self, name: Name, value: Any, expires: int, size: int, rdtype: int = 0) -> None:
        self._store.put(self._key(name, rdtype), value, expires, size)

    def drop(self, name: Name, rdtype: int = 0) -> None:
        self._store.drop(self._key(name, rdtype))

    def _key(self, name: Name, rdtype: int) -> Key:
        if (tail := self._tails.get(rdtype)) is None:
            tail = _TAIL.pack(self._number, rdtype)
            if rdtype < 256:
                self._tails[rdtype] = tail
        return name + tail


class Partition(BasePartition, Generic[T]):
    """The part of the store that holds the items of one kind, such as delegations. They must be picklable."""

    if TYPE_CHECKING:

        def get(self, name: Name, rdtype: int = 0) -> T | None: ...

        def put(self, name: Name, value: T, expires: int, size: int, rdtype: int = 0) -> None: ...


def _within(key: Key, top: Name) -> bool:
    return top in key and names.within(key[:-_TAIL_SIZE], top)


def is_fresh(received: int, expires: int, now: int) -> bool:
    """Whether a client may be answered from an item. A prefetch comes in the last tenth, and must get new data."""
    return expires - now > (expires - received) / 10 + 1
