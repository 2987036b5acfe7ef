"""Compares sheetbend's CPU for each unit of work with that of Unbound, Knot Resolver and dnsdist."""

import argparse
import json
import os
import platform
import re
import shutil
import sys
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from importlib import metadata
from pathlib import Path
from typing import Any

import psutil
from OpenSSL import SSL

from benchmarks.publish import ROOT, publish, render
from benchmarks.records import RECORDS, SIDE_ROUNDS, Setting
from benchmarks.rows import ROWS, run_row
from benchmarks.servers import PEERS, TITLES, start
from benchmarks.tools import UnsoundError, output_of
from sheetbend.bench.measure import run_to_end
from sheetbend.bench.upstream import running_upstream
from sheetbend.errors import UserError

TOOLS = {"dnsperf": "dnsperf", "h2load": "nghttp2-client", "taskset": "util-linux"}
OURS_ONLY = ("workers", "cache")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make compare", description=__doc__)
    add, every_row = parser.add_argument, [*ROWS, *RECORDS]
    add("--rows", type=_some_of(every_row), default=every_row, metavar="LIST", help=f"of {', '.join(every_row)}")
    add("--servers", type=_some_of(TITLES), default=list(TITLES), metavar="LIST", help=f"of {', '.join(TITLES)}")
    add("--rounds", type=int, default=5, metavar="N", help="for rows with a target; others get up to 3 (default: 5)")
    add("--seconds", type=float, default=1, metavar="N", help="of one round (default: 1)")
    add("--cache-names", type=int, default=1_000_000, metavar="N", help="the largest cache (default: a million)")
    add("--fill-seconds", type=float, default=200, metavar="N", help="the most for filling it (default: 200)")
    add("--json", type=Path, default=ROOT / "build/compare.json", metavar="FILE", help="(default: build/compare.json)")
    add("--publish", action="store_true", help="rewrite the results in docs/, as a run with no flags does")
    args = parser.parse_args()
    if args.rounds < 1 or not args.seconds > 0 or not args.fill_seconds > 0 or args.cache_names < 1000:
        parser.error("rounds and seconds must be above 0, and --cache-names at least 1000")
    args.publish |= not sys.argv[1:]
    return args


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def convert(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(sorted(unknown))}: not among {', '.join(known)}")
        return list(dict.fromkeys(text.split(",")))

    return convert


def check_programs(servers: list[str]) -> None:
    os.environ["PATH"] += os.pathsep + "/usr/sbin"
    needed = TOOLS | {name: PEERS[name].package for name in servers if name in PEERS}
    if missing := [package for program, package in needed.items() if not shutil.which(program)]:
        raise UserError(f"install these Debian packages first: {' '.join(missing)}")


async def describe(servers: list[str], cores: int) -> dict[str, Any]:
    versions = {"sheetbend": metadata.version("sheetbend"), "Python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("uvloop", "pyOpenSSL", "h2", "aioquic")}
    versions["OpenSSL in pyOpenSSL"] = SSL.OpenSSL_version(SSL.OPENSSL_VERSION).decode().split()[1]
    commands = {TITLES[name]: (name, "-V") for name in servers if name in PEERS}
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


async def run_rows(keys: list[str], setting: Setting, results: dict[str, Any]) -> None:
    async with AsyncExitStack() as stack:
        servers = [
            await stack.enter_async_context(start(name, setting.upstream, setting.server_cores[:1]))
            for name in setting.names
        ]
        for server in servers:
            _say(f"{server.name}: processes {' '.join(str(member.pid) for member in server.process.tree.members())}")
        for key in keys:
            able = [server for server in servers if ROWS[key].scheme in server.endpoints]
            rounds = setting.rounds if ROWS[key].must else min(setting.rounds, SIDE_ROUNDS)
            figures = await run_row(ROWS[key], able, rounds, setting.seconds)
            results["rows"][key] = {server.name: figure for server, figure in zip(able, figures, strict=True)}
            for name, figure in results["rows"][key].items():
                _say(f"{key}, {name}: {figure}")


async def compare(args: argparse.Namespace) -> dict[str, Any]:
    *others, load_core = sorted(os.sched_getaffinity(0))
    if not others:
        raise UserError("the comparison needs two cores: one for the server and one for the load")
    os.sched_setaffinity(0, {load_core})  # the load tools and the upstream inherit this
    results = {"format": 1, "rounds": args.rounds, "seconds": args.seconds, "rows": {}}
    results |= await describe(args.servers, len(others) + 1)
    async with running_upstream(0) as upstream:
        cores = [*others, load_core]
        setting = Setting(upstream, cores, args.servers, args.rounds, args.seconds, args.cache_names, args.fill_seconds)
        if keys := [key for key in args.rows if key in ROWS]:
            await run_rows(keys, setting, results)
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
        check_programs(args.servers)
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
