"""`sheetbend bench churn` and `sheetbend bench load`."""

import argparse
import json
import math
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sheetbend.bench.local import measure_own_server
from sheetbend.bench.measure import Measurement, measure, reach, run_to_end
from sheetbend.bench.page import render_page
from sheetbend.bench.plan import ENDINGS, Ending, Plan, Target
from sheetbend.bench.questions import PUBLIC_NAME, cached_names, make_query, read_questions
from sheetbend.bench.report import build_report
from sheetbend.bench.server import LOOPBACK
from sheetbend.bench.terminal import ProgressBar, print_report, progress_bar
from sheetbend.bench.usage import find_server
from sheetbend.errors import ConfigError, UserError
from transports.endpoint import parse_server

CONCURRENCY = 32
CONCURRENCY_AT_RATE = 512
OWN_SERVER_DEFAULTS = {"transport": "tls", "delay": 50, "workers": 1}
FRESH_PERCENT = {"churn": 100, "load": 1}


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = parser.add_subparsers(title="benchmarks", dest="kind", required=True)

    about = "open sessions, ask a few questions in each, and end them in different ways"
    churn = kinds.add_parser("churn", help=about, description=f"{about.capitalize()}.")
    _add_pace(
        churn, "sessions", f"sessions at once (default: {CONCURRENCY}; with --rate, at most {CONCURRENCY_AT_RATE})"
    )
    churn.add_argument(
        "--queries", type=_within(int, 1, 100), default=3, metavar="N", help="in each session (default: 3)"
    )
    churn.add_argument(
        "--ending",
        action="append",
        metavar="LIST",
        help=f"{', '.join(Ending)}, or several with commas (default: mix, all that the transport has)",
    )
    churn.add_argument("--resume", action="store_true", help="resume TLS sessions (default: full handshakes)")

    about = "send steady queries on sessions that stay open"
    load = kinds.add_parser("load", help=about, description=f"{about.capitalize()}.")
    _add_pace(load, "queries", "open sessions (default: 10)")
    load.add_argument(
        "--in-flight",
        dest="queries",
        type=_within(int, 1, 1000),
        default=10,
        metavar="N",
        help="the most unanswered queries on each session (default: 10)",
    )
    load.set_defaults(concurrency=10, ending=["wait"], resume=False)

    for kind, command in (("churn", churn), ("load", load)):
        _add_server(command, kind)
        output = command.add_argument_group("output")
        output.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
        output.add_argument("--html", type=Path, metavar="FILE", help="also write a page with plots")


def _add_pace(command: argparse.ArgumentParser, unit: str, concurrency: str) -> None:
    add = command.add_argument
    add("url", nargs="?", metavar="URL", help="such as tls://192.0.2.53#dns.example.net (default: start a server)")
    add("--seconds", type=_within(float, 0.01, 86_400), default=10, metavar="N", help="length of the run (default: 10)")
    add("--concurrency", type=_within(int, 1, 50_000), metavar="N", help=concurrency)
    add("--rate", type=_within(float, 0.01, 1e7), metavar="N", help=f"{unit} a second (default: as many as it takes)")
    add(
        "--processes", type=_within(int, 1, 64), metavar="N", help="client processes (default: half the cores, up to 8)"
    )
    add("--timeout", type=_within(float, 0.01, 600), default=8, metavar="N", help="seconds to wait (default: 8)")


def _add_server(command: argparse.ArgumentParser, kind: str) -> None:
    add = command.add_argument_group("with a URL").add_argument
    add("--names", type=Path, metavar="FILE", help=f"a name, and a type or not, on each line (default: {PUBLIC_NAME})")
    add("--ca-file", type=Path, metavar="FILE", help="trust this CA (default: the system's, and sheetbend's own)")
    add("--insecure", action="store_true", help="do not verify the certificate")
    add = command.add_argument_group("with no URL").add_argument
    add("--transport", type=str.lower, choices=ENDINGS, help="(default: tls)")
    add("--delay", type=_within(float, 0, 3000), metavar="MS", help="the built-in upstream's delay (default: 50)")
    add("--workers", type=_within(int, 1, 64), metavar="N", help="the server's workers (default: 1)")
    fresh = f"queries for a name that is not cached (default: {FRESH_PERCENT[kind]})"
    add("--misses", type=_within(float, 0, 100), metavar="PERCENT", help=fresh)


def _within(kind: type[int] | type[float], least: float, most: float) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not least <= value <= most:
            noun = "a whole number" if kind is int else "a number"
            raise argparse.ArgumentTypeError(f"must be {noun} from {least:,.10g} to {most:,.10g}")
        return value

    return convert


def run(args: argparse.Namespace) -> int:
    _settle_server_options(args)
    plan = _plan(args)
    if args.html and (args.html.is_dir() or not os.access(args.html.parent, os.W_OK)):
        raise ConfigError(f"{args.html}: cannot write a file there")
    with progress_bar(plan) as bar:
        report = build_report(run_to_end(_measure(args, plan, bar)))
    if args.json:
        print(json.dumps(report))
    else:
        print_report(report)
    if args.html:
        try:
            args.html.write_text(render_page(report), encoding="utf-8")
        except OSError as error:
            raise UserError(f"{args.html}: {error.strerror}") from None
    if not report["sessions"]:
        raise UserError(f"no session to {report['url']} opened")
    return 0


def _settle_server_options(args: argparse.Namespace) -> None:
    """Refuses options that would have no effect, and fills in the others."""
    defaults = {**OWN_SERVER_DEFAULTS, "misses": FRESH_PERCENT[args.kind]}
    for name, default in defaults.items():
        if getattr(args, name) is None:
            setattr(args, name, default)
        elif args.url is not None:
            raise ConfigError(f"--{name} is for the server that the benchmark starts; leave out the URL or --{name}")
    if args.url is None and (args.names or args.ca_file):
        raise ConfigError(f"{'--names' if args.names else '--ca-file'} needs a URL")


def _plan(args: argparse.Namespace) -> Plan:
    own = args.url is None
    try:
        endpoint = parse_server(f"{args.transport}://{LOOPBACK}" if own else args.url)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    if args.kind == "churn" and endpoint.scheme == "udp":
        raise ConfigError("UDP has no sessions to churn; use tls://, https://, quic://, h3://, tcp:// or bench load")
    if args.resume and not endpoint.encrypted:
        raise ConfigError(f"{endpoint.scheme}:// has no handshake to resume")
    if own:
        questions = tuple(map(make_query, cached_names(1 if args.misses == 100 else 1000)))
    else:
        questions = read_questions(args.names) if args.names else (make_query(PUBLIC_NAME),)
    concurrency = args.concurrency or (CONCURRENCY_AT_RATE if args.rate else CONCURRENCY)
    return Plan(
        kind=args.kind,
        target=Target(endpoint, endpoint.host, args.ca_file, args.insecure, args.timeout),
        questions=questions,
        seconds=args.seconds,
        concurrency=concurrency,
        queries=args.queries,
        rate=args.rate,
        endings=_endings(args.ending or ["mix"], endpoint.scheme),
        resume=args.resume,
        fresh=args.misses / 100 if own else 0,
        patience=args.delay / 2000 if own else 0,
        processes=min(concurrency, args.processes or min(8, max(1, (os.cpu_count() or 1) // 2))),
    )


def _endings(lists: list[str], scheme: str) -> tuple[Ending, ...]:
    """A name that is given twice is used twice as often."""
    known = {ending.replace("_", "-"): (ending,) for ending in ENDINGS[scheme]} | {"mix": ENDINGS[scheme]}
    chosen: list[Ending] = []
    for word in ",".join(lists).split(","):
        if (name := word.strip().lower().replace("_", "-")) not in known:
            raise ConfigError(f"{scheme}:// has no ending {word!r}; use {', '.join(ENDINGS[scheme])} or mix")
        chosen += known[name]
    return tuple(chosen)


async def _measure(args: argparse.Namespace, plan: Plan, bar: ProgressBar) -> Measurement:
    if args.url is None:
        return await measure_own_server(plan, args.delay / 1000, args.workers, bar.advance, bar.announce)
    target = await reach(plan.target, plan.questions[0])
    return await measure(replace(plan, target=target), find_server(target), bar.advance)
