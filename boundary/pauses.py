"""Pauses of our own event loop, and the time that they give back to every deadline.

A stopped process, a frozen virtual machine and a long turn of the loop all look alike: a timer rings late. Whoever we
were waiting for may have replied long ago, or may be waiting for our next step. So a deadline that falls in a pause,
or just after it, is postponed.
"""

import asyncio
import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

SHORTEST = 0.05
"""A timer that is later than this shows a pause."""
RESPITE = 3.0
"""The most time that a pause gives back: enough for the round trips of a handshake or of a cold resolution."""


class _Pause(NamedTuple):
    began: float
    ended: float
    respite: float


_NONE = _Pause(-math.inf, -math.inf, 0)
_LATEST: WeakKeyDictionary[asyncio.AbstractEventLoop, _Pause] = WeakKeyDictionary()


def note_turn(due: float) -> None:
    """Records a pause if the running callback, which should have run at `due`, is late."""
    loop = asyncio.get_running_loop()
    now = loop.time()
    if now - due > SHORTEST:
        latest = _LATEST.get(loop, _NONE)
        began = max(due, latest.ended)  # one pause makes many timers late
        respite = min(now - began, RESPITE)
        if respite > SHORTEST and now + respite > latest.ended + latest.respite:
            _LATEST[loop] = _Pause(began, now, respite)
        elif respite <= SHORTEST and due < latest.began:  # it began earlier than the first late timer could tell
            _LATEST[loop] = latest._replace(began=due)


def postponed(deadline: float, since: float = -math.inf) -> float:
    """Returns the time at which to judge a deadline: itself, unless the latest pause has moved it.

    `since` is when the wait began. A wait gets back no more than its own length. Keep the original deadline and ask
    again each time, so that a loop that is always late still reaches it.
    """
    pause = _LATEST.get(asyncio.get_running_loop(), _NONE)
    if deadline < pause.began or since >= pause.ended:
        return deadline
    return max(deadline, pause.ended + min(deadline - since, pause.respite))


def paused_since(moment: float) -> bool:
    """Returns whether the loop has paused since then, so that a time measured from then says nothing about a peer."""
    return _LATEST.get(asyncio.get_running_loop(), _NONE).ended > moment


def recent_pause() -> float:
    """Returns the length of a pause that ended within the last second, or zero. Its input is being read all at once."""
    loop = asyncio.get_running_loop()
    pause = _LATEST.get(loop, _NONE)
    return pause.ended - pause.began if pause.ended > loop.time() - 1 else 0.0
