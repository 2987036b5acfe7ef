"""The problems of the moment, and the state that follows from them."""

import logging
import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sheetbend.observe.metrics import Metrics

log = logging.getLogger(__name__)

STATES = ("ok", "degraded", "failing")

KEPT_SECONDS = 60


class Readings:
    """The metrics now and a short while ago, for conditions that depend on a change."""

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


class Problem(NamedTuple):
    subject: str
    """What it is about, in a few words. There is at most one problem for each subject."""
    text: str
    """What is wrong, and what to do."""
    failing: bool = False
    """Whether clients go without answers. If not, the server is only degraded."""
    quiet: bool = False
    """Whether it is no fault, and so is logged only as information."""


Condition = Callable[[Readings], Iterable[Problem]]


class ServerHealth:
    """Keeps the server's present problems, and logs each as it appears and as it clears."""

    def __init__(self, conditions: Iterable[Condition]) -> None:
        self._conditions = list(conditions)
        self.readings = Readings()
        self._problems: dict[str, Problem] = {}
        self._shown: dict[str, set[str]] = {}
        """The subjects of each source of `show`."""

    @property
    def state(self) -> str:
        if not self._problems:
            return "ok"
        return "failing" if any(problem.failing for problem in self._problems.values()) else "degraded"

    @property
    def problems(self) -> list[str]:
        """The text of each problem. Those that make the server failing come first, and then the oldest."""
        return [problem.text for problem in sorted(self._problems.values(), key=lambda problem: not problem.failing)]

    def report(self, problem: Problem) -> None:
        """Adds or updates a problem. A change of wording alone is not logged, so the text may hold a count."""
        known = self._problems.get(problem.subject)
        self._problems[problem.subject] = problem
        if not known or known.failing != problem.failing:
            level = logging.INFO if problem.quiet else logging.ERROR if problem.failing else logging.WARNING
            log.log(level, "health is %s: %s", self.state, problem.text)

    def task_failed(self, name: str) -> None:
        """Reports that a background task has died, which no reload mends."""
        self.report(Problem(name, f"A part of the server has stopped working ({name}); see the log, and restart."))

    def clear(self, subject: str) -> None:
        if self._problems.pop(subject, None):
            log.info("health is %s: no more trouble with %s", self.state, subject)

    def show(self, source: str, problems: Iterable[Problem]) -> None:
        """Reports these problems, and clears the others that this source has shown before."""
        found = {problem.subject: problem for problem in problems}
        for problem in found.values():
            self.report(problem)
        for subject in sorted(self._shown.get(source, set()) - found.keys()):
            self.clear(subject)
        self._shown[source] = set(found)

    def judge(self, metrics: Metrics, now: float, others: Iterable[Problem] = ()) -> None:
        """Applies the conditions to the latest metrics. `now` is the event loop's time.

        `others` are problems that the caller has found just now. They too last until a call finds them no more.
        """
        self.readings.add(metrics, now)
        shown = (problem for condition in self._conditions for problem in condition(self.readings))
        self.show("metrics", (*shown, *others))
