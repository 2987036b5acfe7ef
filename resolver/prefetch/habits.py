"""Learns what a household asks for, and resolves it before it is asked again.

There are two kinds of guess. An address that is in use is refreshed the moment it expires. And when a client asks for a
name, the expired answers that have followed it before are fetched too.

Guesses are paid for from a credit. It grows only with the misses that a cache without guesses would have had, so
guessing never takes the resolutions above ALLOWANCE times those. The lower the credit, the likelier a guess must be.
"""

import asyncio
import heapq
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import dns.rcode
from dns.rdatatype import RdataType

from boundary.items import Client
from boundary.waiting import Alarm
from resolver.cache.entry import Entry
from resolver.cache.table import Cache
from resolver.prefetch.followers import Followers
from resolver.result import Clock
from resolver.stages.query import Answer
from resolver.verdict import RESOLVED
from resolver.wire.queries import QueryFlags
from resolver.wire.records import Key, make_key

ALLOWANCE = 1.8
"""Resolutions, guesses included, for each miss that there would be without guesses."""
MOST_CREDIT = 400
LEAST_WORTH = 20
"""A guess is made if the chance that it is used, times the credit, reaches this. So a few queries cause none."""

HABITS = 8192
"""Questions that are remembered. The one that was asked longest ago makes room."""
PER_SECOND = 200
"""The most queries that are noted in a second, and the most expiries looked at. A busier server pays for no more."""

RECENT_USES = 8
"""A question's rate is taken from about this many uses, so that it follows a change of habit."""
PRIOR = 15
"""Seconds that are added to the time which those uses took, so that a first use does not show an endless rate."""

QUIET_GAPS, LONGEST_QUIET = 10, 120
"""Refreshing stops when no query has come for so many of the usual gaps between queries, or for so many seconds."""

_A, _AAAA = (make_key(b"", rdtype) for rdtype in (RdataType.A, RdataType.AAAA))
_SERVFAIL = dns.rcode.SERVFAIL.value

Guess = Callable[[Key, QueryFlags, Client, Callable[[Answer], None]], bool]
"""Resolves a question as that client would, and calls back with the answer. False if its policy forbids that."""
Asked = tuple[Key, QueryFlags, Client, Entry | None]
"""A client's query, with the cached answer that it got, or None if it waits for one."""


class Habit:
    """How one question is used. Times are whole wall-clock seconds."""

    __slots__ = ("client", "flags", "guessing", "last", "missed", "planned", "since", "ttl", "uses")

    client: Client
    flags: QueryFlags

    def __init__(self, now: int, missed: int) -> None:
        self.uses, self.since, self.last = 0, now, 0
        self.ttl = 0
        """The longest that its answer has had. An upstream's cache gives what is left of one."""
        self.missed = missed
        """When a cache without guesses would last have fetched it."""
        self.planned = self.guessing = False

    def use(self, now: int) -> None:
        self.uses, self.last = self.uses + 1, now
        if self.uses >= RECENT_USES:
            self.uses, self.since = self.uses // 2, (self.since + now) // 2

    def chance(self, now: int) -> float:
        """That an answer which is fetched now is used before it expires."""
        expected = self.ttl * self.uses / (now - self.since + PRIOR)
        return expected / (1 + expected)


class Habits:
    def __init__(self, cache: Cache, clock: Clock, guess: Guess) -> None:
        self.full_second = -1
        """The second in which it wants to be told of no further query."""
        self._cache, self._clock, self._guess = cache, clock, guess
        self._alarm: Alarm | None = None
        self.forget()

    def forget(self) -> None:
        """Nothing more is guessed until it has learnt anew."""
        self._habits: OrderedDict[Key, Habit] = OrderedDict()
        self._followers = Followers()
        self._due: list[tuple[int, Key, bool]] = []
        """A heap of when to look at which answer, and whether it is known not to be in the cache."""
        self._credit = 0.0
        self._second = self._noted = 0
        self._usual_gap = 1.0
        if self._alarm:
            self._alarm.disarm()
            self._alarm = None

    def note(self, queries: list[Asked]) -> None:
        """Learns from one batch of queries, and starts what usually follows them."""
        moment = self._clock()
        if (now := int(moment)) != self._second:
            self._begin_second(now)
        leaders = []
        for key, flags, client, entry in queries[: PER_SECOND - self._noted]:
            if not flags.checking_disabled:
                self._use(key, flags, client, entry, now)
                self._followers.note(client.address, key, may_lead := key.endswith(_A), moment)
                if may_lead:
                    leaders.append((key, client))
            self._noted += 1
        if self._noted >= PER_SECOND:
            self.full_second = now
        for key, client in leaders:
            self._start_followers(key, client, now)
        if not self._alarm:
            self._set_alarm()

    def _begin_second(self, now: int) -> None:
        if now < self._second - 1:  # the clock was set back
            self.forget()
        if self._second:
            self._usual_gap += (min(now - self._second, LONGEST_QUIET) - self._usual_gap) / 8
        self._second, self._noted = now, 0

    def _use(self, key: Key, flags: QueryFlags, client: Client, entry: Entry | None, now: int) -> None:
        if habit := self._habits.get(key):
            self._habits.move_to_end(key)
        else:
            habit = self._habits[key] = Habit(now, entry.stored if entry else 0)
            if len(self._habits) > HABITS:
                self._habits.popitem(last=False)
        habit.client, habit.flags = client, flags
        if habit.last == now:
            return
        habit.use(now)
        if entry and entry.ttl > habit.ttl:
            habit.ttl = entry.ttl
        if now >= habit.missed + habit.ttl:
            habit.missed = now
            self._credit = min(self._credit + ALLOWANCE, MOST_CREDIT)
        if not entry and not habit.guessing:
            self._credit = max(self._credit - 1, -MOST_CREDIT)
        self._plan(key, habit, entry.stored + entry.ttl if entry else now + 2)

    def _start_followers(self, leader: Key, client: Client, now: int) -> None:
        for key, chance in self._followers.of(leader):
            if chance * self._credit >= LEAST_WORTH and (habit := self._habits.get(key)) and habit.last != now:
                entry = self._cache.peek(key)
                if entry and not entry.fresh(now) and _is_an_answer(entry):
                    self._start(key, habit, client)

    def _plan(self, key: Key, habit: Habit, when: int, absent: bool = False) -> None:
        """Only addresses are kept fresh, since they are what a connection waits for."""
        if habit.planned or not key.endswith((_A, _AAAA)):
            return
        habit.planned = True
        heapq.heappush(self._due, (when, key, absent))
        if len(self._due) > 2 * HABITS:  # half are for habits that have made room
            self._due = list({each[1]: each for each in self._due if each[1] in self._habits}.values())
            heapq.heapify(self._due)

    def _set_alarm(self) -> None:
        """Answers expire on the full second."""
        self._alarm = Alarm(asyncio.get_running_loop().time() + 1.002 - self._clock() % 1, self._tick)

    def _tick(self) -> None:
        self._alarm, moment = None, self._clock()
        now = int(moment)
        self._followers.learn(moment)
        if not -1 <= now - self._second <= min(QUIET_GAPS * self._usual_gap, LONGEST_QUIET):
            return
        for _ in range(PER_SECOND):
            if not self._due or self._due[0][0] > now:
                break
            self._refresh(*heapq.heappop(self._due)[1:], now)
        self._set_alarm()

    def _refresh(self, key: Key, absent: bool, now: int) -> None:
        """What a flush has removed stays away until it is asked for."""
        if not (habit := self._habits.get(key)):
            return
        habit.planned, entry = False, self._cache.peek(key)
        if not (_is_an_answer(entry) if entry else absent):
            return
        if entry and entry.ttl > habit.ttl:
            habit.ttl = entry.ttl
        if entry and entry.fresh(now):
            self._plan(key, habit, entry.stored + entry.ttl)
        elif habit.chance(now) * self._credit >= LEAST_WORTH:
            self._start(key, habit, habit.client)

    def _start(self, key: Key, habit: Habit, client: Client) -> None:
        if not habit.guessing:
            habit.guessing = True
            if self._guess(key, habit.flags, client, partial(self._guessed, key, habit)):
                self._credit -= 1
            else:
                habit.guessing = False

    def _guessed(self, key: Key, habit: Habit, answer: Answer) -> None:
        """After a failure, only a client's own query tries again. An upstream's last second gives a TTL of zero."""
        habit.guessing, entry = False, answer.entry
        if answer.verdict.kind is RESOLVED and _is_an_answer(entry):
            self._plan(key, habit, entry.stored + (entry.ttl or 1), absent=not entry.ttl)


def _is_an_answer(entry: Entry) -> bool:
    return entry.rcode != _SERVFAIL and not entry.unfinished
