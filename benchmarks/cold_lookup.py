"""CPU for a cold, validated lookup, beside Unbound's: `python -m benchmarks.cold_lookup`."""

import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import dns.flags

from sheetbend.bench.usage import ProcessTree
from tests.support.hierarchy import sample
from tests.support.hierarchy.real import Hierarchy, served

ZONES = 200
EMPTY_ROUNDS = 20
EXPIRY = 2.1
"""Seconds after which both resolvers have forgotten everything, when they keep records for one second."""


def measure(hierarchy: Hierarchy, hosts: Sequence[str], *, forget: bool = False) -> list[float]:
    """The median CPU seconds of sheetbend and of Unbound. They take turns, so that both meet the same noise."""
    with (
        hierarchy.sheetbend("[cache]\nmax_ttl = 1\nserve_stale = 0\nprefetch = false" if forget else "") as ours,
        hierarchy.unbound("cache-max-ttl: 1" if forget else "") as theirs,
    ):
        samples: dict[object, list[float]] = {ours: [], theirs: []}
        for host in ("www.good.com", *hosts):
            time.sleep(EXPIRY if forget else 0)
            for session in (ours, theirs):
                processes = ProcessTree(session.pid)
                before = processes.usage().cpu
                reply = session.ask(host)
                samples[session].append(processes.usage().cpu - before)
                if not (reply.answer and reply.flags & dns.flags.AD):
                    raise SystemExit(f"{host} was not validated:\n{reply}")
    return [statistics.median(seconds[1:]) for seconds in samples.values()]


def main() -> None:
    in_com = [sample.leaf(f"zone{number}.com.") for number in range(ZONES)]
    tlds = [sample.leaf(f"tld{number}.", "", sample.ORG) for number in range(ZONES)]
    in_tlds = [sample.leaf(f"zone.{tld.origin}") for tld in tlds]
    zones = sample.build(time.time(), [*in_com, *tlds, *in_tlds], whole=False)
    print("| Already cached | sheetbend | Unbound | Ratio |\n| --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder, served(Path(folder), zones) as hierarchy:
        for title, hosts, forget in (
            ("The root and the TLD", [f"www.{zone.origin}" for zone in in_com], False),
            ("The root", [f"www.{zone.origin}" for zone in in_tlds], False),
            ("Nothing", ["www.good.com"] * EMPTY_ROUNDS, True),
        ):
            ours, theirs = measure(hierarchy, hosts, forget=forget)
            print(f"| {title} | {ours * 1000:.2f} ms | {theirs * 1000:.2f} ms | {ours / theirs:.1f}x |", flush=True)


if __name__ == "__main__":
    main()
