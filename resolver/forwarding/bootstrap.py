"""Finding the addresses of an upstream that is given by host name."""

import asyncio
from ipaddress import ip_address
from itertools import chain, zip_longest

from dns.rdatatype import RdataType

from boundary.exchange import Cause, Failure
from resolver.forwarding.forwarder import Forwarder
from resolver.result import ResolutionError
from resolver.rrcache.steps import Origin, StepKind, read_steps
from resolver.wire import names
from resolver.wire.names import Name
from resolver.wire.reader import MalformedError, parse
from resolver.wire.records import make_key

LOOKUP_TIMEOUT = 2.25
SHORTEST_LIFETIME = 30
LONGEST_LIFETIME = 3600
ADDRESSES = 4
"""Kept of each family."""
LONGEST_CHAIN = 16


async def find_addresses(bootstrap: Forwarder, host: Name) -> tuple[list[str], float] | Failure:
    """The addresses, with IPv4 and IPv6 in turn, and the seconds for which they hold.

    They are not validated: it is the upstream's certificate that shows who it is.
    """
    deadline = asyncio.get_running_loop().time() + LOOKUP_TIMEOUT
    outcomes = await asyncio.gather(
        *(_ask(bootstrap, host, rdtype, deadline) for rdtype in (RdataType.A, RdataType.AAAA))
    )
    found = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    if not found:
        return Failure(Cause.UNREACHABLE, f"bootstrap: {outcomes[0]}")
    addresses = [each for each in chain(*zip_longest(*(family for family, _ in found))) if each]
    return addresses, max(SHORTEST_LIFETIME, min(LONGEST_LIFETIME, *(ttl for _, ttl in found)))


async def _ask(bootstrap: Forwarder, host: Name, rdtype: int, deadline: float) -> tuple[list[str], int] | str:
    """Addresses and their TTL, or the reason why there are none."""
    try:
        reply, upstream = await bootstrap.ask(make_key(host, rdtype), False, deadline)
        steps = read_steps(parse(reply), host, rdtype, Origin(upstream, 0), lambda _: True, LONGEST_CHAIN)
    except (ResolutionError, MalformedError) as error:
        return str(error)
    if steps[-1].kind is not StepKind.DATA:
        return f"{names.to_text(host)} has no address"
    addresses = [str(ip_address(rdata)) for rdata in steps[-1].answer[0].rdatas[:ADDRESSES]]
    return addresses, min(step.ttl() for step in steps)
