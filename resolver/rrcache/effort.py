"""The one budget that everything done for a client's question draws on."""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from dns.edns import EDECode

from boundary.pauses import postponed
from boundary.tasks import Tasks
from resolver.result import ResolutionError, Result
from resolver.rrcache.delegation import Delegation
from resolver.settings import WorkLimits
from resolver.wire.names import Name
from resolver.wire.records import Key

Work = Literal[
    "upstream_queries", "chain_length", "trust_links", "signature_checks", "signature_failures", "nsec3_hashes"
]
EventKind = Literal["referral", "reply", "overdue", "failure", "secure", "insecure", "bogus"]


class TraceEvent(NamedTuple):
    """One line of a trace."""

    kind: EventKind
    name: Name
    text: str
    depth: int
    """How many lookups of name servers' addresses it is nested in."""
    took: float = 0
    """The seconds that were spent waiting for it, which end now."""
    asked: str = ""
    """The zone or upstream that was waited for."""


Trace = Callable[[TraceEvent], None]


class Subscribers:
    """The queries that wait for a resolution, as the resolver sees them. This base class permits everything."""

    trace: Trace | None = None
    silent_zone: Name | None = None
    """The zone whose servers the resolution is waiting for in vain. A query that runs out of time is told of it."""
    has_stale_answer = False
    heard_at = -math.inf
    """When a zone's servers last took the resolution a step further, while none was silent."""

    def follow(self, result: Result) -> bool:
        """Takes an unfinished result, and returns whether to ask for the target of its last alias."""
        return True

    def permits(self, key: Key) -> bool:
        """Returns whether the policy of any of them would let this question be asked ahead of need."""
        return True


class OverBudgetError(ResolutionError):
    """Ends the whole resolution, since no other server would help."""


class RejectedError(ResolutionError):
    """What one server sent is bogus or malformed. Another server may do better."""


class AncestorExistsError(RejectedError):
    """A registry denied an ancestor of the name, but its own signed proof shows that the ancestor exists."""


class Budget:
    """Counts the work that is done for one question, against its limits."""

    def __init__(self, limits: WorkLimits, acted: Counter[str], tasks: Tasks, subscribers: Subscribers) -> None:
        self.limits, self.subscribers = limits, subscribers
        self.acted = acted
        """How often each limit has acted, in the whole process."""
        self.tasks = tasks
        """Owns the work that runs beside the question, which may outlast it."""
        self.spent: dict[Work, int] = {}
        self.missing_servers = self.host_lookups = 0
        """How many lookups of name servers' addresses have failed, and how many are running."""

    @property
    def has_plenty(self) -> bool:
        """Whether so much is left that work which only saves time cannot starve the work that is needed."""
        limits = self.limits
        return (
            self.spent.get("upstream_queries", 0) < limits.upstream_queries / 3
            and self.missing_servers < limits.missing_servers / 2
        )

    def may_seek_further(self, depth: int) -> bool:
        """Whether to look up a name server beside others. Even if all that are running fail, the limit must hold."""
        limits = self.limits
        return depth < limits.lookup_depth and self.missing_servers + self.host_lookups < limits.missing_servers

    def may_seek_server(self, depth: int) -> bool:
        """These two limits end no resolution, since a server that is already known may still answer."""
        if depth >= self.limits.lookup_depth:
            self.acted["lookup_depth"] += 1
        elif self.missing_servers >= self.limits.missing_servers:
            self.acted["missing_servers"] += 1
        else:
            return True
        return False

    def spend(self, work: Work) -> int:
        """Returns how much of that work has been done."""
        self.spent[work] = spent = self.spent.get(work, 0) + 1
        if spent > (limit := getattr(self.limits, work)):
            self.acted[work] += spent == limit + 1
            code = EDECode.DNSSEC_BOGUS if work.startswith(("signature", "nsec3")) else EDECode.OTHER
            raise OverBudgetError(code, f"the question needs more than the limit {work} = {limit} allows")
        return spent


@dataclass
class Effort:
    """One part of a resolution. Parts that run side by side share it, so none changes it."""

    budget: Budget
    deadline: float
    trace: Trace | None = None
    seeking: tuple[Name, ...] = ()
    """The name servers whose addresses this part is needed for, outermost first. A repeat is a cycle."""
    entering: "Callable[[Delegation, Effort], None] | None" = None
    """Is told of each zone that is about to be asked for this part's own name."""

    @property
    def time_left(self) -> float:
        return postponed(self.deadline) - asyncio.get_running_loop().time()

    def hurried(self, share: float) -> "Effort":
        """For work that has an alternative, so that time is left for that."""
        return replace(self, deadline=self.deadline - max(0, self.time_left) * (1 - share))

    def telling(self, entering: "Callable[[Delegation, Effort], None] | None") -> "Effort":
        return Effort(self.budget, self.deadline, self.trace, self.seeking, entering)

    def beside(self, work: Coroutine[Any, Any, object]) -> None:
        """Runs `work` in a task of its own. It leaves what it finds in the caches, and its failure fails nobody."""
        self.budget.tasks.spawn(_quietly(work), "work beside a resolution")

    def note(self, kind: EventKind, name: Name, text: str, took: float = 0, asked: str = "") -> None:
        if self.trace:
            self.trace(TraceEvent(kind, name, text, len(self.seeking), took, asked))


async def _quietly(work: Coroutine[Any, Any, object]) -> None:
    try:
        await work
    except ResolutionError:
        return
