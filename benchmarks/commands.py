"""How long sheetbend takes to start and to run its commands, with little state and with much."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.loads import send_all
from benchmarks.servers import SHEETBEND, Contender, Setting
from benchmarks.tools import UnsoundError
from sheetbend.bench.questions import ZONE

SIZES = {"small": (1000, 100, 100), "large": (1_000_000, 20_000, 200_000)}
"""The names in the blocklist, the names in the cache and the queries in the history."""
TABLES = '[local]\nblocklists = ["list"]\n[history]\nkeep = 86400\n'
HISTORY_RATE = 18_000
"""Queries a second. The history drops those beyond 20,000."""
REPEATS = 3
COMMANDS = {
    "stats": ("stats --json", "queries_accepted"),
    "block": ("block blocked-{run}.example.org", "blocked-"),
    "history": ("history --json", ZONE),
    "history --name": (f"history --json --name host7.{ZONE}", "host7."),
    "explain": ("explain ads7.example.net", "ads7.example.net"),
}
"""Each command line, and a text that its output must hold."""


async def commands(setting: Setting) -> dict[str, Any]:
    """Returns the seconds that a user waits for each step, by the size of the state."""
    if not any(program.name == SHEETBEND.name for program in setting.programs):
        return {}
    return {size: await _on_state(setting, *counts) for size, counts in SIZES.items()}


async def _on_state(setting: Setting, listed: int, cached: int, asked: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory(prefix="compare-") as path:
        folder = Path(path)
        (folder / "list").write_text("".join(f"0.0.0.0 ads{number}.example.net\n" for number in range(listed)))
        async with setting.start(SHEETBEND, tables=TABLES, folder=folder) as server:
            seconds = {"first start": server.process.start_up}
            questions = [f"host{number}.{ZONE} A" for number in range(cached)]
            await send_all(server, "tls", questions * (asked // cached), "-Q", HISTORY_RATE)
            for title, (line, expected) in COMMANDS.items():
                runs = [await _time(server, line.format(run=run), expected) for run in range(REPEATS)]
                seconds[title] = statistics.median(runs)
        async with setting.start(SHEETBEND, tables=TABLES, folder=folder) as server:
            seconds["restart"] = server.process.start_up
    return {title: round(value, 3) for title, value in seconds.items()}


async def _time(server: Contender, line: str, expected: str) -> float:
    began, pipe = time.monotonic(), asyncio.subprocess.PIPE
    words = [*server.program.command, *line.split(), "--config", str(server.folder / "config")]
    process = await asyncio.create_subprocess_exec(*words, stdout=pipe, stderr=pipe)
    output, complaint = await process.communicate()
    if process.returncode or expected.encode() not in output:
        raise UnsoundError(f"sheetbend {line} printed {(complaint or output)[:300].decode(errors='replace')!r}")
    return time.monotonic() - began
