"""Finds out which resolutions a server finished and cached, by changing what the upstream says."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass, field

from sheetbend.bench.clients.causes import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.plan import ClientEnding, Destination
from sheetbend.bench.questions import ADDRESS, LATE_ADDRESS, has_address
from sheetbend.bench.tally import LoadCounts
from sheetbend.bench.upstream import BuiltinUpstream

TRIES = 20
"""The audit ends when so many sessions in a row, for each worker, have found no further name cached."""


@dataclass
class CacheAudit:
    """What became of the new names, by the ending of the session that asked."""

    started: Counter[ClientEnding] = field(default_factory=Counter)
    """The names for which the upstream was asked."""
    lost: Counter[ClientEnding] = field(default_factory=Counter)
    """The names that were started, and afterwards were not in the cache."""
    not_started: Counter[ClientEnding] = field(default_factory=Counter)
    """The names whose query the server refused, dropped, or had not read when the client left."""
    failure: str = ""
    """Why the server could not be asked again."""


async def audit_resolutions(
    tally: LoadCounts, upstream: BuiltinUpstream, server: Destination, workers: int = 1, audit: CacheAudit | None = None
) -> CacheAudit:
    """Asks each new name again while the upstream gives another address. Only a cached result has the old one."""
    seen = -1
    deadline = time.monotonic() + server.timeout + upstream.delay
    while tally.fresh and (upstream.owed or upstream.queries != seen) and time.monotonic() < deadline:
        seen = upstream.queries
        await asyncio.sleep(0.2)
    audit = audit or CacheAudit()
    missing = {query: ending for ending, query in tally.fresh if upstream.was_asked(query)}
    started = Counter(missing.values())
    audit.not_started.update(ending for ending, query in tally.fresh if query not in missing)
    delay, upstream.delay, upstream.address = upstream.delay, 0, LATE_ADDRESS
    try:
        await _strike_cached(missing, server, TRIES * workers)
        audit.lost.update(missing.values())
    except SessionError as error:
        audit.failure, started = str(error), started - Counter(missing.values())
    finally:
        upstream.delay, upstream.address = delay, ADDRESS
    audit.started += started
    return audit


async def _strike_cached(missing: dict[bytes, ClientEnding], server: Destination, tries: int) -> None:
    """Removes the cached names. It takes many sessions, since each of a server's workers may have its own cache."""
    dialer, fruitless, deadline = Dialer(server), 0, time.monotonic() + server.timeout
    while missing and fruitless < tries and time.monotonic() < deadline:
        fruitless += 1
        for query, answer in (await dialer.ask_all(list(missing))).items():
            if has_address(query, answer):
                del missing[query]
                fruitless, deadline = 0, time.monotonic() + server.timeout
