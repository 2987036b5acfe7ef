"""The counts behind the charts. They come from the metrics, so they hold no name and do not need the history."""

import json
import time
from pathlib import Path
from typing import Any, NamedTuple

from sheetbend.base import durable
from sheetbend.base.threads import in_thread
from sheetbend.base.ticks import next_tick
from sheetbend.control.health.judgement import ServerHealth

FILE, VERSION = "timeline.json", 1
SPANS = {"hour": (3600, 30), "day": (86400, 600), "week": (7 * 86400, 3600)}
"""The seconds in each span, and in one of its buckets."""
SAMPLE_SECONDS, SAVE_SECONDS = 2, 300
FIELDS = ("seconds", "failing_seconds", "queries", "blocked", "failed", "wait_microseconds")
"""The values of a bucket. The first is how long the server ran in it. A time in which it did not has none."""
SHORTEST_GAP = 2
"""A sample that is late by more shows that the server stood still, as on a sleeping laptop."""
MOST_GAPS = 200


class Saved(NamedTuple):
    buckets: dict[str, dict[int, list[float]]]
    gaps: list[tuple[float, float]]
    """From when to when the server did not run. Most are too short to leave a bucket empty."""
    until: float
    """The time of the last sample. Early files lack this and the gaps, and early readers ignore both."""


class Timeline:
    def __init__(self, state_dir: Path, health: ServerHealth) -> None:
        self._path, self._health = state_dir / FILE, health
        self._totals = [0, 0, 0, 0]
        self._sampled_at, self._until = time.monotonic(), time.time()
        saved = durable.load_or_set_aside(self._path, _parse) or Saved({span: {} for span in SPANS}, [], 0)
        self._buckets, self._gaps = saved.buckets, saved.gaps
        if 0 < saved.until < self._until:
            self._gaps.append((saved.until, self._until))

    async def run(self) -> None:
        """Samples the counts and saves them now and then, until it is cancelled."""
        self._totals = self._read_totals()
        try:
            while True:
                for _ in range(SAVE_SECONDS // SAMPLE_SECONDS):
                    await next_tick(SAMPLE_SECONDS)
                    self.sample(time.time())
                await self.save()
        finally:
            self.sample(time.time())
            await self.save()

    def sample(self, now: float) -> None:
        totals, before, self._sampled_at = self._read_totals(), self._sampled_at, time.monotonic()
        seconds = min(self._sampled_at - before, 5 * SAMPLE_SECONDS)
        if now - self._until > SAMPLE_SECONDS + SHORTEST_GAP:
            self._gaps = [*self._gaps[1 - MOST_GAPS :], (self._until, now)]
        self._until = now
        rises = [max(0, total - old) for total, old in zip(totals, self._totals, strict=True)]
        self._totals, values = totals, [seconds, seconds * (self._health.state == "failing"), *rises]
        for span, (_, step) in SPANS.items():
            buckets, start = self._buckets[span], int(now // step * step)
            if start not in buckets:
                self._make_room(span, start)
            known = buckets.get(start, [0] * len(FIELDS))
            buckets[start] = [round(old + new, 3) for old, new in zip(known, values, strict=True)]

    def _make_room(self, span: str, start: int) -> None:
        """Drops buckets by their number and not by their age, so that a jump of the clock erases no chart."""
        (length, step), buckets = SPANS[span], self._buckets[span]
        for at in sorted(buckets, key=lambda at: abs(start - at))[length // step :]:
            del buckets[at]

    def document(self, span: str) -> dict[str, Any]:
        self.sample(now := time.time())
        length, step = SPANS[span]
        buckets = sorted(item for item in self._buckets[span].items() if now - length <= item[0] <= now)
        rows = [{"start": start, **dict(zip(FIELDS, values, strict=True))} for start, values in buckets]
        gaps = [(max(began, now - length), ended) for began, ended in self._gaps if now - length < ended <= now]
        return {"now": now, "length": length, "step": step, "buckets": rows, "gaps": gaps}

    def _read_totals(self) -> list[int]:
        metrics = self._health.readings.latest
        answers = sum(count for key, count in metrics.items() if key[0] == "answers")
        waited = metrics["query_duration_seconds", "sum"]
        return [answers, metrics["answers", "blocked"], metrics["answers", "failed"], waited]

    async def save(self) -> None:
        gaps = self._gaps[-MOST_GAPS:]
        data = json.dumps({"version": VERSION, **self._buckets, "gaps": gaps, "until": self._until}).encode()
        await in_thread(lambda: durable.save(self._path, data))


def _parse(data: bytes) -> Saved:
    stored = json.loads(data)
    buckets = {span: {int(at): list(map(float, each)) for at, each in stored[span].items()} for span in SPANS}
    sizes = {len(values) for span in buckets.values() for values in span.values()}
    if stored["version"] != VERSION or sizes - {len(FIELDS)}:
        raise ValueError(f"it is not of format {VERSION}")
    gaps = [(float(began), float(ended)) for began, ended in stored.get("gaps", ())]
    return Saved(buckets, gaps, float(stored.get("until", 0)))
