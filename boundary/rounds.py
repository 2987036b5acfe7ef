"""One slow timer for everything that must be polled, because no event tells of it."""

import asyncio
from collections import deque
from collections.abc import Callable

INTERVAL = 0.1
SLICE = 256
"""Callbacks in one turn of the event loop."""


class Rounds:
    """Calls each callback once, in the next round. No timer runs while there is none."""

    def __init__(self) -> None:
        self._due: deque[Callable[[], None]] = deque()
        self._next: asyncio.Handle | None = None

    def add(self, callback: Callable[[], None]) -> None:
        """The callback must not raise. It may add itself again."""
        self._due.append(callback)
        if self._next is None:
            self._plan()

    def clear(self) -> None:
        self._due.clear()
        if self._next:
            self._next.cancel()
            self._next = None

    def _plan(self) -> None:
        self._next = asyncio.get_running_loop().call_later(INTERVAL, lambda: self._run(len(self._due)))

    def _run(self, left: int) -> None:
        for _ in range(min(left, SLICE)):
            self._due.popleft()()
        if left > SLICE:
            self._next = asyncio.get_running_loop().call_soon(self._run, left - SLICE)
        elif self._due:
            self._plan()
        else:
            self._next = None
