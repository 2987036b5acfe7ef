"""The example session. Its clock steps on only when each event has had its effects, so load cannot reorder them."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from sheetbend.base.errors import UserError

REQUESTS = range(1, 11)
TICK = 5
"""The step of the script's clock. All times of the script are in milliseconds."""
SPACING = 10
END_OF_INPUT = REQUESTS[-1] * SPACING + TICK
PATIENCE = 60
"""The real seconds that one event may take to have its effects."""


def duration(number: int) -> int:
    return (number % 5 + 1) * 10


@dataclass
class SceneLog:
    """When each thing was seen to happen, by request."""

    began: dict[int, int] = field(default_factory=dict)
    finished: dict[int, int] = field(default_factory=dict)
    cancelled: dict[int, int] = field(default_factory=dict)
    answered: dict[int, int] = field(default_factory=dict)
    """When the client got each answer."""
    input_ended: int | None = None
    """When the server saw the end of input."""

    @property
    def pending(self) -> list[int]:
        return [number for number in self.began if number not in self.answered]


class Conversation(NamedTuple):
    """What the script can do with a client that is connected to one of the servers."""

    send: Callable[[int], object]
    end_input: Callable[[], object]
    input_ended: Callable[[], bool]
    """Tells whether the server has reacted to the end of input."""
    over: Callable[[], bool]
    """Tells whether no more answers can come."""


class Script:
    def __init__(self) -> None:
        self.record = SceneLog()
        self._now = 0
        self._ticks: defaultdict[int, asyncio.Event] = defaultdict(asyncio.Event)

    async def work(self, number: int) -> None:
        """Does a request's work, which is the same for every server."""
        self.record.began[number] = self._now
        try:
            await self._ticks[self._now + duration(number)].wait()
        except asyncio.CancelledError:
            self.record.cancelled[number] = self._now
            raise
        self.record.finished[number] = self._now

    def answered(self, number: int) -> None:
        self.record.answered[number] = self._now

    async def play(self, conversation: Conversation) -> SceneLog:
        record = self.record
        while self._now < END_OF_INPUT or len(record.finished) + len(record.cancelled) < len(REQUESTS):
            self._now += TICK
            self._ticks[self._now].set()
            await _until(lambda: self._caught_up(conversation))
            if self._now % SPACING == 0 and self._now // SPACING in REQUESTS:
                conversation.send(self._now // SPACING)
                await _until(lambda: self._now // SPACING in record.began)
            if self._now == END_OF_INPUT:
                conversation.end_input()
                await _until(conversation.input_ended)
                record.input_ended = self._now
        await _until(conversation.over)
        return record

    def _caught_up(self, conversation: Conversation) -> bool:
        record = self.record
        due = {number for number, began in record.began.items() if began + duration(number) <= self._now}
        due -= record.cancelled.keys()
        return due <= record.finished.keys() and (conversation.over() or due <= record.answered.keys())


async def _until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise UserError(f"the demo made no progress for {PATIENCE} s")
        await asyncio.sleep(0.001)
