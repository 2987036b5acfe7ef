"""Resolutions in flight, behind the cache. Queries subscribe to them; what becomes of a session never reaches them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Protocol

import dns.rcode
from dns.edns import EDECode

from boundary.items import Client, ReturnAddress
from boundary.scheduler import TARGET, Lane, Scheduler
from boundary.shares import Shares
from boundary.tasks import Tasks
from boundary.waiting import Alarm
from resolver.cache import stored
from resolver.cache.entry import Entry, failure
from resolver.cache.packing import pack, pack_in_turns
from resolver.cache.table import UNCHECKED, Cache, stale
from resolver.counters import Counters
from resolver.resolve.routing import Route
from resolver.result import Clock, Follow, KnownDownError, ResolutionError, Result, TtlBounds
from resolver.settings import CoreLimits
from resolver.verdict import CACHED, REFUSED, RESOLVED, STALE, Kind
from resolver.wire.records import ExtendedError, Key

log = logging.getLogger(__name__)

WORKING_SHARE = 0.97
"""Of a resolution's time. The rest lets a SERVFAIL reach a client that waits just as long, as dig does."""

QUEUEING_SHARE = 0.5
"""Of a resolution's time, the part that a burst may spend in its client's queue. The rest is left for the work."""

LIBRARY = "library"
"""The transport of a caller in this process. It waits for its turn before it asks, and so is never refused here."""

LAST_MOMENT = 0.02
"""Seconds. A failure this close to the deadline is put down to it: timers are coarse, and no step fits in less."""

_INTERNAL = ExtendedError(EDECode.OTHER, "internal error; the server's log has the details")
INTERNAL_ERROR = failure(*_INTERNAL)
STOPPING = failure(EDECode.OTHER, "the server is stopping")
OVER_LIMIT = {
    "resolutions": failure(EDECode.OTHER, "the server has too many resolutions in flight"),
    "waiting_queries": failure(EDECode.OTHER, "the server has too many queries in flight"),
    "middleware_calls": failure(EDECode.OTHER, "the server has too many middleware calls in flight"),
    "overload": failure(EDECode.OTHER, "the server is overloaded"),
    "upstream_slots": failure(EDECode.OTHER, "this address has too many queries waiting for the upstream"),
    "client_share": failure(EDECode.OTHER, "this address has too many queries in flight"),
}

_SERVFAIL = dns.rcode.SERVFAIL.value


class Resolver(Protocol):
    """Resolves (by forwarding or recursion) and validates."""

    async def resolve(self, key: Key, checking_disabled: bool, deadline: float, follow: Follow) -> Result:
        """Returns by `deadline` (loop time), with NOERROR, NXDOMAIN or YXDOMAIN, or raises ResolutionError."""


class Shortcut(Resolver, Protocol):
    """Tries one resolution with no task. If that gives no entry, `resolve` goes on from where it has left off."""

    def begin(self, resolver: Resolver, deadline: float, ready: Callable[[], None]) -> bool:
        """Whether it has sent the question. If so, it calls `ready` later, by the deadline."""

    def entry(self, now: int, ttls: TtlBounds) -> Entry | None: ...


class SharedCache(Protocol):
    """A second cache level, outside the process."""

    async def get(self, key: bytes, deadline: float) -> bytes | None:
        """None if it is absent, or if the cache is slow or down. Never raises."""

    def put(self, key: bytes, value: bytes, ttl: int) -> None:
        """Neither waits nor raises."""


class Found:
    """The public answer to a question, and how it was come by."""

    def __init__(self, entry: Entry, kind: Kind, due: bool = False) -> None:
        self.entry, self.kind, self.due = entry, kind, due
        """`due`: it is old, and a prefetch should replace it."""


class Subscriber(Protocol):
    """A query, as far as a resolution sees it."""

    session: ReturnAddress | None
    client: Client
    network: str
    """Whose share of the limits it takes."""
    now: int
    is_prefetch: bool
    """No client waits for it, and it takes nothing from the cache."""
    missed: bool
    """It has been counted as a cache miss."""

    def resume(self, found: Found) -> None: ...


class Resolution:
    lane: Lane
    started: float

    def __init__(self, slot: bytes, query: Subscriber, fallback: Entry | None, began: float, deadline: float) -> None:
        self.slot, self.began, self.deadline = slot, began, deadline
        self.network, self.origin = query.network, query.session
        """Of the client that began it, and that it counts against until it ends."""
        self.fallback = fallback
        """An older answer that may stand in."""
        self.late: bool | None = None
        """It lost time in its client's queue. None while it is there."""
        self.shortcut: Shortcut | None = None
        self.patience: Alarm | None = None
        self.subscribers: list[Subscriber] = []
        self.head: Entry | None = None
        """The aliases that it has met so far."""
        self.overdue = False
        """Clients no longer wait for it, and take the fallback."""
        self.disowned = False


class Resolutions:
    """A reload assigns the four attributes below."""

    resolver: Resolver
    route_of: Callable[[Key], Route]
    shared: SharedCache | None
    limits: CoreLimits

    def __init__(
        self, cache: Cache, clock: Clock, counters: Counters, acted: Counter[str], broken: Callable[[Exception], None]
    ) -> None:
        """`broken` is told of an exception that leaves the shared state in doubt."""
        self.waiting = Shares("waiting_queries")
        self.scheduler = Scheduler()
        self.observer: Callable[[bytes, Route, Entry], None] = lambda *_: None
        """Sees how each resolution ended. It must neither block nor raise."""
        self.shortcut: Callable[[Resolver, Route, bytes], Shortcut | None] = lambda *_: None
        self._begun = Shares("resolutions")
        self._cache = cache
        self._clock = clock
        self._counters = counters
        self._acted = acted
        self._broken = broken
        self._tasks = Tasks()
        self._running: dict[Resolution, None] = {}
        self._joinable: dict[bytes, Resolution] = {}
        self._at_alias: Resolution | None = None
        self._out_of_time = False

    def __len__(self) -> int:
        return len(self._running)

    def look_up(self, slot: bytes, query: Subscriber, seen: Entry | None) -> Found | None:
        """The answer at hand, or None if the query has been subscribed to a resolution, which will resume it.

        What it gets may be unfinished. To have the last alias followed, it looks up again, with that entry as `seen`.
        """
        if self._at_alias and self._at_alias.head is seen:
            return self._subscribe(self._at_alias, query)
        cache, now = self._cache, query.now
        entry, resolution = cache.get(slot), self._joinable.get(slot)
        if entry and entry.fresh(now) and not query.is_prefetch and not (entry.unfinished and seen):
            return Found(entry, CACHED, now >= cache.refresh_at(entry) and not resolution)
        fallback = self._usable_fallback(entry, now)
        if fallback and now < fallback.retry_at:
            return Found(stale(fallback), STALE)
        if not query.missed:
            query.missed = True
            self._counters.cache_misses += 1
        if resolution and resolution.network != query.network and self._held_up(resolution):
            resolution = None  # one client's backlog must not delay another, who begins its own
        if resolution and resolution.overdue and fallback and not query.is_prefetch:
            return Found(stale(fallback), STALE)
        if resolution and resolution.head and resolution.head is not seen:
            return Found(resolution.head, RESOLVED)
        route = None if resolution else self.route_of(slot.removesuffix(UNCHECKED))
        moment = asyncio.get_running_loop().time()
        if refusal := self._refusal(query, route, moment):
            return Found(stale(fallback), STALE) if fallback else Found(refusal, REFUSED)
        resolution = self._begin(slot, route, query, fallback, moment) if route else self._joinable[slot]
        return self._subscribe(resolution, query)

    def disown(self, outdated: Callable[[bytes], bool]) -> None:
        """Those resolutions still answer their subscribers, but nobody joins them and the cache does not keep them."""
        for each in self._running:
            each.disowned = each.disowned or outdated(each.slot)
        self._joinable = {slot: each for slot, each in self._joinable.items() if not each.disowned}

    def release_all(self) -> None:
        """For the end of a shutdown: from now on no query waits. The resolutions themselves go on."""
        self._out_of_time = True
        for resolution in list(self._running):
            self._stop_waiting(resolution)
            self._release(resolution, Found(STOPPING, REFUSED))

    async def finished(self) -> None:
        await self._tasks.finished()
        while self._running:  # those that have not started
            await asyncio.sleep(0.01)
            await self._tasks.finished()

    def _held_up(self, resolution: Resolution) -> bool:
        return not self.scheduler.is_brief(resolution.lane) if resolution.late is None else resolution.late

    def _refusal(self, query: Subscriber, route: Route | None, now: float) -> Entry | None:
        """`route` is that of the resolution which the query needs, or None if it can join one."""
        if self._out_of_time:
            return STOPPING
        if query.client.transport == LIBRARY and not query.is_prefetch:
            return None
        limits = self.limits
        limit = self.waiting.refusal(query.network, limits.waiting_queries, limits.client_share)
        if not limit and route:
            limit = self._begun.refusal(query.network, limits.resolutions, limits.client_share)
            limit = limit or self.scheduler.refusal(query.network, route, now, limits.resolution_time * QUEUEING_SHARE)
        if limit and not query.is_prefetch:
            self._acted[limit] += 1
        return OVER_LIMIT[limit] if limit else None

    def _subscribe(self, resolution: Resolution, query: Subscriber) -> Found | None:
        resolution.subscribers.append(query)
        self.waiting.take(query.network)
        return None

    def _begin(self, slot: bytes, route: Route, query: Subscriber, fallback: Entry | None, now: float) -> Resolution:
        deadline = now + self.limits.resolution_time * WORKING_SHARE
        resolution = self._joinable[slot] = Resolution(slot, query, fallback, now, deadline)
        self._running[resolution] = None
        self._begun.take(query.network)
        self._counters.prefetches += query.is_prefetch
        if not self.shared:
            resolution.shortcut = self.shortcut(self.resolver, route, slot)
        if fallback:
            resolution.patience = Alarm(now + self._cache.settings.stale_wait, partial(self._stop_waiting, resolution))
        resolution.lane = self.scheduler.submit(query.network, route, now, deadline, partial(self._start, resolution))
        return resolution

    def _start(self, resolution: Resolution, now: float) -> None:
        resolution.started, resolution.late = now, now - resolution.began > TARGET
        shortcut, ready = resolution.shortcut, partial(self._take_shortcuts_reply, resolution)
        if not (shortcut and shortcut.begin(self.resolver, resolution.deadline, ready)):
            resolution.shortcut = None
            self._tasks.spawn(self._run(resolution), "resolution")

    def _take_shortcuts_reply(self, resolution: Resolution) -> None:
        assert resolution.shortcut
        if entry := resolution.shortcut.entry(int(self._clock()), self._cache.settings.ttls):
            self._end(resolution, entry)
        else:
            self._tasks.spawn(self._run(resolution), "resolution")

    async def _run(self, resolution: Resolution) -> None:
        self._end(resolution, await self._fetch(resolution, resolution.deadline))

    def _end(self, resolution: Resolution, entry: Entry) -> None:
        resolution.shortcut = None
        if resolution.patience:
            resolution.patience.disarm()
        if entry.rcode == _SERVFAIL and asyncio.get_running_loop().time() > resolution.deadline - LAST_MOMENT:
            self._acted["resolution_time"] += 1
            if resolution.late:  # the name is not to blame, so other clients must not get this failure
                entry.ttl = 0
        try:
            self._finish(resolution, entry)
        except Exception as error:
            self._broken(error)

    async def _fetch(self, resolution: Resolution, deadline: float) -> Entry:
        """Whatever goes wrong here concerns this question alone."""
        slot, resolver, shared = resolution.slot, resolution.shortcut or self.resolver, self.shared
        key, ttl = slot.removesuffix(UNCHECKED), self._cache.settings.failure_ttl
        try:
            if shared and (entry := self._usable_shared(await shared.get(slot, deadline))):
                self._counters.shared_hits += 1
                return entry
            result = await resolver.resolve(key, key != slot, deadline, partial(self._follow, resolution))
            turns = pack_in_turns(key, result, int(self._clock()), self._cache.settings.ttls)
            while not (entry := next(turns)):  # noqa: ASYNC110
                await asyncio.sleep(0)
            if shared and entry.ttl and not entry.unfinished and not resolution.disowned:
                shared.put(slot, stored.encode(entry), entry.ttl)
            return entry
        except KnownDownError as fault:
            self._acted["upstream_down"] += 1
            error, ttl = fault.error, 0
        except ResolutionError as fault:
            error = fault.error
        except Exception:
            log.exception("a resolution failed")
            error = _INTERNAL
        entry = Entry(_SERVFAIL, error=error, stored=int(self._clock()), ttl=ttl)
        entry.head = resolution.head
        return entry

    def _follow(self, resolution: Resolution, result: Result) -> bool:
        """Shows the aliases to each subscriber's policy. The last one is followed if any of them subscribes again."""
        key = resolution.slot.removesuffix(UNCHECKED)
        resolution.head = pack(key, result, int(self._clock()), self._cache.settings.ttls)
        self._at_alias = resolution
        self._release(resolution, Found(resolution.head, RESOLVED))
        self._at_alias = None
        return bool(resolution.subscribers)

    def _usable_shared(self, data: bytes | None) -> Entry | None:
        try:
            entry = stored.decode(data) if data else None
        except ValueError:
            return None
        now = int(self._clock())
        if not entry or entry.stored > now + entry.ttl:
            return None
        entry.stored = min(entry.stored, now)  # the other machine's clock may run a little ahead
        return entry if now < self._cache.refresh_at(entry) else None

    def _usable_fallback(self, entry: Entry | None, now: int) -> Entry | None:
        usable = entry is not None and (
            (entry.fresh(now) and not entry.unfinished) or self._cache.may_serve_stale(entry, now)
        )
        return entry if usable else None

    def _finish(self, resolution: Resolution, entry: Entry) -> None:
        del self._running[resolution]
        self._begun.give_back(resolution.network)
        self.scheduler.finished(resolution.lane, resolution.started)
        self._counters.resolutions += 1
        self.observer(resolution.slot, resolution.lane.route, entry)  # type: ignore[arg-type]
        if resolution.origin and (ending := resolution.origin.gone):
            self._counters.outlived[ending] += 1
        if current := self._joinable.get(resolution.slot) is resolution:
            del self._joinable[resolution.slot]
        if entry.rcode == _SERVFAIL and (fallback := self._usable_fallback(resolution.fallback, entry.stored)):
            fallback.retry_at = entry.stored + entry.ttl
            self._release(resolution, Found(stale(fallback), STALE))
            return
        # A failure that says nothing about the name must not displace what is known of it.
        if (current and entry.ttl) or not (resolution.disowned or entry.rcode == _SERVFAIL or entry.unfinished):
            self._cache.put(resolution.slot, entry)
        self._release(resolution, Found(entry, RESOLVED))

    def _stop_waiting(self, resolution: Resolution) -> None:
        """The client response timer of RFC 8767 §5. The resolution goes on, as a prefetch."""
        if fallback := self._usable_fallback(resolution.fallback, int(self._clock())):
            resolution.overdue = True
            self._release(resolution, Found(stale(fallback), STALE, due=not self._out_of_time))

    def _release(self, resolution: Resolution, found: Found) -> None:
        subscribers, resolution.subscribers = resolution.subscribers, []
        for subscriber in subscribers:
            self.waiting.give_back(subscriber.network)
            subscriber.resume(found)
