"""The resolver core: one task that takes batches of queries from its queue, and appends answers to the sessions'."""

import asyncio
from collections import Counter
from collections.abc import Callable

from boundary.items import Answer, Batch, Client, Query, ReturnAddress
from resolver.admission import Admission
from resolver.cache.table import Cache
from resolver.counters import Counters
from resolver.path import QueryPath
from resolver.resolutions import Resolutions, Subscriber
from resolver.setup import Setup
from resolver.stages import Clock

Observer = Callable[[Client, bytes, bytes], None]
"""Sees each query with its answer. It must neither block nor raise."""


class Core:
    def __init__(self, queries: asyncio.Queue[Batch | None], limits: Counter[str], setup: Setup, clock: Clock) -> None:
        self.setup = setup
        self.counters = Counters()
        self.cache = Cache(setup.cache, limits)
        self.resolutions = Resolutions(setup, self.cache, clock, self.counters, limits, self._resume, self._break)
        self.observer: Observer | None = None
        self._queries = queries
        self._limits = limits
        self._clock = clock
        self._second = 0
        self._admission = Admission(setup, self.counters, limits)
        self._path = QueryPath(self.cache, self.resolutions, self.counters, limits)
        self._fault: Exception | None = None

    async def run(self) -> None:
        """Returns after `stop`, once every resolution has ended. If it raises, the process must end."""
        while batch := await self._queries.get():
            self._serve(*batch)
        if not self._fault:
            await self.resolutions.finished()
        if self._fault:
            raise self._fault

    def stop(self) -> None:
        self._queries.put_nowait(None)

    def apply(self, setup: Setup) -> None:
        """Pending queries and the cache stay. The caller removes the answers that the change makes wrong."""
        self.setup = self.resolutions.setup = setup
        self.cache.configure(setup.cache)
        self._admission = Admission(setup, self.counters, self._limits)

    def flush(self) -> int:
        """Forgets all answers, those of resolutions under way included. Returns how many were cached."""
        self.forget_repeats()
        self.resolutions.disown(lambda _: True)
        return self.cache.clear()

    def forget_repeats(self) -> None:
        """For a caller that has removed entries from the cache, since this second's hits are kept apart."""
        self._admission.forget_answers()

    def _serve(self, session: ReturnAddress, queries: list[Query]) -> None:
        """The hot path. A query that was a cache hit earlier in this second gets the same bytes again."""
        now = self._now()
        admission, observer = self._admission, self.observer
        answers: list[Answer] = []
        repeats = 0
        previous = None
        for query in queries:
            ticket, wire, client = query
            if client is not previous:
                previous = client
                standing = admission.standing(client)
                view, _, watched = standing
                recent, rcodes = view.recent, view.rcodes
            refusal = admission.refusal(client, standing) if watched else None
            if not refusal and (known := recent.get(wire[2:])):
                tail, lifetime, rcode = known
                answers.append((ticket, wire[:2] + tail, lifetime))
                rcodes[rcode] += 1
                repeats += 1
            elif answer := self._path.answer(session, query, view, now, refusal):
                answers.append(answer)
            else:
                continue
            if observer:
                observer(client, wire, answers[-1][1])
        if answers:
            self.counters.cache_hits += repeats
            self.counters.latency[0] += len(answers)
            session.deliver(answers)

    def _resume(self, subscribers: list[Subscriber]) -> None:
        now, loop_time = self._now(), asyncio.get_running_loop().time()
        for subscriber in subscribers:
            session, query = subscriber.session, subscriber.query
            view = self._admission.standing(query[2]).view
            if answer := self._path.answer(session, query, view, now, subscriber=subscriber):
                self.counters.waited(loop_time - subscriber.since)
                if self.observer:
                    self.observer(query[2], query[1], answer[1])
                session.deliver([answer])

    def _now(self) -> int:
        now = int(self._clock())
        if now != self._second:
            self._second = now
            self._admission.begin_second()
        return now

    def _break(self, error: Exception) -> None:
        self._fault = self._fault or error
        self.stop()
