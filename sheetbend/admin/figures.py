"""Every figure that the server reports, in one table. `stats`, `/metrics` and the status page all show these."""

from collections import Counter
from collections.abc import Callable, Iterable
from operator import add
from typing import Any, NamedTuple

from resolver.counters import LATENCY_BOUNDS

Figures = Counter[tuple[str, ...]]
"""From a figure's name, followed by its labels' values, to its value. Times are in microseconds, to stay whole."""

MICROSECONDS = 10**6
BUCKETS = (*map(str, LATENCY_BOUNDS), "+Inf")


class Figure(NamedTuple):
    kind: str
    meaning: str
    labels: tuple[str, ...] = ()
    merge: Callable[[int, int], int] = add
    """From two workers' values to one."""


UPSTREAM = ("zone", "upstream")

TABLE = {
    "queries_accepted": Figure("counter", "Queries read whole: the sum of answered, undeliverable and pending."),
    "queries_answered": Figure("counter", "Queries whose answer was handed to the operating system."),
    "queries_undeliverable": Figure("counter", "Queries whose answer could not be delivered.", ("reason",)),
    "queries_pending": Figure("gauge", "Queries that are owed an answer."),
    "queries": Figure("counter", "Queries for which an answer was made.", ("transport", "rcode")),
    "query_duration_seconds": Figure("histogram", "How long queries waited for resolutions; a cache hit counts as 0."),
    "queue_depth": Figure("gauge", "Batches of queries in the core's queue."),
    "sessions_open": Figure("gauge", "Open sessions."),
    "sessions_ended": Figure("counter", "Closed sessions, by how they ended.", ("transport", "ending")),
    "handshakes_pending": Figure("gauge", "Handshakes in progress that count against their limit."),
    "buffered_bytes": Figure("gauge", "Bytes held for slow clients."),
    "resolutions": Figure("counter", "Finished resolutions."),
    "resolutions_pending": Figure("gauge", "Resolutions in flight."),
    "resolutions_outlived": Figure("counter", "Resolutions that outlived their session, by its ending.", ("ending",)),
    "cache_hits": Figure("counter", "Queries answered from the cache."),
    "cache_misses": Figure("counter", "Queries that needed a resolution."),
    "cache_stale_answers": Figure("counter", "Expired answers served in place of a failure or a wait."),
    "cache_prefetches": Figure("counter", "Resolutions begun before an answer expired."),
    "cache_entries": Figure("gauge", "Cached answers."),
    "cache_bytes": Figure("gauge", "Memory of the cached answers."),
    "recursion_cache_bytes": Figure("gauge", "Memory of the cached delegations, keys and proofs."),
    "shared_cache_hits": Figure("counter", "Resolutions that the shared cache answered."),
    "shared_cache_up": Figure("gauge", "1 if every worker reaches the shared cache.", (), min),
    "local_answers": Figure("counter", "Queries answered by local data or policy.", ("stage",)),
    "upstream_up": Figure("gauge", "1 unless a worker takes the upstream to be down.", UPSTREAM, min),
    "upstream_rtt_seconds": Figure("gauge", "The smoothed round trip, in the slowest worker.", UPSTREAM, max),
    "upstream_queries": Figure("counter", "Requests sent to the upstream.", UPSTREAM),
    "upstream_failures": Figure("counter", "Requests to the upstream that brought no answer.", UPSTREAM),
    "limits": Figure("counter", "How often each limit acted.", ("limit",)),
    "tasks": Figure("gauge", "Tasks in the workers' event loops: one for each session and resolution, and a few more."),
    "workers": Figure("gauge", "Workers that serve."),
    "worker_replacements": Figure("counter", "Workers that died or stood still."),
    "reloads": Figure("counter", "Reloads.", ("outcome",)),
    "certificate_expiry_timestamp_seconds": Figure("gauge", "When the certificate in use expires, in Unix time."),
    "start_time_seconds": Figure("gauge", "When the server started, in Unix time."),
}
ONLY_IF_SET = ("shared_cache_up",)


def lasting(figures: Figures) -> Figures:
    """Those that still count when their source is gone."""
    return Counter({key: value for key, value in figures.items() if TABLE[key[0]].kind != "gauge"})


def merged(parts: Iterable[Figures]) -> Figures:
    whole: Figures = Counter()
    for part in parts:
        for key, value in part.items():
            whole[key] = TABLE[key[0]].merge(whole[key], value) if key in whole else value
    return whole


def series(figures: Figures, name: str) -> dict[tuple[str, ...], float]:
    """One figure's values, by their labels, in the unit that its name says."""
    values: dict[tuple[str, ...], float] = {key[1:]: figures[key] for key in sorted(figures) if key[0] == name}
    if name == "upstream_rtt_seconds":
        return {labels: value / MICROSECONDS for labels, value in values.items()}
    return values if values or TABLE[name].labels or name in ONLY_IF_SET else {(): 0}


def durations(figures: Figures) -> tuple[dict[str, int], float]:
    """The number of queries in each bucket, and the sum of their times."""
    name = "query_duration_seconds"
    return {bucket: figures[name, bucket] for bucket in BUCKETS}, figures[name, "sum"] / MICROSECONDS


def as_document(figures: Figures) -> dict[str, Any]:
    """A figure with labels gives its total, and its parts under NAME_by_LABEL."""
    document: dict[str, Any] = {}
    upstreams: dict[tuple[str, ...], dict[str, object]] = {}
    for name, figure in TABLE.items():
        values = series(figures, name)
        if figure.kind == "histogram":
            buckets, total = durations(figures)
            document[name] = {"buckets": buckets, "sum": total}
        elif figure.labels == UPSTREAM:
            for labels, value in values.items():
                upstreams.setdefault(labels, dict(zip(UPSTREAM, labels, strict=True)))[name.split("_", 1)[1]] = value
        elif name == "limits":
            document[name] = _by_label(values, 0)
        elif values or figure.labels:
            document[name] = sum(values.values())
            document |= {f"{name}_by_{label}": _by_label(values, at) for at, label in enumerate(figure.labels)}
    document["upstreams"] = [upstream for upstream in upstreams.values() if "up" in upstream]
    return document


def _by_label(values: dict[tuple[str, ...], float], at: int) -> dict[str, float]:
    totals: dict[str, float] = {}
    for labels, value in values.items():
        if value:
            totals[labels[at]] = totals.get(labels[at], 0) + value
    return totals
