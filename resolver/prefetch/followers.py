"""Learns which questions follow a name, as the other hosts of a web page follow its site."""

import math
from collections import OrderedDict, deque

from resolver.wire.records import Key

FOLLOWING_TIME = 1.0
"""Seconds after a name within which the same client's questions count as following it."""
LEAD = 0.02
"""A name can lead only if its client has asked for no other for so many seconds. Else it is part of a crowd itself."""
LEADERS = 1024
"""Names whose followers are remembered. The one that was asked for longest ago makes room."""
FOLLOWERS = 36
"""For each of them. A browser asks three questions about a host."""

Chances = dict[Key, float]
"""How likely each question is to follow."""


class _Client:
    __slots__ = ("latest", "visits")

    def __init__(self) -> None:
        self.latest = -math.inf
        """When it last asked for a name that could lead."""
        self.visits: deque[tuple[float, Key, set[Key]]] = deque()
        """When each ends, the question that began it, and those that have followed so far."""


class Followers:
    """Times are wall-clock seconds."""

    def __init__(self) -> None:
        self._chances: OrderedDict[Key, Chances] = OrderedDict()
        self._clients: dict[str, _Client] = {}
        self._recurrence = 0.5
        """The share of followers that have come again after being seen once. It is low where many pages overlap."""

    def note(self, address: str, key: Key, may_lead: bool, now: float) -> None:
        client = self._clients.get(address) or self._clients.setdefault(address, _Client())
        for until, leader, seen in client.visits:
            if now <= until and len(seen) < FOLLOWERS and key[:-4] != leader[:-4]:
                seen.add(key)
        if may_lead:
            if now - client.latest >= LEAD:
                client.visits.append((now + FOLLOWING_TIME, key, set()))
            client.latest = now

    def of(self, leader: Key) -> list[tuple[Key, float]]:
        """Each question that has followed it, with the chance that it will now."""
        chances = self._chances.get(leader)
        return [(key, chance or self._recurrence) for key, chance in chances.items()] if chances else []

    def learn(self, now: float) -> None:
        """Takes in the visits that have ended."""
        for address, client in list(self._clients.items()):
            while client.visits and client.visits[0][0] < now:
                _, leader, seen = client.visits.popleft()
                self._take(leader, sorted(seen))
            if not client.visits:
                del self._clients[address]

    def _take(self, leader: Key, seen: list[Key]) -> None:
        """A chance of zero stands for one that is not known yet, after the leader's first visit."""
        before = self._chances.pop(leader, None)
        if before is None:
            chances = dict.fromkeys(seen, 0.0)
        else:
            if once := [key in seen for key, chance in before.items() if not chance]:
                self._recurrence += (sum(once) / len(once) - self._recurrence) / 16
            chances = {key: (chance or self._recurrence) / 2 for key, chance in before.items()}
            for key in seen:
                chances[key] = chances[key] + 0.5 if key in chances else self._recurrence / 4
            chances = dict(sorted(chances.items(), key=lambda item: -item[1])[:FOLLOWERS])
        if chances := {key: chance for key, chance in chances.items() if not 0 < chance < 0.02}:
            self._chances[leader] = chances
            if len(self._chances) > LEADERS:
                self._chances.popitem(last=False)
