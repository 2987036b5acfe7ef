"""Resolves a question: follows its chain of aliases from zone to zone, and has each step validated."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from random import Random

import cython
import dns.rcode
from dns.edns import EDECode

from boundary.exchange import Dial
from boundary.tasks import Tasks
from resolver.dnssec.anchors import Anchors
from resolver.dnssec.rollover import Rollover
from resolver.dnssec.validator import Validator
from resolver.recursion.iterator import Iterator
from resolver.recursion.minimisation import suffix_lists
from resolver.resolve.aliases import AliasGuesses
from resolver.resolve.routing import Route, Routes
from resolver.resolve.sources import Begun, Sources
from resolver.result import UNBOUNDED, Clock, ResolutionError, Result, TtlBounds
from resolver.rrcache.delegation import Hints
from resolver.rrcache.effort import Budget, Effort, Subscribers
from resolver.rrcache.steps import ALIAS, NXDOMAIN, OVERFLOW, SECURE, Step, Subquery
from resolver.rrcache.store import Store
from resolver.settings import RecursionSettings
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.records import ExtendedError, Key, RRset, split_key

_NOERROR, _NXDOMAIN, _YXDOMAIN = dns.rcode.NOERROR, dns.rcode.NXDOMAIN, dns.rcode.YXDOMAIN
_UNCHECKED = ExtendedError(EDECode.SIGNATURE_NOT_YET_VALID, "not validated, so that the clock can be set: it is behind")


class ChainResolver:
    def __init__(
        self,
        *,
        settings: RecursionSettings,
        hints: Hints,
        anchors: Anchors | None,
        dial: Dial,
        clock: Clock,
        random: Random,
        limits: Counter[str],
        routes: Iterable[Route] = (),
        rollover: Rollover | None = None,
        aggressive: bool = True,
        time_servers: Iterable[Name] = (),
        ttls: TtlBounds = UNBOUNDED,
    ) -> None:
        """Without `anchors` nothing is validated. It needs no running loop, and sends nothing yet."""
        self._settings = settings
        self._limits = limits
        self._time_servers = frozenset(time_servers)
        self.tasks = Tasks()
        """Owns the work that runs beside questions."""
        self.routes = Routes(routes)
        self._store = store = Store(settings.cache_bytes, ttls, clock, limits)
        self._iterator = iterator = Iterator(hints, settings, dial, random, store)
        self._sources = Sources(self.routes, iterator, store)
        self._validator = Validator(anchors, rollover, self._sources, store, aggressive=aggressive) if anchors else None
        if self._validator:
            iterator.on_move = self._validator.forget_keys
        if settings.qname_minimisation and not self.routes.find(names.ROOT, 0).forwarder:
            suffix_lists()  # so that no question waits for them to be read

    def route(self, key: Key) -> Route:
        return self.routes.of(key)

    def stays_on(self, route: Route, chain: list[Name], rdtype: int) -> bool:
        """Whether the last alias of the chain may be followed, and is asked for on the same route."""
        sound = len(chain) - 1 <= self._settings.chain_length and chain.count(chain[-1]) == 1
        return sound and self.routes.find(chain[-1], rdtype) is route

    def validator_of(self, route: Route, checking_disabled: bool) -> Validator | None:
        """Returns None if such a question is not validated."""
        return self._validator if route.dnssec and not checking_disabled else None

    @property
    def cache_bytes(self) -> int:
        return self._store.size

    @property
    def clock_error(self) -> int:
        """Seconds by which the root's signatures show our clock to be ahead, or if negative behind."""
        return self._validator.verifier.clock_error(names.ROOT) if self._validator else 0

    def flush(self, top: Name = names.ROOT) -> None:
        """Forgets `top` and all below it."""
        self._store.flush(top)
        self._iterator.flush(top)
        if self._validator:
            self._validator.flush(top)

    @cython.locals(effort=Effort, asking=Effort, result=Result, step=Step, name=bytes, validator=Validator, ahead=list)
    async def resolve(
        self,
        key: Key,
        checking_disabled: bool,
        deadline: float,
        subscribers: Subscribers | None = None,
        begun: Begun = None,
    ) -> Result:
        """Returns by `deadline` (loop time), with NOERROR, NXDOMAIN or YXDOMAIN, or raises ResolutionError."""
        subscribers = subscribers or Subscribers()
        effort = Effort(Budget(self._settings, self._limits, self.tasks, subscribers), deadline, subscribers.trace)
        result = Result(_NOERROR, [], [], [], True)
        name, rdtype, _ = split_key(key)
        asked, visited, validating = name, {name}, not checking_disabled
        self._store.now()  # notices a clock that was set back
        beside: tuple[RRset, ...] = ()  # the proofs that came with the last alias
        ahead: list[Step] = []  # what the last reply said about the rest of the chain
        guesses = AliasGuesses(self._sources, rdtype, effort)
        if begun:
            unchecked = checking_disabled or bool(self.validator_of(self.routes.find(name, rdtype), False))
            ahead = await self._sources.fetch(Subquery(name, rdtype), effort, unchecked, begun)
        while True:
            route = self.routes.find(name, rdtype)
            validator = self._validator_for(name, rdtype, route) if validating else None
            if result.unfinished and (validator or not ahead) and not subscribers.follow(result):
                return result
            ahead = ahead or self._cached(name, rdtype, route)
            asking = effort
            if validator and not (ahead := ahead or await validator.synthesise(name, rdtype, route.zone, effort)):
                asking = validator.prepare(name, rdtype, effort, route.forwarder is not None)
            if not (ahead or route.forwarder):
                ahead = await guesses.steps_for(name, asking)
            if validator:
                try:
                    accept = partial(_accept, validator, effort, beside)
                    ahead = await self._sources.fetch_accepted(name, rdtype, asking, accept, ahead)
                except ResolutionError as error:
                    if not (names.closest(asked, self._time_servers) and _is_early(validator, name, error)):
                        raise
                    validating, validator, ahead = False, None, []
                    result.expires, result.error = self._store.now(), _UNCHECKED  # No cache keeps it.
            if not ahead:
                ahead = await self._sources.fetch(Subquery(name, rdtype), effort, checking_disabled)
            step = ahead.pop(0)
            _extend(result, step, self._store.now())
            result.secure &= validator is not None and step.security is SECURE
            if not result.unfinished:
                return result
            effort.budget.spend("chain_length")
            name, beside = step.answer[-1].target, step.beside or beside
            if name in visited:
                raise ResolutionError(EDECode.OTHER, f"the aliases loop at {names.to_text(name)}")
            visited.add(name)

    def _validator_for(self, name: Name, rdtype: int, route: Route) -> Validator | None:
        """A name in a zone that is known to be unsigned needs none. A forwarder's reply may lead on to signed ones."""
        validator = self.validator_of(route, False)
        zone = validator.usual.zone_of(name, rdtype) if validator and not route.forwarder else None
        return None if zone and zone.insecure else validator

    def _cached(self, name: Name, rdtype: int, route: Route) -> list[Step]:
        kept = None if route.forwarder else self._sources.rrsets.get(name, rdtype, True)
        return [kept] if kept else []


def _is_early(validator: Validator, name: Name, error: ResolutionError) -> bool:
    """Whether only time is lacking. Expired signatures excuse nothing, since anyone can replay those."""
    shown = any(validator.verifier.clock_error(zone) < 0 for zone in names.lineage(name))
    return shown and error.error.code == EDECode.SIGNATURE_NOT_YET_VALID


async def _accept(validator: Validator, effort: Effort, beside: tuple[RRset, ...], steps: list[Step]) -> list[Step]:
    """Only the first step is validated now. If a later one is bad, it is asked for by its own name."""
    await validator.validate(steps[0], effort, beside)
    return steps


def _extend(result: Result, step: Step, now: int) -> None:
    """Adds one step to the chain. Steps can share a DNAME or a proof, which then stands once."""
    age = max(0, now - step.origin.received)
    result.answer += _lacking(result.answer, step.answer, age)
    result.authority += _lacking(result.authority, step.authority, age)
    result.rcode = _NXDOMAIN if step.kind is NXDOMAIN else _YXDOMAIN if step.kind is OVERFLOW else _NOERROR
    result.unfinished = step.kind is ALIAS
    result.error = result.error or step.remark
    result.upstream = step.origin.server
    if step.signed_until is not None:
        result.expires = min(result.expires or step.signed_until, step.signed_until)


def _lacking(section: list[RRset], rrsets: tuple[RRset, ...], age: int) -> list[RRset]:
    """Returns those of the RRsets that are not in the section yet, with their age taken off the TTLs."""
    lacking = []
    for new in rrsets:
        for old in section:
            if old.name == new.name and old.rdtype == new.rdtype and _lower(old) == _lower(new):
                break
        else:
            lacking.append(new.lasting(max(0, new.ttl - age)))
    return lacking


def _lower(rrset: RRset) -> list[bytes]:
    return [rdata.lower() for rdata in rrset.rdatas]
