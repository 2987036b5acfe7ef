"""The one budget that everything done for a client's question draws on."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from dns.edns import EDECode
from pydantic import Field

from boundary.settings import Settings
from resolver.lookup.names import Name
from resolver.result import ResolutionError


class WorkLimits(Settings):
    upstream_queries: int = Field(default=100, ge=1, description="Queries that one question may cause.")
    chain_length: int = Field(default=16, ge=1, description="CNAME and DNAME records that one answer may follow.")
    lookup_depth: int = Field(
        default=6, ge=1, le=32, description="How deep lookups of name servers' addresses may nest."
    )
    missing_servers: int = Field(
        default=8, ge=1, description="Lookups of name servers' addresses that may find nothing, for one question."
    )
    signature_checks: int = Field(default=128, ge=1, description="Signatures checked for one question.")
    signature_failures: int = Field(
        default=16, ge=1, description="Checks of signatures and key digests that may fail, for one question."
    )
    nsec3_hashes: int = Field(default=256, ge=1, description="NSEC3 hashes computed for one question.")
    nsec3_iterations: int = Field(
        default=150, ge=0, description="A proof with more NSEC3 iterations makes its answer insecure (RFC 9276)."
    )


Work = Literal[
    "upstream_queries", "chain_length", "missing_servers", "signature_checks", "signature_failures", "nsec3_hashes"
]


class OverBudgetError(ResolutionError):
    """Ends the whole resolution, since no other server would help."""


class RejectedError(ResolutionError):
    """What one server sent is bogus or malformed. Another server may do better."""


@dataclass(slots=True)
class Budget:
    limits: WorkLimits
    acted: Counter[str]
    """How often each limit has acted, in the whole process."""
    spent: dict[Work, int] = field(default_factory=dict)

    def spend(self, work: Work) -> None:
        self.spent[work] = spent = self.spent.get(work, 0) + 1
        if spent > (limit := getattr(self.limits, work)):
            self.acted[work] += 1
            code = EDECode.DNSSEC_BOGUS if work.startswith(("signature", "nsec3")) else EDECode.OTHER
            raise OverBudgetError(code, f"the question needs more than the limit {work} = {limit} allows")


@dataclass(frozen=True, slots=True)
class Effort:
    """One part of a resolution."""

    budget: Budget
    deadline: float
    seeking: tuple[Name, ...] = ()
    """The name servers whose addresses this part is needed for, outermost first. A repeat is a cycle."""

    @property
    def time_left(self) -> float:
        return self.deadline - asyncio.get_running_loop().time()

    def hurried(self, share: float) -> "Effort":
        """For work that has an alternative, so that time is left for that."""
        return Effort(self.budget, self.deadline - self.time_left * (1 - share), self.seeking)

    def for_server(self, host: Name) -> "Effort":
        return Effort(self.budget, self.deadline, (*self.seeking, host))
