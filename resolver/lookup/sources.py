"""Gets the steps for a name from the cache, a forwarder or an authority, and from another if they are bad."""

from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from dns.rdatatype import RdataType

from resolver.lookup.answers import Answers
from resolver.lookup.effort import Effort, OverBudgetError, RejectedError
from resolver.lookup.forwarded import Forwarded
from resolver.lookup.names import Name
from resolver.lookup.routing import Routes
from resolver.lookup.steps import Kind, Step
from resolver.lookup.store import Store
from resolver.recursion.iterator import Iterator, Quest
from resolver.result import ResolutionError

T = TypeVar("T")

SERVERS_TRIED = 4
"""How many servers' replies to one question are looked at before the fault is taken to be the zone's."""

HOST_ALIASES = 4
"""A name server's name must be no alias (RFC 2181 §10.3), but some are."""


class Sources:
    def __init__(self, routes: Routes, iterator: Iterator, store: Store) -> None:
        self.routes = routes
        self.answers = Answers(store)
        self._iterator = iterator
        self._forwarded = Forwarded(routes, store.now)

    def known(self, name: Name, rdtype: int) -> Step | None:
        """For the chain of trust, which can also use what a referral said about DS."""
        step = self.answers.get(name, rdtype)
        return step or (self._iterator.referral_ds(name) if rdtype == RdataType.DS else None)

    async def obtain(
        self,
        name: Name,
        rdtype: int,
        effort: Effort,
        accept: Callable[[list[Step]], Awaitable[T]],
        *,
        known: Step | None,
        validating: bool,
        checking_disabled: bool = False,
    ) -> T:
        """What `accept` makes of the first reply for which it does not raise RejectedError. `known` is tried first."""
        fault: ResolutionError | None = None
        avoid: list[str] = []
        steps, infer = [known] if known else [], validating
        while len(avoid) < SERVERS_TRIED:
            quest = Quest(name, rdtype, avoid, infer)
            try:
                # RFC 6840 §5.9: with CD, a validating forwarder lets us see for ourselves what is wrong.
                steps = steps or await self._fetch(quest, effort, validating or checking_disabled)
            except OverBudgetError:
                raise
            except ResolutionError as error:
                fault = fault or error
                break
            try:
                return await accept(steps)
            except RejectedError as error:
                self.answers.forget(steps[0])
                if steps[0].inferred:
                    infer = False
                else:
                    effort.note("bogus", name, f"{steps[0].origin.server}: {error}")
                    fault = fault or error
                    if steps[0] is not known:
                        avoid.append(steps[0].origin.server)
                        effort = effort.hurried(0.7)
                steps = []
        assert fault
        raise ResolutionError(*fault.error)

    def cached_addresses(self, host: Name, rdtype: int) -> Collection[bytes] | None:
        step = self.answers.get(host, rdtype)
        return step.answer[0].rdatas if step and step.kind is Kind.DATA else None

    async def find_addresses(self, host: Name, rdtype: int, effort: Effort) -> Collection[bytes] | None:
        """None if there is no such host. Not validated: what the server says will be, and so no key waits on a key."""
        for _ in range(HOST_ALIASES):
            step = self.answers.get(host, rdtype) or (await self._fetch(Quest(host, rdtype), effort, False))[-1]
            if step.kind is Kind.DATA:
                return step.answer[0].rdatas
            if step.kind is not Kind.ALIAS:
                return () if step.kind is Kind.NODATA else None
            host = step.answer[-1].target
        return None

    async def _fetch(self, quest: Quest, effort: Effort, checking_disabled: bool) -> list[Step]:
        route = self.routes.find(quest.name, quest.rdtype)
        if route.forwarder:
            return await self._forwarded.fetch(
                route.forwarder, quest.name, quest.rdtype, effort, quest.avoid, checking_disabled
            )
        steps = await self._iterator.fetch(route, quest, effort, self)
        for step in steps:
            self.answers.put(step)
        return steps
