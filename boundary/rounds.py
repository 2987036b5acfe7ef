"""One slow timer that all sessions share, for work that can wait a moment and is often not needed by then."""

import asyncio
from collections.abc import Callable

from boundary.pauses import note_turn

INTERVAL = 0.1
SLICE = 256
"""Callbacks in one turn of the event loop."""


class Rounds:
    """Calls each callback once, in the next round. No timer runs while there is none."""

    def __init__(self) -> None:
        self._due: dict[Callable[[], None], None] = {}
        self._next: asyncio.Handle | None = None

    def add(self, callback: Callable[[], None]) -> None:
        """Has the callback called in the next round. It must not raise, and may add itself again."""
        self._due[callback] = None
        if self._next is None:
            self._plan()

    def discard(self, callback: Callable[[], None]) -> None:
        self._due.pop(callback, None)

    def clear(self) -> None:
        self._due.clear()
        if self._next:
            self._next.cancel()
            self._next = None

    def _plan(self) -> None:
        loop = asyncio.get_running_loop()
        due = loop.time() + INTERVAL
        self._next = loop.call_at(due, self._begin, due)

    def _begin(self, due: float) -> None:
        note_turn(due)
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
