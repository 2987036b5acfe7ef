"""A measurement as figures and warnings. `--json` prints this, and the table and the page are drawn from it."""

import os
import platform
import shlex
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from importlib import metadata
from typing import Any

import dns.rcode
from OpenSSL import SSL

from sheetbend.bench.measure import Measurement
from sheetbend.bench.plan import ClientEnding
from sheetbend.bench.ramp import Ramp
from sheetbend.bench.tally import BUSY, Histogram, timeline_step
from sheetbend.bench.verdict import lost_after_close, verdict, warnings

Report = dict[str, Any]

PERCENTILES = (1, 10, 25, 50, 75, 90, 95, 99, 99.9, 100)


def describe_run(command: Sequence[str]) -> Report:
    """Returns the date, the command, the versions and the machine, by which a later reader knows the run."""
    versions = {"sheetbend": metadata.version("sheetbend"), "Python": platform.python_version()}
    versions["OpenSSL"] = SSL.OpenSSL_version(SSL.OPENSSL_VERSION).decode().split()[1]
    versions |= {name: metadata.version(name) for name in ("h2", "aioquic")}
    return {
        "date": datetime.now().astimezone().isoformat(timespec="seconds"),
        "command": shlex.join(command),
        "versions": versions,
        "machine": f"{platform.system()} {platform.release()}, {platform.machine()}, {os.cpu_count()} cores",
    }


def build_report(result: Measurement, ramp: Ramp | None = None) -> Report:
    plan, tally = result.plan, result.tally
    sessions, answers = tally.sessions.total(), tally.answered.total()
    url, processes = str(plan.target.endpoint), result.subject and result.subject.processes
    name = plan.name or (f"{processes.program} at {url}" if processes else url)
    losses = Counter({f"answer lost: {cause}": count for cause, count in tally.loss_causes.items()})
    return {
        "benchmark": plan.kind,
        "name": name,
        "url": url,
        "verdict": verdict(result, name),
        "settings": {
            "seconds": plan.seconds,
            "concurrency": plan.concurrency,
            "rate": plan.rate,
            "queries" if plan.kind == "churn" else "in_flight": plan.queries,
            "resume": plan.resume,
            "processes": plan.processes,
            "own_server": bool(result.subject and result.subject.config),
            "rounds": plan.rounds,
            "timeout": plan.target.timeout,
            "upstream_delay_ms": None if result.delay is None else round(1000 * result.delay, 3),
            "misses_percent": None if result.delay is None else round(100 * plan.fresh, 3),
        },
        "seconds": round(tally.seconds, 3),
        **_counts(result, list(ClientEnding)),
        "sessions_per_second": round(sessions / tally.seconds, 1),
        "sessions_resumed": tally.resumed,
        "sessions_failed": tally.failed.total(),
        "queries": answers + tally.lost.total() + tally.abandoned.total(),
        "answers_per_second": round(answers / tally.seconds, 1),
        "answers_lost_after_close": lost_after_close(result),
        "answers_truncated": tally.truncated,
        "handshake_ms": _latency(tally.handshake),
        "answer_ms": _latency(tally.answer),
        "endings": {ending.value: _counts(result, [ending]) for ending in plan.endings},
        "rcodes": {dns.rcode.to_text(dns.rcode.Rcode(code)): count for code, count in tally.rcodes.most_common()},
        "errors": dict((tally.failed + losses).most_common()),
        "server": _server(result),
        "client": {"busy": round(tally.busy, 2), "bottleneck": tally.busy >= BUSY, "missed": tally.missed},
        "warnings": list(warnings(result)),
        "timeline": _timeline(result),
        "rounds_per_second": [round(pace, 1) for pace in result.paces],
        "ramp": _ramp(ramp) if ramp else None,
    }


def _ramp(ramp: Ramp) -> Report:
    return {
        "max_latency_ms": ramp.limit,
        "rate": ramp.held,
        "limited_by": ramp.limited_by,
        "steps": [step._asdict() | {"held": not step.fault} for step in ramp.steps],
    }


def _latency(histogram: Histogram) -> dict[str, float | None]:
    return {"max" if rank == 100 else f"p{rank}": histogram.milliseconds(rank) for rank in PERCENTILES}


def _counts(result: Measurement, endings: Sequence[ClientEnding]) -> dict[str, int | None]:
    """Returns the counts of the sessions with these endings. Those of resolutions are None if none were checked."""
    tally, audit = result.tally, result.resolutions
    counters = {
        "sessions": tally.sessions,
        "answers": tally.answered,
        "answers_lost": tally.lost,
        "answers_late": tally.late,
        "answers_abandoned": tally.abandoned,
        "resolutions_checked": audit.started if audit else None,
        "resolutions_lost": audit.lost if audit else None,
        "resolutions_not_started": audit.not_started if audit else None,
    }
    return {key: None if counts is None else sum(counts[each] for each in endings) for key, counts in counters.items()}


def _server(result: Measurement) -> dict[str, Any] | None:
    if not (result.subject and result.subject.processes):
        return None
    unit, done = "session" if result.plan.kind == "churn" else "answer", result.tally.work(result.plan)
    samples = [usage for _, usage in result.usage]
    return {
        "program": result.subject.processes.program,
        "cpu_seconds": round(result.server_cpu, 4),
        f"cpu_us_per_{unit}": round(1e6 * result.server_cpu / done, 1) if done else None,
        "memory_bytes": _course([usage.memory for usage in samples]),
        "descriptors": _course([usage.descriptors for usage in samples]),
        "counters": result.server_counters,
        "samples": [[round(at, 2), usage.memory, usage.descriptors] for at, usage in result.usage],
    }


def _course(values: list[int]) -> dict[str, int]:
    return {"before": values[0], "peak": max(values), "after": values[-1]}


def _timeline(result: Measurement) -> list[list[float]]:
    """Returns the sessions or answers a second, at the end of each step."""
    step = timeline_step(result.plan.seconds)
    steps = range(max(1, round(result.plan.seconds / step)))
    return [[round((index + 1) * step, 3), round(result.tally.timeline[index] / step, 1)] for index in steps]
