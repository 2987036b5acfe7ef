"""Slows down the sessions that flood, by giving them their refusals no faster than the server can afford.

A refusal frees its place in a session, and a flooder fills that place at once, so refusing could take all the CPU. A
refusal that waits keeps its place instead. The session is then full, which holds its client back and loses nothing.
"""

import asyncio

from boundary.items import Answer, ReturnAddress

RATE, BURST = 8000, 8000
"""Refusals a second, over all sessions, and how many may exceed that before any has to wait."""
LONGEST_DELAY = 1.0
SPARED = 16
"""So many refusals of each session never wait in any one second, since a session that gets no more does not flood."""


class Throttle:
    def __init__(self) -> None:
        self._due = -float("inf")
        """When the last refusal so far would have left, if they all had left at `RATE`."""
        self._refused: dict[ReturnAddress, int] = {}
        """Each session's refusals in this second, counted only while the rate is exceeded."""

    def hold_back(self, session: ReturnAddress, answers: list[Answer], refusals: list[int]) -> list[Answer]:
        """Returns the answers to deliver now. `refusals` are the positions of those that it may deliver later."""
        loop = asyncio.get_running_loop()
        now = loop.time()
        self._due = min(max(self._due, now - BURST / RATE) + len(refusals) / RATE, now + LONGEST_DELAY)
        if self._due <= now:
            return answers
        if not self._refused:
            loop.call_later(1, self._refused.clear)
        refused = self._refused[session] = self._refused.get(session, 0) + len(refusals)
        if refused <= SPARED:
            return answers
        loop.call_at(self._due, session.deliver, [answers[at] for at in refusals])
        held = set(refusals)
        return [answer for at, answer in enumerate(answers) if at not in held]
