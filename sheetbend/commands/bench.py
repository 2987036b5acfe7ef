"""`sheetbend bench churn` and `sheetbend bench load`."""

import argparse
import json
import os
import re
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.bench.measure import Bench, run_to_end
from sheetbend.bench.page import render_page
from sheetbend.bench.plan import ENDINGS, ClientEnding, Destination, LoadPlan
from sheetbend.bench.progress import ProgressBar
from sheetbend.bench.questions import LOOPBACK, PUBLIC_NAME, cached_names, make_query, read_questions
from sheetbend.bench.ramp import climb
from sheetbend.bench.report import Report, build_report, describe_run
from sheetbend.bench.subjects import given_server, own_server
from sheetbend.bench.terminal import print_reports
from sheetbend.bench.upstream import BuiltinUpstream
from sheetbend.commands.command import Command, within
from sheetbend.config.fields import parse_url
from transports.endpoint import Endpoint, parse_listener

CONCURRENCY = 32
CONCURRENCY_AT_RATE = 512
DELAY = 50
FRESH_PERCENT = {"churn": 100, "load": 1}
ROUNDS = 5
SHORTEST_ROUND = 0.5
"""The least seconds in a round. A shorter run gets fewer rounds, down to two."""
FIRST_RATE = {"churn": 100, "load": 1000}
MAX_LATENCY = 50
LATE_WAIT = 5
"""Seconds after the timeout in which an answer counts as late, and not as lost."""


def _configure(parser: Command) -> None:
    kinds = parser.add_subparsers(title="benchmarks", dest="kind", required=True)

    about = "open sessions, ask a few questions in each, and end them in different ways"
    churn = kinds.add_parser("churn", help=about, description=f"{about.capitalize()}.")
    _add_pace(
        churn, "sessions", f"sessions at once (default: {CONCURRENCY}; with --rate, at most {CONCURRENCY_AT_RATE})"
    )
    churn.add_argument(
        "--queries", type=within(int, 1, 100), default=3, metavar="N", help="in each session (default: 3)"
    )
    churn.add_argument(
        "--ending",
        action="append",
        metavar="LIST",
        help=f"{', '.join(ClientEnding)}, or several with commas (default: mix, all but slow-reader)",
    )
    pause = f"seconds in which a slow reader reads nothing (default: {LoadPlan.pause})"
    churn.add_argument("--pause", type=within(float, 0.01, 600), metavar="N", help=pause)
    churn.add_argument("--resume", action="store_true", help="resume TLS sessions (default: full handshakes)")

    about = "send steady queries on sessions that stay open"
    load = kinds.add_parser("load", help=about, description=f"{about.capitalize()}.")
    _add_pace(load, "queries", "open sessions (default: 10)")
    load.add_argument(
        "--in-flight",
        dest="queries",
        type=within(int, 1, 1000),
        metavar="N",
        help="the most unanswered queries on each session (default: 10; with --ramp, 100)",
    )
    load.set_defaults(concurrency=10, ending=["wait"], resume=False, pause=None)

    for kind, command in (("churn", churn), ("load", load)):
        _add_ramp(command, kind)
        _add_server(command, kind)
        output = command.add_argument_group("output")
        output.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
        output.add_argument("--html", type=Path, metavar="FILE", help="also write a page with plots")


def _add_pace(command: argparse.ArgumentParser, unit: str, concurrency: str) -> None:
    add = command.add_argument
    add(
        "urls",
        nargs="*",
        metavar="[NAME=]URL",
        help="such as home=tls://192.0.2.53#dns.example; several are shown side by side (default: start a server)",
    )
    seconds = "for each server (default: 10; with --ramp, 2 for each step)"
    add("--seconds", type=within(float, 0.01, 86_400), metavar="N", help=seconds)
    rounds = f"turns into which the seconds are split (default: with several URLs, up to {ROUNDS})"
    add("--rounds", type=within(int, 1, 1000), metavar="N", help=rounds)
    add("--concurrency", type=within(int, 1, 50_000), metavar="N", help=concurrency)
    add("--rate", type=within(float, 0.01, 1e7), metavar="N", help=f"{unit} a second (default: as many as it takes)")
    add("--processes", type=within(int, 1, 64), metavar="N", help="client processes (default: half the cores, up to 8)")
    timeout = f"seconds after which an answer is late; {LATE_WAIT} more, and it is lost (default: 8)"
    add("--timeout", type=within(float, 0.01, 600), default=8, metavar="N", help=timeout)


def _add_ramp(command: argparse.ArgumentParser, kind: str) -> None:
    add = command.add_argument_group("finding the highest rate").add_argument
    add("--ramp", action="store_true", help=f"raise --rate (default: {FIRST_RATE[kind]}) while the server holds it")
    limit = f"the limit on the 99th percentile (default: {MAX_LATENCY}, plus the built-in upstream's delay)"
    add("--max-latency", type=within(float, 0.001, 600_000), metavar="MS", help=limit)


def _add_server(command: argparse.ArgumentParser, kind: str) -> None:
    add = command.add_argument_group("with a URL").add_argument
    add("--names", type=Path, metavar="FILE", help=f"a name, and a type or not, on each line (default: {PUBLIC_NAME})")
    add("--ca-file", type=Path, metavar="FILE", help="trust this CA (default: the system's, and sheetbend's own)")
    add("--insecure", action="store_true", help="do not verify the certificate")
    add = command.add_argument_group("with no URL").add_argument
    add("--transport", type=str.lower, choices=ENDINGS, help="(default: tls)")
    add("--workers", type=within(int, 1, 64), metavar="N", help="the server's workers (default: 1)")
    add = command.add_argument_group("the built-in upstream").add_argument
    add("--upstream", metavar="ADDRESS", help="serve it there, such as 127.0.0.1:5300, for servers that forward to it")
    add("--delay", type=within(float, 0, 3000), metavar="MS", help=f"its delay (default: {DELAY})")
    fresh = f"queries for a name that is not cached (default: {FRESH_PERCENT[kind]})"
    add("--misses", type=within(float, 0, 100), metavar="PERCENT", help=fresh)


def run_bench(command: Command) -> None:
    _configure(command)
    args = command.parse(config="")
    _refuse_idle_options(args)
    _fill_in_defaults(args)
    questions = _questions(args)
    plans = [_plan(args, url, questions) for url in args.urls or [f"{args.transport or 'tls'}://{LOOPBACK}"]]
    if args.html and (args.html.is_dir() or not os.access(args.html.parent, os.W_OK)):
        raise ConfigError(f"{args.html}: cannot write a file there")
    about = describe_run(["sheetbend", *sys.argv[1:]])
    with ProgressBar() as bar:
        reports = [report | about for report in run_to_end(_measure(args, plans, bar))]
    try:
        if args.html:  # first, since the reader of our output may leave
            args.html.write_text(render_page(reports), encoding="utf-8", errors="replace")
    except OSError as error:
        raise UserError(f"{args.html}: {error.strerror}") from None
    finally:
        if args.json:
            print(json.dumps(reports if len(reports) > 1 else reports[0]))
        else:
            print_reports(reports)
    if failed := [report["verdict"]["text"] for report in reports if report["verdict"]["level"] == "failed"]:
        raise UserError(" ".join(failed))


def _refuse_idle_options(args: argparse.Namespace) -> None:
    """Raises ConfigError for an option that would have no effect."""
    own = "is for the server that the benchmark starts; leave out the URL"
    for names, usable, reason in (
        (("transport", "workers"), not args.urls, own),
        (("delay", "misses"), not args.urls or args.upstream is not None, f"{own}, or give --upstream"),
        (("names", "ca_file"), args.urls, "needs a URL"),
        (("pause",), "slow" in ",".join(args.ending or ()).lower(), "needs --ending slow-reader"),
        (("max_latency",), args.ramp, "needs --ramp"),
        (("rounds",), not args.ramp, "does not go with --ramp, in which the servers take turns at each step"),
    ):
        for name in names:
            if getattr(args, name) is not None and not usable:
                raise ConfigError(f"--{name.replace('_', '-')} {reason}")


def _fill_in_defaults(args: argparse.Namespace) -> None:
    args.slow = not args.urls or args.upstream is not None
    args.delay = (DELAY if args.delay is None else args.delay) if args.slow else 0
    args.misses = (FRESH_PERCENT[args.kind] if args.misses is None else args.misses) if args.slow else 0
    args.seconds = args.seconds or (2 if args.ramp else 10)
    args.queries = args.queries or (100 if args.ramp else 10)
    if args.ramp:
        args.rate = args.rate or FIRST_RATE[args.kind]
        args.max_latency = args.max_latency or MAX_LATENCY + (args.delay if args.misses else 0)
    several = len(args.urls) > 1 and not args.ramp
    args.rounds = args.rounds or (max(2, min(ROUNDS, int(args.seconds / SHORTEST_ROUND))) if several else 1)
    args.concurrency = args.concurrency or (CONCURRENCY_AT_RATE if args.rate else CONCURRENCY)


def _questions(args: argparse.Namespace) -> tuple[bytes, ...]:
    if args.names:
        return read_questions(args.names)
    return tuple(map(make_query, cached_names(1 if args.misses == 100 else 1000) if args.slow else [PUBLIC_NAME]))


def _plan(args: argparse.Namespace, url: str, questions: tuple[bytes, ...]) -> LoadPlan:
    named = re.fullmatch(r"((?:(?!://)[^=])+)=(.+)", url)  # a URL may hold "=" too, but only after its scheme
    try:
        endpoint = parse_url(named[2] if named else url)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if args.kind == "churn" and endpoint.scheme == "udp":
        raise ConfigError("UDP has no sessions to churn; use tls://, https://, quic://, h3://, tcp:// or bench load")
    if args.resume and not endpoint.encrypted:
        raise ConfigError(f"{endpoint.scheme}:// has no handshake to resume")
    return LoadPlan(
        kind=args.kind,
        target=Destination(endpoint, endpoint.host, args.ca_file, args.insecure, args.timeout, LATE_WAIT),
        questions=questions,
        seconds=args.seconds,
        concurrency=args.concurrency,
        queries=args.queries,
        rate=args.rate,
        endings=_endings(args.ending or ["mix"], endpoint.scheme),
        resume=args.resume,
        fresh=args.misses / 100,
        patience=args.delay / 2000,
        pause=args.pause or LoadPlan.pause,
        name=named[1].strip() if named else "",
        processes=min(args.concurrency, args.processes or min(8, max(1, (os.cpu_count() or 1) // 2))),
        rounds=args.rounds,
    )


def _endings(lists: list[str], scheme: str) -> tuple[ClientEnding, ...]:
    """Reads the values of `--ending`. One that is given twice is used twice as often."""
    endings = ENDINGS[scheme] + (() if scheme in ("udp", "quic", "h3") else (ClientEnding.SLOW_READER,))
    known = {ending.replace("_", "-"): (ending,) for ending in endings} | {"mix": ENDINGS[scheme]}
    chosen: list[ClientEnding] = []
    for word in ",".join(lists).split(","):
        if (name := word.strip().lower().replace("_", "-")) not in known:
            raise ConfigError(f"{scheme}:// has no ending {word!r}; use {', '.join(endings)} or mix")
        chosen += known[name]
    return tuple(chosen)


def _upstream_address(text: str) -> Endpoint:
    try:
        endpoint = parse_listener(text)[0]
    except ValueError as error:
        raise ConfigError(f"--upstream: {error}") from None
    if endpoint.scheme not in ("udp", "tcp"):
        raise ConfigError("--upstream takes an address and a port, such as 127.0.0.1:5300, and serves UDP and TCP")
    return endpoint


async def _measure(args: argparse.Namespace, plans: list[LoadPlan], progress: ProgressBar) -> list[Report]:
    async with AsyncExitStack() as stack:
        upstream = None
        if args.upstream is not None:
            where = _upstream_address(args.upstream)
            upstream = await stack.enter_async_context(BuiltinUpstream(0, where.host, where.port).serving())
        if args.urls:
            subjects = [await given_server(plan, upstream) for plan in plans]
        else:
            progress.announce("starting a server")
            upstream = upstream or await stack.enter_async_context(BuiltinUpstream().serving())
            subjects = [await stack.enter_async_context(own_server(plans[0], upstream, args.workers or 1))]
        if upstream:
            upstream.delay = args.delay / 1000
        bench = await stack.enter_async_context(Bench(subjects, upstream, progress).running())
        if args.ramp:
            return [build_report(ramp.result, ramp) for ramp in await climb(bench, args.max_latency)]
        return [build_report(result) for result in await bench.rounds()]
