"""What a list costs: `python -m benchmarks.blocklists`. docs/local.md has the method and the figures."""

import argparse
import resource
import selectors
import socket
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from resolver.stages.policy import Policy
from resolver.stages.query import Question
from resolver.wire.names import from_text
from resolver.wire.queries import QueryFlags
from resolver.wire.records import make_key
from sheetbend.bench.server import own_environment
from sheetbend.config.schema import Config
from sheetbend.policy.local import build_local

FORMATS = {"hosts": "0.0.0.0 {}\n", "Adblock": "||{}^\n", "RPZ": "{} CNAME .\n"}
PATTERNS = (
    "||ads{0}*.tracker{0}.com^",
    r"/^(www\.)?track{0}[a-z]+\.(com|net)$/",
    "-metrics{0}-",
    "||cdn{0}.*.example^",
)
SETTLE_SECONDS = 7
"""What a reload replaced is freed once the resolutions that may use it have had their 5 s."""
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


def write_list(path: Path, kind: str, count: int) -> None:
    with path.open("w") as file:
        if kind == "patterns":
            file.writelines(f"{PATTERNS[number % len(PATTERNS)].format(number)}\n" for number in range(count))
            file.write(listed(0))
        else:
            file.writelines(FORMATS[kind].format(listed(number)) for number in range(count))


def measure(kind: str, count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "list")
        write_list(path, kind, count)
        key = "rpz" if kind == "RPZ" else "blocklists"
        config = Config.model_validate({"state_dir": folder, "local": {key: [str(path)]}})
        before, wall, cpu = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.monotonic(), time.process_time()
        local = build_local(config, [])
        policy = local.groups.default
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        delays = delays_during(threading.Thread(target=build_local, args=(config, []))) or [0]
        local.store()
        again = timeit.timeit(lambda: build_local(config, []), timer=time.process_time, number=1)
    costs = (f"{policy_microseconds(policy, name):.1f} µs" for name in ("ads-cdn7.www.example.com", listed(0)))
    waits = (f"{delay * 1000:.0f} ms" for delay in (delays[len(delays) * 99 // 100], delays[-1]))
    return [kind, f"{count:,}", f"{wall:.2f} s", f"{cpu:.2f} s", f"{memory:.0f} MiB", f"{again:.2f} s", *costs, *waits]


def measure_reloads(count: int) -> None:
    """Prints the CPU time of each step, and the memory after it, of a real server's processes together."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(type=socket.SOCK_DGRAM) as probe:
        path, config, log = (Path(folder, name) for name in ("list", "sheetbend.toml", "log"))
        write_list(path, "hosts", count)
        probe.bind(("127.0.0.1", 0))
        top = f'listen = ["udp://127.0.0.1:{probe.getsockname()[1]}"]\nstate_dir = "state"\nworkers = 4\n'
        probe.close()
        config.write_text(top + '[local]\nblocklists = ["list"]\n')
        program, environment = [sys.executable, "-m", "sheetbend"], own_environment(config.parent)
        print("| Step | CPU | Memory |\n| --- | --- | --- |")
        for start, steps in (("Start", ["Reload, no change", "Reload, one name less"]), ("Restart", [])):
            with log.open("w") as output:
                server = psutil.Popen(
                    [*program, "serve", "--config", config], stderr=output, cwd=folder, env=environment
                )
            try:
                while "listening on" not in log.read_text():
                    if server.poll() is not None:
                        sys.exit(log.read_text())
                    time.sleep(0.1)
                before = 0.0
                for step in (start, *steps):
                    if "less" in step:
                        write_list(path, "hosts", count - 1)
                    if step != start:
                        subprocess.run(
                            [*program, "reload", "--config", config],
                            check=True,
                            stdout=subprocess.DEVNULL,
                            env=environment,
                        )
                        time.sleep(SETTLE_SECONDS)
                    family = [server, *server.children()]
                    cpu = sum(sum(process.cpu_times()[:2]) for process in family)
                    memory = sum(process.memory_full_info().pss for process in family) / 2**20
                    print(f"| {step} | {cpu - before:.1f} s | {memory:.0f} MiB |", flush=True)
                    before = cpu
            finally:
                server.terminate()
                server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[0, 100_000, 1_000_000], metavar="NAMES")
    parser.add_argument("--reload", action="store_true", help="measure a server of four workers with the last count")
    arguments = parser.parse_args()
    counts = arguments.counts
    if arguments.reload:
        measure_reloads(counts[-1])
        return
    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        cases = [(kind, count) for count in counts for kind in (FORMATS if count else ["hosts"])]
        for case in (*cases, ("patterns", 1000)):
            print("|", " | ".join(fresh.submit(measure, *case).result()), "|", flush=True)


if __name__ == "__main__":
    main()
