"""A mapping for caches of any size, in which no step takes long."""

import asyncio
from collections.abc import Iterator
from typing import Any

LARGEST_SHARD = 2048
"""Items in one dict. Growing, copying or freeing it takes about a millisecond."""

_PLACES = 1024
_SHIFT = 20
"""A dict uses the low bits of a hash itself, so the higher ones choose the shard."""


class Sharded:
    """Items by a key of bytes, in many small dicts. Each keeps the order in which its items came.

    A dict that holds only bytes, or other objects that the garbage collector does not track, is not walked by it.
    """

    def __init__(self) -> None:
        self._count = self._hand = 0
        self._places: list[dict[bytes, Any]] = [{}] * _PLACES
        """The shard for each part of the hash. One shard has many places, until it is split."""

    def __len__(self) -> int:
        return self._count

    def get(self, key: bytes) -> Any:
        shard = self._places[_place(key)]
        return shard.get(key)

    def set(self, key: bytes, value: Any) -> None:
        """A key that is there already keeps its place in the order."""
        place = _place(key)
        shard = self._places[place]
        self._count += key not in shard
        shard[key] = value
        if len(shard) > LARGEST_SHARD and len(shard) % LARGEST_SHARD == 1:
            self._split(place)

    def pop(self, key: bytes) -> Any:
        value = self._places[_place(key)].pop(key, None)
        self._count -= value is not None
        return value

    def oldest(self, beside: bytes = b"") -> bytes:
        """The oldest key of one shard: the fuller of the next in turn and that of `beside`, which keeps them level."""
        shard = self._places[_place(beside)]
        for _ in range(_PLACES):
            self._hand = (self._hand + 1) % _PLACES
            if len(other := self._places[self._hand]) > len(shard):
                shard = other
            if shard:
                return next(iter(shard))
        raise KeyError("there is no item")

    def keys(self, newest_first: bool = False) -> Iterator[bytes]:
        """One shard after another. Items may come and go meanwhile, so a key may have gone by the time it is given."""
        for shard in self._shards():
            yield from tuple(reversed(shard) if newest_first else shard)

    def reverse(self) -> Iterator[None]:
        """Turns the order round, a shard for each step."""
        for shard in self._shards():
            items = dict(reversed(shard.items()))
            shard.clear()
            shard.update(items)
            yield

    def clear(self) -> None:
        """The items are gone at once. Their memory is freed over the next turns of the loop."""
        shards, self._places, self._count = self._shards(), [{}] * _PLACES, 0
        _free(shards)

    def _shards(self) -> list[dict[bytes, Any]]:
        return list({id(shard): shard for shard in self._places}.values())

    def _split(self, place: int) -> None:
        """The old dict stays as it is, for anyone who is going through it."""
        old = self._places[place]
        places = [at for at, shard in enumerate(self._places) if shard is old]
        if len(places) > 1:
            step = places[1] - places[0]
            halves: list[dict[bytes, Any]] = [{}, {}]
            for key, value in old.items():
                halves[_place(key) // step & 1][key] = value
            for at in places:
                self._places[at] = halves[at // step & 1]


def _place(key: bytes) -> int:
    return (hash(key) >> _SHIFT) & (_PLACES - 1)


def _free(shards: list[dict[bytes, Any]]) -> None:
    shards.pop().clear()
    if shards:
        asyncio.get_running_loop().call_soon(_free, shards)
