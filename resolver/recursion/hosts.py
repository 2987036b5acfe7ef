"""Looks up the addresses of name servers, each in a task of its own."""

from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, Protocol

from resolver.result import ResolutionError
from resolver.rrcache.delegation import Delegation
from resolver.rrcache.effort import Effort
from resolver.rrcache.rrsets import RRsetCache
from resolver.rrcache.steps import Step, StepKind, Subquery
from resolver.wire.names import Name

HOST_ALIASES = 8
"""A name server's name must be no alias (RFC 2181 §10.3), but some are. So many are followed."""


class StepSource(Protocol):
    """Resolves one name by whichever route it has. `resolver.resolve.sources` describes the members."""

    rrsets: RRsetCache

    async def fetch(self, subquery: Subquery, effort: Effort, unchecked: bool) -> list[Step]: ...


class HostLookup(NamedTuple):
    host: Name
    rdtype: int
    renew: bool = False
    """The cached address is about to expire or may be out of date, so it does not count."""


class HostNews(NamedTuple):
    """What a lookup has found."""

    lookup: HostLookup
    rdatas: Collection[bytes] | None
    """The data of the address records. None if there is no such host, or if the lookup failed."""
    error: ResolutionError | None = None
    is_glue: bool = False
    """The addresses come from the referral to the host's own zone, and the lookup goes on."""


Listener = Callable[[HostNews], None]


class HostLookups:
    """Clients' questions share a lookup. A lookup never waits for another's, so no cycle of zones can deadlock."""

    source: StepSource

    def __init__(self) -> None:
        self._running: dict[HostLookup, list[tuple[Effort, Listener]]] = {}

    def join(self, lookup: HostLookup, effort: Effort, listener: Listener) -> bool:
        """Adds the listener to that lookup, and says so, if it is running and may be shared."""
        if effort.seeking or lookup not in self._running:
            return False
        self._running[lookup].append((effort, listener))
        return True

    def start(self, lookup: HostLookup, effort: Effort, listener: Listener) -> None:
        """The listener hears of any glue on the way, and then of the end."""
        listeners = [(effort, listener)]
        if not effort.seeking:
            self._running.setdefault(lookup, listeners)
        effort.budget.host_lookups += 1
        seeking, entering = (*effort.seeking, lookup.host), partial(_tell_glue, lookup, listeners)
        effort = Effort(effort.budget, effort.deadline, effort.trace, seeking, entering)
        effort.beside(self._run(lookup, effort, listeners))

    async def _run(self, lookup: HostLookup, effort: Effort, listeners: list[tuple[Effort, Listener]]) -> None:
        news, budget = HostNews(lookup, None), effort.budget
        try:
            news = HostNews(lookup, await self._addresses(lookup, effort))
        except ResolutionError as error:
            news = HostNews(lookup, None, error)
        finally:
            budget.host_lookups -= 1
            budget.missing_servers += not news.rdatas
            if self._running.get(lookup) is listeners:
                del self._running[lookup]
            # If the budget or deadline of the question that began it may be at fault, the others try for themselves.
            is_limited = news.error and (effort.time_left <= 0 or not budget.has_plenty)
            for other, listener in listeners:
                if is_limited and other.budget is not budget and other.time_left > 0:
                    self.start(lookup, other, listener)
                else:
                    listener(news)

    async def _addresses(self, lookup: HostLookup, effort: Effort) -> Collection[bytes] | None:
        """They are not validated: what the server says will be, and so no key waits on a key."""
        host, rdtype, renew = lookup
        for _ in range(HOST_ALIASES + 1):
            step = None if renew else self.source.rrsets.get(host, rdtype)
            step = step or (await self.source.fetch(Subquery(host, rdtype), effort, False))[-1]
            if step.kind is StepKind.DATA:
                return step.answer[0].rdatas
            if step.kind is not StepKind.ALIAS:
                return () if step.kind is StepKind.NODATA else None
            host = step.answer[-1].target
        return None


def _tell_glue(lookup: HostLookup, listeners: list[tuple[Effort, Listener]], entered: Delegation, _: Effort) -> None:
    if glue := entered.hosts.get(lookup.host):
        for _, listener in listeners:
            listener(HostNews(lookup, glue, is_glue=True))
