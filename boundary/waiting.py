"""Waiting with a deadline, where the deadline interrupts nobody. Times are those of the event loop."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from boundary.pauses import note_turn, postponed

T = TypeVar("T")


class Alarm:
    """Calls back at a deadline, unless it is disarmed first. Every deadline that others must meet is one of these.

    It never holds our own lateness against them: a pause postpones it, and the loop reads its sockets once more
    before the callback runs. uvloop would otherwise run the timers that are due first.
    """

    __slots__ = ("_args", "_callback", "_due", "_handle", "_loop", "_since", "_when")

    def __init__(self, when: float, callback: Callable[..., object], *args: Any) -> None:
        self._loop = loop = asyncio.get_running_loop()
        self._callback = callback
        self._args = args
        self._since = loop.time()
        self._when = self._due = when
        self._handle: asyncio.Handle | None = loop.call_at(when, self._ring)

    def disarm(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
            self._handle = None
        self._args = ()  # they often lead back here, and a cycle would be left to the collector

    def _ring(self) -> None:
        note_turn(max(self._due, self._since))
        # What is queued now runs before the loop's next poll, and what that queues runs after it.
        self._handle = self._loop.call_soon(self._await_poll)

    def _await_poll(self) -> None:
        self._handle = self._loop.call_soon(self._judge)

    def _judge(self) -> None:
        note_turn(max(self._due, self._since))  # a pause may have begun since the poll
        due = postponed(self._when, self._since)
        if due > self._due and due > self._loop.time():
            self._due = due
            self._handle = self._loop.call_at(due, self._ring)
        else:
            self._handle = None
            self._callback(*self._args)


class Waiters:
    """Calls back each waiter once: soon after it is woken, or when it has waited for `patience` seconds.

    A timer, or a callback of the loop, costs more than most waiters' work. So they all share one of each.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._waiting: dict[Callable[[], None], float] = {}
        self._woken: list[Callable[[], None]] = []
        self._timer: Alarm | None = None

    def add(self, callback: Callable[[], None], loop: asyncio.AbstractEventLoop) -> None:
        """Adds a waiter. The callback must not raise."""
        self._waiting[callback] = when = loop.time() + self._patience
        if self._timer is None:
            self._timer = Alarm(when, self._ring, when, loop)

    def wake(self, callback: Callable[[], None], loop: asyncio.AbstractEventLoop) -> None:
        if self._waiting.pop(callback, None) is not None:
            if not self._woken:
                loop.call_soon(self._call_back)
            self._woken.append(callback)

    def _call_back(self) -> None:
        woken, self._woken = self._woken, []
        for callback in woken:
            callback()
        if self._timer is not None and not self._waiting:
            self._timer.disarm()
            self._timer = None

    def _ring(self, due: float, loop: asyncio.AbstractEventLoop) -> None:
        self._timer, due = None, max(due, loop.time())
        for callback, when in list(self._waiting.items()):
            if when > due:
                self._timer = Alarm(when, self._ring, when, loop)
                break
            self.wake(callback, loop)


class BaseMailbox:
    """Does the work of `Mailbox`, which cannot be compiled since it is generic."""

    __slots__ = ("_items", "_reader")

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._reader: asyncio.Future[None] | None = None

    def put(self, item: Any) -> None:
        self._items.append(item)
        self._wake()

    async def get(self, until: float) -> Any:
        """Returns the next item, or None if there is none by `until`."""
        if not self._items:
            self._reader = asyncio.get_running_loop().create_future()
            alarm = Alarm(until, self._wake)
            try:
                await self._reader
            finally:
                alarm.disarm()
        return self._items.pop(0) if self._items else None

    def _wake(self) -> None:
        if self._reader is not None and not self._reader.done():
            self._reader.set_result(None)


class Mailbox(BaseMailbox, Generic[T]):
    """A queue with one reader, for whom running out of time is a value."""

    __slots__ = ()

    if TYPE_CHECKING:

        def put(self, item: T) -> None: ...

        async def get(self, until: float) -> T | None: ...
