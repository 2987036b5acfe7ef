"""The metrics, `stats` and the health: the workers' counts, with the control plane's own."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sheetbend.base.ticks import next_tick
from sheetbend.base.version import VERSION
from sheetbend.compiled import FORM
from sheetbend.control.downloads.refresher import ListDownloads
from sheetbend.control.health.conditions import missing_workers, storage
from sheetbend.control.health.judgement import STATES, Problem
from sheetbend.control.health.resolving import upstream_metrics
from sheetbend.control.history.switch import History
from sheetbend.control.runtime import Runtime
from sheetbend.control.tls.keeper import CertificateKeeper
from sheetbend.node.node import Node
from sheetbend.observe.metrics import Metrics, as_document

JUDGE_SECONDS = 1


@dataclass
class Status:
    _runtime: Runtime
    _certificates: CertificateKeeper
    _downloads: ListDownloads
    _history: History
    _reloads: Counter[str]
    began: float = field(default_factory=time.time)

    async def metrics(self) -> Metrics:
        await self._runtime.nodes.call_quickly(Node.catch_up)
        metrics = self._judge()
        metrics.update(upstream_metrics(self._runtime.health.readings))
        for status in self._downloads.statuses():
            metrics.update(status.metrics(metrics))
        return metrics

    def _judge(self) -> Metrics:
        """Brings the health up to date with what the workers last reported, and returns that with our own counts."""
        health, limits = self._runtime.health, dict(self._runtime.host.limits)  # a copy, since threads count too
        metrics = self._runtime.nodes.metrics()
        metrics.update({("limits", name): times for name, times in limits.items()})
        metrics.update({("reloads", outcome): self._reloads[outcome] for outcome in ("done", "failed")})
        metrics["workers",] = len(self._runtime.nodes.responsive)
        metrics["start_time_seconds",] = int(self.began)
        valid_until = self._certificates.first_to_expire.not_valid_after_utc
        metrics["certificate_expiry_timestamp_seconds",] = int(valid_until.timestamp())
        if self._runtime.serving:  # during a start or a stop, missing workers are no fault
            health.judge(metrics.copy(), asyncio.get_running_loop().time(), self._problems(metrics))
        metrics.update({("health", state): int(state == health.state) for state in STATES})
        metrics["health_problems",] = len(health.problems)
        return metrics

    def _problems(self, metrics: Metrics) -> Iterator[Problem]:
        yield from missing_workers(len(self._runtime.nodes.responsive), self._runtime.running.workers)
        yield from self._certificates.problems()
        yield from storage(self._runtime.components.config.state_dir, metrics["unwritten_files",])
        yield from filter(None, (status.problem for status in self._downloads.statuses()))
        yield from self._history.problems()

    async def stats(self) -> dict[str, Any]:
        metrics, lists = await self.metrics(), self._downloads.statuses()
        return {
            "health": self._runtime.health.state,
            "problems": self._runtime.health.problems,
            **as_document(metrics),
            "lists": [{"kind": each.tally.kind, "list": each.name} | each.figures(metrics) for each in lists],
            "paused": {pause.group: round(pause.ends) for pause in self._runtime.components.local.in_force.pauses},
            "version": VERSION,
            "form": FORM,
            "listeners": [listener.public for listener in self._runtime.config.listen],
            "certificate_names": self._certificates.names,
            "worker_pids": [node.pid for node in self._runtime.nodes.handles],
        }

    async def keep_judging(self) -> None:
        """Judges the health after each report, and while it has a problem, so that the log tells even if nobody asks.

        A worker reports at once when it meets trouble, and otherwise every few seconds.
        """
        runtime, judged = self._runtime, None
        while True:
            news = [(node.reported_at, node.responsive) for node in runtime.nodes.handles], runtime.host.limits.total()
            if news != judged or runtime.health.state != "ok":
                judged = news
                self._judge()
            await next_tick(JUDGE_SECONDS)
