"""What a list costs: `python -m benchmarks.blocklists`. docs/local.md has the method and the figures."""

import argparse
import resource
import selectors
import socket
import sys
import tempfile
import threading
import time
import timeit
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import dns.message
import dns.query

from benchmarks.configs import Setup
from benchmarks.servers import SHEETBEND, listeners, started
from resolver.stages.policy import Policy
from resolver.stages.query import Question
from resolver.wire.names import from_text
from resolver.wire.queries import QueryFlags
from resolver.wire.records import make_key
from sheetbend.config.schema import Config
from sheetbend.control.control_socket import call
from sheetbend.policy.local import build_local

FORMATS = {"hosts": "0.0.0.0 {}\n", "Adblock": "||{}^\n", "RPZ": "{} CNAME .\n"}
OWN_FORMATS = {"own hosts": "{1} {0}\n", "own zone": "{0}. A {1}\n"}
KEYS = {"RPZ": "rpz", "own hosts": "hosts", "own zone": "zones"}
PATTERNS = (
    "||ads{0}*.tracker{0}.com^",
    r"/^(www\.)?track{0}[a-z]+\.(com|net)$/",
    "-metrics{0}-",
    "||cdn{0}.*.example^",
)
SETTLE_SECONDS = 7
"""What a reload replaced is freed once the resolutions that may use it have had their 5 s."""
KILL_AFTER_SECONDS = 0.5
COLUMNS = (
    "List",
    "Names",
    "Load",
    "Load, CPU",
    "Memory",
    "Load again",
    "Name not listed",
    "Name blocked",
    "Delay, 99%",
    "Longest",
)


def listed(number: int) -> str:
    return f"ads{number}.tracker-{number * 7919 % 50021}.com"


def policy_microseconds(policy: Policy, name: str) -> float:
    """What it takes to hold one name against the lists."""
    question = Question(make_key(from_text(name), 1), QueryFlags(0), datagram=True)
    return min(timeit.repeat(lambda: policy.lists.by_name(question, question.names), number=1000, repeat=30)) * 1000


def delays_during(loading: threading.Thread) -> list[float]:
    """How long a datagram takes to pass through this thread, once a millisecond, counting a late start."""
    delays = []
    one, other = socket.socketpair(type=socket.SOCK_DGRAM)
    with one, other, selectors.DefaultSelector() as selector:
        selector.register(other, selectors.EVENT_READ)
        loading.start()
        while loading.is_alive():
            due = time.perf_counter() + 0.001
            time.sleep(0.001)
            one.send(b"?")
            selector.select()
            other.recv(1)
            delays.append(time.perf_counter() - due)
    return sorted(delays)


def address(number: int) -> str:
    return f"10.{number >> 16 & 255}.{number >> 8 & 255}.{number & 255}"


def write_list(path: Path, kind: str, count: int) -> None:
    with path.open("w") as file:
        file.write("$ORIGIN com.\n@ SOA ns mail 1 1 1 1 1\n" * (kind == "own zone"))
        if kind == "patterns":
            file.writelines(f"{PATTERNS[number % len(PATTERNS)].format(number)}\n" for number in range(count))
            file.write(listed(0))
        else:
            file.writelines(
                (FORMATS | OWN_FORMATS)[kind].format(listed(number), address(number)) for number in range(count)
            )


def measure(kind: str, count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "list")
        write_list(path, kind, count)
        config = Config.model_validate({"state_dir": folder, "local": {KEYS.get(kind, "blocklists"): [str(path)]}})
        before, wall, cpu = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.monotonic(), time.process_time()
        local = build_local(config, [])
        policy = local.groups.default
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        delays = delays_during(threading.Thread(target=build_local, args=(config, []))) or [0]
        local.lists.store()
        again = timeit.timeit(lambda: build_local(config, []), timer=time.process_time, number=1)
    costs = (f"{policy_microseconds(policy, name):.1f} µs" for name in ("ads-cdn7.www.example.com", listed(0)))
    waits = (f"{delay * 1000:.0f} ms" for delay in (delays[len(delays) * 99 // 100], delays[-1]))
    return [kind, f"{count:,}", f"{wall:.2f} s", f"{cpu:.2f} s", f"{memory:.0f} MiB", f"{again:.2f} s", *costs, *waits]


def list_server(folder: Path, count: int, workers: int) -> Setup:
    """Writes a list of so many names, and returns the setup of a server that has only that list."""
    write_list(folder / "list", "hosts", count)
    return Setup(folder, listeners(["udp"]), more=f'workers = {workers}\n[local]\nblocklists = ["list"]\n')


def measure_reloads(folder: Path, count: int) -> None:
    """Prints the CPU time of each step, and the memory after it, of a real server's processes together."""
    setup = list_server(folder, count, workers=4)
    print("| Step | CPU | Memory |\n| --- | --- | --- |")
    for start, steps in (("Start", ["Reload, no change", "Reload, one name less"]), ("Restart", [])):
        with started(SHEETBEND, setup) as server:
            before = 0.0
            for step in (start, *steps):
                if "less" in step:
                    write_list(folder / "list", "hosts", count - 1)
                if step != start:
                    call(folder / "config", "reload")
                    time.sleep(SETTLE_SECONDS)
                cpu, memory, _ = server.tree.usage()
                print(f"| {step} | {cpu - before:.1f} s | {memory / 2**20:.0f} MiB |", flush=True)
                before = cpu


def measure_replacement(folder: Path, count: int) -> None:
    """Kills the only worker while a reload compiles the list, and prints how long a query then waits for its answer."""
    setup = list_server(folder, 1, workers=1)
    with started(SHEETBEND, setup) as server, ThreadPoolExecutor() as threads:
        _, worker = server.tree.members()
        write_list(folder / "list", "hosts", count)
        began, reload = time.monotonic(), threads.submit(call, folder / "config", "reload")
        while not reload.done() and len(server.tree.members()) < 3:  # the third is the compiler
            time.sleep(0.01)
        time.sleep(KILL_AFTER_SECONDS)
        killed = time.monotonic()
        worker.kill()
        dns.query.udp(dns.message.make_query("localhost", "A"), "127.0.0.1", 120, setup.listen["udp"].port)
        answered = time.monotonic()
        if reload.done():
            sys.exit("the list was compiled before the answer came; try more names")
        reload.result()
        print("| Names | Reload | Without a worker |\n| --- | --- | --- |")
        print(f"| {count:,} | {time.monotonic() - began:.1f} s | {answered - killed:.2f} s |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[0, 100_000, 1_000_000], metavar="NAMES")
    parser.add_argument("--reload", action="store_true", help="measure a server of four workers with the last count")
    parser.add_argument("--replace", action="store_true", help="kill a worker while the last count is compiled")
    parser.add_argument(
        "--own", action="store_true", help="measure a hosts file and a zone of own names, beside a list"
    )
    arguments = parser.parse_args()
    counts = arguments.counts
    if arguments.reload or arguments.replace:
        with tempfile.TemporaryDirectory() as folder:
            (measure_reloads if arguments.reload else measure_replacement)(Path(folder), counts[-1])
        return
    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        cases = [(kind, count) for count in counts for kind in (FORMATS if count else ["hosts"])]
        own = [(kind, count) for count in counts if count for kind in ("hosts", *OWN_FORMATS)]
        for case in own if arguments.own else (*cases, ("patterns", 1000)):
            print("|", " | ".join(fresh.submit(measure, *case).result()), "|", flush=True)


if __name__ == "__main__":
    main()
