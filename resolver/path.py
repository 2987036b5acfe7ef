# cython: annotation_typing=True
# A .pxd cannot give types to a generator's arguments, so here the annotations do.
"""The query path: the stages in their order, and the one driver that runs them.

The path is a generator. Where it needs a resolution or a middleware it says so with `yield`, and the query goes on
from there when the answer comes. It runs once for each query, in no task of its own.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar, cast

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.items import ReturnAddress, Ticket
from resolver.cache.entry import Entry, failure
from resolver.cache.table import UNCHECKED
from resolver.counters import Counters
from resolver.resolutions import INTERNAL_ERROR, Found, Resolutions
from resolver.result import Clock
from resolver.rrcache.effort import Trace
from resolver.stages import admission
from resolver.stages.addresses import ADDRESS_TYPES
from resolver.stages.blocking.filters import FORGED
from resolver.stages.clients import ClientState
from resolver.stages.middleware import Layer, MiddlewareCalls
from resolver.stages.own.identity import lacks_addresses, with_addresses
from resolver.stages.query import NO_PERMIT, UNFILTERED, Answer, Permit, Question
from resolver.stages.rewriting import joined
from resolver.verdict import BLOCKED, FAILED, REFUSED, STALE, Kind, Verdict
from resolver.wire.names import Name, closest, lineage
from resolver.wire.queries import QueryFlags, parse_query
from resolver.wire.records import IN, Key, split_key

log = logging.getLogger(__name__)

LONGEST_CHAIN = 12
"""CNAMEs of our own that are followed for one question."""

_LOOP = Answer(
    failure(EDECode.OTHER, "the local CNAME records make a loop, or too long a chain"),
    Verdict(FAILED, "alias_loop"),
)
_NOT_FOLLOWED = (RdataType.CNAME, RdataType.ANY)
_SERVFAIL = dns.rcode.SERVFAIL.value

T = TypeVar("T")
Steps = Generator[Callable[[], object], Any, T]
"""A part of the path. It yields a call, which gives what is needed, or None and resumes the query with it later."""


class Query:
    """One query on its way along the path."""

    steps: Steps[Answer]
    ticket: Ticket
    since: float

    def __init__(
        self,
        path: QueryPath,
        state: ClientState,
        session: ReturnAddress | None,
        wire: bytes,
        key: Key,
        flags: QueryFlags,
        done: Callable[[Query, Answer], None],
    ) -> None:
        self.path, self.state, self.session, self.done = path, state, session, done
        self.client, self.network = state.client, state.network
        self.wire, self.key, self.flags = wire, key, flags
        self.now = 0
        self.looked_up = self.missed = self.is_prefetch = False
        self.repeatable = True
        """Its answer depends on nothing but the policy and the public answer to this very question."""
        self.trail: list[tuple[Question, Answer]] | None = None
        """For `explain`: each question that it has led to, with what the stages made of it."""
        self.trace: Trace | None = None
        """For `explain`: it is told each step of the resolutions that the query begins."""

    def resume(self, value: object) -> None:
        self.path.resume(self, value)

    def permits(self, key: Key) -> bool:
        """Whether this client's policy lets a question go upstream that it has not asked."""
        question, policy = Question(key, self.flags, False), self.state.policy
        return not (policy.own_answer(question) or policy.lists.by_name(question, question.names))

    def ignores(self, key: Key, alias: Name) -> bool:
        """Returns whether no own name and no rule of this client's policy matches an alias's target.

        A resolution may then follow that alias in the answer to `key` without showing it to this query.
        """
        question, names, policy = Question(key, self.flags, True), lineage(alias), self.state.policy
        is_decided = policy.own.answer(names, question.rdtype) or policy.lists.by_name(question, names)
        return not is_decided and question.permit is NO_PERMIT


class QueryPath:
    """Takes each query through the stages, suspending it while it waits for a resolution or a middleware."""

    layers: Sequence[Layer]
    """The middleware, which a reload assigns."""

    def __init__(
        self,
        resolutions: Resolutions,
        calls: MiddlewareCalls,
        counters: Counters,
        clock: Clock,
        broken: Callable[[Exception], None],
    ) -> None:
        self._resolutions = resolutions
        self._calls = calls
        self._counters = counters
        self._clock = clock
        self._broken = broken

    # The stages. The core has admitted the client before, and shapes the answer for it afterwards.

    def _stages(self, query: Query, layers: Sequence[Layer]) -> Steps[Answer]:
        # 1. Admit the message.
        if refusal := admission.check_message(query.key, query.flags, query.client.transport):
            return refusal

        # 2. Middleware. Its `call_next` comes here again, with the layers after it.
        for at, layer in enumerate(layers):
            name, _, rdclass = split_key(query.key)
            if rdclass == IN and closest(name, layer.zones):
                query.repeatable = False
                rest = partial(self._call_next, query, layers[at + 1 :])
                return cast(Answer, (yield partial(self._calls.begin, layer, query, rest)))

        return (yield from self._ask(query, Question(query.key, query.flags, query.client.datagram)))

    def _decide(self, query: Query, question: Question) -> Steps[Answer]:
        policy, inherited = query.state.policy, question.permit
        dns64 = policy.dns64

        # 3. Own names, the reverse names of DNS64 first.
        if answer := (dns64 and dns64.pointer(question)) or policy.own_answer(question):
            if lacks_addresses(answer):
                return (yield from self._with_own_addresses(query, question, answer))
            return (yield from self._dns64(query, question, answer, inherited)) if dns64 else answer
        if question.rdclass != IN:
            return admission.OTHER_CLASS

        # 4. Lists, by name.
        if answer := policy.lists.by_name(question, question.names):
            if dns64 and answer.entry.error == FORGED:
                return (yield from self._dns64(query, question, answer, inherited))._replace(verdict=answer.verdict)
            return answer

        # 5. The public answer, with stages 3 and 4 for each alias in it.
        answer = yield from self._public_answer(query, question)
        if answer.verdict.kind is BLOCKED or answer.alias or answer.verdict.alias:
            return answer

        # 6. Lists, by address.
        if listed := policy.lists.by_address(question, answer.entry):
            return listed

        # 7. Rebinding protection.
        if policy.rebinding:
            answer = policy.rebinding.clean(question, answer, query.now)

        # 8. DNS64.
        return (yield from self._dns64(query, question, answer, inherited)) if dns64 else answer

    def _with_own_addresses(self, query: Query, question: Question, answer: Answer) -> Steps[Answer]:
        found = []
        for rdtype in ADDRESS_TYPES:
            asked = question.leading_to(query.state.policy.server_name, rdtype, UNFILTERED)
            addresses = yield from self._ask(query, asked)
            found.append((asked.key, addresses.entry))
            if addresses.entry.rcode:  # the other type would fail too, and the client has waited already
                break
        return with_addresses(question, answer, found, query.now)

    def _dns64(self, query: Query, question: Question, answer: Answer, inherited: Permit) -> Steps[Answer]:
        if not (dns64 := query.state.policy.dns64) or answer.alias:
            return answer
        if dns64.needs_ipv4(question, answer.entry):
            ipv4 = yield from self._ask(query, question.leading_to(question.names[0], RdataType.A, inherited))
            answer = dns64.synthesise(question, answer, ipv4, query.now)
        return dns64.without_mapped(question, answer, query.now)

    # Aliases.

    def _ask(self, query: Query, question: Question) -> Steps[Answer]:
        """Runs stages 3 to 8, and follows a CNAME of our own to wherever it leads."""
        query.repeatable = query.repeatable and not question.hops
        head = _LOOP if question.hops > LONGEST_CHAIN else (yield from self._decide(query, question))
        if query.trail is not None:
            query.trail.append((question, head))
        if not head.alias:
            return head
        if head.verdict.rule:  # a list's rewrite is not filtered again: its target often lies under its own trigger
            question.permit = UNFILTERED
        else:  # no list blocks an own name, but one may allow it
            query.state.policy.lists.by_name(question, question.names)
        return (yield from self._join(query, question, head, head.alias))

    def _join(self, query: Query, question: Question, head: Answer, alias: Name) -> Steps[Answer]:
        target = question.leading_to(alias, question.rdtype, question.permit)
        tail = yield from self._ask(query, target)
        verdict = tail.verdict if tail.verdict.stage else head.verdict._replace(upstream=tail.verdict.upstream)
        return Answer(joined(question, head.entry, target, tail.entry, query.now), verdict)

    def _public_answer(self, query: Query, question: Question) -> Steps[Answer]:
        """From the cache or a resolution. An alias's target is asked upstream only after the policy has let it pass."""
        slot = question.key + UNCHECKED if question.flags.checking_disabled else question.key
        policy, permit = query.state.policy, question.permit
        entry: Entry | None = None
        query.looked_up = True
        while entry is None or entry.unfinished:
            found: Found = yield partial(self._resolutions.look_up, slot, query, entry)
            entry, question.permit = found.entry, permit
            if found.due:
                yield partial(self._prefetch, query, Question(question.key, question.flags, question.datagram, permit))
            chain: Entry = entry.head or entry
            for alias in chain.plain.aliases(question.key):
                names = lineage(alias)
                if policy.own.answer(names, question.rdtype):
                    if question.rdtype in _NOT_FOLLOWED and not chain.unfinished:
                        break
                    answer = yield from self._join(query, question, Answer(chain, Verdict(found.kind)), alias)
                    question.permit = UNFILTERED  # the tail has been through the lists
                    return answer
                if listed := policy.lists.by_name(question, names):
                    return listed._replace(verdict=listed.verdict._replace(alias=alias))
        return Answer(entry, _public_verdict(found.kind, question.permit, entry.upstream))

    # The driver.

    def start(self, query: Query, now: int) -> Answer | None:
        """The answer, or None if the query has to wait. Then `query.done` gets it."""
        query.now, query.steps = now, self._stages(query, self.layers)
        return self._advance(query, None)

    def resume(self, query: Query, value: object) -> None:
        try:
            query.now = int(self._clock())
            if answer := self._advance(query, value):
                query.done(query, answer)
        except Exception as error:
            self._broken(error)

    def _advance(self, query: Query, value: object) -> Answer | None:
        """A fault in a stage costs this query alone. One in the shared state is left to the caller."""
        while True:
            try:
                need = query.steps.send(value)
            except StopIteration as end:
                answer: Answer = end.value
                break
            except Exception:
                log.exception("the local policy failed")
                answer = Answer(INTERNAL_ERROR, Verdict(FAILED))
                break
            if (value := need()) is None:
                return None
        if answer.entry.rcode == _SERVFAIL and answer.verdict.kind is not REFUSED:
            return Answer(answer.entry, answer.verdict._replace(kind=FAILED))
        if query.looked_up and not query.missed and answer.verdict.kind is not STALE:
            self._counters.cache_hits += 1
        return answer

    def _call_next(
        self, outer: Query, layers: Sequence[Layer], wire: bytes, done: Callable[[Key, Answer], None]
    ) -> None:
        key, flags = parse_query(wire)
        query = Query(self, outer.state, outer.session, wire, key, flags, lambda _, answer: done(key, answer))
        query.trail, query.trace, query.steps = outer.trail, outer.trace, self._stages(query, layers)
        self.resume(query, None)

    def guess(self, state: ClientState, key: Key, flags: QueryFlags, done: Callable[[Answer], None]) -> bool:
        """Prefetches what the client has not asked for yet. False if its policy or a middleware might not let it.

        A middleware is called only for real queries, so there is no telling what it would do with this one.
        """
        query = Query(self, state, None, b"", key, flags, lambda _, answer: done(answer))
        if any(closest(key[:-4], layer.zones) for layer in self.layers) or not query.permits(key):
            return False
        return self._begin_prefetch(query, Question(key, flags, False))

    def _prefetch(self, cause: Query, question: Question) -> bool:
        """A prefetch is a query that nobody waits for, so the policy sees its aliases too."""
        query = Query(self, cause.state, None, cause.wire, question.key, question.flags, lambda *_: None)
        return self._begin_prefetch(query, question)

    def _begin_prefetch(self, query: Query, question: Question) -> bool:
        query.is_prefetch = query.missed = True
        query.steps = self._public_answer(query, question)
        self.resume(query, None)
        return True


@lru_cache(maxsize=256)
def _public_verdict(kind: Kind, permit: Permit, upstream: str) -> Verdict:
    return Verdict(kind, "", permit.source, upstream, b"", permit.rule)
