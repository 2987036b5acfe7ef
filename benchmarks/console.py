"""How long each view of the console waits for a large server: `python -m benchmarks.console`. See docs/console.md."""

import argparse
import asyncio
import json
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import dns.message
import dns.query

from benchmarks.configs import Setup
from benchmarks.servers import SHEETBEND, listeners, serving
from sheetbend.bench.server import free_port
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.config import store_file
from sheetbend.config.state_dir import HISTORY_FILE
from sheetbend.config.stored import Device, Group, OwnRule, Stored
from sheetbend.control.control_socket import call
from sheetbend.control.history.schema import BLOCK, DIGEST, SCHEMA
from transports.endpoint import Endpoint

DEVICES, ROUNDS, DAYS = 500, 5, 6
CONTEXTS = 2 * DEVICES
"""In each block: every device, with two verdicts."""

NUMBERS = "WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers LIMIT {})"
FIRST_BLOCK = f"""
{NUMBERS.format(BLOCK)}, drawn AS MATERIALIZED (SELECT n, 1000000 >> (abs(random()) % 20) AS among FROM numbers)
INSERT INTO queries
SELECT n, 0, printf('www.site-%d.example.com.', abs(random()) % among), n * 7 % {CONTEXTS}, 0 FROM drawn;
{NUMBERS.format(CONTEXTS)}
INSERT INTO contexts (id, block, client, client_name, verdict, transport, type, rcode, delivered)
SELECT n, 0, printf('127.1.%d.%d', n / 2 / 250, n / 2 % 250 + 1), printf('device-%d', n / 2),
    iif(n % 2, 'cached', 'blocked'), 'udp', 'A', 'NOERROR', 1 FROM numbers;
"""
COPIES = (
    f"INSERT INTO queries SELECT id + :block * {BLOCK}, :time, name, context + :block * {CONTEXTS}, 0 FROM queries "
    f"WHERE id < {BLOCK}",
    f"INSERT INTO contexts (id, block, client, client_name, verdict, transport, type, rcode, delivered) "
    f"SELECT id + :block * {CONTEXTS}, :block, client, client_name, verdict, transport, type, rcode, 1 FROM contexts "
    f"WHERE id < {CONTEXTS}",
    "INSERT INTO digests SELECT :block, client, client_name, verdict, :time, :time, names FROM digests WHERE block = 0",
)
"""The other blocks repeat the first, which takes far less time than making each."""

VIEWS = {
    "The frame of every view": ["/stats.json", "frame"],
    "Overview, an hour": ["timeline?span=hour", "top?span=hour", "upstreams", "lists"],
    "Overview, a week": ["timeline?span=week", "top?span=week", "upstreams", "lists"],
    "Queries": ["queries?limit=100"],
    "Queries, one device's blocked ones": ["queries?limit=100&client=device-499&verdict=blocked"],
    "Queries, a name that is absent": ["queries?limit=100&name=absent"],
    "Queries, a device that is absent": ["queries?limit=100&client=absent"],
    "Try": ["devices", "POST explain?name=listed-7.example.net"],
    "Devices": ["devices"],
    "Groups": ["groups", "rules", "lists"],
    "Rules": ["rules"],
    "Lists": ["lists"],
    "Connect": ["devices", "setup?kind=apple"],
    "Local names": ["names"],
    "Upstreams": ["forwards", "upstreams"],
    "Sessions": ["/sessions.json"],
    "Changes": ["changes"],
}


def address_of(device: int) -> str:
    return f"127.1.{device // 250}.{device % 250 + 1}"


def prepare(folder: Path, rows: int, names: int) -> None:
    (state := folder / "state").mkdir(mode=0o700, parents=True)
    with (folder / "list").open("w") as file:
        file.writelines(f"listed-{number}.example.net\n" for number in range(names))
    groups = tuple(Group(name=f"group-{number}") for number in range(10))
    devices = (
        Device(name=f"device-{n}", addresses=(address_of(n),), group=groups[n % 10].name) for n in range(DEVICES)
    )
    rules = (OwnRule(name=f"rule-{number}.example", action="block") for number in range(200))
    (state / store_file.FILE).write_bytes(store_file.dump(Stored(groups=groups).but(devices=devices, rules=rules)))
    blocks, began = rows // BLOCK + 1, time.time() - DAYS * 86400
    with closing(sqlite3.connect(state / HISTORY_FILE)) as db, db:
        db.executescript(f"PRAGMA synchronous = OFF; {SCHEMA} {FIRST_BLOCK}")
        db.execute("UPDATE queries SET time = ?", [began])
        db.execute(DIGEST, {"block": 0})
        for block in range(1, blocks):
            for statement in COPIES:
                db.execute(statement, {"block": block, "time": began + DAYS * 86400 * block / blocks})
        db.execute("DELETE FROM digests WHERE block = ?", [blocks - 1])  # the newest block has none


def measure(folder: Path, listener: Endpoint, port: int, cpu: Callable[[], float]) -> None:
    def fetch(route: str) -> None:
        method, _, path = route.rpartition(" ")
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request(method or "GET", path if path[0] == "/" else f"/api/{path}", headers=headers)
            response = connection.getresponse()
            reply = json.load(response)
            assert response.status == 200, reply

    with ThreadPoolExecutor() as browser:
        link, *_ = call(folder / "config", "console")  # which waits until the console is up
        headers = {"Authorization": f"Bearer {link.partition('#token=')[2]}"}
        for device in range(DEVICES):
            query = dns.message.make_query("www.example.com", "A")
            dns.query.udp(query, listener.host, 10, listener.port, source=address_of(device))
        for view, routes in VIEWS.items():
            waits, before = [], cpu()
            for _ in range(ROUNDS):
                began = time.monotonic()
                list(browser.map(fetch, routes))
                waits.append(1000 * (time.monotonic() - began))
            spent = 1000 * (cpu() - before) / ROUNDS
            print(f"{view}: {statistics.median(waits):.0f} ms, at most {max(waits):.0f}; {spent:.0f} ms of CPU")


async def serve_and_measure(folder: Path) -> None:
    port = free_port()
    tables = f"[admin]\nlisten = '127.0.0.1:{port}'\n[history]\nkeep = 604800\nsize = {2**33}\n"
    async with BuiltinUpstream().serving() as upstream:
        more = f"{tables}[local]\nblocklists = ['list']"
        setup = Setup(folder, listeners(["udp", "https"]), [upstream.endpoint], more=more)
        async with serving(SHEETBEND, setup) as server:
            await asyncio.to_thread(measure, folder, setup.listen["udp"], port, server.tree.cpu)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**7, help="in the history")
    parser.add_argument("--names", type=int, default=5 * 10**6, help="in the list")
    parser.add_argument("--folder", type=Path, help="keep the state here, and use it again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).absolute()
        if not (folder / "state").exists():
            prepare(folder, arguments.rows, arguments.names)
        asyncio.run(serve_and_measure(folder))


if __name__ == "__main__":
    main()
