"""What is known of authoritative servers: which may be asked, how near each is, and which are dead or lame."""

import math
from collections import OrderedDict
from collections.abc import Iterable
from functools import lru_cache, partial
from ipaddress import IPv6Address, ip_address
from random import Random

from dns.rdatatype import RdataType

from resolver.rrcache.delegation import Address
from resolver.settings import RecursionSettings
from resolver.wire.names import Name

SERVERS_KEPT = 10_000
LAME_ZONES_KEPT = 16
"""For each server."""
REMEMBERED = 900.0
"""Seconds after which a distant, dead or lame server gets another chance."""

FIRST_PATIENCE = 0.35
"""Seconds to wait for a reply while no server at all has been timed."""
LEAST_PATIENCE, MOST_PATIENCE = 0.02, 1.5
JITTER = 0.05
"""Seconds. A server that its only reply has shown to be up to this much further than the best is timed once more."""
CLEARLY_NEARER = 0.75
"""A server that needs at most this share of another's time is worth a second query."""
DEAD_AFTER = 3
"""The number of silences in a row after which a server is asked last."""

_NEVER = math.inf


class ServerStats:
    """The round-trip time and recent faults of one address, or of all the new addresses in one family."""

    __slots__ = (
        "_counted_from",
        "_is_confirmed",
        "_lame_until",
        "_spread",
        "asked",
        "deviation",
        "distance",
        "edns",
        "family",
        "measure_at",
        "rtt",
        "silences",
    )

    def __init__(self, family: "ServerStats | None" = None, spread: float = 1) -> None:
        """An untimed server is expected to be like its `family`. `spread` breaks the tie between such servers."""
        self.family = family
        self.rtt = self.deviation = self.distance = 0.0
        """All are zero until it has been timed. The distance is the round trip without jitter: it falls at once and
        rises slowly, so that a few slow replies do not cost the nearest server its place."""
        self._is_confirmed = False
        """Whether it has been timed more than once."""
        self.silences = 0
        self.asked = _NEVER
        """When the oldest query that still awaits its reply was sent."""
        self.measure_at = -_NEVER
        """From this time on, it is worth asking beside a better server, to learn how it is doing."""
        self.edns: bool | None = None
        """Whether it understands EDNS. None until it has given a usable reply."""
        self._spread = spread
        self._counted_from = -_NEVER
        self._lame_until: dict[Name, tuple[float, bool]] = {}
        """By zone, with whether the fault was a doubtful reply."""

    def patience(self) -> float:
        """Returns the seconds after which a reply is overdue: a little more than the round trip."""
        if self.rtt:
            usual = max(LEAST_PATIENCE, 1.2 * self.rtt + 2 * self.deviation)
        else:
            usual = self.family.patience() if self.family else FIRST_PATIENCE
        return min(MOST_PATIENCE, usual * (1 + self.silences))

    def expected_wait(self, now: float) -> float:
        """Returns the seconds that a reply is likely to take. Each recent silence adds a round trip."""
        if self.rtt:
            return max(self.distance if self.family else self.rtt, now - self.asked) * (1 + self.silences)
        usual = self.family.expected_wait(now) * self._spread if self.family else FIRST_PATIENCE
        return max(usual, 2 * (now - self.asked)) * (1 + self.silences)

    def is_poor(self, zone: Name, now: float) -> bool:
        return self.silences >= DEAD_AFTER or self.is_lame(zone, now)

    def is_lame(self, zone: Name, now: float) -> bool:
        return bool(self._lame_until) and zone in self._lame_until and now < self._lame_until[zone][0]

    def was_doubtful(self, zone: Name, now: float) -> bool:
        """Whether its last word on the zone was a doubtful reply, as against an error or a sound reply."""
        return self.is_lame(zone, now) and self._lame_until[zone][1]

    def is_backed_off(self, now: float) -> bool:
        """Whether it is dead, and was given its last chance only a short while ago."""
        return self.silences >= DEAD_AFTER and now < self.measure_at

    def may_beat(self, wait: float, now: float) -> bool:
        """Whether it is known to reply well within `wait` seconds, or too little is known of it to rule that out."""
        if self.rtt and not self.silences and self.expected_wait(now) < CLEARLY_NEARER * wait:
            return True
        is_close = 0 < self.distance < wait + JITTER and not self.silences
        is_due = now >= self.measure_at or (is_close and not self._is_confirmed and now > self._counted_from + 1)
        return is_due and now - self.asked < wait and not (self.family and self.family.is_backed_off(now))

    def replied(self, rtt: float, now: float) -> None:
        """Takes a reply, and smooths its round trip as RFC 6298 does. An `rtt` of zero says that it was not timed."""
        if self.family:
            self.family.replied(0 if self.rtt else rtt, now)
        if rtt and (not self.rtt or (self.family and now >= self.measure_at)):
            self.rtt, self.deviation, self.distance, self._is_confirmed = rtt, rtt / 8, rtt, False
        elif rtt:
            self.deviation += (abs(self.rtt - rtt) - self.deviation) / 4
            self.rtt += (rtt - self.rtt) / 4
            self.distance, self._is_confirmed = min(rtt, self.distance * 1.125), True
        self.silences, self.asked = 0, _NEVER
        self._counted_from, self.measure_at = now, now + REMEMBERED

    def missed(self, sent: float, now: float) -> None:
        """Takes a query that got no reply in time. Queries that were waiting together count as one silence."""
        if sent < self._counted_from:
            return
        if self.family:
            self.family.missed(sent, now)
        if not self.silences or now >= self.measure_at:
            self.measure_at = now + min(REMEMBERED, 2.0 ** min(self.silences + 1, 10))
        self.silences += 1
        self._counted_from = now

    def set_lame(self, zone: Name, now: float, doubtful: bool = False) -> None:
        self._lame_until[zone] = now + REMEMBERED, doubtful
        if len(self._lame_until) > LAME_ZONES_KEPT:
            del self._lame_until[next(iter(self._lame_until))]

    def set_working(self, zone: Name) -> None:
        if self._lame_until:
            self._lame_until.pop(zone, None)


class Servers:
    """The statistics of every address that has been met lately."""

    def __init__(self, settings: RecursionSettings, random: Random) -> None:
        self.random = random
        self._settings = settings
        self._usable = lru_cache(4096)(partial(_usable, settings))
        self._ipv4, self._ipv6 = ServerStats(), ServerStats()
        self._types = [t.value for t, on in ((RdataType.A, settings.ipv4), (RdataType.AAAA, settings.ipv6)) if on]
        self._stats: OrderedDict[Address, ServerStats] = OrderedDict()

    def stats(self, address: Address) -> ServerStats:
        if (stats := self._stats.get(address)) is None:
            family = self._ipv6 if ":" in address.host else self._ipv4
            stats = self._stats[address] = ServerStats(family, 1 + self.random.random() / 10)
            if len(self._stats) > SERVERS_KEPT:
                self._stats.popitem(last=False)
        elif len(self._stats) > SERVERS_KEPT // 2:  # until then, none is near to making room
            self._stats.move_to_end(address)
        return stats

    def address_types(self) -> list[int]:
        """Returns the types of address that may be used. A comes first, unless only IPv6 works at present."""
        only_ipv6_works = self._ipv4.silences >= DEAD_AFTER and self._ipv6.silences < DEAD_AFTER
        return self._types[::-1] if only_ipv6_works else self._types

    def usable(self, rdatas: Iterable[bytes]) -> list[Address]:
        """Returns those of the addresses from A and AAAA records that we may send to."""
        return [address for rdata in rdatas if (address := self._usable(rdata)) is not None]

    def in_family(self, addresses: Iterable[Address]) -> tuple[Address, ...]:
        return tuple(a for a in addresses if (self._settings.ipv6 if ":" in a.host else self._settings.ipv4))


def _usable(settings: RecursionSettings, rdata: bytes) -> Address | None:
    """Returns None for an address that the settings rule out, or that no name server on the internet can have."""
    ip = ip_address(rdata)
    if not (settings.ipv4 if ip.version == 4 else settings.ipv6) or (ip.is_loopback and not settings.allow_loopback):
        return None
    if ip.is_unspecified or ip.is_multicast or ip.is_link_local:
        return None
    if ip.ipv4_mapped if isinstance(ip, IPv6Address) else (rdata[0] == 0 or ip.is_reserved):
        return None
    return Address(str(ip))
