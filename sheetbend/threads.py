"""Long work beside a running event loop."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from itertools import islice
from typing import TypeVar

from resolver.cache.entry import Entry
from resolver.cache.table import Cache
from sheetbend.logs.spool import start_thread

T = TypeVar("T")

SWITCH_INTERVAL = 0.0002
"""After each system call the loop waits this long for the interpreter; the usual 5 ms would all but stop it."""
USUAL_SWITCH_INTERVAL = sys.getswitchinterval()
ENTRIES_PER_TURN = 128


async def in_thread(work: Callable[[], T]) -> T:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    sys.setswitchinterval(SWITCH_INTERVAL)
    try:
        start_thread(run)
        return await asyncio.wrap_future(future)
    finally:
        sys.setswitchinterval(USUAL_SWITCH_INTERVAL)


async def in_turns(cache: Cache) -> AsyncIterator[list[tuple[bytes, Entry]]]:
    """The cache's entries, newest first, a few for each turn of the loop."""
    items = cache.items(newest_first=True)
    while turn := list(islice(items, ENTRIES_PER_TURN)):
        yield turn
        await asyncio.sleep(0)
