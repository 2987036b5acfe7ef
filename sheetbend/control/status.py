"""The metrics, `stats` and the health: the workers' counts, with the control plane's own."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sheetbend.base.ticks import next_tick
from sheetbend.base.version import VERSION
from sheetbend.compiled import FORM
from sheetbend.control.downloads.schedule import ListDownloads
from sheetbend.control.health.judgement import STATES, Problem, ServerHealth
from sheetbend.control.health.resolving import upstream_metrics
from sheetbend.control.health.service import missing_workers, storage
from sheetbend.control.history.switch import History
from sheetbend.control.nodes import Nodes
from sheetbend.control.tls.keeper import CertificateKeeper
from sheetbend.node.running import RunningConfig
from sheetbend.observe.metrics import Metrics, as_document

JUDGE_SECONDS = 1


@dataclass
class Status:
    _running: RunningConfig
    _nodes: Nodes
    _limits: Counter[str]
    """How often each limit acted in the control plane. The workers report their own."""
    _health: ServerHealth
    _judges: Callable[[], bool]
    """Says whether to judge the health now. During a start or a stop, missing workers are no fault."""
    _certificates: CertificateKeeper
    _downloads: ListDownloads
    _history: History
    _reloads: Counter[str]
    began: float = field(default_factory=time.time)

    async def metrics(self) -> Metrics:
        await self._nodes.catch_up()
        metrics = self._judge()
        metrics.update(upstream_metrics(self._health.readings))
        for status in self._downloads.statuses():
            metrics.update(status.metrics(metrics))
        return metrics

    def _judge(self) -> Metrics:
        """Brings the health up to date with what the workers last reported, and returns that with our own counts."""
        metrics = self._nodes.metrics()
        metrics.update({("limits", name): times for name, times in dict(self._limits).items()})  # threads count too
        metrics.update({("reloads", outcome): self._reloads[outcome] for outcome in ("done", "failed")})
        metrics["workers",] = len(self._nodes.responsive)
        metrics["start_time_seconds",] = int(self.began)
        valid_until = self._certificates.first_to_expire.not_valid_after_utc
        metrics["certificate_expiry_timestamp_seconds",] = int(valid_until.timestamp())
        if self._judges():
            self._health.judge(metrics.copy(), asyncio.get_running_loop().time(), self._problems(metrics))
        metrics.update({("health", state): int(state == self._health.state) for state in STATES})
        metrics["health_problems",] = len(self._health.problems)
        return metrics

    def _problems(self, metrics: Metrics) -> Iterator[Problem]:
        yield from missing_workers(len(self._nodes.responsive), self._running.workers)
        yield from self._certificates.problems()
        yield from storage(self._running.components.config.state_dir, metrics["unwritten_files",])
        yield from filter(None, (status.problem for status in self._downloads.statuses()))
        yield from self._history.problems()

    async def stats(self) -> dict[str, Any]:
        metrics = await self.metrics()
        return {
            "health": self._health.state,
            "problems": self._health.problems,
            **as_document(metrics),
            "lists": [status.document(metrics, time.time()) for status in self._downloads.statuses()],
            "paused": {pause.group: round(pause.ends) for pause in self._running.components.local.in_force.pauses},
            "version": VERSION,
            "form": FORM,
            "listeners": [listener.public for listener in self._running.components.specs.written.listen],
            "certificate_names": self._certificates.names,
            "worker_pids": [node.pid for node in self._nodes.handles],
        }

    async def keep_judging(self) -> None:
        """Judges the health after each report, and while it has a problem, so that the log tells even if nobody asks.

        A worker reports at once when it meets trouble, and otherwise every few seconds.
        """
        judged = None
        while True:
            news = [(node.reported_at, node.responsive) for node in self._nodes.handles], self._limits.total()
            if news != judged or self._health.state != "ok":
                judged = news
                self._judge()
            await next_tick(JUDGE_SECONDS)
