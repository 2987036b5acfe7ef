"""Resolutions in flight. Queries subscribe to them; what becomes of a query's session never reaches them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import dns.rcode
from dns.edns import EDECode

from boundary.items import Query, ReturnAddress
from boundary.tasks import Tasks
from boundary.waiting import Alarm
from resolver.cache import stored
from resolver.cache.entry import Entry, failure
from resolver.cache.packing import pack, pack_addresses
from resolver.cache.table import UNCHECKED, Cache, stale
from resolver.counters import Counters
from resolver.result import ExtendedError, Question, ResolutionError, Result
from resolver.setup import Setup
from resolver.stages import Clock

log = logging.getLogger(__name__)

WORKING_SHARE = 0.97
"""Of a resolution's time. The rest lets a SERVFAIL reach a client that waits just as long, as dig does."""

LAST_MOMENT = 0.02
"""Seconds. A failure this close to the deadline is put down to it: timers are coarse, and no step fits in less."""

INTERNAL_ERROR = failure(EDECode.OTHER, "internal error; the server's log has the details")
STOPPING = failure(EDECode.OTHER, "the server is stopping")
OVER_LIMIT = {
    "resolutions": failure(EDECode.OTHER, "the server has too many resolutions in flight"),
    "waiting_queries": failure(EDECode.OTHER, "the server has too many queries in flight"),
    "client_share": failure(EDECode.OTHER, "this address has too many queries in flight"),
}


@dataclass(slots=True)
class Subscriber:
    """A query that waits."""

    session: ReturnAddress
    query: Query
    since: float
    fetched: dict[bytes, Entry] = field(default_factory=dict)
    """By slot, what it has waited for so far. These count even if the cache would not keep them."""


@dataclass(slots=True, eq=False)
class Resolution:
    slot: bytes
    address: str
    """Of the client that began it, and that it counts against until it ends."""
    origin: ReturnAddress | None
    fallback: Entry | None
    """An expired answer that may stand in."""
    subscribers: list[Subscriber] = field(default_factory=list)
    overdue: bool = False
    """Clients no longer wait for it, and take the fallback."""


class Resolutions:
    def __init__(
        self,
        setup: Setup,
        cache: Cache,
        clock: Clock,
        counters: Counters,
        limits: Counter[str],
        resume: Callable[[list[Subscriber]], None],
        broken: Callable[[Exception], None],
    ) -> None:
        self.setup = setup
        self.waiting = 0
        self._cache = cache
        self._clock = clock
        self._counters = counters
        self._limits = limits
        self._resume = resume
        self._broken = broken
        self._tasks = Tasks()
        self._running: dict[Resolution, None] = {}
        self._out_of_time = False
        self._joinable: dict[bytes, Resolution] = {}
        self._begun_by: Counter[str] = Counter()
        self._waiting_of: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._running)

    def subscribe(self, slot: bytes, subscriber: Subscriber, fallback: Entry | None) -> Entry | None:
        """Returns the answer to use instead, if the query must not wait."""
        if self._out_of_time:
            return self._stale(fallback) if fallback else STOPPING
        address = subscriber.query[2].address
        resolution = self._joinable.get(slot)
        if limit := self._waiting_limit(address) or (None if resolution else self._resolution_limit(address)):
            self._limits[limit] += 1
            return self._stale(fallback) if fallback else OVER_LIMIT[limit]
        resolution = resolution or self._begin(Resolution(slot, address, subscriber.session, fallback))
        if resolution.overdue and fallback:
            return self._stale(fallback)
        resolution.subscribers.append(subscriber)
        self.waiting += 1
        self._waiting_of[address] += 1
        return None

    def prefetch(self, slot: bytes, entry: Entry, address: str) -> None:
        if slot not in self._joinable and not self._resolution_limit(address):
            self._counters.prefetches += 1
            self._begin(Resolution(slot, address, None, entry))

    def disown(self, outdated: Callable[[bytes], bool]) -> None:
        """Those resolutions still answer their subscribers, but nobody joins them and the cache does not keep them."""
        self._joinable = {slot: each for slot, each in self._joinable.items() if not outdated(slot)}

    def release_all(self) -> None:
        """For the end of a shutdown: from now on no query waits. The resolutions themselves go on."""
        self._out_of_time = True
        for resolution in list(self._running):
            self._stop_waiting(resolution)
            self._release(resolution, STOPPING)

    async def finished(self) -> None:
        await self._tasks.finished()

    def _waiting_limit(self, address: str) -> str | None:
        limits = self.setup.limits
        if self._waiting_of.get(address, 0) >= limits.waiting_queries * limits.client_share:
            return "client_share"
        return "waiting_queries" if self.waiting >= limits.waiting_queries else None

    def _resolution_limit(self, address: str) -> str | None:
        limits = self.setup.limits
        if self._begun_by.get(address, 0) >= limits.resolutions * limits.client_share:
            return "client_share"
        return "resolutions" if len(self._running) >= limits.resolutions else None

    def _begin(self, resolution: Resolution) -> Resolution:
        self._joinable[resolution.slot] = resolution
        self._running[resolution] = None
        self._begun_by[resolution.address] += 1
        self._tasks.spawn(self._run(resolution, self.setup), "resolution")
        return resolution

    async def _run(self, resolution: Resolution, setup: Setup) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        deadline = began + setup.limits.resolution_time * WORKING_SHARE
        patience = None
        if resolution.fallback:
            patience = Alarm(began + setup.cache.stale_wait, lambda: self._stop_waiting(resolution))
        entry = await self._fetch(resolution, setup, deadline)
        if patience:
            patience.disarm()
        if entry.rcode == dns.rcode.SERVFAIL and loop.time() > deadline - LAST_MOMENT:
            self._limits["resolution_time"] += 1
        try:
            self._finish(resolution, entry)
        except Exception as error:
            self._broken(error)

    async def _fetch(self, resolution: Resolution, setup: Setup, deadline: float) -> Entry:
        """Changes no state of the core, so whatever goes wrong here concerns this question alone."""
        slot = resolution.slot
        try:
            if setup.shared and (entry := self._usable(await setup.shared.get(slot, deadline))):
                self._counters.shared_hits += 1
                return entry
            question = Question.from_key(slot.removesuffix(UNCHECKED))
            result = await setup.resolver.resolve(question, slot.endswith(UNCHECKED), deadline)
            ageing = int(self._clock()), setup.cache.min_ttl, setup.cache.max_ttl
            entry = pack(question, result, *ageing) if isinstance(result, Result) else pack_addresses(result, *ageing)
            if setup.shared and entry.ttl and self._joinable.get(slot) is resolution:
                setup.shared.put(slot, stored.encode(entry), entry.ttl)
            return entry
        except ResolutionError as error:
            return self._failure(error.error, setup)
        except Exception:
            log.exception("a resolution failed")
            return self._failure(INTERNAL_ERROR.error, setup)

    def _usable(self, data: bytes | None) -> Entry | None:
        try:
            entry = stored.decode(data) if data else None
        except ValueError:
            return None
        now = int(self._clock())
        if not entry or entry.stored > now + entry.ttl:
            return None
        entry.stored = min(entry.stored, now)  # the other machine's clock may run a little ahead
        return entry if entry.fresh(now) and not self._cache.wants_refresh(entry, now) else None

    def _failure(self, error: ExtendedError | None, setup: Setup) -> Entry:
        return Entry(dns.rcode.SERVFAIL, error=error, stored=int(self._clock()), ttl=setup.cache.failure_ttl)

    def _finish(self, resolution: Resolution, entry: Entry) -> None:
        del self._running[resolution]
        _decrement(self._begun_by, resolution.address)
        self._counters.resolutions += 1
        if resolution.origin and (ending := resolution.origin.gone):
            self._counters.outlived[ending] += 1
        current = self._joinable.get(resolution.slot) is resolution
        if current:
            del self._joinable[resolution.slot]
        if entry.rcode == dns.rcode.SERVFAIL and (fallback := self._fallback(resolution)):
            fallback.retry_at = entry.stored + entry.ttl
            self._release(resolution, stale(fallback), is_stale=True)
            return
        if current:
            self._cache.put(resolution.slot, entry)
        self._release(resolution, entry)

    def _stop_waiting(self, resolution: Resolution) -> None:
        """The client response timer of RFC 8767 §5. The resolution itself goes on."""
        try:
            if fallback := self._fallback(resolution):
                resolution.overdue = True
                self._release(resolution, stale(fallback), is_stale=True)
        except Exception as error:
            self._broken(error)

    def _fallback(self, resolution: Resolution) -> Entry | None:
        entry, now = resolution.fallback, int(self._clock())
        return entry if entry and (entry.fresh(now) or self._cache.may_serve_stale(entry, now)) else None

    def _stale(self, entry: Entry) -> Entry:
        self._counters.stale_answers += 1
        return stale(entry)

    def _release(self, resolution: Resolution, entry: Entry, is_stale: bool = False) -> None:
        subscribers, resolution.subscribers = resolution.subscribers, []
        self.waiting -= len(subscribers)
        self._counters.stale_answers += len(subscribers) * is_stale
        for subscriber in subscribers:
            subscriber.fetched[resolution.slot] = entry
            _decrement(self._waiting_of, subscriber.query[2].address)
        self._resume(subscribers)


def _decrement(counts: Counter[str], address: str) -> None:
    """Leaves no zero behind, or the table would grow with every address ever seen."""
    if counts[address] > 1:
        counts[address] -= 1
    else:
        counts.pop(address)
