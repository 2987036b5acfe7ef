"""Compares sheetbend's CPU for each unit of work with that of Unbound, Knot Resolver and dnsdist."""

import argparse
import json
import os
import platform
import re
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import AsyncExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from OpenSSL import SSL

from benchmarks.hierarchy import isolate, running_hierarchy
from benchmarks.publish import ROOT, publish, render
from benchmarks.records import RECORDS, Setting
from benchmarks.rows import ROWS, run_row
from benchmarks.servers import PEERS, PLAIN, SHEETBEND, Program
from benchmarks.tools import UnsoundError, output_of
from sheetbend.base.errors import UserError
from sheetbend.bench.measure import run_to_end
from sheetbend.bench.upstream import running_upstream

TOOLS = {"dnsperf": "dnsperf", "h2load": "nghttp2-client", "taskset": "util-linux"}
HIERARCHY_TOOLS = {"nsd": "nsd", "ip": "iproute2"}
PROGRAMS = {SHEETBEND.name: SHEETBEND, PLAIN.name: PLAIN, **PEERS}
OURS_ONLY = ("workers", "cache")
FROM_THE_ROOT = {"memory", *(key for key, row in ROWS.items() if row.zones)}
TARGETS = [*(key for key, row in ROWS.items() if row.goal), "memory"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make compare", description=__doc__)
    add, every_row = parser.add_argument, [*ROWS, *RECORDS]
    rows = f"of {', '.join(every_row)}; or targets, for the ten that have one"
    add("--rows", type=_some_of([*every_row, "targets"]), default=every_row, metavar="LIST", help=rows)
    add("--servers", type=_some_of(PROGRAMS), default=list(PROGRAMS), metavar="LIST", help=f"of {', '.join(PROGRAMS)}")
    add("--also", type=_build, action="append", default=[], metavar="NAME=COMMAND", help="another sheetbend to measure")
    add("--rounds", type=int, default=5, metavar="N", help="for rows with a target; others get up to 3 (default: 5)")
    add("--seconds", type=float, default=1, metavar="N", help="of one round (default: 1)")
    add("--cache-names", type=int, default=1_000_000, metavar="N", help="the largest cache (default: a million)")
    add("--fill-seconds", type=float, default=40, metavar="N", help="the most for filling it (default: 40)")
    add("--json", type=Path, default=ROOT / "build/compare.json", metavar="FILE", help="(default: build/compare.json)")
    add(
        "--publish", action="store_true", help="rewrite the results in docs/ and README.md, as a run with no flags does"
    )
    add("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.rounds < 1 or not args.seconds > 0 or not args.fill_seconds > 0 or args.cache_names < 1000:
        parser.error("rounds and seconds must be above 0, and --cache-names at least 1000")
    args.publish |= sys.argv[1:] in ([], ["--isolated"])
    args.rows = list(dict.fromkeys(key for word in args.rows for key in (TARGETS if word == "targets" else [word])))
    args.programs = sorted([*(PROGRAMS[name] for name in args.servers), *args.also], key=lambda one: bool(one.package))
    if len({*PROGRAMS, *(program.name for program in args.also)}) < len(PROGRAMS) + len(args.also):
        parser.error("each --also needs a name of its own")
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


def check_programs(programs: Sequence[Program], hierarchy: bool) -> None:
    os.environ["PATH"] += os.pathsep + "/usr/sbin"
    needed = TOOLS | (HIERARCHY_TOOLS if hierarchy else {}) | {one.name: one.package for one in programs if one.package}
    if missing := [package for program, package in needed.items() if not shutil.which(program)]:
        raise UserError(f"install these Debian packages first: {' '.join(missing)}")


async def describe(programs: Sequence[Program], cores: int) -> dict[str, Any]:
    versions = {
        one.title: (await output_of(*one.command, "--version")).removeprefix("sheetbend").strip()
        for one in programs
        if not one.package
    }
    versions["Python"] = platform.python_version()
    versions |= {name: metadata.version(name) for name in ("uvloop", "pyOpenSSL", "h2", "aioquic")}
    versions["OpenSSL in pyOpenSSL"] = SSL.OpenSSL_version(SSL.OPENSSL_VERSION).decode().split()[1]
    commands = {one.title: (one.name, "-V") for one in programs if one.package}
    commands |= {"dnsperf": ("dnsperf", "-h"), "h2load": ("h2load", "--version")}
    if shutil.which("openssl"):
        commands["system OpenSSL"] = ("openssl", "version")
    for title, command in commands.items():
        found = re.search(r"(?<![\d.])\d+\.\d+\.\d+(?![\d.])", await output_of(*command))
        versions[title] = found[0] if found else "unknown"
    model = re.search(r"Model name: +(.+)", await output_of("lscpu"))
    machine = {
        "cpu": model[1] if model else platform.machine(),
        "cores": cores,
        "memory_bytes": psutil.virtual_memory().total,
        "system": f"{platform.freedesktop_os_release()['PRETTY_NAME']}, Linux {platform.release().split('-')[0]}",
    }
    return {"machine": machine, "versions": versions}


async def run_rows(keys: list[str], setting: Setting, recursive: bool) -> dict[str, Any]:
    found: dict[str, Any] = {}
    async with AsyncExitStack() as stack:
        programs = [program for program in setting.programs if keys and (program.recursive or not recursive)]
        servers = [await stack.enter_async_context(setting.start(program, recursive)) for program in programs]
        for server in servers:
            _say(f"{server.name}: processes {' '.join(str(member.pid) for member in server.process.tree.members())}")
        for key in keys:
            able = [server for server in servers if ROWS[key].scheme in server.endpoints]
            began = time.monotonic()
            figures = await run_row(ROWS[key], able, setting.rounds, setting.seconds)
            found[key] = {server.name: figure for server, figure in zip(able, figures, strict=True)}
            for name, figure in found[key].items():
                _say(f"{key}, {name}: {figure}")
            _say(f"{key} took {time.monotonic() - began:.0f} s")
    return found


async def compare(args: argparse.Namespace) -> dict[str, Any]:
    *others, load_core = sorted(os.sched_getaffinity(0))
    if not others:
        raise UserError("the comparison needs two cores: one for the server and one for the load")
    os.sched_setaffinity(0, {load_core})  # the load tools, the upstream and the hierarchy inherit this
    results: dict[str, Any] = {"format": 2, "rounds": args.rounds, "seconds": args.seconds}
    results["servers"] = {program.name: program.title for program in args.programs}
    results |= await describe(args.programs, len(others) + 1)
    if args.publish and "plain Python" in (version := results["versions"].get(SHEETBEND.title, "")):
        raise UserError(f"sheetbend is {version}, and the published figures are of the compiled form: make compiled")
    rows = {key: row for key, row in ROWS.items() if key in args.rows}
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(running_upstream(0))
        origins = [
            origin
            for row in rows.values()
            if row.zones
            for number in range(row.turns(args.rounds, args.seconds))
            for origin in row.zones(number)
        ]
        root = await stack.enter_async_context(running_hierarchy(origins)) if args.isolated else None
        lengths = args.rounds, args.seconds, args.cache_names, args.fill_seconds
        setting = Setting(upstream, [*others, load_core], args.programs, *lengths, root)
        found = await run_rows([key for key in rows if key not in FROM_THE_ROOT], setting, recursive=False)
        found |= await run_rows([key for key in rows if key in FROM_THE_ROOT], setting, recursive=True)
        results["rows"] = {key: found[key] for key in rows}
        for key in args.rows:
            if key in RECORDS and (key not in OURS_ONLY or "sheetbend" in args.servers):
                _say(f"{key} ...")
                try:
                    results[key] = await RECORDS[key](setting)
                except UnsoundError as error:
                    results[key] = {"error": str(error)}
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
    try:
        from_the_root = not FROM_THE_ROOT.isdisjoint(args.rows)
        check_programs(args.programs, from_the_root)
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
