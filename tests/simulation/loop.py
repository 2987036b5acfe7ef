"""The virtual-time loop with in-memory sockets, a seed for what really varies, and a deadlock detector.

The ready queue keeps its order, as asyncio promises. The seed decides only between timers that are due together
and between sockets that are ready together.
"""

import asyncio
import linecache
import math
import selectors
from pathlib import Path
from random import Random

from tests.support.virtual import VirtualLoop

DIGITS = 6
"""Times are rounded to microseconds, so that sums such as 0.1 + 0.2 and 0.3 tie."""
TIE = 1e-10
"""Below the clock's resolution: it orders timers within one turn of the loop."""
MOST_TURNS = 20_000
"""At one instant. More is a livelock."""


class Deadlock(Exception):
    """The main task cannot end. The message says who waits for what."""


class SimulatedLoop(VirtualLoop):
    def __init__(self, seed=0, horizon=math.inf):
        """With seed 0, ties go in the order of their making. Nothing may be left to do at the time `horizon`."""
        super().__init__()
        self.random = Random(seed) if seed else None
        self.horizon = horizon
        self.sockets = {}
        """By descriptor: the in-memory sockets that are open."""
        self.each_turn = lambda: None
        self.spent = 0
        """In this turn."""
        self.tasks = []
        self._timers = []
        self._turns = 0
        self._jump.select = self._select

    def create_task(self, coro, **options):
        task = super().create_task(coro, **options)
        self.tasks.append(task)
        return task

    def call_at(self, when, callback, *args, context=None):
        rank = self.random.random() if self.random else 1 - 1 / (1 + len(self._timers) / 1000)
        now = self.time()
        when = round(max(when, now + 10**-DIGITS), DIGITS) if when > now else now
        timer = super().call_at(when + rank * TIE, callback, *args, context=context)
        self._timers.append((timer, callback))
        return timer

    def spend(self, seconds):
        """Time passes within a turn, as it does while a CPU works."""
        self._jump.now = round(self._jump.now + seconds, DIGITS)
        self.spent += seconds

    def timed(self):
        """The callbacks of the timers that are set for later."""
        return [call for timer, call in self._timers if timer.when() > self.time() + TIE and not timer.cancelled()]

    def watches(self, descriptor):
        return descriptor in self._jump._fd_to_key

    def run(self, main):
        """Runs a coroutine, and closes the loop. Raises Deadlock."""
        try:
            return self.run_until_complete(self.create_task(main, name="main"))
        finally:
            self._abandon()

    def _select(self, timeout):
        self.each_turn()
        self._turns, self.spent = self._turns + 1, 0
        if self._turns > MOST_TURNS:
            raise self._deadlock("the loop spins and time stands still")
        ready = []
        for key in self._jump._fd_to_key.values():
            if (sock := self.sockets.get(key.fd)) and (
                events := key.events & (selectors.EVENT_READ * sock.readable | selectors.EVENT_WRITE * sock.writable)
            ):
                ready.append((key, events))
        if self.random and len(ready) > 1:
            self.random.shuffle(ready)
        if ready or timeout == 0 or self._ready:
            return ready
        if timeout is None:
            raise self._deadlock("nothing is runnable or timed")
        if self.time() + timeout > self.horizon:
            raise self._deadlock("nothing is runnable, and the timers lead nowhere")
        if (later := round(self.time() + timeout, DIGITS)) > self.time():
            self._jump.now, self._turns = later, 0
        return []

    def _deadlock(self, reason):
        waits = (f"  {task.get_name()} waits {waits_for(task)}" for task in self.tasks if not task.done())
        return Deadlock("\n".join([f"deadlock at {self.time():g} s: {reason}", *waits]))

    def _abandon(self):
        """Unwinds what a failed run left, so that it cannot disturb the next run when it is collected."""
        self.set_exception_handler(lambda *_: None)
        self._jump.select = lambda _: []
        for _ in range(10):
            if not [task for task in self.tasks if task.cancel()]:
                break
            self.call_soon(self.stop)
            self.run_forever()
        self.close()


def waits_for(task):
    """The innermost line outside asyncio at which the task is suspended, and the lock or queue beneath it."""
    place, thing = "to start", ""
    step = task.get_coro()
    while frame := getattr(step, "cr_frame", None) or getattr(step, "gi_frame", None):
        code = frame.f_code
        if frame.f_globals["__name__"].startswith("asyncio."):
            thing = thing or _named(frame.f_locals.get("self"))
        else:
            line = linecache.getline(code.co_filename, frame.f_lineno).strip()
            place, thing = f"in {code.co_qualname} ({Path(code.co_filename).name}:{frame.f_lineno}): {line}", ""
        step = getattr(step, "cr_await", None) or getattr(step, "gi_yieldfrom", None) or frame.f_locals.get("watched")
    return thing + place


def _named(thing):
    if isinstance(thing, asyncio.Queue):
        return f"on {'a full' if thing.full() else 'an empty'} queue "
    if thing is None:
        return ""
    return f"for {thing} " if type(thing).__str__ is not object.__str__ else f"on an asyncio.{type(thing).__name__} "
