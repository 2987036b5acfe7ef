"""Learns what a household asks for, and resolves it before it is asked again.

There are two kinds of guess. An address that is in use is refreshed the moment it expires. And when a client asks for a
name, the expired answers that have followed it before are fetched too.

Guesses are paid for from a credit. It grows only with the misses that a cache without guesses would have had, so
guessing never takes the resolutions above ALLOWANCE times those. The lower the credit, the more a guess must
promise to save.
"""

import asyncio
import heapq
from collections import OrderedDict, deque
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

ALLOWANCE = 1.6
"""Resolutions, guesses included, for each miss that there would be without guesses."""
MOST_CREDIT = 400
LEAST_WORTH = 6
"""A guess is made if its worth, which is 1 at most, times the credit reaches this. So a few queries cause none."""

SERVERS = 1024
"""Name servers and upstreams for which it is remembered how long a guess takes."""
SHORTEST_WAIT, LONGEST_WAIT = 0.002, 1.0
"""Seconds. A quicker guess has found its records in the cache, and a slower one has met a fault."""

HABITS = 8192
"""Questions that are remembered. The one that was asked longest ago makes room."""
PER_SECOND = 200
"""The most queries that are noted in a second, and the most expiries looked at. A busier server pays for no more."""
LULL, PER_TURN_IN_LULL = 0.01, 8
"""After so many seconds without a query, so many guesses begin together. They then share packets and wake-ups."""

RECENT_USES = 8
"""A question's rate is taken from about this many uses, so that it follows a change of habit."""
PRIOR = 15
"""Seconds that are added to the time which those uses took, so that a first use does not show an endless rate."""
FIRST_USE = 0.2
"""What the first use counts for. It mostly starts the clock, since most names that are asked for once never return."""

QUIET_GAPS, LONGEST_QUIET = 10, 120
"""Refreshing stops when no query has come for so many of the usual gaps between queries, or for so many seconds."""

_ADDRESSES = _A, _AAAA = make_key(b"", RdataType.A), make_key(b"", RdataType.AAAA)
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

    def chance(self, now: int, ttl: int) -> float:
        """That it is asked within so many seconds from now."""
        expected = ttl * (self.uses - 1 + FIRST_USE) / (now - self.since + PRIOR)
        return expected / (1 + expected)


class Habits:
    def __init__(self, cache: Cache, clock: Clock, guess: Guess) -> None:
        self.full_second = -1
        """The second in which it wants to be told of no further query."""
        self._cache, self._clock, self._guess = cache, clock, guess
        self._alarm: Alarm | None = None
        self._turn_due = False
        self.forget()

    def forget(self) -> None:
        """Nothing more is guessed until it has learnt anew."""
        self._habits: OrderedDict[Key, Habit] = OrderedDict()
        self._followers = Followers()
        self._due: list[tuple[int, Key, bool]] = []
        """A heap of when to look at which answer, and whether it is known not to be in the cache."""
        self._unlearnt: list[tuple[float, list[Asked]]] = []
        self._leaders: list[tuple[Key, Client]] = []
        """Questions that have just been asked, and whose followers are yet to be considered."""
        self._wanted: deque[tuple[Key, Habit, Client]] = deque()
        """Guesses that are paid for, and wait for their turn."""
        self._waits: dict[str, float] = {}
        """The seconds that a guess takes, by the server that gives the last part of its answer."""
        self._credit = self._usual_wait = self._noted_at = 0.0
        self._second = self._noted = 0
        self._usual_gap = 1.0
        if self._alarm:
            self._alarm.disarm()
            self._alarm = None

    def note(self, queries: list[Asked]) -> None:
        """Takes one batch of queries, and has what usually follows them started once their own answers have left.

        Learning from them is put off, since that costs much less for a second's queries together.
        """
        self._noted_at = moment = self._clock()
        if (now := int(moment)) != self._second:
            self._begin_second(now)
        queries = queries[: PER_SECOND - self._noted]
        self._noted += len(queries)
        if self._noted >= PER_SECOND:
            self.full_second = now
        self._unlearnt.append((moment, queries))
        for key, flags, client, _ in queries:
            if self._followers.is_leader(key) and not flags.checking_disabled:
                self._leaders.append((key, client))
                self._plan_turn()
        if not self._alarm:
            self._set_alarm()

    def _begin_second(self, now: int) -> None:
        if now < self._second - 1:  # the clock was set back
            self.forget()
        if self._second:
            self._usual_gap += (min(now - self._second, LONGEST_QUIET) - self._usual_gap) / 8
        self._second, self._noted = now, 0

    # Learning.

    def _learn(self) -> None:
        """Takes in the queries that have been noted. It runs before anything is decided, and before a guess ends."""
        for moment, queries in self._unlearnt:
            now = int(moment)
            for key, flags, client, entry in queries:
                if not flags.checking_disabled:
                    self._use(key, flags, client, entry, now)
                    self._followers.note(client.address, key, key.endswith(_A), moment)
        self._unlearnt.clear()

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

    # Choosing.

    def _plan(self, key: Key, habit: Habit, when: int, absent: bool = False) -> None:
        """Only addresses are kept fresh, since they are what a connection waits for."""
        if habit.planned or not key.endswith(_ADDRESSES):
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
        self._learn()
        self._followers.learn(moment)
        if not -1 <= now - self._second <= min(QUIET_GAPS * self._usual_gap, LONGEST_QUIET):
            return
        for _ in range(PER_SECOND):
            if not self._due or self._due[0][0] > now:
                break
            _, key, absent = heapq.heappop(self._due)
            self._refresh(key, absent, now)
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
        else:
            # A connection waits for both kinds of address, so one is of use only for as long as the other lasts.
            twin = self._habits.get(key[:-4] + (_AAAA if key.endswith(_A) else _A))
            ttl = min(habit.ttl, twin.ttl) if twin and twin.ttl else habit.ttl
            self._consider(key, habit, habit.client, habit.chance(now, ttl), entry)

    def _consider_followers(self, leader: Key, client: Client, now: int) -> None:
        for key, chance in self._followers.of(leader):
            if (habit := self._habits.get(key)) and habit.last != now:
                entry = self._cache.peek(key)
                if entry and not entry.fresh(now) and _is_an_answer(entry):
                    self._consider(key, habit, client, chance if key.endswith(_ADDRESSES) else chance / 4, entry)

    def _consider(self, key: Key, habit: Habit, client: Client, chance: float, expired: Entry | None) -> None:
        """A guess is worth the chance that it is used, times the wait that it then saves, relative to the usual one."""
        wait = self._waits.get(expired.upstream) if expired else None
        worth = min(1.0, chance * wait / self._usual_wait) if wait else chance
        if worth * self._credit >= LEAST_WORTH and not habit.guessing and len(self._wanted) < PER_SECOND:
            habit.guessing = True
            self._credit -= 1
            self._wanted.append((key, habit, client))
            self._plan_turn()

    # Guessing.

    def _plan_turn(self) -> None:
        if not self._turn_due:
            self._turn_due = True
            asyncio.get_running_loop().call_soon(self._take_turn)

    def _take_turn(self) -> None:
        """Starts a few guesses. While a page loads it starts just one, so that the page's next query goes first."""
        self._learn()
        moment = self._clock()
        for leader, client in self._leaders:
            self._consider_followers(leader, client, int(moment))
        self._leaders.clear()
        is_lull = moment - self._noted_at > LULL
        for _ in range(min(len(self._wanted), PER_TURN_IN_LULL if is_lull else 1)):
            key, habit, client = self._wanted.popleft()
            if not self._guess(key, habit.flags, client, partial(self._guessed, key, habit, moment)):
                habit.guessing = False
                self._credit += 1
        self._turn_due = False
        if self._wanted:
            self._plan_turn()

    def _guessed(self, key: Key, habit: Habit, began: float, answer: Answer) -> None:
        """After a failure, only a client's own query tries again. An upstream's last second gives a TTL of zero."""
        self._learn()
        habit.guessing, entry = False, answer.entry
        if answer.verdict.kind is RESOLVED and _is_an_answer(entry):
            self._note_wait(entry.upstream, self._clock() - began)
            self._plan(key, habit, entry.stored + (entry.ttl or 1), not entry.ttl)

    def _note_wait(self, server: str, wait: float) -> None:
        if SHORTEST_WAIT < wait < LONGEST_WAIT:
            usual, before = self._usual_wait or wait, self._waits.pop(server, wait)
            self._usual_wait, self._waits[server] = usual + (wait - usual) / 16, before + (wait - before) / 4
            if len(self._waits) > SERVERS:
                del self._waits[next(iter(self._waits))]


def _is_an_answer(entry: Entry) -> bool:
    return entry.rcode != _SERVFAIL and not entry.unfinished
