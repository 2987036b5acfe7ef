"""Pauses of our own event loop, and the time that they give back to every deadline.

A stopped process, a frozen virtual machine and a long turn of the loop all look alike: a timer rings late. Whoever we
were waiting for may have replied long ago, or may be waiting for our next step. So a deadline that falls in a pause,
or just after it, is postponed.
"""

import asyncio
import math
from dataclasses import dataclass
from weakref import ref

SHORTEST = 0.05
"""A timer that is later than this shows a pause."""
RESPITE = 3.0
"""The most time that a pause gives back: enough for the round trips of a handshake or of a cold resolution."""


@dataclass
class _Pause:
    began: float
    ended: float
    respite: float


_NONE = _Pause(-math.inf, -math.inf, 0)
_LATEST: dict[ref[asyncio.AbstractEventLoop], _Pause] = {}
"""A WeakKeyDictionary would run Python code at each of the many lookups."""
_WAKE_UPS: dict[ref[asyncio.AbstractEventLoop], list[float]] = {}
"""The times at which the tasks in `watchful_sleep` are due."""


def _latest(loop: asyncio.AbstractEventLoop) -> _Pause:
    return _LATEST.get(ref(loop), _NONE)


def note_turn(due: float) -> None:
    """Records a pause if the running callback, which should have run at `due`, is late."""
    loop = asyncio.get_running_loop()
    now = loop.time()
    if now - due > SHORTEST:
        latest = _latest(loop)
        began = max(due, latest.ended)  # one pause makes many timers late
        respite = min(now - began, RESPITE)
        if respite > SHORTEST and now + respite > latest.ended + latest.respite:
            _LATEST[ref(loop, _LATEST.pop)] = _Pause(began, now, respite)
        elif respite <= SHORTEST and due < latest.began:  # it began earlier than the first late timer could tell
            _LATEST[ref(loop, _LATEST.pop)] = _Pause(due, latest.ended, latest.respite)


def postponed(deadline: float, since: float = -math.inf) -> float:
    """Returns the time at which to judge a deadline: itself, unless the latest pause has moved it.

    `since` is when the wait began. A wait gets back no more than its own length. Keep the original deadline and ask
    again each time, so that a loop that is always late still reaches it.
    """
    pause = _latest(asyncio.get_running_loop()) if _LATEST else _NONE
    if deadline < pause.began or since >= pause.ended:
        return deadline
    return max(deadline, pause.ended + min(deadline - since, pause.respite))


def paused_since(moment: float) -> bool:
    """Returns whether the loop has paused since then, so that a time measured from then says nothing about a peer."""
    return bool(_LATEST) and _latest(asyncio.get_running_loop()).ended > moment


def recent_pause() -> float:
    """Returns the length of a pause that ended within the last second, or zero. Its input is being read all at once."""
    loop = asyncio.get_running_loop()
    if wake_ups := _WAKE_UPS.get(ref(loop)):  # the input may be read before the first late timer runs
        note_turn(min(wake_ups))
    pause = _latest(loop)
    return pause.ended - pause.began if pause.ended > loop.time() - 1 else 0.0


async def watchful_sleep(seconds: float) -> None:
    """Sleeps, and notices a pause meanwhile. An idle server has no deadline that would show one."""
    loop = asyncio.get_running_loop()
    wake_ups = _WAKE_UPS.setdefault(ref(loop, _WAKE_UPS.pop), [])
    wake_ups.append(due := loop.time() + seconds)
    try:
        await asyncio.sleep(seconds)
        note_turn(due)
    finally:
        wake_ups.remove(due)
