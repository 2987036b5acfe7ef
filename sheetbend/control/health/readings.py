"""The metrics now and a short while ago, for conditions that depend on a change."""

import math
from collections import Counter, deque
from collections.abc import Iterator

from sheetbend.observe.metrics import Metrics

KEPT_SECONDS = 60


class Readings:
    def __init__(self) -> None:
        self.latest: Metrics = Counter()
        self._now = 0.0
        self._rises: deque[tuple[float, Metrics]] = deque()
        """What rose in each second in which anything did. A server at rest keeps nothing."""

    def add(self, metrics: Metrics, now: float) -> None:
        before = self.latest or metrics
        rise = Counter({key: n for key, value in metrics.items() if (n := value - before.get(key, 0)) > 0})
        self.latest, self._now = metrics, now
        if self._rises and now - self._rises[-1][0] < 0.9:  # `stats` adds readings between the regular ones
            self._rises[-1][1].update(rise)
        elif rise:
            self._rises.append((now, rise))
        while self._rises and self._rises[0][0] < now - KEPT_SECONDS:
            self._rises.popleft()

    def backwards(self) -> Iterator[tuple[float, Metrics]]:
        """Yields each second's age, and by how much each metric rose in it, from the latest on."""
        return ((self._now - when, rise) for when, rise in reversed(self._rises))

    def increase(self, seconds: float) -> Metrics:
        """Returns how much each counter has risen in the last seconds, which are at most KEPT_SECONDS."""
        total: Metrics = Counter()
        for age, rise in self.backwards():
            if age > seconds:
                break
            total.update(rise)
        return total

    def since(self, *key: str) -> float:
        """Returns the seconds since the counter last rose, or infinity if that is beyond KEPT_SECONDS."""
        return next((age for age, rise in self.backwards() if key in rise), math.inf)
