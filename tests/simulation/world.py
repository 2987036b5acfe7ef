"""One run: the server as a worker assembles it, the clients, the upstreams, and the record of what happened."""

import asyncio
import functools
import logging
import math
import traceback
from ipaddress import ip_network
from unittest.mock import patch

from resolver.setup import Setup

from boundary.gate import Gate
from boundary.settings import SessionLimits, SessionTimes
from resolver.core import Core
from resolver.settings import CacheSettings, CoreLimits
from sheetbend.server.server import ANSWERED_BY, DRAINED_BY
from tests.simulation import invariants
from tests.simulation.credentials import server_tls
from tests.simulation.loop import DIGITS, Deadlock, SimulatedLoop
from tests.simulation.schedule import Ask, Limits, Visit
from tests.simulation.sockets import Datagrams, Listening
from tests.simulation.upstreams import Upstreams, old_answers
from tests.simulation.visitors import visitor
from tests.simulation.watching import WatchedSession
from tests.support.clients import SCHEMES
from tests.support.core import Passing
from tests.support.hierarchy.internet import EPOCH
from transports.endpoint import parse_server
from transports.server.frontend import Frontend
from transports.server.listen import listen

HORIZON = 600
"""Seconds. Every deadline of the product has passed long before."""
ALLOWED = (ip_network("192.0.2.0/24"),)
POLICY = Passing()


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
        self.faults = []
        self.errors = []
        """What the product logged as errors."""
        self.asked = {}
        """By question, as spelt."""
        self.visitors, self.sessions = [], []
        self.cancelled = set()
        self.sockets = {}
        self.generation = self.flushed = self.flushed_at = 0
        self.shutdown_at = self.deadline = None
        self.released_at = math.inf
        self.gate = self.core = self.upstreams = None
        self._bounds = {}
        self._events = []
        self._listeners = []
        self._listening = asyncio.Lock()
        self._awaited = None
        self._over = False

    def run(self):
        self.loop.each_turn = self._each_turn
        self.loop.set_exception_handler(lambda _, context: self._uncaught(context))
        with patch("boundary.gate.Session", functools.partial(WatchedSession, self)), _ErrorLog(self.errors):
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

    def loosest(self, limit):
        """A reload that lowers a limit takes nothing away that was granted before."""
        return self._bounds[limit]

    async def wait(self, milliseconds):
        """Input from outside can land in any turn of the loop, so the seed adds a few."""
        if milliseconds:
            await asyncio.sleep(milliseconds / 1000)
            for _ in range(self.loop.random.randrange(4) if self.loop.random else 0):
                await asyncio.sleep(0)

    async def _main(self):
        schedule = self.schedule
        self.gate = Gate(*_settings(schedule.limits)[:2])
        self.upstreams = Upstreams(schedule, self.note, self.gate.ledger.limits)
        self.frontend = Frontend(gate=self.gate, tls=server_tls(), secret=bytes(32))
        self.core = Core(self.gate.queries, self.gate.ledger.limits, self._configure(schedule.limits), self._clock)
        for key, entry in old_answers(schedule.cached) if schedule.cached else ():
            self.core.cache.put(key, entry)
        core = asyncio.create_task(self.core.run(), name="core")
        core.add_done_callback(self._core_ended)
        await self._listen()
        actors = [self._visit(visit) for visit in schedule.visits]
        actors += [asyncio.create_task(self._reload(reload), name="reload") for reload in schedule.reloads]
        if schedule.shutdown is None:
            await self._all_is_over(actors)
            invariants.check_at_rest(self)
            if self.cancelled or self.errors or self.gate.ledger.undeliverable:
                await self._next_client()
        else:
            await self.wait(schedule.shutdown)
        await self._shut_down(core)
        await self._until(lambda: not self.upstreams.in_flight)
        await asyncio.sleep(0)
        invariants.check_nothing_is_left(self)
        await asyncio.gather(*actors)
        await asyncio.sleep(70)  # what the kernel has taken reaches even a client that pauses for a minute
        invariants.check_outcomes(self)
        self._over = True

    def _visit(self, plan):
        self.visitors.append(visitor(self, len(self.visitors), plan))
        return asyncio.create_task(self.visitors[-1].act(), name=self.visitors[-1].name)

    async def _all_is_over(self, actors):
        await asyncio.gather(*actors)
        gate, resolutions = self.gate, self.core.resolutions
        await self._until(
            lambda: (
                not (gate.ledger.pending or gate.sessions or len(resolutions) or gate.queries.qsize())
                and all(each.quiet for each in self.visitors)
                and not any(sock.readable and not sock.closed for sock in self.sockets.values())
            )
        )

    async def _next_client(self):
        """What an interrupted cleanup has left behind shows in the client who comes next."""
        self.upstreams.calm = True
        await asyncio.sleep(20)  # failures are forgotten, and upstreams recover
        self.core.apply(self._configure(Limits(), new_resolver=False))
        interrupted = {session.transport for session in self.sessions if session.interrupted}
        kinds = [visit.kind for visit in self.schedule.visits if SCHEMES[visit.kind] in interrupted]
        asks = Ask.model_construct(name="next"), Ask(name=self.schedule.visits[0].asks[0].name)
        await self._visit(Visit(kind=(*kinds, "tcp")[0], asks=asks))
        await asyncio.sleep(10)

    async def _reload(self, reload):
        await self.wait(reload.at)
        if self.shutdown_at is not None:
            return
        self.note(
            "server", "reloads" + ", and empties the cache" * reload.flush + ", with new sockets" * reload.listeners
        )
        self.generation += 1
        self.core.apply(self._configure(reload.limits))
        if reload.flush:
            self.flushed, self.flushed_at = self.generation, self.loop.time()
            self.core.flush()
        if reload.listeners:
            await self._listen()

    async def _shut_down(self, core):
        self.note("server", "shuts down")
        self.shutdown_at = self.loop.time()
        self.deadline = round(self.shutdown_at + DRAINED_BY, DIGITS)
        async with self._listening:
            for listener in self._listeners:
                listener.close()
        self.released_at = round(self.shutdown_at + ANSWERED_BY, DIGITS)
        release = self.loop.call_at(self.released_at, self.core.resolutions.release_all)
        await self.gate.shut_down(self.deadline)
        release.cancel()
        self.require(self.loop.time() <= self.deadline, "the shutdown overran its deadline")
        self.core.stop()
        await asyncio.wait([core])
        self.upstreams.close()

    async def _listen(self):
        async with self._listening:
            if self.shutdown_at is not None:
                return
            old, self._listeners = self._listeners, []
            for scheme in sorted({"tcp", *(SCHEMES[visit.kind] for visit in self.schedule.visits)}):
                endpoint = parse_server(f"{scheme}://198.51.100.53")
                sock = self.sockets[scheme] = (Datagrams if endpoint.over_udp else Listening)(("198.51.100.53", 1))
                self._listeners.append(await listen(endpoint, sock, self.frontend))
            for listener in old:
                listener.close()

    def _configure(self, limits, new_resolver=True):
        """Assigns the gate's settings, and returns the core's."""
        self.gate.times, self.gate.limits, core, cache = _settings(limits)
        for name, value in (*vars(self.gate.limits).items(), *vars(core).items(), ("cache_size", cache.size)):
            if isinstance(value, int):
                self._bounds[name] = max(value, self._bounds.get(name, 0))
        resolver = self.upstreams.resolver(self.generation) if new_resolver else self.core.setup.resolver
        return Setup(resolver=resolver, policies=lambda _: POLICY, allow=ALLOWED, cache=cache, limits=core)

    def _clock(self):
        return EPOCH + self.loop.time()

    async def _until(self, condition):
        self._awaited = condition, self.loop.create_future()
        await self._awaited[1]

    def _each_turn(self):
        if self.core:
            invariants.check_bounds(self)
        if self._awaited and self._awaited[0]():
            self._awaited[1].set_result(None)
            self._awaited = None

    def _core_ended(self, core):
        if not core.cancelled() and core.exception():
            self.require(False, f"the core broke: {core.exception()!r}")

    def _uncaught(self, context):
        self.require(False, f"{context['message']}: {context.get('exception')!r}")


@functools.cache
def _settings(limits):
    given = limits.model_dump(exclude_none=True)
    session, core = (
        table(**{name: given[name] for name in given if name in table.model_fields})
        for table in (SessionLimits, CoreLimits)
    )
    cache = CacheSettings(size=given["cache_size"]) if "cache_size" in given else CacheSettings()
    return SessionTimes(idle_timeout=given.get("idle_timeout", 30_000) / 1000), session, core, cache


class _ErrorLog(logging.Handler):
    """Collects the product's errors, and keeps its log quiet."""

    def __init__(self, errors):
        super().__init__(logging.ERROR)
        self._errors = errors
        self._loggers = [logging.getLogger(name) for name in ("boundary", "transports", "resolver", "quic")]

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
