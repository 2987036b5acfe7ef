"""Learns which questions follow a name, as the other hosts of a web page follow its site."""

import math
from collections import OrderedDict, deque
from operator import itemgetter

from resolver.wire.records import Key

FOLLOWING_TIME = 1.0
"""Seconds after a name within which the same client's questions count as following it."""
HEAD_START = 0.005
"""Seconds. A question that comes sooner than this after a name would gain nothing from a guess."""
LEAD = 0.02
"""A name can lead only if its client has asked for no other for so many seconds. Else it is part of a crowd itself."""
LEADERS = 1024
"""Names whose followers are remembered. The one that was asked for longest ago makes room."""
FOLLOWERS = 36
"""For each of them. A browser asks three questions about a host."""

Chances = dict[Key, float]
"""How likely each question is to follow. After the leader's first visit, one of these two stands in for that."""
_IN_FIRST_CROWD, _LATER = -1.0, -2.0


class _Client:
    __slots__ = ("latest", "visits")

    def __init__(self) -> None:
        self.latest = -math.inf
        """When it last asked for a name that could lead."""
        self.visits: deque[tuple[float, Key, dict[Key, float]]] = deque()
        """When each ends, the question that began it, and those that have followed so far, each with its time."""


class Followers:
    """Times are wall-clock seconds."""

    def __init__(self) -> None:
        self._chances: OrderedDict[Key, Chances] = OrderedDict()
        self._clients: dict[str, _Client] = {}
        self._recurrence = {_IN_FIRST_CROWD: 0.5, _LATER: 0.5}
        """The share of followers that have come again after being seen once. The first crowd is what a page itself
        names. Later questions come from its scripts, or from another page that overlaps it, and may be less regular."""

    def note(self, address: str, key: Key, may_lead: bool, now: float) -> None:
        client = self._clients.get(address) or self._clients.setdefault(address, _Client())
        for until, leader, seen in client.visits:
            if (
                until - FOLLOWING_TIME + HEAD_START <= now <= until
                and len(seen) < FOLLOWERS
                and key[:-4] != leader[:-4]
            ):
                seen.setdefault(key, now)
        if may_lead:
            if now - client.latest >= LEAD:
                client.visits.append((now + FOLLOWING_TIME, key, {}))
            client.latest = now

    def is_leader(self, key: Key) -> bool:
        return key in self._chances

    def of(self, leader: Key) -> list[tuple[Key, float]]:
        """Each question that has followed it, with the chance that it will now."""
        chances = self._chances.get(leader)
        return [(key, self._recurrence.get(chance, chance)) for key, chance in chances.items()] if chances else []

    def learn(self, now: float) -> None:
        """Takes in the visits that have ended."""
        for address, client in list(self._clients.items()):
            while client.visits and client.visits[0][0] < now:
                _, leader, seen = client.visits.popleft()
                self._take(leader, seen)
            if not client.visits:
                del self._clients[address]

    def _take(self, leader: Key, seen: dict[Key, float]) -> None:
        before, recurrence = self._chances.pop(leader, None), self._recurrence
        crowd_ends = min(seen.values(), default=0) + LEAD
        chances = {key: _IN_FIRST_CROWD if when < crowd_ends else _LATER for key, when in seen.items()}
        if before is not None:
            for kind in recurrence:
                if once := [key in seen for key, chance in before.items() if chance == kind]:
                    recurrence[kind] += (sum(once) / len(once) - recurrence[kind]) / 8
            chances = {key: recurrence[kind] / 4 for key, kind in chances.items()}
            for key, chance in before.items():
                chances[key] = (recurrence.get(chance, chance) + (key in seen)) / 2
            chances = dict(sorted(chances.items(), key=itemgetter(1), reverse=True)[:FOLLOWERS])
        if chances := {key: chance for key, chance in chances.items() if not 0 <= chance < 0.02}:
            self._chances[leader] = chances
            if len(self._chances) > LEADERS:
                self._chances.popitem(last=False)
