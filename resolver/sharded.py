"""A mapping for caches of any size, in which no step takes long."""

import asyncio
from collections.abc import Iterator
from typing import Any

LARGEST_SHARD = 2048
"""Items in one dict. Growing, copying or freeing it takes about a millisecond."""

_PLACES = 1024
_SHIFT = 20
"""A dict uses the low bits of a hash itself, so the higher ones choose the shard."""

_SPARE: list[dict[bytes, Any]] = [{} for _ in range(2 * _PLACES)]
"""Empty dicts for the shards of two caches. From Python 3.14 the garbage collector walks every dict, unless `gc.freeze`
has set it aside. These exist before a worker calls that, and are used again and again."""


class Sharded:
    """Items by a key of bytes, in many small dicts. Each keeps the order in which its items came.

    Until Python 3.14, the garbage collector does not walk a dict that holds only bytes or other untracked objects.
    """

    def __init__(self) -> None:
        self._count = self._hand = 0
        self._places: list[dict[bytes, Any]] = [_empty_shard()] * _PLACES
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
        shards = list({id(shard): shard for shard in self._places}.values())
        self._places, self._count = [_empty_shard()] * _PLACES, 0
        _free(shards)

    def _shards(self) -> Iterator[dict[bytes, Any]]:
        """Yields each shard. If one is split after its turn, its halves do not come again."""
        left = set(range(_PLACES))
        while left:
            shard = self._places[left.pop()]
            left.difference_update(self._places_of(shard))
            yield shard

    def _places_of(self, shard: dict[bytes, Any]) -> list[int]:
        return [at for at, other in enumerate(self._places) if other is shard]

    def _split(self, place: int) -> None:
        old = self._places[place]
        places = self._places_of(old)
        if len(places) > 1:
            step, items, halves = places[1] - places[0], old.copy(), [old, _empty_shard()]
            old.clear()
            for key, value in items.items():
                halves[_place(key) // step & 1][key] = value
            for at in places:
                self._places[at] = halves[at // step & 1]


def _place(key: bytes) -> int:
    return (hash(key) >> _SHIFT) & (_PLACES - 1)


def _empty_shard() -> dict[bytes, Any]:
    try:
        return _SPARE.pop()
    except IndexError:
        return {}


def _free(shards: list[dict[bytes, Any]]) -> None:
    shard = shards.pop()
    shard.clear()
    _SPARE.append(shard)
    if shards:
        asyncio.get_running_loop().call_soon(_free, shards)
