"""Reads a node's counters, and decides when a worker reports them. Nothing on the query path knows of metrics."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from typing import Any

import dns.rcode

from boundary.gate import Gate
from resolver.core import Core
from resolver.verdict import Kind
from sheetbend.node.wiring.components import Components
from sheetbend.observe.metrics import BUCKETS, MICROSECONDS, Metrics

QUIET_BEATS = 10
"""The most heartbeats between two reports."""
TROUBLED_BEATS = 5
"""From a sign of trouble on, so many heartbeats each bring a report. Some faults count only once they have lasted."""
BUSY_QUERIES = 3000
"""So many queries are worth a report at the next heartbeat, since a worker that dies takes its counts with it."""


def metrics_of_core(gate: Gate, core: Core) -> Metrics:
    """Returns the counters of the gate and the core. It never awaits, so the query counters add up."""
    gate.rounds.catch_up()  # on acknowledgements
    ledger, counters = gate.ledger, core.counters
    plain = {
        "queries_accepted": ledger.accepted,
        "queries_answered": ledger.answered,
        "queries_pending": ledger.pending,
        "queue_depth": gate.queries.qsize(),
        "tasks": len(asyncio.all_tasks()),
        "sessions_open": len(gate.sessions),
        "handshakes_pending": gate.handshakes,
        "buffered_bytes": gate.buffered_bytes,
        "resolutions": counters.resolutions,
        "resolutions_pending": len(core.resolutions),
        "middleware_calls": len(core.middleware.tasks),
        "cache_hits": counters.cache_hits,
        "cache_misses": counters.cache_misses,
        "cache_stale_answers": counters.verdicts[Kind.STALE],
        "cache_prefetches": counters.prefetches,
        "cache_entries": len(core.cache),
        "cache_bytes": core.cache.bytes,
        "shared_cache_hits": counters.shared_hits,
    }
    metrics: Metrics = Counter({(name,): value for name, value in plain.items()})
    cached = sum(counters.latency) - sum(counters.verdicts.values())
    labelled: dict[str, Mapping[Any, int]] = {
        "answers": {kind: cached if kind is Kind.CACHED else counters.verdicts[kind] for kind in Kind},
        "queries_undeliverable": ledger.undeliverable,
        "local_answers": counters.local_answers,
        "middleware_failures": core.middleware.failures,
        "resolutions_outlived": counters.outlived,
        "limits": dict(ledger.limits),  # a copy, since a thread that logs may count in it
        "query_duration_seconds": dict(zip(BUCKETS, counters.latency, strict=True)),
    }
    for name, values in labelled.items():
        metrics.update({(name, str(label)): value for label, value in values.items()})
    metrics["query_duration_seconds", "sum"] = round(counters.latency_sum * MICROSECONDS)
    pairs = {"sessions_ended": ledger.endings, "answers_after_close": ledger.answered_late, "blocked": counters.blocked}
    for name, counts in pairs.items():
        metrics.update({(name, str(first), str(second)): value for (first, second), value in counts.items()})
    for transport, rcodes in counters.rcodes.items():
        metrics.update({("queries", transport, dns.rcode.Rcode.to_text(at)): n for at, n in enumerate(rcodes) if n})
    return metrics


def metrics_of_components(components: Components) -> Metrics:
    metrics: Metrics = Counter()
    metrics["recursion_cache_bytes",] = components.resolver.cache_bytes
    metrics["clock_error_seconds",] = components.resolver.clock_error
    for zone, forwarder in components.forwarders.items():
        for health in forwarder.health():
            labels = str(zone), health.name
            metrics["upstream_up", *labels] = int(health.up)
            metrics["upstream_queries", *labels] = health.queries
            metrics["upstream_failures", *labels] = health.failures
            metrics["upstream_answers", *labels] = health.answers
            metrics["upstream_refusals", *labels] = health.refusals
            metrics["upstream_declining", *labels] = int(health.declining)
            if health.rtt is not None:
                metrics["upstream_rtt_seconds", *labels] = round(health.rtt * MICROSECONDS)
    return metrics


class ReportSchedule:
    """Has a busy or troubled worker report at each heartbeat, and any other seldom, as that costs a cold resolution."""

    def __init__(self, troubles: object) -> None:
        self._troubles = troubles
        self._owed = self._since_report = self._accepted = self._pending = self._settled = 0

    def is_due(self, troubles: object, accepted: int, pending: int) -> bool:
        """Call it at each heartbeat, with the result of `Node.troubles` and the numbers of queries."""
        if troubles != self._troubles:
            self._owed = TROUBLED_BEATS
        is_stalled = pending > 0 and self._pending > 0 and accepted - pending == self._settled
        is_busy = is_stalled or accepted - self._accepted >= BUSY_QUERIES
        self._troubles, self._pending, self._settled = troubles, pending, accepted - pending
        self._since_report += 1
        if not (self._owed or is_busy or self._since_report >= QUIET_BEATS):
            return False
        self._owed = max(self._owed - 1, 0)
        self._since_report, self._accepted = 0, accepted
        return True

    def note_report(self, pending: int) -> None:
        """Call it after every report, whatever its cause.

        One with pending queries is soon followed up, or they would count as lost if the worker died much later.
        """
        self._owed = max(self._owed, pending > 0)
