"""Finding the addresses of an upstream that is given by host name."""

import asyncio
from itertools import chain, zip_longest

import dns.exception
import dns.message
import dns.name
from dns.rdatatype import RdataType

from boundary.exchange import Cause, Failure
from resolver.forwarding.forwarder import Forwarder
from resolver.result import Question, ResolutionError

LOOKUP_TIMEOUT = 2.25
SHORTEST_LIFETIME = 30
LONGEST_LIFETIME = 3600
ADDRESSES = 4
"""Kept of each family."""


async def find_addresses(bootstrap: Forwarder, host: dns.name.Name) -> tuple[list[str], float] | Failure:
    """The addresses, with IPv4 and IPv6 in turn, and the seconds for which they hold.

    They are not validated: it is the upstream's certificate that shows who it is.
    """
    deadline = asyncio.get_running_loop().time() + LOOKUP_TIMEOUT
    outcomes = await asyncio.gather(
        *(_ask(bootstrap, Question(host, rdtype), deadline) for rdtype in (RdataType.A, RdataType.AAAA))
    )
    found = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    if not found:
        return Failure(Cause.UNREACHABLE, f"bootstrap: {outcomes[0]}")
    addresses = [each for each in chain(*zip_longest(*(family for family, _ in found))) if each]
    return addresses, max(SHORTEST_LIFETIME, min(LONGEST_LIFETIME, *(ttl for _, ttl in found)))


async def _ask(bootstrap: Forwarder, question: Question, deadline: float) -> tuple[list[str], int] | str:
    """Addresses and their TTL, or the reason why there are none."""
    try:
        message = dns.message.from_wire((await bootstrap.ask(question, False, deadline)).wire, keyring=False)
        assert isinstance(message, dns.message.QueryMessage)
        result = message.resolve_chaining()
    except (ResolutionError, dns.exception.DNSException) as error:
        return str(error)
    if not result.answer:
        return f"{question.name} has no address"
    return [record.address for record in result.answer][:ADDRESSES], result.minimum_ttl
