"""What a list costs: `python -m benchmarks.blocklists`. docs/local.md has the method and the figures."""

import argparse
import resource
import selectors
import socket
import tempfile
import threading
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dns.name
import dns.rcode
import dns.rrset
from dns.rdatatype import RdataType

from resolver.cache.packing import pack
from resolver.result import Question, Result
from resolver.stages import Asked, Policy
from sheetbend.config.schema import Config
from sheetbend.wiring.local import build_local

FORMATS = {"hosts": "0.0.0.0 {}\n", "Adblock": "||{}^\n", "RPZ": "{} CNAME .\n"}
COLUMNS = ("List", "Names", "Load", "Load, CPU", "Memory", "Name not listed", "Name blocked", "Delay, 99%", "Longest")


def listed(number: int) -> str:
    return f"ads{number}.tracker-{number * 7919 % 50021}.com"


def policy_microseconds(policy: Policy, name: str) -> float:
    question = Question(dns.name.from_text(name), RdataType.A)
    entry = pack(question, Result(dns.rcode.NOERROR, [dns.rrset.from_text(question.name, 60, "IN", "A", "192.0.2.1")]))
    asked = Asked(question.key, True, False, False, 0)
    return min(timeit.repeat(lambda: policy.answer(asked, lambda _: entry), number=1000, repeat=30)) * 1000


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


def measure(kind: str, count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "list")
        with path.open("w") as file:
            file.writelines(FORMATS[kind].format(listed(number)) for number in range(count))
        config = Config.model_validate({"local": {"rpz" if kind == "RPZ" else "blocklists": [str(path)]}})
        before, wall, cpu = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.monotonic(), time.process_time()
        policy = build_local(config, []).groups.default.policy
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        memory = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
        delays = delays_during(threading.Thread(target=build_local, args=(config, []))) or [0]
    costs = (f"{policy_microseconds(policy, name):.1f} µs" for name in ("www.example.com", listed(0)))
    waits = (f"{delay * 1000:.0f} ms" for delay in (delays[len(delays) * 99 // 100], delays[-1]))
    return [kind, f"{count:,}", f"{wall:.2f} s", f"{cpu:.2f} s", f"{memory:.0f} MiB", *costs, *waits]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", nargs="*", type=int, default=[0, 100_000, 1_000_000], metavar="NAMES")
    counts = parser.parse_args().counts
    print("|", " | ".join(COLUMNS), "|\n|" + " --- |" * len(COLUMNS))
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        for count in counts:
            for kind in FORMATS if count else ["hosts"]:
                print("|", " | ".join(fresh.submit(measure, kind, count).result()), "|", flush=True)


if __name__ == "__main__":
    main()
