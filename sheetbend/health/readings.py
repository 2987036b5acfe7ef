"""The metrics now and a short while ago, for conditions that depend on a change."""

from collections import Counter, deque

from sheetbend.admin.metrics import Metrics

KEPT_SECONDS = 60


class Readings:
    def __init__(self) -> None:
        self.latest: Metrics = Counter()
        self.now = 0.0
        self._changes: deque[tuple[float, Metrics]] = deque()
        """What rose in each second in which anything did. A server at rest keeps nothing."""

    def add(self, metrics: Metrics, now: float) -> None:
        rise = Counter({key: n for key, value in metrics.items() if (n := value - self.latest[key]) > 0})
        self.latest, self.now = metrics, now
        if self._changes and int(self._changes[-1][0]) == int(now):
            self._changes[-1][1].update(rise)
        elif rise:
            self._changes.append((now, rise))
        while self._changes and self._changes[0][0] < now - KEPT_SECONDS:
            self._changes.popleft()

    def increase(self, seconds: float) -> Metrics:
        """How much each counter has risen in the last seconds, which are at most KEPT_SECONDS."""
        total: Metrics = Counter()
        for when, rise in reversed(self._changes):
            if when < self.now - seconds:
                break
            total.update(rise)
        return total
