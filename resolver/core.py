"""The resolver core: one task that takes batches of queries from its queue, and appends answers to the sessions'."""

import asyncio
from collections import Counter
from collections.abc import Callable
from itertools import count

from boundary import items
from boundary.items import Batch, Client, ReturnAddress, Ticket
from boundary.throttle import Throttle
from resolver.cache.entry import Entry
from resolver.cache.table import Cache
from resolver.config import CoreConfig
from resolver.counters import Counters
from resolver.fastpath import FastPath, with_upstream
from resolver.path import Query, QueryPath
from resolver.prefetch.habits import Asked, Habits
from resolver.resolutions import Resolutions, Resolver, Shortcut
from resolver.resolve.routing import Route
from resolver.result import Clock
from resolver.rrcache.effort import Trace
from resolver.stages.admission import Admission
from resolver.stages.clients import ClientState
from resolver.stages.middleware import MiddlewareCalls
from resolver.stages.policy import Policy
from resolver.stages.query import DROP, Answer, Question
from resolver.verdict import BLOCKED, CACHED, FAILED, REFUSED, Verdict
from resolver.wire.answers import Shaper
from resolver.wire.queries import QueryFlags, parse_query
from resolver.wire.records import Key

REMEMBERED_CLIENTS = 16384

Observer = Callable[[ReturnAddress, Ticket, ClientState, bytes, bytes, Key, Entry, float, Verdict], None]
"""Sees each query, its answer and the seconds that it waited, before the session does. It must not block or raise."""


class Core:
    def __init__(
        self, queries: asyncio.Queue[Batch | None], acted: Counter[str], config: CoreConfig, clock: Clock
    ) -> None:
        """`acted` counts how often each limit acts."""
        self.counters = Counters()
        self.cache = Cache(config.cache, acted)
        self.resolutions = Resolutions(self.cache, clock, self.counters, acted, self._break)
        self.middleware = MiddlewareCalls(clock, acted)
        self.fastpath: FastPath | None = FastPath(self.cache)
        self.resolutions.shortcut = self._shortcut
        self.observer: Observer | None = None
        self._path = QueryPath(self.resolutions, self.middleware, self.counters, clock, self._break)
        self._habits = Habits(self.cache, clock, self._guess)
        self._throttle = Throttle()
        self._queries = queries
        self._acted = acted
        self._clock = clock
        self._view_numbers = count()
        self._fault: Exception | None = None
        self.apply(config)

    async def run(self) -> None:
        """Returns after `stop`, once every query is answered and every resolution has ended.

        If it raises, the process must end.
        """
        self._loop = asyncio.get_running_loop()
        while batch := await self._queries.get():
            session, queries = batch
            self._serve(session, queries)
        self._habits.forget()
        if not self._fault:
            await self.middleware.settled()
            await self.resolutions.finished()
        if self._fault:
            raise self._fault

    def stop(self) -> None:
        self._queries.put_nowait(None)

    def release_all(self) -> None:
        """For the end of a shutdown: every query that waits gets what is at hand, and no further one waits."""
        self.resolutions.release_all()
        self.middleware.release_all()

    def apply(self, config: CoreConfig) -> None:
        """Pending queries and the cache stay. The caller removes the answers that the change makes wrong."""
        self.config = config
        self.cache.configure(config.cache)
        self.resolutions.resolver, self.resolutions.shared = config.resolver, config.shared
        self.resolutions.limits = self.middleware.limits = config.limits
        self.resolutions.routes, self.resolutions.scheduler.sockets = config.routes, config.sockets
        self._guessing = config.cache.prefetch
        if not self._guessing:
            self._habits.forget()
        self._path.layers = config.middleware
        self._admission = Admission(config, config.limits.queries_per_second, self._acted)
        self._clients: dict[Client, ClientState] = {}
        self._views: dict[tuple[Policy, str, bool, bool, bool], tuple[int, Shaper]] = {}

    def forget_clients(self) -> None:
        """Has each client identified anew, at its next query."""
        self._clients.clear()

    def flush(self) -> int:
        """Forgets all answers, those of resolutions under way included. Returns how many were cached."""
        self.resolutions.disown(lambda _: True)
        self._habits.forget()
        return self.cache.clear()

    async def explain(
        self, wire: bytes, client: Client, policy: Policy, trace: Trace | None = None
    ) -> tuple[Answer, list[tuple[Question, Answer]]]:
        """Sends a query along the path. Returns its answer, and what the stages made of each question on the way."""
        answers: asyncio.Queue[Answer] = asyncio.Queue()
        state = self._describe(client, policy)
        query = Query(self._path, state, None, wire, *parse_query(wire), lambda _, answer: answers.put_nowait(answer))
        trail = query.trail = []
        query.trace = trace
        return self._path.start(query, int(self._clock())) or await answers.get(), trail

    def _serve(self, session: ReturnAddress, queries: list[items.Query]) -> None:
        """Answers what it can of one batch at once. The rest is delivered by `_deliver`."""
        now, fastpath = int(self._clock()), self.fastpath
        answers: list[items.Answer] = []
        refusals: list[int] = []
        hits, previous = 0, None
        asked: list[Asked] | None = [] if self._guessing and now != self._habits.full_second else None
        for ticket, wire, client in queries:
            if client is not previous:
                if not (known := self._clients.get(client) or self._meet(session, (ticket, wire, client))):
                    continue
                previous, state = client, known
            key, flags = parse_query(wire)
            answer = self._admission.check_query(state.meter, client, flags, now)
            entry = fastpath.entry(key, flags, now) if fastpath and not answer else None
            if fastpath and entry and (verdict := fastpath.recall(entry, state, flags)):
                hits += 1
                verdict = with_upstream(verdict, entry.upstream) if self.observer else verdict
            elif answer := answer or self._start(session, ticket, wire, key, flags, state, now):
                entry, verdict = answer.entry, answer.verdict
                self._count(verdict)
                if verdict.kind is REFUSED and not client.datagram:
                    refusals.append(len(answers))
            else:
                if asked is not None:
                    asked.append((key, flags, client, None))
                continue
            if asked is not None and verdict.kind is CACHED:
                asked.append((key, flags, client, entry))
            answers.append(self._shape(ticket, wire, key, flags, state, entry, now))
            if self.observer:
                self.observer(session, ticket, state, wire, answers[-1][1], key, entry, 0.0, verdict)
        if answers:
            self.counters.cache_hits += hits
            self.counters.latency[0] += len(answers)
            session.deliver(self._throttle.hold_back(session, answers, refusals) if refusals else answers)
        if asked:
            self._habits.note(asked)

    def _guess(self, key: Key, flags: QueryFlags, client: Client, done: Callable[[Answer], None]) -> bool:
        """The client's policy is looked up now, since it may have changed since the client last asked."""
        return self._path.guess(self._clients.get(client) or self._identify(client), key, flags, done)

    def _start(
        self,
        session: ReturnAddress,
        ticket: Ticket,
        wire: bytes,
        key: Key,
        flags: QueryFlags,
        state: ClientState,
        now: int,
    ) -> Answer | None:
        if self.resolutions.refused_at == now and self.fastpath and not self._path.layers:  # noqa: SIM102
            if refusal := self.fastpath.refusal(self.resolutions, key, flags, state, self._loop.time()):
                return refusal
        query = Query(self._path, state, session, wire, key, flags, self._deliver)
        query.ticket, query.since = ticket, self._loop.time()
        if answer := self._path.start(query, now):
            self._conclude(query, answer)
        return answer

    def _deliver(self, query: Query, answer: Answer) -> None:
        self._conclude(query, answer)
        self.counters.waited(waited := self._loop.time() - query.since)
        entry, verdict = answer.entry, answer.verdict
        self._count(verdict)
        shaped = self._shape(query.ticket, query.wire, query.key, query.flags, query.state, entry, query.now)
        assert query.session
        if self.observer:
            self.observer(
                query.session, query.ticket, query.state, query.wire, shaped[1], query.key, entry, waited, verdict
            )
        query.session.deliver([shaped])

    def _conclude(self, query: Query, answer: Answer) -> None:
        if self.fastpath and answer.verdict.kind is not FAILED:  # a cached failure is no hit
            self.fastpath.remember(query, answer)

    def _shortcut(self, resolver: Resolver, route: Route, slot: bytes) -> Shortcut | None:
        return self.fastpath.miss(resolver, route, slot) if self.fastpath else None

    def _count(self, verdict: Verdict) -> None:
        kind, stage = verdict.kind, verdict.stage
        if kind is not CACHED:
            self.counters.verdicts[kind] += 1
        if stage and kind is not REFUSED:
            self.counters.local_answers[stage] += 1
        if kind is BLOCKED:
            self.counters.blocked[stage, verdict.source.rpartition(": line ")[0]] += 1

    def _shape(
        self, ticket: Ticket, wire: bytes, key: Key, flags: QueryFlags, state: ClientState, entry: Entry, now: int
    ) -> items.Answer:
        """The last stage: this client's own bytes, and how long they hold."""
        shaped, age = b"", entry.age(now)
        if entry is not DROP or not state.client.datagram:
            cookie = self.config.cookies(flags.cookie, state.client.address, now)[0] if flags.cookie else b""
            shaped = state.shaper.shape(wire, key, flags, entry, age, cookie)
            state.rcodes[entry.rcode] += 1
            if state.shaper.cut_short(shaped, flags, entry):
                self._acted["udp_answer_bytes"] += 1
        return ticket, shaped, entry.ttl - age if entry.plain.offsets else 0

    def _meet(self, session: ReturnAddress, query: items.Query) -> ClientState | None:
        """Returns None if the query has to wait until more is known of its client."""
        if self.config.defer(session, query):
            return None
        if len(self._clients) >= REMEMBERED_CLIENTS:
            self._clients.clear()
        state = self._clients[query[2]] = self._identify(query[2])
        return state

    def _identify(self, client: Client) -> ClientState:
        known = self.config.identify(client)
        return self._describe(known, self.config.policies(known))

    def _describe(self, client: Client, policy: Policy) -> ClientState:
        config, kind = self.config, (policy, client.transport, client.encrypted, client.datagram, client.keepalive)
        if kind not in self._views:
            datagram_size = config.limits.udp_answer_bytes if client.datagram else 0
            shaper = Shaper(
                datagram_size, client.encrypted, config.idle_timeout if client.keepalive else None, config.nsid
            )
            self._views[kind] = next(self._view_numbers), shaper
        client = client._replace(group=policy.group) if policy.group else client
        network = f"client {client.name}" if client.name else config.network_of(client.address)
        meter = self._admission.meter_of(client, network)
        return ClientState(client, network, meter, policy, *self._views[kind], self.counters.rcodes[client.transport])

    def _break(self, error: Exception) -> None:
        self._fault = self._fault or error
        self.stop()
