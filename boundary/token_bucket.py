"""A rate limit for attempts that are likely to fail."""

import asyncio
import math

INTERVAL, BURST = 0.25, 8


class TokenBucket:
    """Allows one attempt in each INTERVAL seconds, and after a pause BURST at once."""

    __slots__ = ("_next",)

    def __init__(self) -> None:
        self._next = -math.inf

    def take(self) -> bool:
        now = asyncio.get_running_loop().time()
        if now < self._next:
            return False
        self._next = max(self._next, now - INTERVAL * (BURST - 1)) + INTERVAL
        return True
