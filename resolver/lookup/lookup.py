"""The resolve stage."""

from collections import Counter

import dns.name
import dns.rcode
from dns.edns import EDECode

from resolver.lookup import names, results
from resolver.lookup.effort import Budget, Effort, WorkLimits
from resolver.lookup.forwarded import Forwarded
from resolver.lookup.routing import Routes
from resolver.lookup.steps import Kind
from resolver.result import Question, ResolutionError, Result
from resolver.stages import Clock


class Lookup:
    cache_bytes = 0

    def __init__(self, routes: Routes, clock: Clock, limits: WorkLimits, acted: Counter[str]) -> None:
        self._routes, self._clock, self._limits, self._acted = routes, clock, limits, acted
        self._forwarded = Forwarded(routes, clock)

    def flush(self, name: dns.name.Name | None = None) -> None:
        """Forwarded answers are cached by the core alone."""

    async def resolve(self, question: Question, checking_disabled: bool, deadline: float) -> Result:
        effort = Effort(Budget(self._limits, self._acted), deadline)
        name, rdtype = names.from_dnspython(question.name), question.rdtype
        result = Result(dns.rcode.NOERROR)
        while forwarder := self._routes.find(name, rdtype).forwarder:
            for step in await self._forwarded.fetch(forwarder, name, rdtype, effort, (), checking_disabled):
                results.extend(result, step, int(self._clock()))
                if step.kind is not Kind.ALIAS:
                    return result
                effort.budget.spend("chain_length")
                name = step.answer[-1].target
        raise ResolutionError(EDECode.NOT_SUPPORTED, "no forwarder covers this name")
