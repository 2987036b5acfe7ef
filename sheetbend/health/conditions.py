"""The problems that show in the metrics."""

from collections.abc import Iterator

from sheetbend.health.judgement import Condition, Problem
from sheetbend.health.readings import Readings


def shared_cache(readings: Readings) -> Iterator[Problem]:
    if readings.latest.get(("shared_cache_up",)) == 0:
        text = "The shared cache cannot be used, so each worker resolves alone. Check its server, and cache.shared."
        yield Problem("the shared cache", text)


CONDITIONS: tuple[Condition, ...] = (shared_cache,)
