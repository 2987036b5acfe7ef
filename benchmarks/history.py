"""What the history costs: `python -m benchmarks.history`. It needs dnsperf. docs/console.md has the figures."""

import argparse
import asyncio
import json
import sqlite3
import statistics
import tempfile
import time
from contextlib import AsyncExitStack, closing
from pathlib import Path

from benchmarks.configs import Setup
from benchmarks.servers import SHEETBEND, listeners, serving
from benchmarks.tools import dnsperf, write_questions
from benchmarks.traffic import zipf
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.bench.usage import ProcessTree
from sheetbend.config.state_dir import HISTORY_FILE
from sheetbend.control.control_socket import call
from sheetbend.control.history.schema import BLOCK, DIGEST, SCHEMA
from sheetbend.control.history.search import HistoryFilter, search

RATE, SECONDS, ROUNDS = 5000, 2, 15
PAGE = 100
CONTEXTS = 60
"""In each block: 20 clients with 3 verdicts."""

FILL = f"""
WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < :rows),
drawn AS MATERIALIZED (SELECT n, 1000000 >> (abs(random()) % 20) AS among FROM numbers)
INSERT INTO queries
SELECT n, n, printf('www.site-%d.example.com.', abs(random()) % among), n / {BLOCK} * {CONTEXTS} + n * 7 % {CONTEXTS}, 0
FROM drawn
"""
"""About as Zipf's law has it, from a million names."""
FILL_CONTEXTS = f"""
WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT (:rows / {BLOCK} + 1) * {CONTEXTS})
INSERT INTO contexts (id, block, client, verdict)
SELECT n, n / {CONTEXTS}, '10.0.0.' || (n % 20), json_extract('["cached","resolved","blocked"]', printf('$[%d]', n % 3))
FROM numbers
"""
SEARCHES = {
    "a frequent name": HistoryFilter(name="site-1."),
    "a rare name": HistoryFilter(name="site-2000."),
    "a name that is absent": HistoryFilter(name="site-none"),
    "a name, client and verdict": HistoryFilter(name="site-200.", client="10.0.0.7", verdict="blocked"),
    "a client that is absent": HistoryFilter(client="10.0.0.99"),
    "the oldest hour": HistoryFilter(until=3600),
}


async def measure_writing(folder: Path) -> None:
    """Two servers answer the same cached questions in turn. CPU time is that of all their processes."""
    asked = zipf(0)[: RATE * SECONDS]
    questions, each_once = write_questions(folder / "asked", asked), write_questions(folder / "once", set(asked))
    async with AsyncExitStack() as stack:
        upstream, servers = await stack.enter_async_context(BuiltinUpstream().serving()), []
        for keep in (0, 86400):
            setup = Setup(folder / str(keep), listeners(["udp"]), [upstream.endpoint], more=f"history.keep = {keep}")
            servers.append((setup, (await stack.enter_async_context(serving(SHEETBEND, setup))).tree))
            await dnsperf(setup.listen["udp"], each_once, "-q", 20)
        costs = [[await _cost(*server, questions) for server in servers] for _ in range(ROUNDS)]
        stats = call(folder / "86400" / "config", "stats")
        kept = search(folder / "86400" / "state", HistoryFilter(), 1)[0]["id"]
    off, more = statistics.median(off for off, _ in costs), sorted(on - off for off, on in costs)
    print(f"CPU for a query: {off:.1f} µs, and {statistics.median(more):.1f} more ({more[0]:.1f} to {more[-1]:.1f})")
    print(
        f"At {RATE} a second: {kept} rows of {stats['queries_accepted']} queries; limits {json.dumps(stats['limits'])}"
    )


async def _cost(setup: Setup, tree: ProcessTree, questions: Path) -> float:
    def cpu() -> float:
        call(setup.folder / "config", "write_history")
        return tree.cpu()

    before = cpu()
    answers = await dnsperf(setup.listen["udp"], questions, "-Q", RATE)
    return (cpu() - before) / answers * 10**6


def measure_searching(folder: Path, rows: int) -> None:
    if not (folder / HISTORY_FILE).exists():
        with closing(sqlite3.connect(folder / HISTORY_FILE)) as db, db:
            db.executescript(SCHEMA)
            db.execute(FILL, {"rows": rows})
            db.execute(FILL_CONTEXTS, {"rows": rows})
            db.executemany(DIGEST, ({"block": block} for block in range(rows // BLOCK)))
    written = search(folder, HistoryFilter(), 1)[0]["id"]
    print(f"{written:,} rows take {(folder / HISTORY_FILE).stat().st_size / 2**20:.0f} MiB")
    for title, wanted in SEARCHES.items():
        wall, cpu = time.monotonic(), time.process_time()
        found = len(search(folder, wanted, PAGE))
        print(f"{found} rows for {title}: {time.monotonic() - wall:.3f} s, {time.process_time() - cpu:.3f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=("writing", "searching"))
    parser.add_argument("--rows", type=int, default=10**7, help="to search in")
    parser.add_argument("--folder", type=Path, help="keep the rows here, and use them again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.only != "searching":
            asyncio.run(measure_writing(Path(folder)))
        if arguments.only != "writing":
            measure_searching((arguments.folder or Path(folder)).absolute(), arguments.rows)


if __name__ == "__main__":
    main()
