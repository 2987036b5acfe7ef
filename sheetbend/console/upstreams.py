"""What the console shows of the upstreams: their state by clients' queries, and a test of each on request."""

import asyncio
import secrets
from functools import partial
from typing import Any

import dns.name
from dns.rdatatype import RdataType

from boundary.exchange import Exchange, Failure, Outcome
from resolver.forwarding.upstream import RECOVERY_TIMEOUT
from resolver.wire.records import CD, RD, make_key
from resolver.wire.requests import is_answer, matches, write_query
from sheetbend.control.plane import ControlPlane
from sheetbend.node.wiring.upstreams import build_forwarders

LATELY_SECONDS = 15
"""An upstream that has given no answer for longer may have died unnoticed, as a spare can."""

Row = dict[str, Any]


async def states(plane: ControlPlane) -> list[Row]:
    """Returns the upstreams of `stats`. One that was up but has not been asked lately is `idle`."""
    rows: list[Row] = (await plane.status.stats())["upstreams"]
    for row in rows:
        silent = plane.health.readings.since("upstream_answers", row["zone"], row["upstream"])
        if row["state"] == "up" and silent > LATELY_SECONDS:
            row["state"] = "idle"
    return rows


async def probe(plane: ControlPlane) -> list[Row]:
    """Asks each upstream for its zone's name servers, over a connection of its own."""
    forwarders = build_forwarders(plane.components.config, secrets.token_bytes(32))
    try:
        asked = [(zone, *each) for zone, forwarder in forwarders.items() for each in forwarder.exchanges.items()]
        return await asyncio.gather(*(_probe(*each) for each in asked))
    finally:
        forwarders.close()


async def _probe(zone: dns.name.Name, name: str, exchange: Exchange) -> Row:
    """Tests one upstream. A failure is named by its kind alone, since its details may quote what that server sent."""
    loop, key = asyncio.get_running_loop(), make_key(zone.to_digestable(), RdataType.NS)
    outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
    began, row = loop.time(), {"zone": str(zone), "upstream": name}
    request = write_query(key, RD | CD, True, exchange.encrypted)
    exchange.send(request, began + RECOVERY_TIMEOUT, partial(matches, key), outcomes.put_nowait)
    if isinstance(outcome := await outcomes.get(), Failure):
        return row | {"state": "down", "cause": str(outcome.cause)}
    return row | {"state": "up" if is_answer(outcome) else "refusing", "rtt_seconds": loop.time() - began}
