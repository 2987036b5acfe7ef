"""Steps from a forwarder."""

from collections.abc import Collection

import dns.flags
import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from resolver.lookup import message, names
from resolver.lookup.effort import Effort
from resolver.lookup.names import Name
from resolver.lookup.routing import Routes, Upstreams
from resolver.lookup.steps import Kind, Origin, Step, of_type, read_steps, summary
from resolver.result import CLASS_IN, Question, ResolutionError
from resolver.stages import Clock

_ANSWERS = (dns.flags.AA | dns.flags.RA).value


class Forwarded:
    def __init__(self, routes: Routes, clock: Clock) -> None:
        self._routes = routes
        self._clock = clock

    async def fetch(
        self, forwarder: Upstreams, name: Name, rdtype: int, effort: Effort, avoid: Collection[str], unchecked: bool
    ) -> list[Step]:
        """`unchecked` sets CD. An upstream whose reply cannot be used is passed over."""
        question = Question.from_key(names.to_wire(name) + rdtype.to_bytes(2) + CLASS_IN)
        fault = None
        while True:
            effort.budget.spend("upstream_queries")
            reply, effort.budget.first_reply = effort.budget.first_reply, None
            try:
                wire, upstream = reply or await forwarder.ask(question, unchecked, effort.deadline, avoid)
            except ResolutionError as error:
                raise (fault or error) from None
            try:
                steps = self._read(forwarder, wire, upstream, name, rdtype, effort.budget.limits.chain_length + 1)
            except message.MalformedError as error:
                fault = ResolutionError(EDECode.INVALID_DATA, f"the forwarder's reply is unusable: {error}")
                avoid = (*avoid, upstream)
            else:
                if effort.trace:
                    effort.note("reply", name, f"{upstream}: {summary(steps)}")
                return steps

    def _read(
        self, forwarder: Upstreams, wire: bytes, upstream: str, name: Name, rdtype: int, longest: int
    ) -> list[Step]:
        reply = message.parse(wire)
        origin = Origin(upstream, int(self._clock()))
        steps = read_steps(
            reply, name, rdtype, origin, lambda alias: self._routes.find(alias, rdtype).forwarder is forwarder, longest
        )
        if reply.rcode == dns.rcode.YXDOMAIN and steps[-1].kind not in (Kind.OVERFLOW, Kind.ALIAS):
            raise message.MalformedError("it says YXDOMAIN without a DNAME that overflows")
        refers = not reply.flags & _ANSWERS and any(of_type(reply.authority, RdataType.NS, names.ROOT))
        if refers and steps[0].kind is Kind.NODATA and not steps[0].soa:
            raise message.MalformedError("it is a referral; an authoritative server belongs in a [[stub]] table")
        return steps
