"""The event loop's standing delay, measured in the manner of CoDel (RFC 8289)."""

import asyncio
import math

TARGET = 0.005
"""A wait that nobody notices."""
INTERVAL = 0.1
"""A longer wait that passes within this time was a burst, and is no reason to refuse anything."""


class LoopDelay:
    """Tells overload from a burst by how long the loop's turns take, since whatever is ready waits for one turn.

    It sets no timer. A question starts the measuring, and the first quick turn ends it.
    """

    def __init__(self) -> None:
        self._measuring = False
        self._standing = 0.0
        self._quick_at = self._stood_at = -math.inf
        self._slow_since = math.inf
        """From the end of the first slow turn, so that a single stall does not count."""

    def standing(self) -> float:
        """Returns the last turn's length if every turn for an `INTERVAL` took longer than `TARGET`, and otherwise zero.

        Refusing work makes turns quick. So a delay that returns within an `INTERVAL` stands again at once.
        """
        if not self._measuring:
            loop = asyncio.get_running_loop()
            if loop.time() >= self._quick_at + TARGET:
                self._measuring, self._slow_since = True, math.inf
                loop.call_soon(self._begin_turn, loop)
        return self._standing

    def _begin_turn(self, loop: asyncio.AbstractEventLoop) -> None:
        loop.call_soon(self._end_turn, loop, loop.time())

    def _end_turn(self, loop: asyncio.AbstractEventLoop, began: float) -> None:
        now = loop.time()
        if now - began <= TARGET:
            self._measuring, self._standing, self._quick_at = False, 0.0, now
            return
        self._slow_since = min(self._slow_since, now)
        if now - self._slow_since >= INTERVAL or began - self._stood_at < INTERVAL:
            self._standing, self._stood_at = now - began, now
        self._begin_turn(loop)
