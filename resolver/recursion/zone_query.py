"""Puts one question to a zone's servers until one gives a usable reply.

`ZoneQuery._ask_next` is the one place that decides what to ask next. It runs at the start and after each event: a
reply, news of a server's address, word from the parent zone, or a reply being overdue. Whatever it starts runs to its
end, and a late reply counts like any other.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import cython
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.exchange import Cause, Failure
from boundary.pauses import postponed
from boundary.waiting import Mailbox
from resolver.recursion.candidates import Candidate, Candidates
from resolver.recursion.delegations import Delegations
from resolver.recursion.edns import EdnsChoice, source
from resolver.recursion.hosts import HostLookup, HostLookups, HostNews
from resolver.recursion.outages import Outages
from resolver.recursion.queries import Arrival, OutgoingQuery, PendingQuery, Queries
from resolver.recursion.replies import FinalReply, Referral, Unusable, classify
from resolver.recursion.servers import CLEARLY_NEARER, FIRST_PATIENCE, Servers
from resolver.result import KnownDownError, ResolutionError
from resolver.rrcache.delegation import Delegation
from resolver.rrcache.effort import Effort, EventKind, OverBudgetError
from resolver.rrcache.steps import NODATA, Origin, Subquery, summary
from resolver.rrcache.store import Store
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.reader import MalformedError, parse
from resolver.wire.records import AA, describe, make_key

PAUSES = (0.0, 0.7, 3.0, math.inf)
"""The least seconds after each try at one address. The third goes over TCP, in case datagrams are filtered or large
ones lost. So an address gets three datagrams at most (RFC 9520 §3.1)."""
STREAM_TRY = 3
UNTIMED_PAUSE = 0.25
"""The least seconds before a query is repeated to a server that has not been timed, and may just be far away."""
QUERY_LIFE, RIVAL_LIFE = 5.0, 2.0
"""Seconds for which a reply is listened for: that of the chosen server, and that of one asked beside it."""
RIVALS = 3
"""How many servers may be asked beside the chosen one."""
NEAR = 0.005
"""Seconds. No rival is worth a query beside a server that is this near."""
LOOKUPS = 4
"""How many name servers' addresses are looked up at a time."""
LOOKUP_PATIENCE = 0.4
"""Seconds after which a question that has no working address stops counting on the lookups that are running."""
SOCKETS = 2
"""How many sockets a question may hold, apart from those for rivals. More are limited for the whole zone."""
SOCKET_PAUSE = 0.5
SETBACKS_BEFORE_ALTERNATIVE = 4
WAIT_FOR_BETTER = 2.0
"""Seconds for which the other servers are tried once one has given a doubtful reply that is not wholly empty."""
LOOK_AGAIN = 60.0
"""Seconds between lookups of a zone's further servers that are made while others work."""

_A = RdataType.A.value


class NoAuthorityError(ResolutionError):
    def __init__(self, zone: Name, reason: str, *, hopeless: bool, refused: bool) -> None:
        super().__init__(EDECode.NO_REACHABLE_AUTHORITY, f"no server for {names.to_text(zone)} answered: {reason}")
        self.hopeless = hopeless
        """No server could be reached at all, so another question would fare no better."""
        self.refused = refused
        """Some server replied, but with an error."""


class Recursion(NamedTuple):
    """What all the questions to authoritative servers have in common."""

    store: Store
    servers: Servers
    queries: Queries
    outages: Outages
    delegations: Delegations
    hosts: HostLookups


class ParentNews(NamedTuple):
    moved: bool


class ZoneQuery:
    @cython.locals(delegation=Delegation, subquery=Subquery, effort=Effort)
    def __init__(
        self,
        recursion: Recursion,
        delegation: Delegation,
        subquery: Subquery,
        effort: Effort,
        has_moved: Callable[[], Awaitable[bool]] | None = None,
        has_alternative: bool = False,
    ) -> None:
        """`has_moved` asks the parent zone again. With `has_alternative`, the question is given up early."""
        self._loop = asyncio.get_running_loop()
        self._first_sent = now = self._loop.time()
        self._store, self._servers, self._queries, self._outages, delegations, self._hosts = recursion[:]
        self._delegation, self._zone = delegation, delegation.cuts[-1]
        self._subquery, self._key = subquery, make_key(subquery.name, subquery.rdtype)
        self._effort, self._deadline = effort, effort.deadline
        self._has_moved, self._has_alternative = has_moved, has_alternative
        self._candidates = Candidates(
            delegation, subquery.avoid, self._servers, self._hosts.source.rrsets, delegations, self._store, now
        )
        self._edns = EdnsChoice(self._servers, subquery.avoid, delegation.is_signed)
        self._events: Mailbox[Arrival | HostNews | ParentNews] = Mailbox()

        self._in_flight: dict[OutgoingQuery, PendingQuery] = {}
        self._rivals: list[OutgoingQuery] = []
        self._beyond_sockets: list[OutgoingQuery] = []
        self._awaited: OutgoingQuery | None = None
        """The query to the chosen server, until it is overdue or has its outcome."""
        self._chosen_at = self._overdue = 0.0
        self._is_early = False
        """The next server would be asked sooner than a cautious resolver would, which counts as an extra query."""

        self._looked_up: set[tuple[Name, int]] = set()
        self._lookups: list[Name] = []
        """For each lookup that is running, the provider of its host."""
        self._lookups_overdue = 0.0
        self._has_widened = self._asks_parent = self._has_missed = False
        self._tries = self._refusals = self._silences = 0
        self._failed: list[Candidate] = []
        """These gave an error, which is their fault and not the question's if another server answers."""
        self._doubtful: FinalReply | None = None
        self._fault: ResolutionError | None = None
        """Why a host could not be looked up, if that is to be told to the client."""
        self._reason = "none has a usable address"

    async def run(self) -> FinalReply | Referral | None:
        """Returns None if the parent no longer names these servers. Raises ResolutionError if none is of use."""
        now = self._loop.time()
        try:
            while now < (deadline := postponed(self._deadline)) and (wake := self._ask_next(now)) is not None:
                event = await self._events.get(min(wake, deadline))
                now = self._loop.time()
                if isinstance(event, Arrival):
                    if verdict := self._receive(event, now):
                        return verdict
                elif isinstance(event, HostNews):
                    self._take_addresses(event)
                elif event:
                    self._asks_parent = False
                    if event.moved:
                        return None
        finally:
            for pending in self._in_flight.values():
                pending.leave(self._events.put)
        if self._doubtful and not self._is_worse_than_stale(self._doubtful):
            return self._doubtful
        raise self._failure(now)

    # Deciding.

    def _ask_next(self, now: float) -> float | None:
        """Starts whatever is now worth asking. Returns when to decide again, or None if nothing is left to wait for."""
        candidates = self._candidates

        # 1. Stop counting on a server whose reply is overdue.
        silent = None
        if self._awaited and now >= self._overdue:
            silent = candidates.by_address[self._awaited.address]
            self._note_silence(self._awaited, now)
        setbacks = self._refusals + self._silences
        if self._has_alternative and setbacks >= min(SETBACKS_BEFORE_ALTERNATIVE, len(candidates.by_address) + 1):
            return None

        # 2. When the known addresses do not work, doubt them: look the hosts up, and ask the parent again.
        best = None if self._awaited else candidates.best(now)
        is_stuck = not self._awaited and not candidates.has_hope(now)
        is_failing = self._silences > 1 or (is_stuck and (self._refusals > 0 or not best))
        if is_failing and (self._tries or not (candidates.unknown or self._lookups)):
            self._widen(is_stuck)
            best = None if self._awaited else candidates.best(now)

        # 3. Look up name servers' addresses, several at a time.
        wake = self._look_up_hosts(is_stuck or is_failing, now) if candidates.unknown else math.inf

        # 4. Ask the best server, and beside it those that may turn out to be nearer.
        if best and best.ready_at <= now and not self._send(best, now):
            return min(wake, now + SOCKET_PAUSE)
        if best and silent and self._awaited and self._silences == 1:
            self._repeat_if_nearer(silent, best, now)
        if self._awaited:
            self._ask_rivals(candidates.by_address[self._awaited.address], now)
            return min(wake, self._overdue)

        # 5. Wait for a late reply, a lookup or the next try.
        if best:
            return min(wake, best.ready_at)
        if not self._expects_news():
            self._look_inside(now)
        return wake if self._expects_news() else None

    def _expects_news(self) -> bool:
        """Whether a reply or a lookup is still worth waiting for. A doubtful reply need not wait for the dead."""
        by_address = self._candidates.by_address
        replies = [each for each in self._in_flight if not (self._doubtful and by_address[each.address].poor)]
        return bool(replies or self._lookups or self._asks_parent)

    def _note_silence(self, query: OutgoingQuery, now: float) -> None:
        pending, candidate = self._in_flight[query], self._candidates.by_address[query.address]
        if self._is_early and not self._queries.afford_extra(self._effort.budget):
            self._is_early, self._overdue = False, pending.sent + FIRST_PATIENCE
            return
        candidate.stats.missed(pending.sent, now)
        self._awaited = None
        self._silences += 1
        self._effort.budget.subscribers.silent_zone = self._zone
        self._note_fault(candidate, Cause.TIMEOUT, now - pending.sent, "overdue")
        if self._silences > 1 and not self._lookups:
            self._note_miss()

    def _widen(self, is_stuck: bool) -> None:
        if not self._has_widened and not (self._doubtful or self._has_alternative):
            self._has_widened = True
            self._candidates.add_last_resorts()
            self._candidates.unknown += self._candidates.further_lookups(inside=False)
        if is_stuck and self._has_moved:
            self._effort.beside(self._ask_parent(self._has_moved))
            self._has_moved, self._asks_parent = None, True

    async def _ask_parent(self, has_moved: Callable[[], Awaitable[bool]]) -> None:
        moved = False
        try:
            moved = await has_moved()
        finally:
            self._events.put(ParentNews(moved))

    def _look_up_hosts(self, is_needed: bool, now: float) -> float:
        """One lookup at a time is needed while no address works, and further ones only save time, now or later.

        Returns when the next one is needed, if those that are running have not ended by then.
        """
        unknown, effort, budget = self._candidates.unknown, self._effort, self._effort.budget
        if not is_needed and not self._looked_up and now < self._delegation.look_again_at:
            return math.inf
        self._delegation.look_again_at = now + LOOK_AGAIN
        while unknown:
            lookup = min(unknown, key=self._lookups_at_provider)
            if lookup.host in effort.seeking or lookup[:2] in self._looked_up:
                unknown.remove(lookup)
                continue
            is_extra = not is_needed or (bool(self._lookups) and now < self._lookups_overdue)
            if is_extra and len(self._lookups) >= LOOKUPS:
                break
            if not self._hosts.join(lookup, effort, self._events.put):
                if not is_extra and not budget.may_seek_server(len(effort.seeking)):
                    return math.inf
                if is_extra and not (
                    budget.may_seek_further(len(effort.seeking)) and self._queries.afford_extra(budget)
                ):
                    break
                self._hosts.start(lookup, effort, self._events.put)
            unknown.remove(lookup)
            self._looked_up.add(lookup[:2])
            self._lookups.append(names.parent(lookup.host))
            self._lookups_overdue = now + LOOKUP_PATIENCE
        return self._lookups_overdue if unknown and is_needed else math.inf

    def _lookups_at_provider(self, lookup: HostLookup) -> int:
        return self._lookups.count(names.parent(lookup.host))

    def _look_inside(self, now: float) -> None:
        """As a last resort, asks the zone about its own hosts. A server that fails our question may answer that."""
        is_nested = any(names.within(host, self._zone) for host in self._effort.seeking)
        if self._refusals and not (is_nested or self._doubtful or self._has_alternative):
            self._candidates.unknown += self._candidates.further_lookups(inside=True)
            self._look_up_hosts(True, now)

    def _ask_rivals(self, chosen: Candidate, now: float) -> None:
        """Asks those that may reply sooner: untimed servers, and near ones whose addresses have just been found."""
        wait = (chosen.stats.rtt or chosen.stats.patience()) - (now - self._chosen_at)
        if wait > NEAR and len(self._rivals) < RIVALS and not self._subquery.avoid:
            for rival in self._candidates.rivals(wait, now)[: RIVALS - len(self._rivals)]:
                query = OutgoingQuery(rival.address, self._key, self._edns.use(rival.address, 0))
                if not (self._queries.awaited(query, now) or self._queries.afford_extra(self._effort.budget)):
                    return
                self._rivals.append(query)
                rival.tries = 1
                rival.ready_at = max(self._transmit(query, now, RIVAL_LIFE).overdue, now + UNTIMED_PAUSE)

    def _repeat_if_nearer(self, silent: Candidate, chosen: Candidate, now: float) -> None:
        """A server's first silence is most often one lost datagram. So a near one is asked again beside the next."""
        stats, wait = silent.stats, chosen.stats.expected_wait(now)
        if silent.tries == 1 and stats.silences <= 1 and 0 < stats.distance < CLEARLY_NEARER * wait:
            for query in self._in_flight:
                if query.address == silent.address and self._queries.afford_extra(self._effort.budget):
                    silent.tries, silent.ready_at = 2, now + PAUSES[1]
                    self._transmit(query, now, QUERY_LIFE)
                    return

    # Sending.

    def _send(self, candidate: Candidate, now: float, edns: bool = True) -> bool:
        """Makes this the chosen server. Returns False if there is no socket for it at present."""
        address, tries = candidate.address, min(candidate.tries + 1, len(PAUSES))
        stream = tries == STREAM_TRY
        edns = edns and self._edns.use(address, self._silences if tries > 1 and not stream else 0)
        query = OutgoingQuery(address, self._key, edns, stream)
        if self._in_flight and query not in self._in_flight and len(self._in_flight.keys() - self._rivals) >= SOCKETS:
            if self._outages.of(self._zone).spares_socket():
                self._beyond_sockets.append(query)
            elif open_already := [each for each in self._in_flight if each.address == address]:
                query = open_already[0]
            else:
                return False
        is_only_try = tries == 1 and (candidate.stats.is_backed_off(now) or bool(candidate.poor and self._doubtful))
        pause = max(PAUSES[tries - 1], 0 if candidate.stats.rtt else UNTIMED_PAUSE)
        candidate.tries, candidate.ready_at = tries, math.inf if is_only_try else now + pause
        pending = self._transmit(query, now, QUERY_LIFE)
        self._awaited, self._chosen_at, self._overdue = query, now, pending.overdue
        self._is_early = not self._silences and pending.overdue - pending.sent < FIRST_PATIENCE
        return True

    def _transmit(self, query: OutgoingQuery, now: float, life: float) -> PendingQuery:
        self._first_sent = self._first_sent if self._tries else now
        self._tries += 1
        if pending := self._in_flight.get(query):
            self._effort.budget.spend("upstream_queries")
            pending.repeat(now)
        elif pending := self._queries.awaited(query, now):
            pending.listeners.append(self._events.put)
        else:
            self._effort.budget.spend("upstream_queries")
            pending = self._queries.send(
                query, now, min(postponed(self._effort.deadline), now + life), self._events.put
            )
        self._in_flight[query] = pending
        return pending

    # Receiving.

    def _take_addresses(self, news: HostNews) -> None:
        self._candidates.learn(news)
        if news.is_glue:
            return
        host, rdtype, renew = news.lookup
        self._lookups.remove(names.parent(host))
        others = [each for each in self._servers.address_types() if each != rdtype]
        if news.rdatas is None:
            self._looked_up.update((host, each) for each in others)
        elif not news.rdatas:
            self._candidates.unknown[:0] = [HostLookup(host, each, renew) for each in others]
        if isinstance(news.error, (KnownDownError, OverBudgetError)):
            self._fault = news.error

    def _receive(self, arrival: Arrival, now: float) -> FinalReply | Referral | None:
        query, outcome = arrival.query, arrival.outcome
        candidate, pending = self._candidates.by_address[query.address], self._in_flight.pop(query)
        took = now - pending.sent
        if query == self._awaited:
            self._awaited = None
        if isinstance(outcome, Failure):
            # A shared query can time out at another's deadline, and a closed TCP port says nothing about UDP.
            if outcome.cause not in (Cause.TIMEOUT, Cause.INTERRUPTED) and not query.stream:
                candidate.ready_at = math.inf
            self._note_fault(candidate, str(outcome), took)
            return None
        candidate.ready_at = math.inf
        origin = Origin(source(query.address, query.edns), self._store.now(), self._delegation.cuts)
        try:
            verdict = classify(parse(outcome), self._subquery.name, self._subquery.rdtype, origin)
        except MalformedError as error:
            verdict = Unusable(f"a malformed reply ({error})", lame=False)
        if not isinstance(verdict, Unusable):
            return self._accept(query, candidate, verdict, now)
        if self._edns.is_refused(query, outcome):
            self._send(candidate, now, False)
            return None
        self._refusals += 1
        if verdict.lame:
            candidate.stats.set_lame(self._zone, now)
        elif candidate not in self._failed:
            self._failed.append(candidate)
            if candidate.tries == 1 and not self._has_alternative:  # behind one address there may be several servers
                candidate.poor, candidate.ready_at = True, now
        self._note_fault(candidate, verdict.reason, took)
        return None

    def _accept(
        self, query: OutgoingQuery, candidate: Candidate, verdict: FinalReply | Referral, now: float
    ) -> FinalReply | Referral | None:
        self._edns.learn(query)
        if self._silences and (subscribers := self._effort.budget.subscribers).silent_zone == self._zone:
            subscribers.silent_zone = None
        self._delegation.answered = self._key
        if outage := self._outages.get(self._zone):
            outage.heard(by_spare_socket=query in self._beyond_sockets)
        if self._effort.trace:
            self._note_reply(query, verdict, now)
        if isinstance(verdict, Referral) or not (verdict.doubtful or self._is_bare(verdict)):
            for each in self._failed:
                each.stats.set_lame(self._zone, now)
            candidate.stats.set_working(self._zone)
            return verdict
        self._look_for_better(candidate, verdict, now)
        return None

    def _is_bare(self, reply: FinalReply) -> bool:
        """Whether it denies the name an address with nothing but AA, which some lame servers set on any reply."""
        is_empty = reply.step.kind is NODATA and not reply.message.authority
        return is_empty and self._subquery.rdtype == _A and not self._has_alternative

    def _look_for_better(self, candidate: Candidate, reply: FinalReply, now: float) -> None:
        """Keeps a doubtful reply while other servers are tried, except those that would most likely say the same.

        To believe that a name has no IPv4 address, every server is asked. So a working one is always found again.
        """
        candidate.stats.set_lame(self._zone, now, True)
        self._refusals += 1
        if not self._doubtful or _says_nothing(self._doubtful):
            self._doubtful = reply
        if not _says_nothing(reply):
            self._deadline = min(self._deadline, now + WAIT_FOR_BETTER)
        if reply.step.answer or self._subquery.rdtype != _A or self._has_alternative:
            for each in self._candidates.by_address.values():
                if each.stats.was_doubtful(self._zone, now):
                    each.poor, each.ready_at = True, math.inf

    def _is_worse_than_stale(self, reply: FinalReply) -> bool:
        """Whether an empty reply may be a lame server's, while the working one is silent, and would displace data."""
        if not (_says_nothing(reply) and self._effort.budget.subscribers.has_stale_answer) or self._effort.seeking:
            return False
        lost = [each for each in self._candidates.by_address.values() if each.stats.silences and each.stats.rtt]
        return bool(self._silences or lost)

    # Reporting.

    def _failure(self, now: float) -> ResolutionError:
        if isinstance(self._fault, OverBudgetError) or (self._fault and not self._tries):
            return self._fault
        if self._tries:
            self._note_miss()
        has_tried_all = self._silences >= STREAM_TRY or (self._silences > 0 and now < self._deadline)
        if has_tried_all and not self._refusals and not self._has_alternative:
            self._outages.of(self._zone).back_off(self._key)
        timed_out = now >= self._deadline or self._silences > 0
        reason = Cause.TIMEOUT if timed_out and not self._refusals else self._reason
        hopeless = bool(self._tries) and not (timed_out or self._refusals)
        return NoAuthorityError(self._zone, reason, hopeless=hopeless, refused=self._refusals > 0)

    def _note_miss(self) -> None:
        if not self._has_missed:
            self._has_missed = True
            addresses = () if self._subquery.avoid else self._candidates.by_address
            probe = self._delegation.answered
            if not probe or self._effort.budget.subscribers.permits(probe):  # it may have been blocked since
                self._outages.of(self._zone).missed(addresses, probe)

    def _note_fault(self, candidate: Candidate, reason: str, took: float, kind: EventKind = "failure") -> None:
        self._reason = reason
        self._candidates.blame(candidate.host)
        if self._effort.trace:
            text = f"{candidate.address}, asked for {describe(self._subquery.name, self._subquery.rdtype)}"
            text += ": no reply yet" if kind == "overdue" else f": {reason}"
            self._effort.note(kind, self._zone, text, took, names.to_text(self._zone))

    def _note_reply(self, query: OutgoingQuery, verdict: FinalReply | Referral, now: float) -> None:
        others = ", ".join({str(each.address): None for each in self._in_flight if each.address != query.address})
        also = f" (sooner than {others})" if others else ""
        took, zone = now - self._first_sent, names.to_text(self._zone)
        if isinstance(verdict, Referral):
            hosts = " ".join(names.to_text(names.read(rdata)) for rdata in verdict.ns.rdatas)
            text = f"{query.address} refers to {hosts}{also}"
            self._effort.note("referral", verdict.ns.name, text, took, zone)
        else:
            self._effort.note("reply", self._zone, f"{query.address}: {summary([verdict.step])}{also}", took, zone)


def _says_nothing(reply: FinalReply) -> bool:
    """Whether it has neither an answer nor the AA bit, as a lame server's. It counts only if no other comes at all."""
    return not reply.step.answer and not reply.message.flags & AA
