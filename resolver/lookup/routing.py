"""Who is asked about a name: the longest matching forward or stub zone, or else the root servers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from resolver.lookup import names
from resolver.lookup.names import ROOT, Name
from resolver.lookup.records import holder
from resolver.result import Question


class Address(NamedTuple):
    host: str
    port: int = 53

    def __str__(self) -> str:
        if self.port == 53:
            return self.host
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Upstreams(Protocol):
    """What a lookup needs of a forwarder."""

    async def ask(
        self, question: Question, checking_disabled: bool, deadline: float, skip: Collection[str] = ()
    ) -> tuple[bytes, str]:
        """A reply, and the upstream that gave it."""


@dataclass(frozen=True, slots=True, eq=False)
class Route:
    zone: Name
    forwarder: Upstreams | None = None
    servers: tuple[Address, ...] = ()
    """Those of a stub zone."""
    dnssec: bool = True


class Routes:
    def __init__(self, routes: Iterable[Route]) -> None:
        self._routes = {ROOT: Route(ROOT)} | {route.zone: route for route in routes}

    def find(self, name: Name, rdtype: int) -> Route:
        return self._routes[names.closest(holder(name, rdtype), self._routes) or ROOT]
