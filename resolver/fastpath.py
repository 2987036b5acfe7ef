"""The shortcuts. With this module unused, the same queries get the same bytes and verdicts.

A cached answer that the stages have let pass unchanged need not go through them again: the entry remembers the verdict
of each view that has passed it. A forwarded miss needs no task if it gets the usual reply, and it is
already known whether its zone is signed.
In a flood, a miss that will be refused needs only the stages that could answer it.
"""

from collections.abc import Callable
from functools import cache, lru_cache

from resolver.cache.entry import Entry
from resolver.cache.packing import pack
from resolver.cache.table import UNCHECKED, Cache
from resolver.dnssec.trust import Cut
from resolver.forwarding.forwarder import Forwarder
from resolver.path import Query
from resolver.resolutions import LIBRARY, Resolutions
from resolver.resolve.chain import ChainResolver
from resolver.resolve.routing import Route
from resolver.result import Result, TtlBounds
from resolver.rrcache.effort import Subscribers
from resolver.stages.admission import check_message
from resolver.stages.clients import ClientState
from resolver.stages.query import NO_PERMIT, Answer, Question
from resolver.verdict import CACHED, REFUSED, RESOLVED, Verdict
from resolver.wire.copier import Copier
from resolver.wire.names import Name
from resolver.wire.queries import QueryFlags
from resolver.wire.reader import parse
from resolver.wire.records import EDNS_SIZE, IN, Key, split_key

REMEMBERED_VIEWS = 8
"""For each entry. A view that is forgotten goes through the stages again."""


class FastPath:
    def __init__(self, cache: Cache) -> None:
        self._cache = cache

    def entry(self, key: Key, flags: QueryFlags, now: int) -> Entry | None:
        """The cached answer, if it is fresh and not due for a prefetch."""
        if flags.fault is not None:
            return None
        entry = self._cache.peek(key + UNCHECKED if flags.checking_disabled else key)
        return entry if entry is not None and entry.stored <= now < entry.quiet_until else None

    def recall(self, entry: Entry, state: ClientState, flags: QueryFlags) -> Verdict | None:
        """The verdict with which the stages passed this entry for such a query, if they have.

        It names no upstream: with one for each server, entries could not share it, and the collector would walk them.
        """
        wanted = _view(state, flags)
        for view, verdict in entry.passed:
            if view == wanted:
                entry.used = True
                return verdict
        return None

    def remember(self, query: Query, answer: Answer) -> None:
        entry, verdict = answer.entry, answer.verdict
        if not query.repeatable or not entry.stored or verdict.upstream != entry.upstream:
            return
        entry.quiet_until = self._cache.refresh_at(entry)
        view = _view(query.state, query.flags)
        entry.passed = _with_view(entry.passed, view, with_upstream(verdict, ""))

    def refusal(
        self, resolutions: Resolutions, key: Key, flags: QueryFlags, state: ClientState, now: float
    ) -> Answer | None:
        """For a query that no middleware sees: its refusal, if it needs a new resolution and cannot have one."""
        policy, transport = state.policy, state.client.transport
        if flags.checking_disabled or policy.dns64 or transport == LIBRARY or check_message(key, flags, transport):
            return None
        if not (limit := resolutions.limit_on_new(key, state.network, now)):
            return None
        question = Question(key, flags, state.client.datagram)
        if question.rdclass != IN or policy.own_answer(question) or policy.lists.by_name(question, question.names):
            return None
        return _refused(resolutions.refuse_new(limit, state.network, now)) if question.permit is NO_PERMIT else None

    def miss(self, resolver: object, route: Route, slot: bytes) -> "ForwardedMiss | None":
        if isinstance(resolver, ChainResolver) and isinstance(route.forwarder, Forwarder):
            return ForwardedMiss(resolver, route, route.forwarder, slot)
        return None


class ForwardedMiss:
    """A `resolver.resolutions.Shortcut`."""

    def __init__(self, resolver: ChainResolver, route: Route, forwarder: Forwarder, slot: bytes) -> None:
        self._resolver, self._route, self._forwarder = resolver, route, forwarder
        self._key, self._checking_disabled = slot.removesuffix(UNCHECKED), slot.endswith(UNCHECKED)
        validator = self._resolver.validator_of(self._route, self._checking_disabled)
        self._usual = validator.usual if validator else None
        self._zone: Cut | None = None

    def begin(self, resolver: object, deadline: float, ready: Callable[[], None]) -> bool:
        if resolver is not self._resolver:
            return False
        if self._usual is not None:
            name, rdtype, _ = split_key(self._key)
            self._zone = self._usual.zone_of(name, rdtype)
            if self._zone is None:
                return False
        unchecked = self._checking_disabled or self._usual is not None
        self._query = self._forwarder.begin(self._key, unchecked, deadline, ready)
        return self._query is not None

    def entry(self, now: int, ttls: TtlBounds) -> Entry | None:
        assert self._query
        reply = self._query.reply
        if reply is None or type(reply.wire) is not bytes:  # an Aged reply goes the long way
            return None
        try:
            signed = self._zone is not None and not self._zone.insecure
            entry = self._validated(reply.wire, now, ttls) if signed else self._copied(reply.wire, now, ttls)
        except Exception:  # the long way meets the same fault, and knows what to do about it
            return None
        if entry is not None:
            entry.upstream = reply.upstream
        return entry

    async def resolve(self, key: Key, checking_disabled: bool, deadline: float, subscribers: Subscribers) -> Result:
        assert self._query
        return await self._resolver.resolve(key, checking_disabled, deadline, subscribers, begun=self._query.run())

    def _copied(self, wire: bytes, now: int, ttls: TtlBounds) -> Entry | None:
        copier = Copier(self._key, ttls.least, ttls.least_for_denial, ttls.most)
        if not copier.copy(wire, self._may_follow):
            return None
        return Entry(copier.rcode, copier.writer.records(), stored=now, ttl=copier.ttl)

    def _validated(self, wire: bytes, now: int, ttls: TtlBounds) -> Entry | None:
        assert self._usual and self._zone
        name, rdtype, _ = split_key(self._key)
        result = self._usual.accept(parse(wire), name, rdtype, self._zone, now) if len(wire) <= EDNS_SIZE else None
        return pack(self._key, result, now, ttls) if result else None

    def _may_follow(self, chain: list[Name], rdtype: int) -> bool:
        if not self._resolver.stays_on(self._route, chain, rdtype):
            return False
        return self._usual is None or bool((zone := self._usual.zone_of(chain[-1], rdtype)) and zone.insecure)


@lru_cache(maxsize=1024)
def with_upstream(verdict: Verdict, upstream: str) -> Verdict:
    return verdict._replace(upstream=upstream)


@cache
def _refused(entry: Entry) -> Answer:
    return Answer(entry, Verdict(REFUSED))


@lru_cache(maxsize=4096)
def _with_view(passed: tuple[tuple[int, Verdict], ...], view: int, verdict: Verdict) -> tuple[tuple[int, Verdict], ...]:
    """Entries share these tuples. One of its own would cost a hit another fetch from memory."""
    others = [each for each in passed if each[0] != view][: REMEMBERED_VIEWS - 1]
    return (view, verdict._replace(kind=CACHED) if verdict.kind is RESOLVED else verdict), *others


def _view(state: ClientState, flags: QueryFlags) -> int:
    """Takes in the flags that a stage may look at. CD has a cache slot of its own."""
    return 4 * state.view + 2 * flags.keepalive + flags.dnssec_ok
