"""Lays out the steps of one resolution in time: what ran side by side, and where the wait went."""

import asyncio
from collections import defaultdict
from typing import Any

from resolver.rrcache.effort import TraceEvent
from resolver.wire import names

BAR = 20
"""The characters that stand for the whole wait."""
TICK = 0.0015
"""The resolution of the event loop's clock, in seconds."""
OTHER = "other"
"""The label for time that no query of this resolution accounts for: computing, a queue, or shared work."""

Step = dict[str, Any]


class Waterfall:
    """Collects the steps of a resolution, timed from its own creation. Work that outlasts the answer is left out."""

    def __init__(self) -> None:
        self._time = asyncio.get_running_loop().time
        self._began = self._time()
        self._events: list[tuple[float, TraceEvent]] = []

    def add(self, event: TraceEvent) -> None:
        self._events.append((self._time() - self._began, event))

    def finish(self) -> dict[str, Any]:
        """Returns the whole wait, its parts by zone or upstream, and the steps, with times in milliseconds."""
        total = self._time() - self._began
        waited = self._critical_path(total)
        waits: defaultdict[str, float] = defaultdict(float)
        for at in sorted(waited):
            waits[self._events[at][1].asked] += waited[at]
        if (rest := total - sum(waited.values())) > TICK:
            waits[OTHER] = rest
        steps = [
            {
                "kind": event.kind,
                "name": names.to_text(event.name),
                "text": event.text,
                "depth": event.depth,
                "began": _ms(max(0, ended - event.took)),
                "milliseconds": _ms(ended),
                "waited_for": at in waited,
            }
            for at, (ended, event) in enumerate(self._events)
        ]
        return {"milliseconds": _ms(total), "waits": {who: _ms(part) for who, part in waits.items()}, "steps": steps}

    def _critical_path(self, until: float) -> dict[int, float]:
        """Returns how long the answer waited for each step.

        It goes back from the answer, and takes each step to have waited for the last one that ended before it began.
        """
        waited = {}
        # Of steps that end together, a referral is the likeliest to have been waited for.
        ends = [ended + TICK * (event.kind == "referral") for ended, event in self._events]
        for at in sorted(range(len(ends)), key=ends.__getitem__)[::-1]:
            ended, event = self._events[at]
            if event.took and ended <= until + TICK and ended - event.took < until:
                waited[at], until = min(ended, until) - (ended - event.took), ended - event.took
        return waited


def describe_wait(report: dict[str, Any]) -> str:
    """Returns text such as "70 ms: 20 ms for the root, 50 ms for com."."""
    places = {".": "for the root", OTHER: "otherwise"}
    parts = [f"{part:.0f} ms {places.get(who, f'for {who}')}" for who, part in report["waits"].items()]
    return f"{report['milliseconds']:.0f} ms" + (f": {', '.join(parts)}" if parts else "")


def describe_steps(report: dict[str, Any]) -> list[str]:
    """Returns a line for each step. Its bar is of `#` if the answer waited for it, and of `-` if it ran beside."""
    lines, scale = [], BAR / max(report["milliseconds"], 0.1)
    for step in report["steps"]:
        start = min(round(step["began"] * scale), BAR - 1)
        length = max(1, round(step["milliseconds"] * scale) - start) if step["began"] < step["milliseconds"] else 0
        bar = " " * start + ("#" if step["waited_for"] else "-") * length
        indent = "    " * step["depth"]
        lines.append("{milliseconds:5.0f} ms |{0:<{1}}| {2}{kind:<9} {name}  {text}".format(bar, BAR, indent, **step))
    return lines


def _ms(seconds: float) -> float:
    return round(seconds * 1000, 1)
