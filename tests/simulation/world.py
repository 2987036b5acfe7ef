"""One run: the server, the clients, the upstreams, and the record of what happened."""

import asyncio
import functools
import logging
import math
import traceback
from random import Random
from types import SimpleNamespace
from unittest.mock import patch

from boundary.items import Client
from sheetbend.node.node import ANSWERED_BY, DRAINED_BY
from sheetbend.node.wiring.environment import Environment
from tests.simulation import invariants
from tests.simulation.excuses import Excuse
from tests.simulation.loop import DIGITS, Deadlock, SimulatedLoop
from tests.simulation.model import filtered
from tests.simulation.schedule import Ask, Limits, Visit
from tests.simulation.server import Deployment, SimulatedServer, limits_of
from tests.simulation.truths import message_of, question_of, truth
from tests.simulation.upstreams import Upstreams
from tests.simulation.visitors import visitor
from tests.simulation.watching import WatchedSession
from tests.support.clients import SCHEMES
from tests.support.hierarchy.internet import EPOCH

HORIZON = 600
"""Seconds. Every deadline of the product has passed long before."""
AGES = {"expired": 4000, "expiring": 3400}
"""Of the answers that the cache begins with. Their TTL is 3600."""
WARMED = ("one", "two", "three", "alias", "bare")


class BrokenPromise(AssertionError):
    """Its message has the faults, the timeline, and the command that replays the run."""

    def __init__(self, world, variant):
        self.faults, self.schedule = world.faults, world.schedule
        command = world.schedule.command(variant)
        super().__init__("\n".join([*world.faults, "", *world.timeline(), "", "Replay with:", command]))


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
        self.loop = SimulatedLoop(schedule.seed, HORIZON)
        self.busy = schedule.shortage.cpu / 1000 * (invariants.LONGEST_TURN + 4)
        """For how long input can lie unread: one long turn of the loop and two short ones."""
        self.moment = 0.001 + self.busy
        """What counts as "at once"."""
        self.hosts = len({0, *(visit.host for visit in schedule.visits)})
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
        self.warmed = set()
        """The questions whose old answers the cache began with."""
        self.kept_out = set()
        """The scheme and address of each client for whose session there was no room."""
        self.shutdown_at = self.deadline = None
        self.released_at = self.first_eviction = math.inf
        self.upstreams = Upstreams(schedule, self.note)
        self.server = self.gate = self.core = None
        self._age = 0
        self._limits = {}
        self._events = []
        self._reloading = asyncio.Lock()
        self._awaited = None
        self._over = False

    def run(self):
        self.loop.world, self.loop.each_turn = self, self._each_turn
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

    def excuse(self, asked, excuse, fault):
        """Without an excuse it is a fault. Nothing must go wrong for the client that comes when all is over."""
        is_next = asked.visitor in self.visitors[len(self.schedule.visits) :] and excuse is not Excuse.EVICTED
        if self.require(excuse and not is_next, fault) and excuse not in asked.excuses:
            asked.excuses.add(excuse)
            self.note("excused", f"query {asked.number}: {excuse.cause}")

    def floor_by(self, time):
        """The last reload that had begun to empty the cache by then."""
        return max((number for number, began in self.emptied.items() if began <= time), default=0)

    def tightest(self, limit):
        return self._limits[limit][0]

    def loosest(self, limit):
        """A reload that lowers a limit takes nothing away that was granted before."""
        return self._limits[limit][1]

    async def wait(self, milliseconds):
        """Input from outside can land in any turn of the loop, so the seed adds a few."""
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
        self.gate.open = functools.partial(self._open, self.gate.open)
        if schedule.cached:
            await self._warm_up()
        actors = [self._visit(visit) for visit in schedule.visits]
        actors += [asyncio.create_task(self._reload(reload), name="reload") for reload in schedule.reloads]
        if schedule.shutdown is None:
            await self._all_is_over(actors)
            invariants.check_at_rest(self)
            if self.cancelled or self.errors or self.gate.ledger.undeliverable:
                await self._next_client()
        else:
            await self.wait(schedule.shutdown)
        await self._shut_down()
        await self._until(lambda: not self.upstreams.in_flight.total())
        async with self._reloading:
            await asyncio.sleep(0)
        invariants.check_nothing_is_left(self)
        await asyncio.gather(*actors)
        await asyncio.sleep(70)  # what the kernel has taken reaches even a client that pauses for a minute
        invariants.check_outcomes(self)
        self._over = True

    async def _warm_up(self):
        """Has the server resolve some of the schedule's questions, an hour or so ago."""
        kinds = {ask.name for visit in self.schedule.visits for ask in visit.asks}
        questions = [truth(False, kind, 0) for kind in WARMED if kind in kinds]
        answers, client = asyncio.Queue(), Client("192.0.2.200", "tcp")
        self._age, self.upstreams.calm = AGES[self.schedule.cached], True
        for question in questions:
            if filtered(self.schedule.policy, None, question).lookup:
                self.warmed.add(question)
                batch = [(None, message_of(question.key), client)]
                self.gate.queries.put_nowait((SimpleNamespace(deliver=answers.put_nowait, gone=None), batch))
                await answers.get()
        self._age, self.upstreams.calm = 0, False
        self.upstreams.forget()

    def _visit(self, plan):
        self.visitors.append(visitor(self, len(self.visitors), plan))
        return asyncio.create_task(self.visitors[-1].act(), name=self.visitors[-1].name)

    async def _all_is_over(self, actors):
        await asyncio.gather(*actors)
        gate, resolutions = self.gate, self.core.resolutions

        def over():
            return (
                not (gate.ledger.pending or gate.sessions or len(resolutions) or gate.queries.qsize())
                and all(each.quiet for each in self.visitors)
                and not any(sock.readable and not sock.closed for sock in self.server.sockets.values())
            )

        await self._until(over)
        await asyncio.sleep(0.001)  # a connection that was just accepted has no session yet
        await self._until(over)

    async def _next_client(self):
        """What an interrupted cleanup has left behind shows in the client who comes next."""
        self.upstreams.calm = True
        await asyncio.sleep(20)  # failures are forgotten, and upstreams recover
        await self._change(self.server.deployment._replace(limits=Limits()))
        interrupted = {session.transport for session in self.sessions if session.interrupted}
        kinds = [visit.kind for visit in self.schedule.visits if SCHEMES[visit.kind] in interrupted]
        asks = Ask.model_construct(name="next"), Ask(name=self.schedule.visits[0].asks[0].name)
        await self._visit(Visit(kind=(*kinds, "tcp")[0], asks=asks))
        await asyncio.sleep(10)

    async def _reload(self, reload):
        await self.wait(reload.at)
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
        if deployment.policy not in self.policies:
            self.policies.append(deployment.policy)
            for asked in self.asked.values():
                if (
                    asked.resolved is None
                    and asked.accepted is not None
                    and asked.accepted >= self.loop.time() - self.busy
                ):
                    asked.policies.append(deployment.policy)
        await self.server.change_to(deployment)
        self.policies = [deployment.policy]

    async def _shut_down(self):
        self.note("server", "shuts down")
        self.shutdown_at = self.loop.time()
        self.deadline = round(self.shutdown_at + DRAINED_BY, DIGITS)
        self.released_at = round(self.shutdown_at + ANSWERED_BY, DIGITS)
        self._retire_listeners()
        await self.server.stop()

    def _retire_listeners(self):
        for sock in self.server.sockets.values():
            sock.retired_at = self.loop.time()

    def _note_limits(self, deployment):
        for name, value in limits_of(deployment).items():
            least, most = self._limits.get(name, (value, value))
            self._limits[name] = min(least, value), max(most, value)

    def _open(self, real, link, transport, address):
        """`Gate.open`, with a record of the clients that it turns away because it is full."""
        session, most = real(link, transport, address), min(map(self.tightest, ("sessions", "sessions_per_client")))
        if session is None and len(self.gate.sessions) >= most:
            self.kept_out.add((transport, address))
        return session

    def _observe(self, client, query, answer, verdict):
        if asked := self.asked.get(question_of(query)):
            asked.made, asked.verdict = answer, verdict
            self.note("core", f"answers query {asked.number}: {verdict.kind} {verdict.stage}".rstrip())

    def _clock(self):
        return EPOCH + self.loop.time() - self._age

    async def _until(self, condition):
        self._awaited = condition, self.loop.create_future()
        await self._awaited[1]

    def _each_turn(self):
        if self.core:
            invariants.check_bounds(self)
            if self.first_eviction == math.inf and self.gate.ledger.limits.get("cache_size"):
                self.first_eviction = self.loop.time()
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
