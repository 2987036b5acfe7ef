"""What is known of authoritative servers: which may be asked, how fast each is, and which are dead or lame."""

import asyncio
from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache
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
"""Seconds after which a server's record is dropped, so that a slow, dead or lame one gets another chance."""

FIRST_PATIENCE = 0.35
LEAST_PATIENCE = 0.1
MOST_PATIENCE = 1.5
UNKNOWN_RTT = 0.02
"""Low, so that an untried server is preferred to a distant one."""
DEAD_AFTER = 3
"""Silences in a row."""


@dataclass(slots=True)
class Health:
    since: float
    rtt: float | None = None
    deviation: float = 0
    silences: int = 0
    last_silence: float = -1
    edns: bool | None = None
    """None until it has given a usable reply."""
    lame_for: list[Name] = field(default_factory=list)

    @property
    def patience(self) -> float:
        """How long to wait before asking elsewhere too, after RFC 6298."""
        usual = FIRST_PATIENCE if self.rtt is None else max(LEAST_PATIENCE, self.rtt + 4 * self.deviation)
        return min(MOST_PATIENCE, usual * (1 + self.silences))

    def is_poor(self, zone: Name) -> bool:
        return self.silences >= DEAD_AFTER or zone in self.lame_for

    def replied(self, rtt: float) -> None:
        self.silences = 0
        if self.rtt is None:
            self.rtt, self.deviation = rtt, rtt / 2
        else:
            self.deviation += (abs(self.rtt - rtt) - self.deviation) / 4
            self.rtt += (rtt - self.rtt) / 4

    def missed(self, sent: float) -> None:
        """Queries that were waiting at the same time count as one silence."""
        if sent >= self.last_silence:
            self.silences += 1
            self.last_silence = asyncio.get_running_loop().time()

    def judge(self, zone: Name, *, lame: bool) -> None:
        if lame and zone not in self.lame_for:
            self.lame_for = [zone, *self.lame_for[: LAME_ZONES_KEPT - 1]]
        elif not lame and zone in self.lame_for:
            self.lame_for.remove(zone)


class Servers:
    def __init__(self, settings: RecursionSettings, random: Random) -> None:
        self.random = random
        self.address_types = [t for t, on in ((RdataType.A, settings.ipv4), (RdataType.AAAA, settings.ipv6)) if on]
        self._settings = settings
        self._health: OrderedDict[Address, Health] = OrderedDict()

    def health(self, address: Address) -> Health:
        if (health := self._health.get(address)) is None:
            health = self._health[address] = Health(asyncio.get_running_loop().time())
            if len(self._health) > SERVERS_KEPT:
                self._health.popitem(last=False)
        return health

    def forget(self) -> None:
        oldest = asyncio.get_running_loop().time() - REMEMBERED
        while self._health and next(iter(self._health.values())).since <= oldest:
            self._health.popitem(last=False)

    def expected_wait(self, address: Address) -> float:
        """With some noise, so that servers of like speed share the load."""
        health = self.health(address)
        rtt = UNKNOWN_RTT if health.rtt is None else health.rtt
        return (rtt + health.silences * FIRST_PATIENCE) * (1 + self.random.random())

    def usable(self, rdatas: Iterable[bytes]) -> list[Address]:
        """Those of the addresses from A and AAAA records that we may send to."""
        settings = self._settings
        return [
            found[0]
            for rdata in rdatas
            if (settings.ipv4 if len(rdata) == 4 else settings.ipv6)
            and (found := _unicast(rdata))
            and (settings.allow_loopback or not found[1])
        ]

    def in_family(self, addresses: Iterable[Address]) -> tuple[Address, ...]:
        return tuple(a for a in addresses if (self._settings.ipv6 if ":" in a.host else self._settings.ipv4))


@lru_cache(maxsize=4096)
def _unicast(rdata: bytes) -> tuple[Address, bool] | None:
    """The address, and whether it is loopback. None for one that no name server on the internet can have."""
    ip = ip_address(rdata)
    if ip.is_unspecified or ip.is_multicast or ip.is_link_local:
        return None
    if ip.ipv4_mapped if isinstance(ip, IPv6Address) else (rdata[0] == 0 or ip.is_reserved):
        return None
    return Address(str(ip)), ip.is_loopback
