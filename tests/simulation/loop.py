"""The virtual-time loop: in-memory sockets, a world outside the process, pauses, and a deadlock detector.

The ready queue keeps its order, as asyncio promises. The seed decides only between timers that are due together,
between sockets that are ready together, and in which turn of an instant something from outside arrives.
"""

import asyncio
import linecache
import math
from heapq import heappop, heappush
from itertools import count
from pathlib import Path
from random import Random

from tests.support.virtual import VirtualLoop

DIGITS = 6
"""Times are rounded to microseconds, so that sums such as 0.1 + 0.2 and 0.3 tie."""
MOST_TURNS = 20_000
"""At one instant. More is a livelock."""


class Deadlock(Exception):
    """The main task cannot end. The message says who waits for what."""


class SimulatedLoop(VirtualLoop):
    def __init__(self, seed=0, horizon=math.inf, uvloop=False):
        """With seed 0, ties go in the order of their making. Nothing may be left to do at the time `horizon`.

        With `uvloop`, a turn has that loop's order: the timers that are due, the ready queue, and then the sockets.
        asyncio's own loop polls the sockets first, and runs their callbacks ahead of the timers.
        """
        super().__init__()
        self.random = Random(seed) if seed else None
        self.horizon = horizon
        self.sockets = {}
        """By descriptor: the in-memory sockets that are open."""
        self.each_turn = self.when_idle = lambda: None
        self.turn = 0
        """Counts them."""
        self.spent = 0
        """In this turn."""
        self.pauses = []
        """When each began and ended."""
        self.tasks = []
        self._uvloop = uvloop
        self._timers, self._outside, self._inbox = [], [], []
        self._order = count()
        self._turns = self._pause = 0

    def create_task(self, coro, **options):
        task = super().create_task(coro, **options)
        self.tasks.append(task)
        return task

    def call_at(self, when, callback, *args, context=None):
        now = self._jump.now
        when = round(max(when, now + 10**-DIGITS), DIGITS) if when > now else now
        timer = asyncio.TimerHandle(when, callback, args, self, context)
        heappush(self._timers, (when, self.rank(), next(self._order), timer))
        return timer

    def rank(self):
        """Draws a place among things that happen at the same instant."""
        return self.random.random() if self.random else 0

    def outside(self, when, rank, callback, *args):
        """Plans something that happens outside the process, even while that is paused or busy.

        Things of one rank and time keep their order. After a callback that returns True, the loop gets a turn.
        """
        heappush(self._outside, (round(when, DIGITS), rank, next(self._order), callback, args))

    def arrive(self, callback, *args):
        """Calls back at the next poll, as a socket that has become readable does."""
        self._inbox.append(asyncio.Handle(callback, args, self))

    def pause(self, seconds):
        """Stops the process for so long, just after its next poll."""
        self._pause += seconds

    def spend(self, seconds):
        """Time passes within a turn, as it does while a CPU works."""
        self._let_pass(seconds)
        self.spent += seconds

    def timed(self):
        """The callbacks of the timers that are set for later."""
        return [timer._callback for when, *_, timer in self._timers if when > self.time() and not timer.cancelled()]

    def watches(self, descriptor):
        return descriptor in self._jump._fd_to_key

    def run(self, main):
        """Runs a coroutine, and closes the loop. Raises Deadlock."""
        try:
            return self.run_until_complete(self.create_task(main, name="main"))
        finally:
            self._abandon()

    def _run_once(self):
        events, ready, timers = self._poll(), self._ready, self._timers
        if self._uvloop:
            _run(events)
        else:
            ready += events
        if self._pause:
            began, seconds, self._pause = self.time(), self._pause, 0
            self._let_pass(seconds)
            self.pauses.append((began, self.time()))
        now, due = self._jump.now, []
        while timers and timers[0][0] <= now:
            due.append(heappop(timers)[-1])
        if self._uvloop:
            _run(due)
        else:
            ready += due
        handles = list(ready)
        ready.clear()
        _run(handles)
        self.each_turn()

    def _poll(self):
        """Lets time pass until the process has something to do. Returns the callbacks of the ready sockets."""
        self.turn, self._turns, self.spent = self.turn + 1, self._turns + 1, 0
        if self._turns > MOST_TURNS:
            raise self._deadlock("the loop spins and time stands still")
        timers, outside = self._timers, self._outside
        while True:
            now = self._jump.now
            while timers and timers[0][-1]._cancelled:
                heappop(timers)
            busy = self._ready or self._stopping or (timers and timers[0][0] <= now)
            if outside and outside[0][0] <= now and not (busy and self.random and self.random.random() < 0.5):
                while outside and outside[0][0] <= now and not self._happen():
                    pass
            if (events := self._events()) or busy or self._pause:
                return events
            if outside and outside[0][0] <= now:
                continue
            self.when_idle()
            if self._ready:
                return events
            if not (timers or outside):
                raise self._deadlock("nothing is runnable or timed")
            if (later := min(each[0][0] for each in (timers, outside) if each)) > self.horizon:
                raise self._deadlock("nothing is runnable, and the timers lead nowhere")
            self._jump.now, self._turns = later, 0

    def _events(self):
        events, self._inbox, sockets = self._inbox, [], self.sockets
        for key in self._jump._fd_to_key.values():
            if sock := sockets.get(key.fd):
                reader, writer = key.data
                if reader and sock.readable:
                    events.append(reader)
                if writer and sock.writable:
                    events.append(writer)
        if self.random and len(events) > 1:
            self.random.shuffle(events)
        return events

    def _let_pass(self, seconds):
        ends, outside = round(self._jump.now + seconds, DIGITS), self._outside
        while outside and outside[0][0] < ends:
            self._jump.now = max(self._jump.now, outside[0][0])
            self._happen()
        self._jump.now = ends

    def _happen(self):
        *_, callback, args = heappop(self._outside)
        try:
            return callback(*args)
        except Exception as error:
            self.call_exception_handler({"message": "something failed outside the process", "exception": error})
            return False

    def _deadlock(self, reason):
        waits = (f"  {task.get_name()} waits {waits_for(task)}" for task in self.tasks if not task.done())
        return Deadlock("\n".join([f"deadlock at {self.time():g} s: {reason}", *waits]))

    def _abandon(self):
        """Unwinds what a failed run left, so that it cannot disturb the next run when it is collected."""
        self.set_exception_handler(lambda *_: None)
        self._poll, self._pause = list, 0
        for _ in range(10):
            if not [task for task in self.tasks if task.cancel()]:
                break
            self.call_soon(self.stop)
            self.run_forever()
        self.close()


def _run(handles):
    for handle in handles:
        if not handle._cancelled:
            handle._run()


def waits_for(task):
    """The innermost line outside asyncio at which the task is suspended, and the lock or queue beneath it."""
    place, thing = "to start", ""
    step = task.get_coro()
    while frame := getattr(step, "cr_frame", None) or getattr(step, "gi_frame", None):
        code = frame.f_code
        if frame.f_globals.get("__name__", "").startswith("asyncio."):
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
