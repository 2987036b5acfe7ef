"""Puts one question to a zone's servers until one gives a usable reply. A late reply counts like any other."""

import asyncio
from collections import deque
from collections.abc import Callable

from dns.edns import EDECode

from boundary.exchange import Cause, Failure, Outcome
from boundary.waiting import Mailbox
from resolver.recursion.candidates import Candidates
from resolver.recursion.edns import EdnsChoice, source
from resolver.recursion.outages import Outages
from resolver.recursion.queries import Flight, Queries, Query
from resolver.recursion.replies import Answer, Referral, Unusable
from resolver.recursion.servers import Servers
from resolver.result import ResolutionError
from resolver.rrcache.delegation import Address, Delegation
from resolver.rrcache.effort import Effort
from resolver.rrcache.steps import summary
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.reader import MalformedError, Message, parse
from resolver.wire.records import describe, make_key

Classify = Callable[[Message, str], Answer | Referral | Unusable]

TRIES = 6
"""For each address."""
STREAM_TRY = 4
"""This one goes over TCP, in case datagrams are filtered, or the large ones lost."""
SOCKETS = 2
"""That a question may hold. More come from the zone's ration, so that a flood which is dropped takes few."""


class NoAuthorityError(ResolutionError):
    def __init__(self, zone: Name, reason: str, *, hopeless: bool) -> None:
        super().__init__(EDECode.NO_REACHABLE_AUTHORITY, f"no server for {names.to_text(zone)} answered: {reason}")
        self.hopeless = hopeless
        """None could be reached at all, so another question would fare no better."""


class ZoneQuery:
    def __init__(
        self,
        delegation: Delegation,
        question: tuple[Name, int],
        candidates: Candidates,
        edns: EdnsChoice,
        classify: Classify,
        queries: Queries,
        servers: Servers,
        outages: Outages,
        effort: Effort,
    ) -> None:
        self._delegation = delegation
        self._zone = delegation.zone
        self._question = question
        self._key = make_key(*question)
        self._candidates = candidates
        self._edns = edns
        self._classify = classify
        self._queries = queries
        self._servers = servers
        self._outages = outages
        self._effort = effort
        self._mailbox: Mailbox[tuple[Query, Outcome]] = Mailbox()
        self._in_flight: dict[Query, Flight] = {}
        self._spare: list[Query] = []
        """Those that went beyond SOCKETS."""
        self._streamed: list[Address] = []
        self._tries: dict[Address, int] = {}
        self._silent: deque[Address] = deque()
        """Asked, and worth asking again."""
        self._failed: set[Address] = set()
        """Gave an error, which is their fault and not the question's if another server answers."""
        self._latest: Query | None = None
        self._sent = self._overdue = 0.0
        self._refusals = self._silences = 0
        self._thorough, self._missed = True, False
        self._doubtful: Answer | None = None
        self._reason = "none has a usable address"

    async def run(self, most_refusals: int | None = None) -> Answer | Referral:
        """With `most_refusals` it gives up early, for a question that has an alternative."""
        deadline, self._thorough = self._effort.deadline, most_refusals is None
        while self._effort.time_left > 0 and (most_refusals is None or self._refusals < most_refusals):
            if not self._latest and not await self._ask_another():
                if not self._in_flight or self._doubtful:
                    break
                self._overdue = deadline
            if arrival := await self._mailbox.get(min(self._overdue, deadline)):
                if verdict := self._receive(*arrival):
                    return verdict
            elif self._latest:
                self._servers.health(self._latest.address).missed(self._sent)
                self._fail(self._latest.address, Cause.TIMEOUT)
                self._latest = None
                self._silences += 1
                if not self._candidates.glueless:
                    self._note_miss()
        if self._doubtful:
            return self._doubtful
        if self._tries:
            self._note_miss()
        elif self._candidates.down:
            raise self._candidates.down
        timed_out = self._effort.time_left <= 0
        reason = Cause.TIMEOUT if timed_out and not self._refusals else self._reason
        raise NoAuthorityError(self._zone, reason, hopeless=bool(self._tries) and not (timed_out or self._refusals))

    def _note_miss(self) -> None:
        if not self._missed:
            self._missed = True
            self._outages.of(self._zone).missed(self._candidates.addresses, self._delegation.answered)

    async def _ask_another(self) -> bool:
        """Takes the most promising step that is left: a query, or a lookup of further addresses."""
        candidates, thorough = self._candidates, self._thorough
        self._overdue = 0
        retried = not self._silent or self._tries[self._silent[0]] > 1
        if candidates.good:
            self._send(candidates.take(candidates.good, self._is_awaited))
        elif candidates.glueless:
            await candidates.look_up(candidates.glueless, self._effort, awaiting=bool(self._in_flight))
        elif self._doubtful:
            return False
        elif candidates.poor:
            self._send(candidates.take(candidates.poor, self._is_awaited))
        elif candidates.unconfirmed and retried and (thorough or not self._refusals):
            await candidates.look_up(candidates.unconfirmed, self._effort, awaiting=bool(self._in_flight))
        elif self._silent:
            self._send(self._silent.popleft())
        elif candidates.inside and thorough and not self._in_flight and not self._is_nested():
            await candidates.look_up(candidates.inside, self._effort, awaiting=False)
        else:
            return False
        return True

    def _is_nested(self) -> bool:
        """Whether this question is itself part of a search for one of the zone's hosts."""
        return any(names.within(host, self._zone) for host in self._effort.seeking)

    def _is_awaited(self, address: Address) -> bool:
        return self._queries.is_awaited(Query(address, self._key))

    def _send(self, address: Address, *, edns: bool = True) -> None:
        self._tries[address] = tries = self._tries.get(address, 0) + 1
        if tries < TRIES:
            self._silent.append(address)
        stream = tries >= STREAM_TRY and address not in self._streamed
        edns = edns and self._edns.use(address, self._silences if tries > 1 and not stream else 0)
        query = Query(address, self._key, edns, stream)
        if query not in self._in_flight and len(self._in_flight) >= SOCKETS:
            if self._outages.of(self._zone).spares_socket():
                self._spare.append(query)
            elif open_ := [each for each in self._in_flight if each.address == address]:
                query = open_[0]
            else:
                return
        self._effort.budget.spend("upstream_queries")
        if query.stream:
            self._streamed.append(address)
        if flight := self._in_flight.get(query):
            flight.repeat()
        else:
            flight = self._in_flight[query] = self._queries.send(query, self._effort.deadline, self._mailbox.put)
        self._latest, self._sent, self._overdue = query, asyncio.get_running_loop().time(), flight.overdue

    def _receive(self, query: Query, outcome: Outcome) -> Answer | Referral | None:
        address = query.address
        del self._in_flight[query]
        if query == self._latest:
            self._latest = None
        if isinstance(outcome, Failure):
            # A shared query can time out at another's deadline, and a closed TCP port says nothing about UDP.
            if outcome.cause not in (Cause.TIMEOUT, Cause.INTERRUPTED) and not query.stream:
                self._give_up_on(address)
            self._fail(address, str(outcome))
            return None
        self._give_up_on(address)
        try:
            verdict = self._classify(parse(outcome), source(address, edns=query.edns))
        except MalformedError as error:
            verdict = Unusable(f"a malformed reply ({error})", lame=False)
        if isinstance(verdict, Unusable) and self._edns.is_refused(query, outcome):
            self._send(address, edns=False)
            return None
        return self._weigh(query, verdict)

    def _weigh(self, query: Query, verdict: Answer | Referral | Unusable) -> Answer | Referral | None:
        health = self._servers.health(query.address)
        if isinstance(verdict, Unusable):
            self._refusals += 1
            if verdict.lame:
                health.judge(self._zone, lame=True)
            else:
                self._failed.add(query.address)
                if self._thorough and self._tries[query.address] == 1:
                    self._silent.append(query.address)  # Behind one address there may be several servers.
            self._fail(query.address, verdict.reason)
            return None
        self._edns.learn(query)
        self._delegation.answered = self._key
        if outage := self._outages.get(self._zone):
            outage.heard(by_spare_socket=query in self._spare)
        for address in self._failed:
            self._servers.health(address).judge(self._zone, lame=True)
        doubtful = isinstance(verdict, Answer) and verdict.doubtful
        health.judge(self._zone, lame=doubtful)
        if isinstance(verdict, Answer):
            if self._effort.trace:
                self._effort.note("reply", self._zone, f"{query.address}: {summary(verdict.steps)}")
            if doubtful:
                self._doubtful = self._doubtful or verdict
                return None
        return verdict

    def _give_up_on(self, address: Address) -> None:
        if address in self._silent:
            self._silent.remove(address)

    def _fail(self, address: Address, reason: str) -> None:
        self._reason = reason
        if self._effort.trace:
            self._effort.note("failure", self._zone, f"{address}, asked for {describe(*self._question)}: {reason}")
