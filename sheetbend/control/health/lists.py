"""What is known of each blocklist, allowlist and policy zone."""

import os
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from resolver.stages.blocking.tally import Tally
from sheetbend.control.health.judgement import Problem
from sheetbend.node.wiring.components import Components
from sheetbend.observe.metrics import Metrics

LONGEST_CAUSE = 200


class ListStatus(NamedTuple):
    name: str
    """The list's name where no token is needed. A URL's path may hold a secret, so this is its host, and a number."""
    tally: Tally
    file: Path
    error: str | None
    """Why its last download failed."""

    @property
    def problem(self) -> Problem | None:
        title = f"{self.tally.kind} {self.name}"
        subject = f"the {title}"
        if self.error:
            effect = "has no effect" if self.tally.absent else "is getting out of date"
            return Problem(subject, f"The {title} cannot be downloaded ({self.error}) and {effect}; check its URL.")
        if self.tally.absent:
            return Problem(subject, f"The {title} has no effect yet; wait for its first download.", quiet=True)
        if not self.tally.loaded and (self.tally.kind != "allowlist" or self.tally.skipped):  # it may well be empty
            return Problem(subject, f"The {title} has no usable rule; check its format, or remove it.")
        return None

    def figures(self, metrics: Metrics) -> dict[str, Any]:
        """Returns what `stats` and the console show. `metrics` are the workers'."""
        problem, status = self.problem, file_status(self.file)
        return {
            "rules": self.tally.loaded,
            "skipped": self.tally.skipped.total(),
            "age_seconds": status and max(0, int(time.time()) - int(status.st_mtime)),
            "hits": metrics["blocked", self.tally.kind, self.tally.label],
            "error": problem and problem.text,
        }

    def metrics(self, of_workers: Metrics) -> Metrics:
        values = {
            "list_up": int(not self.problem),
            "list_rules": self.tally.loaded,
            "list_skipped_lines": self.tally.skipped.total(),
            "list_hits": of_workers["blocked", self.tally.kind, self.tally.label],
            "list_updated_timestamp_seconds": int(status.st_mtime) if (status := file_status(self.file)) else None,
        }
        return Counter({(name, self.tally.kind, self.name): n for name, n in values.items() if n is not None})


def list_statuses(components: Components, errors: Mapping[Path, str]) -> Iterator[ListStatus]:
    """Yields the status of each list. `errors` has the cause of each failed download, by the copy's path."""
    seen: Counter[tuple[str, str]] = Counter()
    for source, tally in components.local.lists.tallies.items():
        name = "://".join(urlsplit(source.place)[:2]) if isinstance(source.place, str) else str(source.place)
        seen[source.kind, name] += 1
        number, file = seen[source.kind, name], source.path(components.config.state_dir)
        error = presentable(errors[file]) if file in errors else None
        yield ListStatus(f"{name} ({number})" if number > 1 else name, tally, file, error)


def presentable(cause: str) -> str:
    """Removes URLs and unprintable characters from a failure's text, which may quote the list's server."""
    return re.sub(r"[^ -~]", "?", re.sub(r"\w+://\S+", "URL", cause))[:LONGEST_CAUSE]


def file_status(file: Path) -> os.stat_result | None:
    with suppress(OSError):
        return file.stat()
    return None
