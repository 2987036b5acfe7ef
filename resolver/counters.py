"""What the query path counts."""

from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, field

LATENCY_BOUNDS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0)
RCODES = 24
"""Up to BADCOOKIE, the last that is assigned."""


@dataclass(slots=True)
class Counters:
    rcodes: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(lambda: [0] * RCODES))
    """For each transport, the number of answers with each rcode."""
    local_answers: Counter[str] = field(default_factory=Counter)
    """By the stage in their verdict."""
    verdicts: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    """By kind. Cached answers are all the rest, so that the fast path has nothing more to count."""
    blocked: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By the list's kind and label."""
    cache_hits: int = 0
    cache_misses: int = 0
    prefetches: int = 0
    shared_hits: int = 0
    resolutions: int = 0
    """Finished ones."""
    outlived: Counter[str] = field(default_factory=Counter)
    """Resolutions that finished after the session that began them, by how that session ended."""
    latency: list[int] = field(default_factory=lambda: [0] * (len(LATENCY_BOUNDS) + 1))
    """Answers in each bucket, not cumulative. One that waits for no resolution counts as taking no time."""
    latency_sum: float = 0

    def waited(self, seconds: float) -> None:
        self.latency[bisect_left(LATENCY_BOUNDS, seconds)] += 1
        self.latency_sum += seconds
