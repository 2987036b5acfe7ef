"""Every metric that the server reports, in one table. `stats`, `/metrics` and the console all show these."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from operator import add
from typing import Any, NamedTuple

from resolver.counters import LATENCY_BOUNDS

Metrics = Counter[tuple[str, ...]]
"""The value of each metric, by its name followed by its labels' values. Times are whole microseconds."""

MICROSECONDS = 10**6
BUCKETS = (*map(str, LATENCY_BOUNDS), "+Inf")


class Metric(NamedTuple):
    kind: str
    meaning: str
    labels: tuple[str, ...] = ()
    merge: Callable[[int, int], int] = add
    """Combines two workers' values into one."""


_larger = partial(max, key=abs)

UPSTREAM = ("zone", "upstream")
UPSTREAM_STATES = ("unknown", "up", "refusing", "down")
LIST = ("kind", "list")
SESSION = ("transport", "ending")

TABLE = {
    "health": Metric("gauge", "1 for the server's state: ok, degraded or failing.", ("state",)),
    "health_problems": Metric("gauge", "Problems that `sheetbend stats` describes."),
    "queries_accepted": Metric("counter", "Queries read whole: the sum of answered, undeliverable and pending."),
    "queries_answered": Metric("counter", "Queries whose answer the client has acknowledged or, over UDP, was sent."),
    "queries_undeliverable": Metric("counter", "Queries whose answer could not be delivered.", ("reason",)),
    "queries_pending": Metric("gauge", "Queries whose answer has not been sent, or not been acknowledged."),
    "queries": Metric("counter", "Queries for which an answer was made.", ("transport", "rcode")),
    "answers": Metric("counter", "Answers that were made, by their verdict.", ("verdict",)),
    "answers_after_close": Metric("counter", "Answers delivered after their session began to end.", SESSION),
    "query_duration_seconds": Metric("histogram", "How long queries waited for resolutions; a cache hit counts as 0."),
    "queue_depth": Metric("gauge", "Batches of queries in the core's queue."),
    "sessions_open": Metric("gauge", "Open sessions."),
    "sessions_ended": Metric("counter", "Closed sessions, by how they ended.", SESSION),
    "handshakes_pending": Metric("gauge", "Handshakes in progress that count against their limit."),
    "buffered_bytes": Metric("gauge", "Bytes held for slow clients."),
    "resolutions": Metric("counter", "Finished resolutions."),
    "resolution_outcomes": Metric("counter", "Finished resolutions, by zone and outcome.", ("zone", "outcome")),
    "dnssec_results": Metric("counter", "Resolutions that were secure, insecure, bogus or unchecked.", ("result",)),
    "resolutions_pending": Metric("gauge", "Resolutions in flight."),
    "resolutions_outlived": Metric("counter", "Resolutions that outlived their session, by its ending.", ("ending",)),
    "cache_hits": Metric("counter", "Queries answered from the cache, not counting failures and stale answers."),
    "cache_misses": Metric("counter", "Queries that needed a resolution."),
    "cache_stale_answers": Metric("counter", "Expired answers served in place of a failure or a wait."),
    "cache_prefetches": Metric("counter", "Resolutions begun ahead of a query that may need their answer."),
    "cache_entries": Metric("gauge", "Cached answers."),
    "cache_bytes": Metric("gauge", "Memory of the cached answers."),
    "recursion_cache_bytes": Metric("gauge", "Memory of the cached delegations, keys and proofs."),
    "clock_error_seconds": Metric(
        "gauge", "How far the root's signatures show the clock to be ahead; negative if behind.", (), _larger
    ),
    "shared_cache_hits": Metric("counter", "Resolutions that the shared cache answered."),
    "shared_cache_up": Metric("gauge", "1 if every worker reaches the shared cache.", (), min),
    "local_answers": Metric("counter", "Queries answered by local data or policy.", ("stage",)),
    "middleware_calls": Metric("gauge", "Middleware calls in flight."),
    "middleware_failures": Metric("counter", "Calls that raised, gave no reply or came late.", ("middleware",)),
    "upstream_up": Metric("gauge", "1 unless a worker takes the upstream to be down.", UPSTREAM, min),
    "upstream_state": Metric(
        "gauge", "1 for the upstream's state: unknown, up, refusing or down.", (*UPSTREAM, "state")
    ),
    "upstream_rtt_seconds": Metric("gauge", "The smoothed round trip, in the slowest worker.", UPSTREAM, max),
    "upstream_queries": Metric("counter", "Requests sent to the upstream.", UPSTREAM),
    "upstream_failures": Metric("counter", "Requests to the upstream that brought no answer.", UPSTREAM),
    "list_up": Metric("gauge", "1 if the list has rules, and its last download did not fail.", LIST),
    "list_rules": Metric("gauge", "Rules loaded from the list.", LIST),
    "list_skipped_lines": Metric("gauge", "Lines of the list that gave no rule.", LIST),
    "list_hits": Metric("counter", "Queries that the list blocked.", LIST),
    "list_updated_timestamp_seconds": Metric("gauge", "When the list last changed or was fetched, in Unix time.", LIST),
    "limits": Metric("counter", "How often each limit acted.", ("limit",)),
    "tasks": Metric("gauge", "Tasks in the workers' event loops: one for each session and resolution, and a few more."),
    "workers": Metric("gauge", "Workers that serve."),
    "worker_replacements": Metric("counter", "Workers that died or stood still."),
    "reloads": Metric("counter", "Reloads.", ("outcome",)),
    "certificate_expiry_timestamp_seconds": Metric("gauge", "When the certificate in use expires, in Unix time."),
    "start_time_seconds": Metric("gauge", "When the server started, in Unix time."),
}
INTERNAL = {
    "unwritten_files": Metric("gauge", "Files of the state directory that could not be written."),
    "blocked": Metric("counter", "Blocked queries. A list's label may hold a secret.", ("kind", "label")),
    "failed_domains": Metric("counter", "Failed resolutions.", ("zone", "outcome", "bucket")),
    "upstream_answers": Metric("counter", "Replies that settled their question.", UPSTREAM),
    "upstream_refusals": Metric("counter", "Times at which an upstream was found to decline everything.", UPSTREAM),
    "upstream_declining": Metric("gauge", "1 if its last reply to some worker was an error.", UPSTREAM, max),
}
"""The metrics that only the control plane reads. They are never shown."""
_ALL = TABLE | INTERNAL
ONLY_IF_SET = ("shared_cache_up",)


def counters_only(metrics: Metrics) -> Metrics:
    """Returns the metrics without the gauges, which mean nothing once their source is gone."""
    return Counter({key: value for key, value in metrics.items() if _ALL[key[0]].kind != "gauge"})


def merged(parts: Iterable[Metrics]) -> Metrics:
    whole: Metrics = Counter()
    for part in parts:
        for key, value in part.items():
            whole[key] = _ALL[key[0]].merge(whole[key], value) if key in whole else value
    return whole


def series(metrics: Metrics, name: str) -> dict[tuple[str, ...], float]:
    """Returns one metric's values, by their labels, in the unit that its name says."""
    values: dict[tuple[str, ...], float] = {key[1:]: metrics[key] for key in sorted(metrics) if key[0] == name}
    if name == "upstream_rtt_seconds":
        return {labels: value / MICROSECONDS for labels, value in values.items()}
    return values if values or TABLE[name].labels or name in ONLY_IF_SET else {(): 0}


def durations(metrics: Metrics) -> tuple[dict[str, int], float]:
    """Returns the number of queries in each bucket of the histogram, and the sum of their times."""
    name = "query_duration_seconds"
    return {bucket: metrics[name, bucket] for bucket in BUCKETS}, metrics[name, "sum"] / MICROSECONDS


def as_document(metrics: Metrics) -> dict[str, Any]:
    """Returns the metrics as `stats --json` has them: each total, and its parts under NAME_by_LABEL."""
    document: dict[str, Any] = {}
    upstreams: dict[tuple[str, ...], dict[str, object]] = {}
    for name, metric in TABLE.items():
        values = series(metrics, name)
        if name.startswith(("health", "list_")):  # the control plane gives these in words
            continue
        if name == "upstream_state":
            for zone, upstream, state in filter(values.get, values):
                upstreams[zone, upstream]["state"] = state
        elif metric.kind == "histogram":
            buckets, total = durations(metrics)
            document[name] = {"buckets": buckets, "sum": total}
        elif metric.labels == UPSTREAM:
            for labels, value in values.items():
                upstreams.setdefault(labels, dict(zip(UPSTREAM, labels, strict=True)))[name.split("_", 1)[1]] = value
        elif name == "limits":
            document[name] = _by_label(values, 0)
        elif values or metric.labels:
            document[name] = sum(values.values())
            document |= {f"{name}_by_{label}": _by_label(values, at) for at, label in enumerate(metric.labels)}
    document["upstreams"] = [upstream for upstream in upstreams.values() if "up" in upstream]
    return document


def _by_label(values: dict[tuple[str, ...], float], at: int) -> dict[str, float]:
    totals: dict[str, float] = {}
    for labels, value in values.items():
        if value:
            totals[labels[at]] = totals.get(labels[at], 0) + value
    return totals
