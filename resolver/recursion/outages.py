"""Which zones are down, so that their misses fail at once (RFC 9520).

Unanswered questions prove nothing, since servers may drop just the names that one client floods. They only cause
probes, with a question that the zone is known to answer. There is no timer: a zone that nobody needs gets no probes.
"""

import asyncio
import math
from collections.abc import Collection
from functools import partial

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.exchange import Cause, Failure, Outcome
from boundary.ration import Ration
from resolver.recursion.queries import Queries, Query
from resolver.recursion.servers import Servers
from resolver.result import KnownDownError
from resolver.rrcache.delegation import Address
from resolver.rrcache.store import Shelf, Store
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import Key, make_key
from resolver.wire.requests import read_status

MISSES_PER_PROBE = 8
"""Fewer are cheap enough to be tried in full."""
PROBE_INTERVAL, PROBE_TIMEOUT = 0.5, 3.0
SERVERS_PROBED = 32
RECORD_LIFE, RECORD_BYTES = 3600, 4096
REMEMBERED = 5.0
"""Seconds for which a zone is down after probes have failed, or spare sockets are free after one has helped."""

_FAILURES = (dns.rcode.SERVFAIL, dns.rcode.REFUSED)


class Outage:
    """The state of a zone that has left questions unanswered."""

    def __init__(self, zone: Name, queries: Queries, servers: Servers) -> None:
        self._zone = zone
        self._key = make_key(zone, RdataType.SOA)
        self._queries = queries
        self._servers = servers
        self._time = asyncio.get_running_loop().time
        self._addresses: list[Address] = []
        self._unheard: set[Address] = set()
        """Those that have failed a probe since the zone's last reply."""
        self._trials, self._sockets = Ration(), Ration()
        self._misses = 0
        self._probed = self._heard = self._down_until = self._free_until = -math.inf

    def admit(self) -> None:
        """Raises KnownDownError unless the zone may be asked."""
        if self._time() < self._down_until and not self._trials.take():
            self.missed()
            raise KnownDownError(EDECode.NO_REACHABLE_AUTHORITY, f"the zone {names.to_text(self._zone)} is down")

    def spares_socket(self) -> bool:
        """Whether a question may have one more than its share."""
        return self._time() < self._free_until or self._sockets.take()

    def missed(self, addresses: Collection[Address] = (), answered: Key | None = None) -> None:
        """A question is overdue or has failed. Takes any news of the zone's addresses, and of what it answers."""
        self._key = answered or self._key
        self._addresses = list(addresses)[:SERVERS_PROBED] or self._addresses
        self._misses += 1
        if self._misses >= MISSES_PER_PROBE and (now := self._time()) >= self._probed + PROBE_INTERVAL:
            self._misses, self._probed = 0, now
            for address in self._addresses:
                query = Query(address, self._key, self._servers.health(address).edns is not False)
                self._queries.send(query, now + PROBE_TIMEOUT, partial(self._probe_ended, now))

    def heard(self, *, by_spare_socket: bool = False) -> None:
        self._heard, self._down_until, self._misses = self._time(), -math.inf, 0
        self._unheard.clear()
        if by_spare_socket:
            self._free_until = self._heard + REMEMBERED

    def _probe_ended(self, sent: float, arrival: tuple[Query, Outcome]) -> None:
        query, outcome = arrival
        if not isinstance(outcome, Failure) and read_status(outcome)[0] not in _FAILURES:
            self.heard()
        elif self._heard < sent and not (isinstance(outcome, Failure) and outcome.cause is Cause.EXHAUSTED):
            self._unheard.add(query.address)
            if self._unheard.issuperset(self._addresses):
                self._down_until = self._time() + REMEMBERED


class Outages(Shelf[Outage]):
    def __init__(self, store: Store, queries: Queries, servers: Servers) -> None:
        super().__init__(store)
        self._begin = partial(Outage, queries=queries, servers=servers)

    def of(self, zone: Name) -> Outage:
        if not (outage := self.get(zone)):
            self.put(zone, outage := self._begin(zone), self._store.now() + RECORD_LIFE, RECORD_BYTES)
        return outage

    def admit(self, zone: Name) -> None:
        if outage := self.get(zone):
            outage.admit()
