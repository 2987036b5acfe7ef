"""The metrics in Prometheus's text format."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from boundary.states import Ending
from sheetbend.config.schema import Limits
from sheetbend.observe.metrics import TABLE, Metrics, durations, series

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

FROM_ZERO = {
    "queries_undeliverable": list(map(str, Ending)),
    "resolutions_outlived": list(map(str, Ending)),
    "limits": ["overload", *(name for name in Limits.model_fields if name != "exempt")],
}
"""The labels that are exported even at 0. A series that began at 1 would show no increase, and raise no alert."""


class _Snapshot(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        for name, metric in TABLE.items():
            if metric.kind == "histogram":
                counts, total = durations(self._metrics)
                buckets = list(zip(counts, accumulate(counts.values()), strict=True))
                yield HistogramMetricFamily(f"sheetbend_{name}", metric.meaning, buckets, total)
                continue
            kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
            family = kind(f"sheetbend_{name}", metric.meaning, labels=metric.labels)
            zeros: dict[tuple[str, ...], float] = {(label,): 0 for label in FROM_ZERO.get(name, ())}
            for labels, value in (zeros | series(self._metrics, name)).items():
                family.add_metric(labels, value)
            yield family


def render(metrics: Metrics) -> bytes:
    return generate_latest(_Snapshot(metrics))
