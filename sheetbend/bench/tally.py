"""What one client process counts. The counts of processes and of rounds add up."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

from sheetbend.bench.plan import ClientEnding, LoadPlan

FRESH_KEPT = 20_000
"""How many of the latest new names are checked after a run. They are too few for any cache to have evicted one."""
BUSY = 0.85
"""A client process that is busy for this share of the time keeps the server waiting."""


class Histogram(Counter[int]):
    """Durations in buckets 1% wide, so that memory does not grow with the run."""

    def record(self, seconds: float) -> None:
        self[round(100 * math.log(max(seconds, 1e-6)))] += 1

    def milliseconds(self, percentile: float) -> float | None:
        wanted = self.total() * percentile / 100
        for bucket in sorted(self):
            wanted -= self[bucket]
            if wanted <= 0:
                return float(f"{1000 * math.exp(bucket / 100):.3g}")
        return None


@dataclass
class LoadCounts:
    sessions: Counter[ClientEnding] = field(default_factory=Counter)
    """The sessions that opened, whatever became of their answers."""
    answered: Counter[ClientEnding] = field(default_factory=Counter)
    lost: Counter[ClientEnding] = field(default_factory=Counter)
    late: Counter[ClientEnding] = field(default_factory=Counter)
    """Those of the answers that came after the timeout."""
    abandoned: Counter[ClientEnding] = field(default_factory=Counter)
    """Queries whose answers the client did not stay for."""
    failed: Counter[str] = field(default_factory=Counter)
    """Sessions that did not open, by cause."""
    loss_causes: Counter[str] = field(default_factory=Counter)
    rcodes: Counter[int] = field(default_factory=Counter)
    handshake: Histogram = field(default_factory=Histogram)
    answer: Histogram = field(default_factory=Histogram)
    timeline: Counter[int] = field(default_factory=Counter)
    """Sessions (churn) or answers (load) finished in each step of time."""
    fresh: deque[tuple[ClientEnding, bytes]] = field(default_factory=deque)
    truncated: int = 0
    """Those of the answers that had TC set, as a rate limit's have. A real client would ask again over TCP."""
    resumed: int = 0
    outlasted: int = 0
    """The slow readers whose session the server had not ended by the end of their pause."""
    missed: int = 0
    """Sessions or queries that a set rate called for, and that were never started."""
    seconds: float = 0
    """The time by which the counts are divided to give their rates, from `working_time`."""
    busy: float = 0
    """The share of the time that the process was running, or waiting for a core."""

    @property
    def errors(self) -> int:
        """Answers that are neither NOERROR nor NXDOMAIN."""
        return self.answered.total() - self.rcodes[0] - self.rcodes[3]

    def work(self, plan: LoadPlan) -> int:
        """Returns the units of work that were done: sessions in churn, and answers under load."""
        return (self.sessions if plan.kind == "churn" else self.answered).total()

    def add(self, other: "LoadCounts") -> None:
        """Adds the counts of another process in the same round."""
        for name in (item.name for item in fields(self)):
            ours, theirs = getattr(self, name), getattr(other, name)
            if name in ("seconds", "busy"):
                setattr(self, name, max(ours, theirs))
            else:
                ours += theirs
                setattr(self, name, ours)

    def extend(self, later: "LoadCounts") -> None:
        """Adds the counts of a later round."""
        seconds, busy = self.seconds + later.seconds, self.busy * self.seconds + later.busy * later.seconds
        self.add(later)
        self.seconds, self.busy = seconds, busy / seconds


def working_time(seconds: float, finished: int, overdue: Sequence[float], lag: float = 0) -> float:
    """Returns how long the work took at its best average pace, from the start to the planned end or any moment after.

    `finished` counts the work done within `seconds`, and `overdue` has the times of the rest. A backlog lengthens the
    time, as it should. The wait for one straggler, or for an answer that never comes, does not. Nor does `lag`,
    the time that even the quickest answer took.
    """
    ends = (max(seconds, at - lag) for at in sorted(overdue))
    pace = max(finished / seconds, *((finished + count) / at for count, at in enumerate(ends, 1)), 0)
    return (finished + len(overdue)) / pace if pace else seconds


def timeline_step(seconds: float) -> float:
    """Returns a step that divides the run evenly, since a last step that is cut short would show as a fall."""
    return seconds / max(1, min(20, round(4 * seconds)))
