"""The order in which a zone's servers are tried for one query, and the lookups that find more of them."""

from collections.abc import Callable, Collection, Iterable
from typing import Protocol

from dns.rdatatype import RdataType

from resolver.recursion.servers import Servers
from resolver.result import KnownDownError, ResolutionError
from resolver.rrcache.delegation import ADDRESSES_KEPT, Address, Delegation
from resolver.rrcache.effort import Effort, OverBudgetError
from resolver.wire import names
from resolver.wire.names import Name

ADDRESS_BYTES = {RdataType.A: 4, RdataType.AAAA: 16}

SHARE_BESIDE_OTHERS = 0.6
"""Of the time left, for the lookup of a host that is not the last hope."""
SHARE_BESIDE_QUERY = 0.25
"""For a first attempt while a server's reply may still come, since that is read only afterwards."""


class Hosts(Protocol):
    """The addresses of name servers, as the data of A or AAAA records."""

    def cached_addresses(self, host: Name, rdtype: int) -> Collection[bytes] | None: ...

    async def find_addresses(self, host: Name, rdtype: int, effort: Effort) -> Collection[bytes] | None:
        """None if there is no such host."""


Wanted = list[tuple[Name, RdataType]]


class Candidates:
    def __init__(
        self,
        delegation: Delegation,
        avoid: Collection[str],
        servers: Servers,
        hosts: Hosts,
        own_glue: Callable[[Name], Collection[bytes]],
    ) -> None:
        """`own_glue` gives a host's addresses from the referral to its own zone, which are the last resort."""
        self._own_glue = own_glue
        self._zone = delegation.zone
        self._avoid = avoid
        self._servers = servers
        self._hosts = hosts
        self._seen: dict[Address, None] = {}
        self.down: KnownDownError | None = None
        """Why a host was not looked up."""
        self.good: list[Address] = []
        self.poor: list[Address] = []
        """Dead or lame of late, or from glue that the host's own zone contradicts."""
        self.glueless: Wanted = []
        self.unconfirmed: Wanted = []
        """Hosts of which we have only glue, which may be stale; that only the child names; or slow to find."""
        self.inside: Wanted = []
        """Hosts in the zone itself, which only its other servers can tell us about."""
        self._add(delegation.configured)
        for host, glue in delegation.hosts.items():
            self._add_host(host, glue, from_parent=True)
        for host, glue in delegation.child_hosts.items():
            self._add_host(host, glue, from_parent=False)
        servers.random.shuffle(self.glueless)
        self.glueless.sort(key=lambda wanted: wanted[1])

    @property
    def addresses(self) -> Collection[Address]:
        """All that are known, or none if some are being avoided."""
        return () if self._avoid else self._seen

    def take(self, addresses: list[Address], preferred: Callable[[Address], bool]) -> Address:
        """Removes the best of `good` or `poor`."""
        best = addresses[0]
        if len(addresses) > 1:
            best = next(filter(preferred, addresses), None) or min(addresses, key=self._servers.expected_wait)
        addresses.remove(best)
        return best

    async def look_up(self, wanted: Wanted, effort: Effort, *, awaiting: bool) -> None:
        """Looks up the first host of one of the three lists. `awaiting` says that a query is in flight."""
        host, rdtype = wanted.pop(0)
        if host in effort.seeking:
            return
        if not effort.budget.may_seek_server(len(effort.seeking)):
            wanted.clear()
            return
        brief = awaiting and wanted is self.glueless
        if awaiting or self.poor or any(other != host for other, _ in wanted):
            effort = effort.hurried(SHARE_BESIDE_QUERY if brief else SHARE_BESIDE_OTHERS)
        effort = effort._replace(seeking=(*effort.seeking, host))
        found = await self._find(host, rdtype, effort)
        if not found and (host, RdataType.AAAA) in wanted:
            wanted.remove((host, RdataType.AAAA))
            if found is not None:
                found = await self._find(host, RdataType.AAAA, effort)
        if found:
            self._add(self._servers.usable(found)[:ADDRESSES_KEPT])
        elif brief and effort.time_left <= 0:
            self.unconfirmed.insert(0, (host, rdtype))
        else:
            effort.budget.missing_servers += 1
        self._add(self._servers.usable(self._own_glue(host)), poor=True)

    async def _find(self, host: Name, rdtype: int, effort: Effort) -> Collection[bytes] | None:
        try:
            return await self._hosts.find_addresses(host, rdtype, effort)
        except OverBudgetError:
            raise
        except ResolutionError as error:
            self.down = error if isinstance(error, KnownDownError) else self.down
            return None

    def _add_host(self, host: Name, glue: tuple[bytes, ...], *, from_parent: bool) -> None:
        for rdtype in self._servers.address_types:
            glued = self._servers.usable([rdata for rdata in glue if len(rdata) == ADDRESS_BYTES[rdtype]])
            # RFC 2181 §5.4.1: an authoritative answer outranks glue.
            if answered := self._hosts.cached_addresses(host, rdtype):
                self._add(self._servers.usable(answered)[:ADDRESSES_KEPT], poor=not from_parent)
            elif names.within(host, self._zone):
                self.inside.append((host, rdtype))
            else:
                (self.glueless if from_parent and not glue else self.unconfirmed).append((host, rdtype))
            self._add(glued, poor=bool(answered) or not from_parent)
        if not glue:
            self._add(self._servers.usable(self._own_glue(host)), poor=True)

    def _add(self, addresses: Iterable[Address], *, poor: bool = False) -> None:
        for address in addresses:
            if address not in self._seen and not (self._avoid and str(address) in self._avoid):
                self._seen[address] = None
                is_poor = poor or self._servers.health(address).is_poor(self._zone)
                (self.poor if is_poor else self.good).append(address)
