"""One slow timer that all sessions share, for work that can wait a moment and is often not needed by then."""

import asyncio
from collections.abc import Callable

from boundary.pauses import note_turn

INTERVAL = 0.1
LAZY_INTERVAL = 1.0
"""While nothing is urgent. Waking an idle process costs about as much as answering a query."""
SLICE = 256
"""Callbacks in one turn of the event loop."""


class Rounds:
    """Calls each callback once, in the next round. No timer runs while there is none."""

    def __init__(self) -> None:
        self._due: dict[Callable[[], None], None] = {}
        self._next: asyncio.Handle | None = None
        self._urgent = False
        """Whether the next round must come within `INTERVAL`."""
        self._lazy = False
        """Whether the timer is set for `LAZY_INTERVAL`."""

    def add(self, callback: Callable[[], None], urgent: bool = True) -> None:
        """Has the callback called in the next round. It must not raise, and may add itself again."""
        self._due[callback] = None
        self._urgent = self._urgent or urgent or len(self._due) > SLICE
        if self._next is None or (self._urgent and self._lazy):
            self._plan()

    def catch_up(self) -> None:
        """Holds the next round now, unless it comes within `INTERVAL` anyway."""
        if self._lazy and self._next:
            self._next.cancel()
            self._begin(asyncio.get_running_loop().time())

    def discard(self, callback: Callable[[], None]) -> None:
        self._due.pop(callback, None)

    def clear(self) -> None:
        self._due.clear()
        if self._next:
            self._next.cancel()
            self._next = None

    def _plan(self) -> None:
        if self._next:
            self._next.cancel()
        loop, self._lazy = asyncio.get_running_loop(), not self._urgent
        due = loop.time() + (LAZY_INTERVAL if self._lazy else INTERVAL)
        self._next = loop.call_at(due, self._begin, due)

    def _begin(self, due: float) -> None:
        note_turn(due)
        self._urgent = self._lazy = False
        self._run(list(self._due))

    def _run(self, left: list[Callable[[], None]]) -> None:
        for callback in left[:SLICE]:
            if callback in self._due:
                del self._due[callback]
                callback()
        if len(left) > SLICE:
            self._next = asyncio.get_running_loop().call_soon(self._run, left[SLICE:])
        elif self._due:
            self._plan()
        else:
            self._next = None
