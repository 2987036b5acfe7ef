"""Compares sheetbend's CPU for each unit of work with that of Unbound, Knot Resolver and dnsdist."""

import argparse
import asyncio
import json
import os
import platform
import re
import shlex
import shutil
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AsyncExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from OpenSSL import SSL

from benchmarks import records
from benchmarks.commands import commands
from benchmarks.hierarchy import isolate, running_hierarchy
from benchmarks.profiling import PROFILERS, profiling
from benchmarks.publish import ROOT, publish, render
from benchmarks.rows import ROWS, run_row
from benchmarks.servers import PEERS, PLAIN, SHEETBEND, Program, Setting, as_installed, installed, outdated, version_of
from benchmarks.signed import SignedUpstream
from benchmarks.slowest import slowest
from benchmarks.tools import UnsoundError, output_of
from sheetbend.base.errors import UserError
from sheetbend.bench.measure import run_to_end
from sheetbend.bench.usage import raise_descriptor_limit

TOOLS = {"dnsperf": "dnsperf", "h2load": "nghttp2-client", "taskset": "util-linux"}
HIERARCHY_TOOLS = {"nsd": "nsd", "ip": "iproute2"}
PROGRAMS = {SHEETBEND.name: SHEETBEND, PLAIN.name: PLAIN, **PEERS}
RECORDS: dict[str, Callable[[Setting], Awaitable[dict[str, Any]]]] = {
    "at-rest": records.at_rest,
    "idle": records.idle,
    "commands": commands,
    "slowest": slowest,
    "losses": records.losses,
}
"""The measurements that are not CPU for a unit of work. `publish.render` has a section for each."""
TARGETS = [key for key, row in ROWS.items() if row.goal]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make compare", description=__doc__)
    add, every_row = parser.add_argument, [*ROWS, *RECORDS]
    rows = f"of {', '.join(every_row)}; or targets, for all that have one"
    add("--rows", type=_some_of([*every_row, "targets"]), default=every_row, metavar="LIST", help=rows)
    servers = f"of {', '.join(PROGRAMS)} (default: all but plain, which is sheetbend without its compiled modules)"
    add("--servers", type=_some_of(PROGRAMS), default=[SHEETBEND.name, *PEERS], metavar="LIST", help=servers)
    add("--quick", action="store_true", help="run each row against only the peer that is usually the best at it")
    add("--profile", choices=PROFILERS, help="run only sheetbend, and show where its time goes in each row")
    add("--also", type=_build, action="append", default=[], metavar="NAME=COMMAND", help="another sheetbend to measure")
    rounds = "for rows with a target; others get up to 3 (default: 5, or 3 with --quick)"
    add("--rounds", type=int, metavar="N", help=rounds)
    add("--seconds", type=float, default=1, metavar="N", help="of one round (default: 1)")
    add("--json", type=Path, default=ROOT / "build/compare.json", metavar="FILE", help="(default: build/compare.json)")
    add("--publish", action="store_true", help="rewrite the results in the docs, as a run with no flags does")
    add("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rounds is None:
        args.rounds = 3 if args.quick else 5
    if args.rounds < 1 or not args.seconds > 0:
        parser.error("rounds and seconds must be above 0")
    args.publish |= sys.argv[1:] in ([], ["--isolated"])
    if args.publish and (args.quick or args.profile):
        parser.error("the figures of --quick and --profile cannot be published")
    args.rows = list(dict.fromkeys(key for word in args.rows for key in (TARGETS if word == "targets" else [word])))
    if len({*PROGRAMS, *(program.name for program in args.also)}) < len(PROGRAMS) + len(args.also):
        parser.error("each --also needs a name of its own")
    programs = [SHEETBEND] if args.profile else [*(PROGRAMS[name] for name in args.servers), *args.also]
    if args.quick:
        rivals = {ROWS[key].rival for key in args.rows if key in ROWS}
        programs = [program for program in programs if not program.package or program.name in rivals]
    args.programs = sorted(programs, key=lambda program: bool(program.package))
    return args


def _build(text: str) -> Program:
    name, _, command = text.partition("=")
    words = shlex.split(command)
    if not re.fullmatch(r"[\w.-]+", name) or not words:
        raise argparse.ArgumentTypeError("expected NAME=COMMAND, such as old=../old/.venv/bin/sheetbend")
    if not (path := shutil.which(Path(words[0]).expanduser())):
        raise argparse.ArgumentTypeError(f"{words[0]}: no such program")
    return Program(name, f"sheetbend, {name}", (str(Path(path).absolute()), *words[1:]))


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def convert(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))}: not among {', '.join(known)}")
        return list(dict.fromkeys(text.split(",")))

    return convert


def check_programs(args: argparse.Namespace, hierarchy: bool) -> None:
    needed = TOOLS | (HIERARCHY_TOOLS if hierarchy else {})
    needed |= {program.name: program.package for program in args.programs if program.package}
    needed |= {args.profile: PROFILERS[args.profile]} if args.profile else {}
    if missing := [package for program, package in needed.items() if not installed(program)]:
        raise UserError(f"install these packages first: {' '.join(missing)}")


def check_versions(programs: Sequence[Program], publishing: bool) -> None:
    """Published figures are those of the compiled form against current peers."""
    for program in programs:
        if outdated(program):
            problem = f"{program.title} {program.version} is out of date; docs/benchmarks.md says how to get a new one"
            if publishing:
                raise UserError(f"{problem}. Until then, --rows targets measures without publishing")
            _say(f"compare: {problem}")
        if publishing and program.name == SHEETBEND.name and "plain Python" in program.version:
            raise UserError(f"sheetbend is {program.version}, and published figures need `make compiled` first")


async def describe(programs: Sequence[Program], cores: int) -> dict[str, Any]:
    versions = {program.title: program.version for program in programs} | {"Python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("uvloop", "pyOpenSSL", "h2", "aioquic")}
    versions["OpenSSL in pyOpenSSL"] = SSL.OpenSSL_version(SSL.OPENSSL_VERSION).decode().split()[1]
    versions |= {"dnsperf": await version_of("dnsperf", "-h"), "h2load": await version_of("h2load", "--version")}
    model = re.search(r"Model name: +(.+)", await output_of("lscpu"))
    machine = {
        "cpu": model[1] if model else platform.machine(),
        "cores": cores,
        "memory_bytes": psutil.virtual_memory().total,
        "system": f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release().split('-')[0]}",
    }
    return {"machine": machine, "versions": versions, "servers": {one.name: one.title for one in programs}}


async def run_rows(keys: list[str], setting: Setting, args: argparse.Namespace, recursive: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    async with AsyncExitStack() as stack:
        programs = [one for one in setting.programs if any(ROWS[key].suits(one, args.quick) for key in keys)]
        servers = [await stack.enter_async_context(setting.start(program, recursive)) for program in programs]
        for key in keys:
            able, began = [one for one in servers if ROWS[key].suits(one.program, args.quick)], time.monotonic()
            profiler = profiling(args.profile, able[0], args.json.with_name(key)) if args.profile else None
            found[key] = await run_row(ROWS[key], able, setting.rounds, setting.seconds, profiler)
            for name, figure in found[key].items():
                _say(f"{key}, {name}: {figure}")
            _say(f"{key} took {time.monotonic() - began:.0f} s")
    return found


async def compare(args: argparse.Namespace) -> dict[str, Any]:
    *others, load_core = sorted(os.sched_getaffinity(0))
    if not others:
        raise UserError("the comparison needs two cores: one for the server and one for the load")
    programs = await asyncio.gather(*map(as_installed, args.programs))
    check_versions(programs, args.publish)
    os.sched_setaffinity(0, {load_core})  # the load tools, the upstream and the hierarchy inherit this
    results = {"format": 3, "rounds": args.rounds, "seconds": args.seconds} | await describe(programs, len(others) + 1)
    rows = {key: row for key, row in ROWS.items() if key in args.rows}
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(SignedUpstream().serving())
        origins = [
            origin
            for row in rows.values()
            if row.zones
            for number in range(row.turns(args.rounds, args.seconds))
            for origin in row.zones(number)
        ]
        root = await stack.enter_async_context(running_hierarchy(origins)) if origins else None
        setting = Setting(upstream, others[:1], programs, args.rounds, args.seconds, root)
        found = await run_rows([key for key in rows if not rows[key].zones], setting, args, recursive=False)
        found |= await run_rows([key for key in rows if rows[key].zones], setting, args, recursive=True)
        results["rows"] = {key: found[key] for key in rows}
        for key in filter(RECORDS.__contains__, args.rows):
            began = time.monotonic()
            try:
                results[key] = await RECORDS[key](setting)
            except UnsoundError as error:
                results[key] = {"error": str(error)}
            _say(f"{key} took {time.monotonic() - began:.0f} s")
    return results


def errors_in(results: dict[str, Any], path: str = "") -> list[str]:
    found = [f"{path.strip()}: {results['error']}"] if "error" in results else []
    for key, value in results.items():
        found += errors_in(value, f"{path} {key}") if isinstance(value, dict) else []
    return found


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> int:
    args = parse_arguments()
    os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)  # where pip puts py-spy
    try:
        from_the_root = any(row.zones for key, row in ROWS.items() if key in args.rows)
        check_programs(args, from_the_root)
        raise_descriptor_limit()  # the servers inherit it
        if from_the_root and not args.isolated:
            isolate(["-m", "benchmarks.compare", *sys.argv[1:], "--isolated"])
        results = run_to_end(compare(args))
    except UserError as error:
        _say(f"compare: {error}")
        return 1
    except KeyboardInterrupt:
        return 130
    args.json.parent.mkdir(parents=True, exist_ok=True)
    args.json.write_text(json.dumps(results, indent=1) + "\n")
    print(render(results))
    if errors := errors_in(results):
        _say("\n".join(["These measurements were unsound, so nothing is published:", *errors]))
        return 1
    if args.publish:
        publish(results)
    return 0


if __name__ == "__main__":
    sys.exit(main())
