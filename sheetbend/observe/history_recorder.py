"""A worker's side of the history. It holds each query until its session says what became of the answer."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from time import time
from typing import Any

from dns.rcode import Rcode
from dns.rdatatype import RdataType

from boundary.items import ReturnAddress, Ticket
from boundary.states import Ending
from resolver.cache.entry import Entry
from resolver.resolve.routing import Route
from resolver.stages.clients import ClientState
from resolver.verdict import Kind, Verdict
from resolver.wire import names
from resolver.wire.records import AD, CD, ExtendedError, Key, make_key
from sheetbend.config.schema import Config
from sheetbend.observe.outcomes import BOGUS_CODES
from sheetbend.observe.records import Context, HistoryRows, Row, rows_in

GATHER_SECONDS = 0.25

_Seen = tuple[Ticket, float, ClientState, bytes, Key, Entry, float, Verdict]
_PUBLIC = (Kind.RESOLVED, Kind.CACHED, Kind.STALE)
_DROPPED = Ending.DROPPED
_ROOT_KEY = make_key(names.ROOT, RdataType.NS)


class Recorder:
    def __init__(self, send: Callable[[HistoryRows], None], limits: Counter[str]) -> None:
        self._send = send
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._held: dict[ReturnAddress, list[_Seen]] = {}
        self._settled: defaultdict[tuple[bool, str | None], list[_Seen]] = defaultdict(list)
        """The queries whose fate is known, by whether they were delivered and by how their session ended."""
        self._timer: asyncio.TimerHandle | None = None
        self._room = 0.0
        self._filled_at = self._loop.time() - 1

    def configure(self, config: Config, route: Callable[[Key], Route]) -> None:
        self._rate = config.history.rate
        self._validating = config.dnssec.enabled and route(_ROOT_KEY).dnssec
        flags = {each.dnssec for each in config.forward} | {each.dnssec for each in config.stub}
        varies = config.dnssec.enabled and (not self._validating) in flags
        self._validates = lru_cache(4096)(lambda key: bool(key) and route(key).dnssec) if varies else None
        """Tells whether a question is validated. It is None if that is the same for all names."""

    def observe(
        self,
        session: ReturnAddress,
        ticket: Ticket,
        state: ClientState,
        query: bytes,
        answer: bytes,
        key: Key,
        entry: Entry,
        waited: float,
        verdict: Verdict,
    ) -> None:
        """Notes a query for which the core has made an answer. This is the core's `Observer`."""
        seen = ticket, time(), state, query, key, entry, waited, verdict
        if not answer:
            self._settle([seen], False, _DROPPED)
        elif held := self._held.get(session):
            held.append(seen)
        elif gone := session.gone:
            self._settle([seen], False, gone)
        else:
            self._held[session] = [seen]

    def witness(self, session: Any, count: int, reason: str, tickets: Sequence[Ticket]) -> None:
        """Notes that answers were delivered, or could not be. This is the ledger's `Witness`."""
        if reason is _DROPPED or not count or not (held := self._held.pop(session, None)):
            return
        if tickets and count < len(held):
            these = set(tickets)
            self._held[session] = [seen for seen in held if seen[0] not in these]
            held = [seen for seen in held if seen[0] in these]
        elif count < len(held):
            held, self._held[session] = held[:count], held[count:]
        self._settle(held, not reason, reason or session.ending)

    def flush(self) -> None:
        """Sends the settled queries to the control plane, as many as `history.rate` allows."""
        settled, self._settled = self._settled, defaultdict(list)
        if self._timer:
            self._timer.cancel()
            self._timer = None
        now, validating, validates = self._loop.time(), self._validating, self._validates
        room = min(self._rate, self._room + (now - self._filled_at) * self._rate)
        groups: defaultdict[tuple[Any, ...], list[Row]] = defaultdict(list)
        for (delivered, ending), queries in settled.items():
            if len(queries) > room:
                self._limits["history_rate"] += len(queries) - int(room)
                del queries[int(room) :]
            room -= len(queries)
            for _, at, state, query, key, entry, waited, verdict in queries:
                checked = (validates(key) if validates else validating) and not query[3] & CD
                context = state, key[-4:-2], verdict, entry.rcode, entry.flags, entry.error, checked, delivered, ending
                groups[context].append((at, key, waited))
        self._room, self._filled_at = room, now
        if groups:
            batch = [(_describe(*context), rows) for context, rows in groups.items()]
            self._send(HistoryRows(batch, rows_in(batch)))

    def _settle(self, queries: list[_Seen], delivered: bool, ending: str | None) -> None:
        self._settled[delivered, ending] += queries
        if not self._timer:
            self._timer = self._loop.call_later(GATHER_SECONDS, self.flush)


def _describe(
    state: ClientState,
    rdtype: bytes,
    verdict: Verdict,
    rcode: int,
    flags: int,
    error: ExtendedError | None,
    checked: bool,
    delivered: bool,
    ending: str | None,
) -> Context:
    dnssec = None
    if verdict.kind in _PUBLIC:
        dnssec = "secure" if flags & AD else "insecure" if checked else "unchecked"
    elif verdict.kind is Kind.FAILED and error and error.code in BOGUS_CODES:
        dnssec = "bogus"
    return Context(
        state.client.address,
        state.client.name or None,
        state.policy.group or None,
        state.client.transport,
        _type_text(rdtype),
        _rcode_text(rcode),
        str(verdict.kind),
        verdict.stage or None,
        verdict.source or None,
        verdict.rule or None,
        names.to_text(verdict.alias) if verdict.alias else None,
        verdict.upstream or None,
        dnssec,
        (error and error.text) or None,
        delivered,
        ending and str(ending),
    )


_rcode_text = lru_cache(Rcode.to_text)


@lru_cache
def _type_text(rdtype: bytes) -> str:
    """Returns a record type's name, or an empty text for a query with no readable question."""
    return RdataType.to_text(RdataType.make(int.from_bytes(rdtype))) if rdtype else ""
