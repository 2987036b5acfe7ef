"""`make soak`: careless and hostile clients on loopback, beside well-behaved ones that must lose nothing."""

import argparse
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.soak.visitors import POPULAR, VISITORS
from tests.support.rig import Counters, Rig
from tests.support.upstream import Upstream, standard_reply

TABLES = {
    # Low, so that a modest load makes them act.
    "limits": {
        "exempt": [],
        "sessions": 200,
        "sessions_per_client": 16,
        "handshakes": 32,
        "buffered_bytes": 4 * 2**20,
        "resolutions": 2048,
        "client_share": 0.0625,
        "queries_per_second": 500,
    },
    "session": {"handshake_timeout": 5, "message_timeout": 5, "write_timeout": 5, "idle_timeout": 15},
    "cache": {"size": 2**20},
}
FLAP_SECONDS = 20
GROWTH_ALLOWED = 0.05
"""Of the worker's memory, from the middle fifth of the run to the last."""


@dataclass
class Result:
    counts: dict
    """For each visitor."""
    counters: Counters
    memory: list
    """The worker's resident bytes, once a second."""

    @property
    def fifths(self):
        size = len(self.memory)
        return [median(self.memory[size * part // 5 : size * (part + 1) // 5]) for part in range(5)]

    def faults(self, levelled):
        checks = {
            **{f"{name} lost answers": counts["lost"] for name, counts in self.counts.items()},
            "a session failed": self.counters.endings["internal_error"],
            "memory did not level off": levelled and self.fifths[4] > self.fifths[2] * (1 + GROWTH_ALLOWED),
        }
        return [fault for fault, found in checks.items() if found]


def soak(folder, seconds, flap_seconds=FLAP_SECONDS, enough=lambda counters: True):
    """Runs for so long, and on until the counters show `enough`. The preferred upstream is silent half the time."""
    with Upstream() as flapping, Rig(folder, preferred=f"tcp://127.0.0.1:{flapping.port}", **TABLES) as rig:
        rig.assert_resolves([POPULAR])
        worker, visitors, stop = rig.worker(), [visitor(rig.server) for visitor in VISITORS], threading.Event()
        descriptors, memory, began = worker.num_fds(), [], time.monotonic()
        with ThreadPoolExecutor(len(visitors)) as pool:
            running = [pool.submit(_keep_visiting, visitor, stop) for visitor in visitors]
            try:
                while (elapsed := time.monotonic() - began) < seconds or not enough(rig.counters()):
                    assert elapsed < seconds + 120, rig.counters()
                    for future in running:
                        assert not future.done(), f"after {elapsed:.0f} s: {future.exception()!r}, {rig.counters()}"
                    flapping.reply = (lambda query: None) if elapsed // flap_seconds % 2 else standard_reply
                    for upstream in flapping, rig.upstream:
                        upstream.queries.clear()
                        upstream.asked.clear()
                    memory.append(worker.memory_info().rss)  # raises if the worker has been replaced
                    time.sleep(1)
            finally:
                stop.set()
        for visitor, future in zip(visitors, running, strict=True):
            future.result()
            visitor.leave()
        rig.until(lambda: rig.at_rest() and worker.num_fds() <= descriptors)
        counts = {type(visitor).__name__: visitor.counts for visitor in visitors}
        return Result(counts, rig.counters(), memory)


def _keep_visiting(visitor, stop):
    while not stop.wait(visitor.PAUSE if visitor.counts else 0):
        visitor.visit()
        visitor.counts["visits"] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="how long it runs, 5 at least (default: 600)")
    seconds = max(5, parser.parse_args().seconds)
    print(f"Soaking for {seconds} s.", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        result = soak(Path(folder), seconds)
    counters = result.counters
    lines = {
        **result.counts,
        "queries": {"accepted": counters.accepted, "answered": counters.answered},
        "undeliverable": counters.undeliverable,
        "endings": counters.endings,
        "limits": counters.limits,
        "MiB in each fifth": {part + 1: round(size / 2**20, 1) for part, size in enumerate(result.fifths)},
    }
    for title, figures in lines.items():
        print(f"{title:18}", ", ".join(f"{name}: {value:,}" for name, value in sorted(figures.items())))
    faults = result.faults(levelled=seconds >= 300)
    print(f"FAILED: {'; '.join(faults)}." if faults else "Passed.")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
