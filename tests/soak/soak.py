"""The long soak: careless and hostile clients, beside well-behaved ones on a lossy link that must lose nothing."""

import math
import signal
import tempfile
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.soak.losses import Losses
from tests.soak.visitors import POPULAR, VISITORS, Scene
from tests.support.link import FAR, Link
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
    # The other timeouts keep their defaults, which are made for links on which TCP has to retransmit.
    "session": {"idle_timeout": 15},
    "cache": {"size": 2**19},
}
DELAY, LOSS = 0.05, 0.02
"""Of the link, each way."""
ACTING = {
    "sessions_per_client",
    "buffered_bytes",
    "client_share",
    "queries_per_second",
    "queries_per_session",
    "control_frames",
    "http_header_bytes",
}
"""A run goes on until each of these limits has acted."""
FLAP_SECONDS = 20
GROWTH_ALLOWED = {1800: 0.02, 300: 0.05}
"""Of the worker's memory, from the middle fifth of the run to the last, in a run of at least so many seconds."""
LINES = 30
"""Of progress, in a whole run."""


@dataclass
class Result:
    counts: dict
    """For each kind of visitor, and for the link."""
    counters: Counters
    memory: list
    """The worker's resident bytes, once a second."""

    @property
    def fifths(self):
        size = len(self.memory)
        return [median(self.memory[size * part // 5 : size * (part + 1) // 5]) for part in range(5)]

    @property
    def growth(self):
        return self.fifths[4] / self.fifths[2] - 1

    def faults(self, growth_allowed=math.inf):
        checks = {
            **{f"{name} lost answers": counts["lost"] for name, counts in self.counts.items()},
            "the link dropped nothing": not self.counts["Link"]["dropped"],
            **{f"{name} asked nothing": not self.counts[name]["asked"] for name in ("WellBehaved", "Churn")},
            "a session failed": self.counters.endings["internal_error"],
            "memory did not level off": self.growth > growth_allowed,
        }
        return [fault for fault, found in checks.items() if found]


class Pace:
    """Stretches every visitor's pauses, so that the clients and the worker together take about so many cores."""

    LONGEST = 40
    """Beyond this the limits would no longer act."""

    def __init__(self, worker, cores):
        self.stretch = 1.0
        self._worker, self._cores = worker, cores
        self._began = self._last = self._reading()

    def adjust(self):
        earlier, self._last = self._last, self._reading()
        self.stretch = min(self.LONGEST, max(1, self.stretch * (1 + (self._used(earlier) / self._cores - 1) / 5)))

    def used(self):
        return self._used(self._began)

    def _used(self, since):
        return (self._last[1] - since[1]) / (self._last[0] - since[0])

    def _reading(self):
        return time.monotonic(), time.process_time() + sum(self._worker.cpu_times()[:2])


def soak(folder, seconds, cores, over):
    """Runs for so long or until `over` is set, in a new namespace. The preferred upstream is silent half the time."""
    flap_seconds, top = min(FLAP_SECONDS, seconds / 3), f'allow = ["127.0.0.0/8", "{FAR}"]'
    with Link(DELAY, LOSS) as link, ExitStack() as rigged, ExitStack() as flaps:
        flapping = flaps.enter_context(Upstream())
        rig = rigged.enter_context(Rig(folder, top=top, preferred=f"tcp://127.0.0.1:{flapping.port}", **TABLES))
        rig.assert_resolves([POPULAR])
        link.server_ports.update(rig.server.ports.values())
        scene = Scene(rig, Losses(rig, link), link)
        visitors = [visitor(scene, seed) for seed, visitor in enumerate(VISITORS)]
        worker, stop = rig.worker(), threading.Event()
        descriptors, memory, began = worker.num_fds(), [], time.monotonic()
        pace, lines = Pace(worker, cores), 0
        with ThreadPoolExecutor(len(visitors)) as pool:
            running = [pool.submit(_keep_visiting, visitor, pace, stop) for visitor in visitors]
            try:
                while not over.is_set():
                    if (elapsed := time.monotonic() - began) >= seconds and rig.counters().limits.keys() >= ACTING:
                        break
                    assert elapsed < seconds + 120, rig.counters()
                    for future in running:
                        assert not future.done(), f"after {elapsed:.0f} s: {future.exception()!r}, {rig.counters()}"
                    flapping.reply = (lambda query: None) if elapsed // flap_seconds % 2 else standard_reply
                    for upstream in flapping, rig.upstream:
                        upstream.queries.clear()
                        upstream.asked.clear()
                    memory.append(worker.memory_info().rss)  # raises if the worker has been replaced
                    time.sleep(1)
                    pace.adjust()
                    scene.losses.sample()
                    if elapsed >= lines * seconds / LINES:
                        lines += 1
                        print(f"{elapsed:5.0f} s: {_progress(rig.stats(), worker, pace)}", flush=True)
            finally:
                stop.set()
        for visitor, future in zip(visitors, running, strict=True):
            future.result()
            visitor.leave()
        flaps.close()  # or the requests that it ignored would hold connections until the rig's long deadline
        rig.until(lambda: rig.at_rest() and worker.num_fds() <= descriptors)
        counts = defaultdict(Counter, Link=link.counts)
        for visitor in visitors:
            counts[type(visitor).__name__].update(visitor.counts)
        return Result(counts, rig.counters(), memory)


def _keep_visiting(visitor, pace, stop):
    while not visitor.rest(stop, visitor.PAUSE * pace.stretch if visitor.counts else visitor.FIRST_PAUSE):
        visitor.visit()
        visitor.counts["visits"] += 1


def _progress(stats, worker, pace):
    return (
        f"{worker.memory_info().rss / 2**20:.1f} MiB, {worker.num_fds()} descriptors, {stats['tasks']} tasks, "
        f"{stats['queries_accepted']:,} queries, cache {'full' if stats['limits'].get('cache_size') else 'filling'}, "
        f"{pace.used():.2f} cores"
    )


def report(seconds, cores):
    """Runs it, and prints what it found, also if SIGTERM ends it early. Returns whether it passed."""
    print(f"Soaking for {seconds:.0f} s.", flush=True)
    over, began = threading.Event(), time.monotonic()
    signal.signal(signal.SIGTERM, lambda *_: over.set())
    with tempfile.TemporaryDirectory() as folder:
        result = soak(Path(folder), seconds, cores, over)
    if over.is_set():
        seconds = time.monotonic() - began
        print(f"Stopped early, after {seconds:.0f} s.")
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
    allowed = next((growth for least, growth in GROWTH_ALLOWED.items() if seconds >= least), math.inf)
    judgement = "the run is too short to judge" if allowed == math.inf else f"{allowed:.0%} is allowed"
    print(f"Memory grew by {result.growth:.1%} from the middle fifth to the last; {judgement}.")
    faults = result.faults(allowed)
    print(f"FAILED: {'; '.join(faults)}." if faults else "Passed.")
    return not faults
