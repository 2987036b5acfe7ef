"""Waiting with a deadline, where the deadline interrupts nobody. Times are those of the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Alarm:
    """Calls back at a set time, unless it is disarmed first."""

    __slots__ = ("_handle",)

    def __init__(self, when: float, callback: Callable[[], None]) -> None:
        self._handle = asyncio.get_running_loop().call_at(when, callback)

    def disarm(self) -> None:
        self._handle.cancel()


class Mailbox(Generic[T]):
    """A queue with one reader, for whom running out of time is a value."""

    __slots__ = ("_items", "_reader")

    def __init__(self) -> None:
        self._items: deque[T] = deque()
        self._reader: asyncio.Future[None] | None = None

    def put(self, item: T) -> None:
        self._items.append(item)
        self._wake()

    async def get(self, until: float) -> T | None:
        """The next item, or None if there is none by `until`."""
        if not self._items:
            loop = asyncio.get_running_loop()
            self._reader = loop.create_future()
            timer = loop.call_at(until, self._wake)
            try:
                await self._reader
            finally:
                timer.cancel()
        return self._items.popleft() if self._items else None

    def _wake(self) -> None:
        if self._reader and not self._reader.done():
            self._reader.set_result(None)
