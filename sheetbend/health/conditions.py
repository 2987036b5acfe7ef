"""The problems that show in the metrics."""

from collections.abc import Iterator

from sheetbend.health.judgement import Condition, Problem
from sheetbend.health.readings import Readings


def clock(readings: Readings) -> Iterator[Problem]:
    if error := readings.latest.get(("clock_error_seconds",)):
        hours = abs(error) // 3600
        span = f"{hours // 24} days" if hours >= 48 else f"{hours} h"
        side, help_ = ("ahead", "") if error > 0 else ("behind", " Names in dnssec.time_servers resolve meanwhile.")
        text = f"DNSSEC validation fails, since the root's signatures show the clock to be at least {span} {side}"
        yield Problem("the clock", f"{text}; set the clock.{help_}", failing=True)


def shared_cache(readings: Readings) -> Iterator[Problem]:
    if readings.latest.get(("shared_cache_up",)) == 0:
        text = "The shared cache cannot be used, so each worker resolves alone. Check its server, and cache.shared."
        yield Problem("the shared cache", text)


CONDITIONS: tuple[Condition, ...] = (clock, shared_cache)
