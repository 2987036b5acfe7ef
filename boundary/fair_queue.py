"""The queues in which handshakes and bulky input wait for the CPU, so that turns stay short and clients take turns."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from boundary.pauses import note_turn, postponed

SLICE = 0.002
"""Of one turn of the event loop."""
SHARE = 0.25
"""Of the time that all else took in a turn, if that is more: a busy server still lets newcomers in."""
LONGEST_WAIT = 1.0
"""Clients try again at about this time (RFC 9002 §6.2.2)."""


class _Waiter(NamedTuple):
    since: float
    work: Callable[[], None]
    refuse: Callable[[], None] | None

    def waited(self, now: float) -> float:
        """Returns how long it has waited, less what a pause of the loop has given back."""
        return now + LONGEST_WAIT - postponed(self.since + LONGEST_WAIT, self.since)


class FairQueue:
    """A queue for each client, served in rotation. As in FQ-CoDel (RFC 8290), one that had none goes ahead.

    While there is time to spare, nothing waits. It sets no timer.
    """

    def __init__(self) -> None:
        self._queues: dict[str, deque[_Waiter]] = {}
        self._lanes: deque[deque[str]] = deque([deque(), deque()])
        """The new clients and the old. They alternate, so that a crowd of new ones cannot starve the rest."""
        self._new, self._old = self._lanes
        self._length = 0
        self._spent = 0.0
        self._paused_at = math.inf
        """When we asked for the loop's next turn."""

    def __len__(self) -> int:
        return self._length

    @property
    def vacant(self) -> bool:
        """Whether work that was submitted now would run at once."""
        return not self._length and self._spent < SLICE

    def waited(self, client: str) -> float:
        """Returns the seconds for which the client's oldest work has waited."""
        queue = self._queues.get(client)
        return queue[0].waited(asyncio.get_running_loop().time()) if queue else 0.0

    def submit(self, client: str, work: Callable[[], None], refuse: Callable[[], None] | None = None) -> None:
        """Calls `work`, now or later. If it has waited too long by then, it calls `refuse` instead."""
        loop = asyncio.get_running_loop()
        if self.vacant:
            self._run(loop, work)
        else:
            if client not in self._queues:
                self._queues[client] = deque()
                self._new.append(client)
            self._queues[client].append(_Waiter(loop.time(), work, refuse))
            self._length += 1
        self._ask_for_turn(loop)

    def _run(self, loop: asyncio.AbstractEventLoop, work: Callable[[], None]) -> None:
        began = loop.time()
        work()
        self._spent += loop.time() - began
        note_turn(began)

    def _ask_for_turn(self, loop: asyncio.AbstractEventLoop) -> None:
        if (self._spent or self._queues) and self._paused_at == math.inf:
            self._paused_at = loop.time()
            loop.call_soon(self._take_turn, loop)

    def _take_turn(self, loop: asyncio.AbstractEventLoop) -> None:
        note_turn(self._paused_at)
        allowed = max(SLICE, SHARE * (loop.time() - self._paused_at))
        self._spent, self._paused_at = 0.0, math.inf
        try:
            while self._queues and self._spent < allowed:
                self._lanes.rotate()
                self._serve(loop, (self._lanes[0] or self._lanes[1]).popleft())
        finally:
            self._ask_for_turn(loop)

    def _serve(self, loop: asyncio.AbstractEventLoop, client: str) -> None:
        """Runs the client's next work.

        The client stays among the old for one more round, or it could be new each time.
        """
        queue = self._queues[client]
        if not queue:
            del self._queues[client]
            return
        self._old.append(client)
        while queue:
            waiter = queue.popleft()
            self._length -= 1
            if not self._drops(waiter, loop.time()):
                self._run(loop, waiter.work)
                return
            if waiter.refuse:
                self._run(loop, waiter.refuse)

    def _drops(self, waiter: _Waiter, now: float) -> bool:
        return False


class HandshakeQueue(FairQueue):
    """Drops a handshake that has waited for `LONGEST_WAIT`."""

    def __init__(self, limits: Counter[str]) -> None:
        super().__init__()
        self._limits = limits

    def _drops(self, waiter: _Waiter, now: float) -> bool:
        if is_late := waiter.waited(now) > LONGEST_WAIT:
            self._limits["handshake_delay"] += 1
        return is_late
