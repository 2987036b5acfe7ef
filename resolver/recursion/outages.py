"""Which zones are down, so that their misses fail at once (RFC 9520).

Unanswered questions prove nothing, since servers may drop just the names that one client floods. They only cause
probes, with a question that the zone is known to answer. There is no timer: a zone that nobody needs gets no probes.
"""

import asyncio
import math
from collections import OrderedDict
from collections.abc import Collection
from functools import partial

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.exchange import Cause, Failure
from boundary.token_bucket import TokenBucket
from resolver.recursion.queries import Arrival, OutgoingQuery, Queries
from resolver.recursion.servers import Servers
from resolver.result import KnownDownError
from resolver.rrcache.delegation import Address
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import Key, make_key
from resolver.wire.requests import read_status

MISSES_PER_PROBE = 8
"""Fewer are cheap enough to be tried in full."""
PROBE_INTERVAL, PROBE_TIMEOUT = 0.5, 3.0
SERVERS_PROBED = 32
ZONES_KEPT, QUESTIONS_KEPT = 1000, 16
FIRST_BACK_OFF, LONGEST_BACK_OFF = 10.0, 40.0
"""Seconds for which a question is not sent after its second silence in a row, doubling with each further one. After the
first, only the cache of answers holds it back."""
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
        self._trials, self._sockets = TokenBucket(), TokenBucket()
        self._held_back: dict[Key, tuple[float, float]] = {}
        """For each question that got no reply: until when it is not sent, and the pause after its next silence."""
        self._misses = 0
        self._probed = self._heard = self._down_until = self._free_until = -math.inf

    def admit(self, key: Key) -> None:
        """Raises KnownDownError unless the zone may be asked this question."""
        now = self._time()
        is_held_back = key in self._held_back and now < self._held_back[key][0]
        if is_held_back or (now < self._down_until and not self._trials.take()):
            self.missed()
            raise KnownDownError(EDECode.NO_REACHABLE_AUTHORITY, f"the zone {names.to_text(self._zone)} is down")

    def back_off(self, key: Key) -> None:
        """Takes a question that no server replied to (RFC 9520 §3.2). Any reply from the zone ends the back-off."""
        now = self._time()
        until, pause = self._held_back.pop(key, (now, 0))
        if now > until + 2 * LONGEST_BACK_OFF:
            pause = 0
        self._held_back[key] = now + pause, min(LONGEST_BACK_OFF, max(FIRST_BACK_OFF, 2 * pause))
        if len(self._held_back) > QUESTIONS_KEPT:
            del self._held_back[next(iter(self._held_back))]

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
                query = OutgoingQuery(address, self._key, self._servers.stats(address).edns is not False)
                self._queries.send(query, now, now + PROBE_TIMEOUT, partial(self._probe_ended, now))

    def heard(self, *, by_spare_socket: bool = False) -> None:
        self._heard, self._down_until, self._misses = self._time(), -math.inf, 0
        self._unheard.clear()
        self._held_back.clear()
        if by_spare_socket:
            self._free_until = self._heard + REMEMBERED

    def _probe_ended(self, sent: float, arrival: Arrival) -> None:
        query, outcome = arrival.query, arrival.outcome
        if not isinstance(outcome, Failure) and read_status(outcome)[0] not in _FAILURES:
            self.heard()
        elif self._heard < sent and not (isinstance(outcome, Failure) and outcome.cause is Cause.EXHAUSTED):
            self._unheard.add(query.address)
            if self._unheard.issuperset(self._addresses):
                self._down_until = self._time() + REMEMBERED


class Outages:
    """The zones that have most recently left questions unanswered."""

    def __init__(self, queries: Queries, servers: Servers) -> None:
        self._begin = partial(Outage, queries=queries, servers=servers)
        self._zones: OrderedDict[Name, Outage] = OrderedDict()
        self.get = self._zones.get

    def of(self, zone: Name) -> Outage:
        outage = self._zones[zone] = self._zones.get(zone) or self._begin(zone)
        self._zones.move_to_end(zone)
        if len(self._zones) > ZONES_KEPT:
            self._zones.popitem(last=False)
        return outage

    def drop(self, zone: Name) -> None:
        self._zones.pop(zone, None)

    def flush(self, top: Name) -> None:
        for zone in [zone for zone in self._zones if names.within(zone, top)]:
            del self._zones[zone]
