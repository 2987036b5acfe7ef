"""The problems of the moment, and the state that follows from them."""

import logging
from collections.abc import Callable, Iterable
from typing import NamedTuple

from sheetbend.control.health.readings import Readings
from sheetbend.observe.metrics import Metrics

log = logging.getLogger(__name__)

STATES = ("ok", "degraded", "failing")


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
        self._found: set[str] = set()
        """The subjects that came from conditions."""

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

    def judge(self, metrics: Metrics, now: float, others: Iterable[Problem] = ()) -> None:
        """Applies the conditions to the latest metrics. `now` is the event loop's time.

        `others` are problems that the caller has found just now. They too last until a call finds them no more.
        """
        self.readings.add(metrics, now)
        shown = (problem for condition in self._conditions for problem in condition(self.readings))
        found = {problem.subject: problem for problem in (*shown, *others)}
        for problem in found.values():
            self.report(problem)
        for subject in sorted(self._found - found.keys()):
            self.clear(subject)
        self._found = set(found)
