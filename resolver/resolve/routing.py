"""Who is asked about a name: the longest matching forward or stub zone, or else the root servers."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Protocol

from resolver.rrcache.delegation import Address
from resolver.wire.names import ROOT, Name, closest
from resolver.wire.records import Key, holder, split_key


class Upstreams(Protocol):
    """What a resolution needs of a forwarder."""

    @property
    def capacity(self) -> int:
        """How many requests it can have in flight."""

    async def ask(
        self, key: Key, checking_disabled: bool, deadline: float, skip: Collection[str] = ()
    ) -> tuple[bytes, str]:
        """A reply, and the upstream that gave it."""


@dataclass(frozen=True, eq=False)
class Route:
    zone: Name
    forwarder: Upstreams | None = None
    servers: tuple[Address, ...] = ()
    """Those of a stub zone."""
    dnssec: bool = True
    sockets: int = 2
    """How many descriptors one resolution may well hold at a time."""
    withheld: bool = False
    """A special-use zone. No server is asked, even if a public NS record points into it: no name exists there."""

    @property
    def capacity(self) -> float:
        return self.forwarder.capacity if self.forwarder else math.inf


class Routes:
    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = {ROOT: Route(ROOT)} | {route.zone: route for route in routes}

    def find(self, name: Name, rdtype: int) -> Route:
        return self._routes[self.zone_of(name, rdtype)]

    def of(self, key: Key) -> Route:
        name, rdtype, _ = split_key(key)
        return self.find(name, rdtype)

    def zone_of(self, name: Name, rdtype: int) -> Name:
        if len(self._routes) == 1:
            return ROOT
        return closest(holder(name, rdtype), self._routes) or ROOT
