"""Resolutions in flight, behind the cache. Queries subscribe to them; what becomes of a session never reaches them."""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Protocol

import cython
import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.items import Client, ReturnAddress
from boundary.pauses import postponed
from boundary.scheduler import TARGET, Lane, Scheduler
from boundary.shares import Shares
from boundary.waiting import Alarm
from resolver.cache import stored
from resolver.cache.entry import Entry, failure
from resolver.cache.packing import Packer, pack
from resolver.cache.table import UNCHECKED, Cache, stale
from resolver.counters import Counters
from resolver.resolve.routing import Route, Routes
from resolver.result import Clock, KnownDownError, ResolutionError, Result, TtlBounds
from resolver.rrcache.effort import Subscribers, Trace
from resolver.settings import CoreLimits
from resolver.verdict import CACHED, REFUSED, RESOLVED, STALE, Kind
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import ExtendedError, Key

log = logging.getLogger(__name__)

WAITING_SHARE = 0.97
"""Of `resolution_time`, the part that a client waits. The rest lets a SERVFAIL reach one that waits just as long."""

RECURSION_WORK, FORWARDED_WORK = 3, 2
"""How many times `resolution_time` the work may go on, so that a client's retry finds the answer."""

QUEUEING_SHARE = 0.5
"""Of a resolution's time, the part that a burst may spend in its client's queue. The rest is left for the work."""

LIBRARY = "library"
"""The transport of a caller in this process. It waits for its turn before it asks, and so is never refused here."""

PREFETCHES = "prefetches"
"""To the scheduler, all prefetches are one client of this name, so they take no real client's slots or queue places."""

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

_SERVFAIL, _CNAME = dns.rcode.SERVFAIL.value, RdataType.CNAME.value
_SURELY_FITS = 8192
"""RRsets that take so little memory can be packed without fail."""


class Resolver(Protocol):
    """Resolves (by forwarding or recursion) and validates."""

    async def resolve(self, key: Key, checking_disabled: bool, deadline: float, subscribers: Subscribers) -> Result:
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

    trace: Trace | None
    """For `explain`: it is told each step of a resolution that the query begins."""

    def resume(self, found: Found) -> None: ...

    def permits(self, key: Key) -> bool:
        """Returns whether its client's policy would send this question upstream."""

    def ignores(self, key: Key, alias: Name) -> bool:
        """Returns whether its client's policy has nothing to say about this alias in the answer to that question."""


class Resolution:
    lane: Lane
    started: float
    has_slot: bool
    task: asyncio.Task[None]
    allowance: float
    """The seconds that its work may take, from when it was asked for."""

    def __init__(self, slot: bytes, query: Subscriber, fallback: Entry | None, began: float, deadline: float) -> None:
        self.slot, self.began, self.deadline = slot, began, deadline
        self.network, self.origin = query.network, query.session
        """Of the client that began it, and that it counts against until it ends."""
        self.fallback = fallback
        """An older answer that may stand in."""
        self.overtakes: Resolution | None = None
        """An earlier one of the same question, which is held up in another client's queue."""
        self.late: bool | None = None
        """It lost time in its client's queue. None while it is there."""
        self.shortcut: Shortcut | None = None
        self.patience: Alarm | None = None
        self.subscribers: list[Subscriber] = []
        self.head: Entry | None = None
        """The aliases that it has met so far. Read it through `Resolutions._head`."""
        self.unpacked: tuple[Result, int] | None = None
        """Newer aliases that no query has had to see yet, with their time."""
        self.followed = 0
        """The number of the answer's RRsets that the subscribers' policies have passed."""
        self.overdue = False
        """Clients no longer wait for it, and take the fallback."""
        self.timed_out = False
        """A client has waited for it in vain."""
        self.was_awaited = False
        """A client has subscribed to it, and not only prefetches."""
        self.disowned = False
        self.trace = query.trace
        self.view: Subscribers | None = None


class _Subscribers(Subscribers):
    def __init__(self, resolutions: "Resolutions", resolution: Resolution) -> None:
        self._resolutions, self._resolution, self.trace = resolutions, resolution, resolution.trace
        self.has_stale_answer = resolution.fallback is not None

    def follow(self, result: Result) -> bool:
        return self._resolutions.follow(self._resolution, result)

    def permits(self, key: Key) -> bool:
        return any(subscriber.permits(key) for subscriber in self._resolution.subscribers)


class Resolutions:
    """A reload assigns the four attributes below."""

    resolver: Resolver
    routes: Routes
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
        self._running: dict[Resolution, None] = {}
        self._joinable: dict[bytes, Resolution] = {}
        self._at_alias: Resolution | None = None
        self._out_of_time = False
        self.refused_at = 0
        """The last second in which a miss met a limit."""
        self._waits: dict[Subscriber, tuple[float, Resolution]] = {}
        """Each client's query, with the time at which it began to wait, oldest first. One alarm serves them all."""
        self._alarm: Alarm | None = None
        self._alarm_at = math.inf

    def __len__(self) -> int:
        return len(self._running)

    def look_up(self, slot: bytes, query: Subscriber, seen: Entry | None) -> Found | None:
        """The answer at hand, or None if the query has been subscribed to a resolution, which will resume it.

        What it gets may be unfinished. To have the last alias followed, it looks up again, with that entry as `seen`.
        """
        if self._at_alias and self._at_alias.head is seen:
            return self._subscribe(self._at_alias, query, asyncio.get_running_loop().time())
        cache, now = self._cache, query.now
        entry, resolution = cache.get(slot), self._joinable.get(slot)
        if entry and entry.fresh(now) and not query.is_prefetch and not (entry.unfinished and seen):
            return Found(entry, CACHED, now >= cache.refresh_at(entry) and not resolution)
        if entry and entry.head and entry.head.fresh(now) and not (seen or query.is_prefetch):
            return Found(entry.head, CACHED)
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
        if resolution and (head := self._head(resolution)) and head is not seen:
            return Found(head, RESOLVED)
        route = None if resolution else self.routes.of(slot.removesuffix(UNCHECKED))
        moment = asyncio.get_running_loop().time()
        if refusal := self._refusal(query, route, moment):
            return Found(stale(fallback), STALE) if fallback else Found(refusal, REFUSED)
        resolution = self._begin(slot, route, query, fallback, moment) if route else self._joinable[slot]
        return self._subscribe(resolution, query, moment)

    def limit_on_new(self, key: Key, network: str, now: float) -> str | None:
        """Returns the limit for which `look_up` would refuse a question of which nothing is known, or else None."""
        if self._out_of_time or key in self._joinable or self._cache.peek(key) is not None:
            return None
        return self._limit(network, self.routes.of(key), now)

    def refuse_new(self, limit: str, network: str, now: float) -> Entry:
        """Returns the refusal for that limit, and counts it as `look_up` would."""
        self._count_refusal(limit, network, now)
        self._counters.cache_misses += 1
        return OVER_LIMIT[limit]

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
        while self._running:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        self._set_alarm(math.inf)

    def _held_up(self, resolution: Resolution) -> bool:
        return not self.scheduler.is_brief(resolution.lane) if resolution.late is None else resolution.late

    def _refusal(self, query: Subscriber, route: Route | None, now: float) -> Entry | None:
        """`route` is that of the resolution which the query needs, or None if it can join one."""
        if self._out_of_time:
            return STOPPING
        if query.client.transport == LIBRARY and not query.is_prefetch:
            return None
        if query.is_prefetch and route and not self._has_spare(query.network, route):
            return OVER_LIMIT["client_share"]
        limit = self._limit(query.network, route, now)
        if limit:
            self.refused_at = query.now
        if limit and not query.is_prefetch:
            self._count_refusal(limit, query.network, now)
        return OVER_LIMIT[limit] if limit else None

    def _count_refusal(self, limit: str, network: str, now: float) -> None:
        self._acted[limit] += 1
        if limit == "overload":
            self.scheduler.note_overload(network, now)

    def _has_spare(self, network: str, route: Route) -> bool:
        """Returns whether a prefetch may begin a resolution. It must leave room for clients' own queries."""
        limits, share = self.limits, self.limits.client_share
        may_wait = self.waiting.has_spare(network, limits.waiting_queries, share)
        may_begin = self._begun.has_spare(network, limits.resolutions, share)
        return may_wait and may_begin and self.scheduler.has_spare(route)

    def _limit(self, network: str, route: Route | None, now: float) -> str | None:
        limits = self.limits
        share, seconds = limits.client_share, limits.resolution_time
        limit = self.waiting.refusal(network, limits.waiting_queries, share)
        if not limit and route is not None:
            limit = self._begun.refusal(network, limits.resolutions, share)
            limit = limit or self.scheduler.refusal(network, route, now, seconds * QUEUEING_SHARE)
        return limit

    def _subscribe(self, resolution: Resolution, query: Subscriber, now: float) -> Found | None:
        resolution.subscribers.append(query)
        self.waiting.take(query.network)
        if not query.is_prefetch:
            resolution.was_awaited = True
            wait = self._waits.get(query)
            self._waits[query] = wait[0] if wait else now, resolution
            if (due := now + self.limits.resolution_time * WAITING_SHARE) < self._alarm_at:
                self._set_alarm(due)
        return None

    def _begin(self, slot: bytes, route: Route, query: Subscriber, fallback: Entry | None, now: float) -> Resolution:
        deadline = now + self.limits.resolution_time * WAITING_SHARE
        resolution = Resolution(slot, query, fallback, now, deadline)
        resolution.overtakes, self._joinable[slot] = self._joinable.get(slot), resolution
        resolution.allowance = self.limits.resolution_time * (FORWARDED_WORK if route.forwarder else RECURSION_WORK)
        self._running[resolution] = None
        self._begun.take(query.network)
        self._counters.prefetches += query.is_prefetch
        if not (self.shared or resolution.trace):
            resolution.shortcut = self.shortcut(self.resolver, route, slot)
        if fallback:
            resolution.patience = Alarm(now + self._cache.settings.stale_wait, partial(self._lose_patience, resolution))
        owner = PREFETCHES if query.is_prefetch else query.network
        resolution.lane = self.scheduler.submit(owner, route, now, deadline, partial(self._start, resolution))
        return resolution

    def _start(self, resolution: Resolution, now: float) -> None:
        resolution.started, resolution.late, resolution.has_slot = now, now - resolution.began > TARGET, True
        if not resolution.late or now < postponed(resolution.deadline) - LAST_MOMENT:
            resolution.deadline = resolution.began + resolution.allowance
        elif now < (last := self._last_deadline(resolution)) - LAST_MOMENT and self.scheduler.fits(resolution.lane):
            resolution.deadline = last
        else:
            resolution.shortcut = None  # it would wait for the reply to a request never sent
            self._free_slot(resolution)  # it only fails, and many that do so together would leave others no slot
        shortcut, ready = resolution.shortcut, partial(self._take_shortcuts_reply, resolution)
        if not (shortcut and shortcut.begin(self.resolver, resolution.deadline, ready)):
            resolution.shortcut = None
            self._spawn(resolution)

    def _free_slot(self, resolution: Resolution) -> None:
        if resolution.has_slot:
            resolution.has_slot = False
            self.scheduler.finished(resolution.lane, resolution.started)

    def _last_deadline(self, resolution: Resolution) -> float:
        """Returns until when its work may go on. A client that joined it in the queue can make that longer."""
        joined = [self._waits[each][0] for each in resolution.subscribers if each in self._waits]
        awaited = postponed(max(joined) + self.limits.resolution_time * WAITING_SHARE) if joined else -math.inf
        return max(resolution.began + resolution.allowance, awaited)

    def _take_shortcuts_reply(self, resolution: Resolution) -> None:
        assert resolution.shortcut
        if entry := resolution.shortcut.entry(int(self._clock()), self._cache.settings.ttls):
            self._end(resolution, entry)
        else:
            self._spawn(resolution)

    def _spawn(self, resolution: Resolution) -> None:
        """The resolution keeps its task alive, and is itself kept until it ends."""
        resolution.task = asyncio.get_running_loop().create_task(self._run(resolution), name="resolution")

    async def _run(self, resolution: Resolution) -> None:
        try:
            self._end(resolution, await self._fetch(resolution, resolution.deadline))
        except Exception as error:  # it would never end
            self._broken(error)

    def _end(self, resolution: Resolution, entry: Entry) -> None:
        resolution.shortcut = resolution.view = None
        if resolution.patience:
            resolution.patience.disarm()
            resolution.patience = None  # it leads back here, and would make a cycle
        if entry.rcode == _SERVFAIL and asyncio.get_running_loop().time() > resolution.deadline - LAST_MOMENT:
            self._acted["resolution_time"] += not resolution.timed_out
            if resolution.late:  # the name is not to blame, so other clients must not get this failure
                entry.ttl = 0
        try:
            self._finish(resolution, entry)
        except Exception as error:
            self._broken(error)

    @cython.locals(resolution=Resolution)
    async def _fetch(self, resolution: Resolution, deadline: float) -> Entry:
        """Whatever goes wrong here concerns this question alone."""
        slot, resolver, shared = resolution.slot, resolution.shortcut or self.resolver, self.shared
        key, ttl = slot.removesuffix(UNCHECKED), self._cache.settings.failure_ttl
        try:
            if shared and (entry := self._usable_shared(await shared.get(slot, deadline))):
                self._counters.shared_hits += 1
                return entry
            resolution.view = _Subscribers(self, resolution)
            result = await resolver.resolve(key, key != slot, deadline, resolution.view)
            packer = Packer(key, result, int(self._clock()), self._cache.settings.ttls)
            while not (entry := packer.take_turn()):  # noqa: ASYNC110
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
        entry.head = self._head(resolution)
        return entry

    def follow(self, resolution: Resolution, result: Result) -> bool:
        """Shows the aliases to each subscriber's policy. The last one is followed if any of them subscribes again."""
        key, now = resolution.slot.removesuffix(UNCHECKED), int(self._clock())
        is_ignored = self._is_ignored(resolution, key, result)
        resolution.unpacked, resolution.followed = (result.copy(), now), len(result.answer)
        if not is_ignored and (head := self._head(resolution)):
            self._at_alias = resolution
            self._release(resolution, Found(head, RESOLVED))
            self._at_alias = None
        return bool(resolution.subscribers)

    def _is_ignored(self, resolution: Resolution, key: Key, result: Result) -> bool:
        """Whether every subscriber would just subscribe again, so that the aliases need not be packed now."""
        size = 0
        for rrset in result.answer + result.authority:
            size += rrset.size()
        for rrset in result.answer[resolution.followed :]:
            for subscriber in resolution.subscribers if rrset.rdtype == _CNAME else ():
                if not subscriber.ignores(key, rrset.target):
                    return False
        return size < _SURELY_FITS and bool(resolution.subscribers)

    def _head(self, resolution: Resolution) -> Entry | None:
        if resolution.unpacked:
            (result, now), resolution.unpacked = resolution.unpacked, None
            resolution.head = pack(resolution.slot.removesuffix(UNCHECKED), result, now, self._cache.settings.ttls)
        return resolution.head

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
        overtaken, resolution.overtakes = resolution.overtakes, None
        self._begun.give_back(resolution.network)
        self._free_slot(resolution)
        self._counters.resolutions += 1
        if not (resolution.timed_out and entry.rcode == _SERVFAIL):
            self.observer(resolution.slot, resolution.lane.route, entry)  # type: ignore[arg-type]
        if resolution.origin and (ending := resolution.origin.gone):
            self._counters.outlived[ending] += 1
        if current := self._joinable.get(resolution.slot) is resolution:
            del self._joinable[resolution.slot]
        if entry.rcode == _SERVFAIL and (fallback := self._usable_fallback(resolution.fallback, entry.stored)):
            fallback.retry_at = entry.stored + entry.ttl
            if not resolution.was_awaited:  # a failed prefetch must not cost the next client its fresh answer
                fallback.retry_at = min(fallback.retry_at, fallback.stored + fallback.ttl)
            if (held := self._cache.peek(resolution.slot)) and held.stored == fallback.stored:  # it may be a copy
                held.retry_at = fallback.retry_at
            self._release(resolution, Found(stale(fallback), STALE))
            return
        # A failure that says nothing about the name must not displace what is known of it.
        if (current and entry.ttl) or not (resolution.disowned or entry.rcode == _SERVFAIL or entry.unfinished):
            self._cache.put(resolution.slot, self._behind_older(resolution.slot, entry) if entry.unfinished else entry)
        self._release(resolution, found := Found(entry, RESOLVED))
        while overtaken and entry.rcode != _SERVFAIL and not (entry.unfinished or resolution.disowned):
            self._release(overtaken, found)
            overtaken = overtaken.overtakes

    def _behind_older(self, slot: bytes, unfinished: Entry) -> Entry:
        """One group's policy has cut the chain short. The older answer stays, for the other groups."""
        old, now = self._cache.peek(slot), unfinished.stored
        if old and old.fresh(now) and not old.unfinished:
            key = slot.removesuffix(UNCHECKED)
            aliases = unfinished.plain.aliases(key)
            if old.plain.aliases(key)[: len(aliases)] == aliases:  # nothing has changed, as far as it was followed
                return old
        if not old or not self._cache.may_serve_stale(old, now):
            return unfinished
        stored = min(old.stored, now - 1)
        ttl = min(old.ttl, now - stored)
        kept = Entry(old.rcode, old.plain, old.signed, flags=old.flags, stored=stored, ttl=ttl, upstream=old.upstream)
        kept.head, kept.retry_at = unfinished, old.retry_at
        return kept

    def _lose_patience(self, resolution: Resolution, heard_before: float = -math.inf) -> None:
        """The client response timer of RFC 8767 §5. It is put off while distant name servers answer one by one."""
        heard = resolution.view.heard_at if resolution.view else -math.inf
        wait = self._cache.settings.stale_wait
        due = min(heard + wait / 2, resolution.began + 2 * wait)
        if heard > heard_before and due > asyncio.get_running_loop().time():
            resolution.patience = Alarm(due, partial(self._lose_patience, resolution, heard))
        else:
            self._stop_waiting(resolution)

    def _stop_waiting(self, resolution: Resolution) -> None:
        """Gives the subscribers the stale answer. The resolution goes on, as a prefetch."""
        if fallback := self._usable_fallback(resolution.fallback, int(self._clock())):
            resolution.overdue = True
            self._release(resolution, Found(stale(fallback), STALE, due=not (self._out_of_time or resolution.disowned)))

    def _release(self, resolution: Resolution, found: Found) -> None:
        subscribers, resolution.subscribers = resolution.subscribers, []
        for subscriber in subscribers:
            self.waiting.give_back(subscriber.network)
            wait = self._waits.get(subscriber)
            subscriber.resume(found)
            if wait and self._waits[subscriber] is wait:  # it has not subscribed again
                del self._waits[subscriber]

    def _set_alarm(self, when: float) -> None:
        if self._alarm:
            self._alarm.disarm()
        self._alarm, self._alarm_at = Alarm(when, self._end_waits) if when < math.inf else None, when

    def _end_waits(self) -> None:
        """Answers the clients whose time is up. Their resolutions go on."""
        now, limit = max(self._alarm_at, asyncio.get_running_loop().time()), self.limits.resolution_time * WAITING_SHARE
        overdue: dict[Resolution, dict[Subscriber, None]] = {}
        next_due = math.inf
        for query, (since, resolution) in self._waits.items():
            if (due := postponed(since + limit)) > now:
                next_due = due
                break
            overdue.setdefault(resolution, {})[query] = None
        self._set_alarm(next_due)
        try:
            for resolution, queries in overdue.items():
                self._time_out(resolution, queries)
        except Exception as error:
            self._broken(error)

    def _time_out(self, resolution: Resolution, queries: dict[Subscriber, None]) -> None:
        """A prefetch takes each client's place, so that its policy still decides which aliases are followed."""
        zone = resolution.view.silent_zone if resolution.view else None
        text = f"no server for {names.to_text(zone)} answered: timed out" if zone else "timed out"
        entry = failure(EDECode.NO_REACHABLE_AUTHORITY, f"{text}; the resolution goes on, so ask again")
        entry.head = self._head(resolution)
        if not resolution.timed_out:
            resolution.timed_out = True
            self._acted["resolution_time"] += 1
            self.observer(resolution.slot, resolution.lane.route, entry)  # type: ignore[arg-type]
        fallback = self._usable_fallback(resolution.fallback, int(self._clock()))
        resolution.subscribers = [each for each in resolution.subscribers if each not in queries]
        carried_on = {each.network for each in resolution.subscribers if each.is_prefetch}
        for query in queries:
            del self._waits[query]
            self.waiting.give_back(query.network)
            due = query.network not in carried_on and not resolution.disowned  # it would begin a second resolution
            carried_on.add(query.network)
            query.resume(Found(stale(fallback), STALE, due) if fallback else Found(entry, RESOLVED, due))
