"""Compares how long pages wait for their names with sheetbend, Unbound, Knot Resolver and PowerDNS Recursor."""

import argparse
import asyncio
import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks.configs import write_certificate
from benchmarks.pages.lane import RESOLVERS, Plan
from benchmarks.pages.report import MODES, ROOT, Results, plot, publish, render
from benchmarks.pages.world import SHAPES, Shape, World
from benchmarks.servers import UNSHARE, as_installed, installed

MOST_LATENESS_MS = 2.5
"""The rounding of timers accounts for up to 1."""


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pages", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=101, help="of the Internet and the pages; tune on 1 to 9 only (default: 101)")
    add("--shape", choices=SHAPES, default="standard", help="the kind of Internet and household (default: standard)")
    add("--seconds", type=float, help="cut the run short, with as many pages in a second")
    add("--resolvers", nargs="+", choices=RESOLVERS, default=list(RESOLVERS))
    add("--modes", nargs="+", choices=MODES, default=list(MODES))
    add(
        "--json", type=Path, default=ROOT / "build/page-waits.json", help="the plot goes beside it (default: in build/)"
    )
    add("--publish", action="store_true", help="rewrite the results in docs/ and README.md")
    return parser.parse_args()


def write_world(folder: Path, seed: int, shape: Shape) -> None:
    world = World(seed, shape, time.time())
    for level, zones in world.levels.items():
        (folder / level).mkdir()
        for zone in zones:
            (folder / level / f"{zone.origin}zone").write_text(zone.to_text())
    (folder / "root.hints").write_text(world.hints)
    (folder / "anchors.zone").write_text(f"{world.anchor}\n")
    (folder / "plan").write_bytes(pickle.dumps(Plan(seed, shape, world.servers, world.hosts, world.pages)))
    write_certificate(folder)


def run_lanes(folder: Path, modes: list[str], names: list[str]) -> Results:
    """All run at the same time, a little out of step, so that they seldom want a core at the same moment."""
    found: Results = {mode: {} for mode in modes}
    with ExitStack() as stack:
        lanes = {}
        for mode in modes:
            for name in names:
                command = [*UNSHARE, sys.executable, "-m", "benchmarks.pages.lane", str(folder), name, mode]
                lane = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd=ROOT)
                lanes[mode, name] = stack.enter_context(lane)
        for (mode, name), lane in lanes.items():
            _read_line(lane, f"{name} did not start for {mode}")
        for lane in lanes.values():
            print(file=lane.stdin, flush=True)
            time.sleep(0.137)
        for (mode, name), lane in lanes.items():
            found[mode][name] = json.loads(_read_line(lane, f"{name} did not finish its {mode}"))
    return found


def _read_line(lane: subprocess.Popen[str], complaint: str) -> str:
    if not (lane.stdout and (line := lane.stdout.readline())):
        raise SystemExit(complaint)
    return line


def title_with_version(name: str) -> str:
    program = asyncio.run(as_installed(RESOLVERS[name]))
    if program.package:
        return f"{program.title} {program.version.rpartition('.')[0]}".strip()
    return "sheetbend, plain Python" if "plain Python" in program.version else name


def main() -> None:
    args = parse_arguments()
    needed = {"nsd", "ip", "unshare", *args.resolvers, *(["unbound"] if "forwarding" in args.modes else [])}
    if missing := sorted(program for program in needed - {"sheetbend"} if not installed(program)):
        raise SystemExit(f"install these programs first: {', '.join(missing)}")
    if subprocess.run([*UNSHARE, "true"]).returncode:
        raise SystemExit("this benchmark needs user and network namespaces")
    shape = SHAPES[args.shape]
    if args.seconds:
        shape = replace(shape, seconds=args.seconds, pages=max(2, round(shape.pages * args.seconds / shape.seconds)))
    results: Results = {"format": 1, "seed": args.seed, "shape": args.shape, "pages": shape.pages}
    results["resolvers"] = {name: title_with_version(name) for name in args.resolvers}
    with tempfile.TemporaryDirectory(prefix="page-waits-") as folder:
        write_world(Path(folder), args.seed, shape)
        results["modes"] = run_lanes(Path(folder), args.modes, args.resolvers)
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    results["machine"] = f"{model[1] if model else os.uname().machine}, {os.cpu_count()} cores"
    results["load_average"] = round(os.getloadavg()[0], 1)
    args.json.parent.mkdir(parents=True, exist_ok=True)
    args.json.write_text(json.dumps(results, indent=1) + "\n")
    args.json.with_suffix(".svg").write_text(plot(results) + "\n")
    print(render(results))
    late = max(one["late_ms"] for found in results["modes"].values() for one in found.values())
    if late > MOST_LATENESS_MS:
        print(
            f"The machine was busy: pages began {late:.0f} ms late on average, so every wait is too long.",
            file=sys.stderr,
        )
    if args.publish and late > MOST_LATENESS_MS:
        raise SystemExit("Nothing is published.")
    if args.publish:
        publish(results)


if __name__ == "__main__":
    main()
