"""One run: the server, the clients, the upstreams, and the record of what happened."""

import asyncio
import functools
import logging
import math
import traceback
from collections import defaultdict
from itertools import count
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from boundary.items import Client
from sheetbend.node.node import ANSWERED_BY
from sheetbend.node.wiring.environment import Environment
from tests.simulation import invariants
from tests.simulation.causes import question_sent
from tests.simulation.excuses import Excuse
from tests.simulation.loop import DIGITS, Deadlock, SimulatedLoop
from tests.simulation.model import filtered
from tests.simulation.schedule import Ask, Limits, Shortage, Visit
from tests.simulation.server import Deployment, SimulatedServer, limits_of
from tests.simulation.truths import message_of, question_of, truth
from tests.simulation.upstreams import Upstreams
from tests.simulation.visitors import visitor
from tests.simulation.watching import WatchedSession
from tests.support.clients import SCHEMES
from tests.support.hierarchy.internet import EPOCH

HORIZON = 1200
"""Seconds. Even a flood that is let in one query at a time, each waiting until its deadline, is over by then."""
AGES = {"expired": 4000, "expiring": 3400}
"""Of the answers that the cache begins with. Their TTL is 3600."""
WARMED = ("one", "two", "three", "alias", "bare")


class BrokenPromise(AssertionError):
    """Its message has the faults, the timeline, and the command that replays the run."""

    def __init__(self, world, variant):
        self.faults, self.schedule = world.faults, world.schedule
        command = world.schedule.command(variant)
        super().__init__("\n".join([*world.faults[:10], "", *world.timeline(), "", "Replay with:", command]))


def simulate(schedule, variant=None):
    """Returns the finished world, or raises BrokenPromise. `variant` names a broken variant that is in force."""
    world = World(schedule)
    world.run()
    if world.faults:
        raise BrokenPromise(world, variant)
    return world


class World:
    def __init__(self, schedule):
        self.schedule = schedule
        self.loop = SimulatedLoop(schedule.seed, HORIZON, schedule.loop == "uvloop")
        self.busy = schedule.shortage.cpu / 1000 * (invariants.LONGEST_TURN + 4)
        """For how long input can lie unread: one long turn of the loop and two short ones."""
        self.moment = 0.001 + self.busy
        """What counts as "at once"."""
        self.hosts = len({0, *(visit.host for visit in schedule.visits)})
        self.flooded = schedule.shortage != Shortage()
        self.holdings = []
        """For the checks: when each query began and ceased to hold work."""
        self.has_small_cache = any(each.limits.cache_size for each in (schedule, *schedule.reloads))
        self.once_cached, self.now_cached = set(), set()
        """The keys in such a cache."""
        self._askers = self._size = None
        self.faults = []
        self.errors = []
        """What the product logged as errors."""
        self.asked = {}
        """By question, as spelt."""
        self.visitors, self.sessions = [], []
        self.cancelled, self.cancelled_calls = set(), set()
        """The tasks of sessions, and of middleware."""
        self.middleware_calls = self.reloads = self.floor = 0
        self.policies = [schedule.policy]
        """The one in force, and during a reload the next."""
        self.emptied = {}
        """For each reload that empties the cache, when it began."""
        self.warmed = {}
        """The questions whose old answers the cache began with, and whether no list cut each one's aliases short."""
        self.kept_out = set()
        """The visitors for whose sessions there was no room."""
        self.newcomer = None
        """The visitor for whom the gate is opening a session."""
        self.order = count()
        self.limits = {}
        """Those in force."""
        self.bounds = ()
        """The loosest value so far of each limit that is checked in every turn."""
        self.changes = []
        """When each reload came."""
        self.shutdown_at = None
        self.released_at = self.first_eviction = math.inf
        self.upstreams = Upstreams(schedule, self.note)
        self.server = self.gate = self.core = None
        self._age = 0
        self._limits = {}
        self._events = []
        self._reloading = asyncio.Lock()
        self._awaited = None
        self._crowded = False
        self._over = False

    def run(self):
        self.loop.world, self.loop.each_turn, self.loop.when_idle = self, self._each_turn, self._when_idle
        self.loop.set_exception_handler(lambda _, context: self._uncaught(context))
        with (
            patch("boundary.gate.Session", functools.partial(WatchedSession, self)),
            patch("resource.getrlimit", lambda _: (self.schedule.shortage.descriptors,) * 2),
            _ErrorLog(self.errors),
        ):
            try:
                self.loop.run(self._main())
            except Deadlock as deadlock:
                self.faults.append(str(deadlock))
            except Exception:
                self.faults.append(traceback.format_exc())
            finally:
                self._over = True

    def note(self, who, text):
        """`text` may be a function, if it is costly to make."""
        if not self._over:
            self._events.append((self.loop.time(), who, text))

    def timeline(self):
        return [f"{at:9.3f} s  {who:16} {text() if callable(text) else text}" for at, who, text in self._events]

    def require(self, condition, fault):
        if not condition and not self._over and fault not in self.faults:
            self.faults.append(fault)
            self.note("FAULT", fault)
        return bool(condition)

    def explain(self, asked, cause, fault):
        """Without a cause it is a fault. Nothing must go wrong for the client that comes when all is over."""
        is_next = asked.visitor in self.visitors[len(self.schedule.visits) :] and cause is not Excuse.EVICTED
        if self.require(cause and not is_next, fault) and cause not in asked.causes:
            asked.causes.add(cause)
            self.note("excused" if isinstance(cause, Excuse) else "expected", f"query {asked.number}: {cause.cause}")

    def paused(self, since, until):
        """Returns for how many of these seconds the process was paused."""
        return sum(max(0, min(ended, until) - max(began, since)) for began, ended in self.loop.pauses)

    def ran(self, since, until):
        """Returns for how many of these seconds the process ran."""
        return until - since - self.paused(since, until) if self.loop.pauses else until - since

    def soon_after(self, time):
        """Returns the latest time that counts as "at once"."""
        for began, ended in self.loop.pauses:
            if began - self.moment <= time <= ended:
                return ended + self.moment
        return time + self.moment

    def unread_since(self, time):
        """Returns the earliest time at which input may have arrived that the process had not read by `time`."""
        for began, ended in self.loop.pauses:
            if ended <= time <= ended + self.busy:
                return began - self.busy
        return time - self.busy

    def askers(self, asked):
        """Returns the answered queries that put the same question to the cache, once the run is over."""
        if self._askers is None:
            self._askers = defaultdict(list)
            for each in self.asked.values():
                if each.resolved is not None:
                    self._askers[question_sent(each)].append(each)
        return self._askers[question_sent(asked)]

    def is_crowded(self):
        """Whether the gate is opening a session, and the others were as many as some limit allows."""
        return self._crowded

    def floor_by(self, time):
        """The last reload that had begun to empty the cache by then."""
        return max((number for number, began in self.emptied.items() if began <= time), default=0)

    def tightest(self, limit):
        return self._limits[limit][0]

    def loosest(self, limit):
        """A reload that lowers a limit takes nothing away that was granted before."""
        return self._limits[limit][1]

    async def _wait(self, milliseconds):
        """An order can land in any turn of the loop, so the seed adds a few."""
        if milliseconds:
            await asyncio.sleep(milliseconds / 1000)
            for _ in range(self.loop.random.randrange(4) if self.loop.random else 0):
                await asyncio.sleep(0)

    async def _main(self):
        schedule, upstreams = self.schedule, self.upstreams
        schemes = tuple(sorted({"tcp", *(SCHEMES[visit.kind] for visit in schedule.visits)}))
        self.server = SimulatedServer(
            Deployment(schemes, schedule.recursion, schedule.limits, schedule.policy, bool(schedule.shortage.slots)),
            Environment(self._clock, Random(schedule.seed), upstreams.dial, upstreams.exchanges_with),
            self._observe,
            lambda error: self.require(False, f"the core broke: {error!r}"),
        )
        await self.server.start()
        self._note_limits(self.server.deployment)
        self.gate, self.core = self.server.gate, self.server.core
        if not schedule.shortcuts:
            self.core.fastpath = None
        self.gate.open = functools.partial(self._open, self.gate.open)
        if schedule.cached:
            await self._warm_up()
        for visit in schedule.visits:
            self._visit(visit)
        if schedule.pause:
            self.loop.outside(schedule.pause[0] / 1000, self.loop.rank(), self._pause, schedule.pause[1] / 1000)
        reloads = [asyncio.create_task(self._reload(reload), name="reload") for reload in schedule.reloads]
        if schedule.shutdown is None:
            await asyncio.gather(*reloads)
            await self._until(self._all_is_over)
            invariants.check_at_rest(self)
            if self.cancelled or self.errors or self.gate.ledger.undeliverable:
                await self._next_client()
        else:
            await self._wait(schedule.shutdown)
        await self._shut_down()
        await self._until(lambda: not self.upstreams.in_flight.total())
        async with self._reloading:
            await asyncio.sleep(0)
        invariants.check_nothing_is_left(self)
        await asyncio.gather(*reloads)
        await self._until(lambda: all(each.done for each in self.visitors))
        await asyncio.sleep(100)  # what the kernel has taken reaches even a client that is slow, and deaf for a minute
        invariants.check_outcomes(self)
        self._over = True

    async def _warm_up(self):
        """Has the server resolve some of the schedule's questions, an hour or so ago."""
        kinds = {ask.name for visit in self.schedule.visits for ask in visit.asks}
        questions = [truth(False, kind, 0) for kind in WARMED if kind in kinds]
        answers, client = asyncio.Queue(), Client("192.0.2.200", "tcp")
        self._age, self.upstreams.calm = AGES[self.schedule.cached], True
        for question in questions:
            if (outcome := filtered(self.schedule.policy, None, question)).lookup:
                self.warmed[question] = outcome.kind == "public"
                batch = [(None, message_of(question.key), client)]
                self.gate.queries.put_nowait((SimpleNamespace(deliver=answers.put_nowait, gone=None), batch))
                await answers.get()
        self._age, self.upstreams.calm = 0, False
        self.upstreams.forget()

    def _visit(self, plan):
        self.visitors.append(visitor(self, len(self.visitors), plan))

    def _pause(self, seconds):
        if not self.upstreams.calm:
            self.note("server", f"is paused for {seconds:g} s")
            self.loop.pause(seconds)

    def _all_is_over(self):
        gate = self.gate
        if gate.ledger.pending or gate.sessions or len(self.core.resolutions) or gate.queries.qsize():
            return False
        return all(each.quiet for each in self.visitors)

    async def _next_client(self):
        """What an interrupted cleanup has left behind shows in the client who comes next."""
        self.upstreams.calm = True
        await asyncio.sleep(20)  # failures are forgotten, and upstreams recover
        await self._change(self.server.deployment._replace(limits=Limits()))
        interrupted = {session.transport for session in self.sessions if session.interrupted}
        kinds = [visit.kind for visit in self.schedule.visits if SCHEMES[visit.kind] in interrupted]
        asks = Ask.model_construct(name="next"), Ask(name=self.schedule.visits[0].asks[0].name)
        self._visit(Visit(kind=(*kinds, "tcp")[0], asks=asks))
        await asyncio.sleep(10)

    async def _reload(self, reload):
        await self._wait(reload.at)
        async with self._reloading:
            if self.shutdown_at is not None:
                return
            parts = [part for part in ("policy", "upstreams", "listeners") if getattr(reload, part)]
            self.note("server", ", ".join(["reloads", *(f"new {part}" for part in parts), *["flush"] * reload.flush]))
            old = self.server.deployment
            new = old._replace(
                limits=reload.limits,
                policy=reload.policy or old.policy,
                listeners=old.listeners + reload.listeners,
                upstreams=old.upstreams + reload.upstreams,
            )
            self.reloads += 1
            self.upstreams.versions[new.upstreams] = self.reloads
            if reload.flush or (reload.upstreams and not self.schedule.recursion):
                self.emptied[self.reloads] = self.loop.time()
            if reload.listeners:
                self._retire_listeners()
            await self._change(new)
            if reload.flush:
                await self.server.empty_cache()
            self.floor = self.floor_by(math.inf)

    async def _change(self, deployment):
        self._note_limits(deployment)
        self.changes.append(self.loop.time())
        if deployment.policy not in self.policies:
            self.policies.append(deployment.policy)
            for asked in self.asked.values():
                if (
                    asked.resolved is None
                    and asked.accepted is not None
                    and asked.accepted >= self.unread_since(self.loop.time())
                ):
                    asked.policies.append(deployment.policy)
        await self.server.change_to(deployment)
        self.policies = [deployment.policy]

    async def _shut_down(self):
        self.note("server", "shuts down")
        self.shutdown_at = self.loop.time()
        self.released_at = round(self.shutdown_at + ANSWERED_BY, DIGITS)
        self._retire_listeners()
        await self.server.stop()

    def _retire_listeners(self):
        for sock in self.server.sockets.values():
            if sock.retired_at == math.inf:
                sock.retired_at, sock.retired_in = self.loop.time(), self.loop.turn

    def _note_limits(self, deployment):
        self.limits = dict(limits_of(deployment))
        for name, value in self.limits.items():
            least, most = self._limits.get(name, (value, value))
            self._limits[name] = min(least, value), max(most, value)
        self.bounds = tuple(map(self.loosest, invariants.BOUNDED))

    def _open(self, real, link, transport, address):
        """`Gate.open`, with a check of the clients that it turns away or evicts.

        Clients on one host have equal addresses, but each has a string of its own, which tells them apart here.
        """
        self.newcomer = newcomer = next(each for each in self.visitors if each.peer[0] is address)
        others, limits = list(self.gate.sessions), self.limits
        own = [each for each in others if each.visitor.peer[0] == address]
        rivals = [
            group
            for group, limit in ((own, "sessions_per_client"), (others, "sessions"))
            if len(group) >= limits[limit]
        ]
        self._crowded = bool(rivals) or self.gate.handshakes >= limits["handshakes"]
        try:
            session = real(link, transport, address)
        finally:
            self.newcomer, self._crowded = None, False
        if session is None and self.shutdown_at is None:
            self.note("server", f"has no room for {newcomer.name}")
            self.kept_out.add(newcomer)
            busy = any(all(each.pending for each in group) for group in rivals)
            self.require(busy, f"{newcomer.name} was kept out, though there was room or an idle session")
        return session

    def _observe(self, client, query, answer, verdict):
        if asked := self.asked.get(question_of(query)):
            asked.made, asked.verdict, asked.made_as = answer, verdict, next(self.order)
            asked.limits_when_made = self.limits
            self.note_cached()
            self.note("core", lambda: f"answers query {asked.number}: {verdict.kind} {verdict.stage}".rstrip())

    def note_cached(self):
        """Keeps track of what a small cache has held, so that an eviction can be told from a result never stored."""
        if (
            self.has_small_cache
            and (size := (self.core.cache.bytes, self.gate.ledger.limits["cache_size"])) != self._size
        ):
            self._size, self.now_cached = size, {key for key, _ in self.core.cache.items()}
            self.once_cached |= self.now_cached

    def _clock(self):
        return EPOCH + self.loop.time() - self._age

    async def _until(self, condition):
        self._awaited = condition, self.loop.create_future()
        await self._awaited[1]

    def _each_turn(self):
        if self.core:
            invariants.check_bounds(self)
            self.note_cached()
            if self.first_eviction == math.inf and self.gate.ledger.limits.get("cache_size"):
                self.first_eviction = self.loop.time()

    def _when_idle(self):
        if self._awaited and self._awaited[0]():
            self._awaited[1].set_result(None)
            self._awaited = None

    def _uncaught(self, context):
        self.require(False, f"{context['message']}: {context.get('exception')!r}")


class _ErrorLog(logging.Handler):
    """Collects the product's errors, and keeps its log quiet."""

    def __init__(self, errors):
        super().__init__(logging.ERROR)
        self._errors = errors
        self._loggers = list(map(logging.getLogger, ("boundary", "transports", "resolver", "sheetbend", "quic")))

    def __enter__(self):
        for logger in self._loggers:
            logger.addHandler(self)
            logger.propagate = False

    def __exit__(self, *_):
        for logger in self._loggers:
            logger.removeHandler(self)
            logger.propagate = True

    def emit(self, record):
        self._errors.append(self.format(record))
