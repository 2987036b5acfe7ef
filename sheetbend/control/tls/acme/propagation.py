"""Waits until the records of a dns-01 challenge have reached all the servers of their zone.

A hook usually returns once the primary has a record, but the authority may ask any secondary. The servers are asked
directly, since a resolver would cache their first denial.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress

import dns.asyncquery
import dns.exception
import dns.flags
import dns.message
import dns.name
from dns.rdatatype import RdataType

from sheetbend.control.runtime import Runtime

log = logging.getLogger(__name__)

POLL_SECONDS, QUERY_SECONDS = 1, 2
LONGEST_WAIT = 300
"""After so many seconds we go on, since the servers that we see may be an inside view that never gets the record."""
BLIND_WAIT = 10
"""The seconds that we wait if no server of the zone can be found or reached."""
MOST_SERVERS = 32

ServerAddress = tuple[str, int]


async def wait_for_records(records: Mapping[str, Sequence[str]], runtime: Runtime) -> None:
    """Waits until the servers of each owner name in `records` have its TXT values."""
    await asyncio.gather(*(_wait(dns.name.from_text(owner), set(values), runtime) for owner, values in records.items()))


async def _wait(owner: dns.name.Name, values: set[str], runtime: Runtime) -> None:
    owner, servers = await _servers(owner, runtime)
    loop = asyncio.get_running_loop()
    began, behind = loop.time(), set[ServerAddress]()
    while (waited := loop.time() - began) < LONGEST_WAIT:
        found = dict(zip(servers, await asyncio.gather(*(_has(each, owner, values) for each in servers)), strict=True))
        behind = {server for server, has in found.items() if has is False or (has is None and server in behind)}
        if not behind and (any(found.values()) or waited >= BLIND_WAIT):
            return
        await asyncio.sleep(POLL_SECONDS)
    log.warning("%s has not reached %s; asking for validation anyway", owner, ", ".join(host for host, _ in behind))


async def _servers(owner: dns.name.Name, runtime: Runtime) -> tuple[dns.name.Name, list[ServerAddress]]:
    """Returns the name that holds the records, which an alias may put in another zone, and that zone's servers."""
    with suppress(dns.exception.DNSException):
        if isinstance(reply := await runtime.nodes.resolve(str(owner), "SOA"), dns.message.QueryMessage):
            owner = reply.canonical_name()
    zone = owner
    while len(zone) > 1:
        if stub := next((each for each in runtime.config.stub if each.zone == zone), None):
            return owner, [(server.host, server.port) for server in stub.servers]
        reply = await runtime.nodes.resolve(str(zone), "NS")
        for rrset in reply.answer if reply else ():
            if rrset.name == zone and rrset.rdtype == RdataType.NS:
                found = await asyncio.gather(*(runtime.addresses(str(each.target)) for each in rrset[:MOST_SERVERS]))
                return owner, [(address, 53) for each in found for address in each][:MOST_SERVERS]
        zone = zone.parent()
    return owner, []


async def _has(server: ServerAddress, owner: dns.name.Name, values: set[str]) -> bool | None:
    """Returns whether the server has the values, or None if it gives no authoritative answer or cannot be reached."""
    query = dns.message.make_query(owner, RdataType.TXT, use_edns=0, flags=0)
    try:
        reply, _ = await dns.asyncquery.udp_with_fallback(query, server[0], QUERY_SECONDS, server[1])
    except (OSError, EOFError, dns.exception.DNSException):
        return None
    texts = (b"".join(each.strings) for rrset in reply.answer if rrset.rdtype == RdataType.TXT for each in rrset)
    if values <= {text.decode(errors="replace") for text in texts}:
        return True
    return False if reply.flags & dns.flags.AA else None
