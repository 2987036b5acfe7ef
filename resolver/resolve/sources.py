"""Gets the steps for a name from the cache, a forwarder or an authority, and from another if they are bad."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import cython
import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.aged import Aged
from resolver.recursion.iterator import Iterator
from resolver.resolve.routing import Routes, Upstreams
from resolver.result import KnownDownError, ResolutionError
from resolver.rrcache.effort import AncestorExistsError, Effort, OverBudgetError, RejectedError
from resolver.rrcache.rrsets import RRsetCache
from resolver.rrcache.steps import Origin, Step, StepKind, Subquery, of_type, read_steps, summary
from resolver.rrcache.store import Store
from resolver.wire.names import ROOT, Name
from resolver.wire.reader import MalformedError, Message, parse
from resolver.wire.records import AA, RA, make_key

log = logging.getLogger(__name__)

T = TypeVar("T")
Begun = Awaitable[tuple[bytes, str]] | None
"""The reply to come, and its upstream, if the fast path has sent the question to its forwarder already."""

WARN_AGAIN = 3600
SERVERS_TRIED = 8
"""How many servers' replies to one question are looked at before the fault is taken to be the zone's."""
SHARE_AFTER_BOGUS = 0.3
"""The share of the time left that goes to finding a better server, so that the client hears of the fault in time."""

_DS, _YXDOMAIN = RdataType.DS.value, dns.rcode.YXDOMAIN.value


class Sources:
    def __init__(self, routes: Routes, iterator: Iterator, store: Store) -> None:
        self.routes = routes
        self.rrsets = RRsetCache(store)
        self._iterator = iterator
        self._store = store
        self._quiet_until: dict[str, int] = {}
        iterator.lookups.source = self

    def known(self, name: Name, rdtype: int) -> list[Step]:
        """The cached step, if any, for the chain of trust. That can also use what a referral said about DS."""
        step = self.rrsets.get(name, rdtype) or (rdtype == _DS and self._iterator.delegations.ds(name))
        return [step] if step else []

    async def fetch_unchecked(self, name: Name, rdtype: int, effort: Effort) -> list[Step]:
        """The first reply's steps, which can be given to `fetch_accepted` as known."""
        return await self.fetch(Subquery(name, rdtype), effort, unchecked=True)

    async def fetch_accepted(
        self, name: Name, rdtype: int, effort: Effort, accept: Callable[[list[Step]], Awaitable[T]], known: list[Step]
    ) -> T:
        """What `accept` makes of the first reply for which it does not raise RejectedError. `known` is tried first.

        A forwarder is asked with CD, so that we see for ourselves what is wrong (RFC 6840 §5.9). It then passes on
        whatever it got first. So after bogus data it is asked without CD, which makes it look for a good server.
        """
        fault: ResolutionError | None = None
        avoid: list[str] = []
        steps, unchecked = known, True
        while len(avoid) < SERVERS_TRIED:
            subquery = Subquery(name, rdtype, avoid)
            try:
                steps = steps or await self.fetch(subquery, effort, unchecked)
            except OverBudgetError:
                raise
            except ResolutionError as error:
                fault = fault or error
                break
            try:
                return await accept(steps)
            except AncestorExistsError:
                self.rrsets.forget(steps[0])
                self._iterator.skip(steps[0].denied_ancestor, steps[0].origin.zone)
            except RejectedError as error:
                self.rrsets.forget(steps[0])
                self._warn_if_stripped(steps[0])
                effort.note("bogus", name, f"{steps[0].origin.server}: {error}")
                fault = fault or error
                if steps[0].origin.forwarded and unchecked:
                    unchecked = False
                elif steps is not known:
                    effort = effort if avoid else effort.hurried(SHARE_AFTER_BOGUS)
                    avoid.append(steps[0].origin.server)
            steps = []
        assert fault
        raise fault if isinstance(fault, KnownDownError) else ResolutionError(*fault.error)

    @cython.locals(subquery=Subquery, effort=Effort)
    async def fetch(self, subquery: Subquery, effort: Effort, unchecked: bool, begun: Begun = None) -> list[Step]:
        """Asks upstream, a forwarder with CD if `unchecked`. The steps are not validated."""
        route = self.routes.find(subquery.name, subquery.rdtype)
        if route.forwarder:
            return await self._forward(route.forwarder, subquery, effort, unchecked, begun)
        if route.withheld:
            return [Step(StepKind.NXDOMAIN, subquery.name, subquery.rdtype, Origin("", self._store.now()))]
        step = await self._iterator.fetch(subquery, route.zone, route.servers, effort)
        self.rrsets.put(step)
        return [step]

    @cython.locals(subquery=Subquery, effort=Effort, reply=Message)
    async def _forward(
        self, forwarder: Upstreams, subquery: Subquery, effort: Effort, unchecked: bool, begun: Begun
    ) -> list[Step]:
        """An upstream whose reply cannot be used is passed over."""
        name, rdtype, avoid = subquery.name, subquery.rdtype, subquery.avoid
        fault, speaks_for = None, partial(self._is_forwarded_to, forwarder, rdtype)
        while True:
            effort.budget.spend("upstream_queries")
            began = asyncio.get_running_loop().time()
            try:
                wire, upstream = await (
                    begun or forwarder.ask(make_key(name, rdtype), unchecked, effort.deadline, avoid)
                )
            except ResolutionError as error:
                raise (fault or error) from None
            origin = Origin(upstream, self._store.now() - (wire.age if isinstance(wire, Aged) else 0))
            try:
                reply = parse(wire)
                steps = read_steps(reply, name, rdtype, origin, speaks_for, effort.budget.limits.chain_length + 1)
                _check_forwarded(reply, steps)
            except MalformedError as error:
                fault = ResolutionError(EDECode.INVALID_DATA, f"the forwarder's reply is unusable: {error}")
                avoid, begun = (*avoid, upstream), None
            else:
                if effort.trace:
                    took = asyncio.get_running_loop().time() - began
                    effort.note("reply", name, f"{upstream}: {summary(steps)}", took, upstream)
                return steps

    def _is_forwarded_to(self, forwarder: Upstreams, rdtype: int, name: Name) -> bool:
        return self.routes.find(name, rdtype).forwarder is forwarder

    def _warn_if_stripped(self, step: Step) -> None:
        origin, now = step.origin, self._store.now()
        stripped = origin.forwarded and not any(rrset.signatures for rrset in step.rrsets)
        if stripped and now >= self._quiet_until.get(origin.server, 0):
            self._quiet_until[origin.server] = now + WARN_AGAIN
            log.warning(
                "the forwarder %s gave no DNSSEC signatures for a signed zone, so the answer failed validation. "
                "If it strips them, use another, or --no-dnssec; for a private zone, set dnssec = false",
                origin.server,
            )


def _check_forwarded(reply: Message, steps: list[Step]) -> None:
    if reply.rcode == _YXDOMAIN and steps[-1].kind not in (StepKind.OVERFLOW, StepKind.ALIAS):
        raise MalformedError("it says YXDOMAIN without a DNAME that overflows")
    refers = not reply.flags & (AA | RA) and any(of_type(reply.authority, RdataType.NS, ROOT))
    if refers and steps[0].kind is StepKind.NODATA and not steps[0].soa:
        raise MalformedError("it is a referral; an authoritative server belongs in a [[stub]] table")
