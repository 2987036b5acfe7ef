"""Going through the cache while queries are served."""

import asyncio
from collections.abc import AsyncGenerator
from itertools import islice

from resolver.cache.entry import Entry
from resolver.cache.table import Cache

ENTRIES_PER_TURN = 128


async def in_turns(cache: Cache) -> AsyncGenerator[list[tuple[bytes, Entry]], None]:
    """Yields the cache's entries, a few for each turn of the loop."""
    items = cache.items(newest_first=True)
    while turn := list(islice(items, ENTRIES_PER_TURN)):
        yield turn
        await asyncio.sleep(0)
