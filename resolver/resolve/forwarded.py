"""Asks a forwarder, and reads the steps out of its reply."""

from collections.abc import Awaitable

import dns.rcode
from dns.edns import EDECode
from dns.rdatatype import RdataType

from boundary.aged import Aged
from resolver.recursion.iterator import Subquery
from resolver.resolve.routing import Routes, Upstreams
from resolver.result import ResolutionError
from resolver.rrcache.effort import Effort
from resolver.rrcache.steps import Kind, Origin, Step, of_type, read_steps, summary
from resolver.rrcache.store import Store
from resolver.wire.names import ROOT, Name
from resolver.wire.reader import MalformedError, Message, parse
from resolver.wire.records import AA, RA, make_key


async def ask_forwarder(
    routes: Routes,
    forwarder: Upstreams,
    subquery: Subquery,
    checking_disabled: bool,
    effort: Effort,
    store: Store,
    begun: Awaitable[tuple[bytes, str]] | None = None,
) -> list[Step]:
    """An upstream whose reply cannot be used is passed over."""
    name, rdtype, avoid, _ = subquery
    fault = None

    def speaks_for(alias: Name) -> bool:
        return routes.find(alias, rdtype).forwarder is forwarder

    while True:
        effort.budget.spend("upstream_queries")
        try:
            asking, begun = (
                begun or forwarder.ask(make_key(name, rdtype), checking_disabled, effort.deadline, avoid),
                None,
            )
            wire, upstream = await asking
        except ResolutionError as error:
            raise (fault or error) from None
        try:
            reply, origin = parse(wire), Origin(upstream, store.now() - (wire.age if isinstance(wire, Aged) else 0))
            steps = read_steps(reply, name, rdtype, origin, speaks_for, effort.budget.limits.chain_length + 1)
            _check(reply, steps)
        except MalformedError as error:
            fault = ResolutionError(EDECode.INVALID_DATA, f"the forwarder's reply is unusable: {error}")
            avoid = (*avoid, upstream)
        else:
            if effort.trace:
                effort.note("reply", name, f"{upstream}: {summary(steps)}")
            return steps


def _check(reply: Message, steps: list[Step]) -> None:
    if reply.rcode == dns.rcode.YXDOMAIN and steps[-1].kind not in (Kind.OVERFLOW, Kind.ALIAS):
        raise MalformedError("it says YXDOMAIN without a DNAME that overflows")
    refers = not reply.flags & (AA | RA) and any(of_type(reply.authority, RdataType.NS, ROOT))
    if refers and steps[0].kind is Kind.NODATA and not steps[0].soa:
        raise MalformedError("it is a referral; an authoritative server belongs in a [[stub]] table")
