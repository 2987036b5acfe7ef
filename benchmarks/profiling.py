"""Profiles of a running sheetbend: `perf` shows libraries and the kernel, and `py-spy` shows our own functions."""

import asyncio
import re
import signal
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import filterfalse
from pathlib import Path

from benchmarks.servers import Contender
from benchmarks.tools import output_of

PROFILERS = {"perf": "linux-perf", "py-spy": "py-spy (from PyPI)"}
LINES = 45
WAITING = re.compile(r"Thread\._bootstrap |epoll_p?wait")
"""Matches the stacks of helper threads and of the idle loop, which py-spy takes for busy ones."""
PLUMBING = re.compile(
    r"^0x|^__Pyx_|\.[ch]:\d|\((<frozen runpy>|asyncio/|uvloop/|sheetbend/(__main__|commands/|daemon/))"
)
"""Matches the callers that lie under most samples, and tell nothing."""


@asynccontextmanager
async def profiling(profiler: str, server: Contender, stem: Path) -> AsyncIterator[None]:
    """Samples the server's worker, then prints where its time went. The samples stay in a file by `stem`."""
    # The supervisor holds the listeners too, and comes first.
    pid = [member.pid for member in server.process.tree.members() if member.net_connections("udp")][-1]
    path = stem.with_suffix(".data" if profiler == "perf" else ".stacks")
    path.parent.mkdir(parents=True, exist_ok=True)
    options = "-e cpu-clock -F 5000" if profiler == "perf" else "--native --function --format raw --rate 150"
    command = [profiler, "record", *options.split(), "-p", str(pid), "-o", str(path)]
    sampler = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.DEVNULL)
    try:
        await asyncio.sleep(0.5)  # it needs a moment to attach
        yield
    finally:
        with suppress(ProcessLookupError):
            sampler.send_signal(signal.SIGINT)
        await sampler.wait()
    print(await _perf_summary(path) if profiler == "perf" else summarize_stacks(path.read_text()))
    print(f"The samples are in {path}.\n")


async def _perf_summary(path: Path) -> str:
    reports = [await output_of("perf", "report", "-q", "-i", path, "--sort", key) for key in ("dso", "dso,symbol")]
    return "\n\n".join("\n".join(line.rstrip() for line in text.strip().splitlines()[:LINES]) for text in reports)


def summarize_stacks(text: str) -> str:
    """Lists the functions with most samples, counting first what they call too, and then only their own code."""
    total: Counter[str] = Counter()
    own: Counter[str] = Counter()
    for stack, count in re.findall(r"(?m)^(.+) (\d+)$", text):
        if WAITING.search(stack):
            continue
        frames = stack.split(";")
        own[frames[-1]] += int(count)
        total.update(dict.fromkeys(filterfalse(PLUMBING.search, frames), int(count)))
    samples = own.total()
    return "\n\n".join(
        "\n".join([title, *(f"{count / samples:6.1%}  {frame}" for frame, count in counts.most_common(lines))])
        for title, counts, lines in ((f"With callees, of {samples} samples:", total, 2 * LINES), ("Alone:", own, LINES))
    )
