"""`sheetbend history`. It reads the file itself, so it also works while no server runs."""

import json
import sys
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

from resolver.verdict import Kind
from sheetbend.base.errors import UserError
from sheetbend.commands.command import Command, print_result, printable
from sheetbend.config.state_dir import HISTORY_FILE, state_dir_of
from sheetbend.control.control_socket import NoServerError, call
from sheetbend.control.history import schema
from sheetbend.control.history.search import PAGE, HistoryFilter, parse_filter, search

SCREEN = 50
FOLLOW_SECONDS = 0.5
MOST = 2**62


def run_history(command: Command) -> None:
    command.epilog = "WHEN is an age, as in 10m, 2h or 7d, or a time, as in 2030-01-31T18:00."
    command.add_argument("--name", default="", metavar="TEXT", help="only names that contain this")
    command.add_argument("--client", default="", help="only the client with this address or name")
    command.add_argument("--verdict", default="", help=f"only one of {', '.join(Kind)}")
    command.add_argument("--since", default="", metavar="WHEN", help="only from then on")
    command.add_argument("--until", default="", metavar="WHEN", help="only until then")
    command.add_argument("--limit", type=int, metavar="N", help=f"at most so many: {SCREEN}, or {PAGE} with --json")
    command.add_argument("--json", action="store_true", help="print an array; with --follow, an object on each line")
    action = command.add_mutually_exclusive_group()
    action.add_argument("--follow", "-f", action="store_true", help="print queries as they come, oldest first")
    action.add_argument("--erase", action="store_true", help="remove the whole history")
    args = command.parse()
    folder = state_dir_of(args.config)
    wanted = parse_filter(time.time(), args.name, args.client, args.verdict, args.since, args.until)
    if args.erase:
        if wanted != HistoryFilter():
            raise UserError("--erase removes everything, so it takes no filter")
        _erase(args.config, folder)
        return
    limit = args.limit if args.limit is not None else PAGE if args.json and not args.follow else SCREEN
    if not 0 < limit < MOST:
        raise UserError("--limit must be a positive number")
    try:
        if keep := call(args.config, "write_history"):
            wanted = wanted._replace(since=max(wanted.since, time.time() - keep))
        else:
            print("sheetbend: the history is off; set keep in [history], or serve with --console", file=sys.stderr)
    except NoServerError:
        if not (folder / HISTORY_FILE).exists():
            raise
    if args.follow:
        _follow(args.config, folder, wanted, limit, args.json)
    rows = search(folder, wanted, limit)
    print_result(args.json, rows, map(_line, rows))
    if len(rows) == limit and args.limit is None:
        print(f"sheetbend: these are the last {limit}; --limit shows more", file=sys.stderr)


def _erase(config: Path | None, folder: Path) -> None:
    try:
        call(config, "erase_history")
    except NoServerError:
        if not (folder / HISTORY_FILE).exists():
            raise
        schema.erase(folder)
    print("erased the history")


def _follow(config: Path | None, folder: Path, wanted: HistoryFilter, limit: int, as_json: bool) -> None:
    """Prints matching rows as they come. Each row is looked at only once, whether it matches or not."""
    seen = 0
    newest: list[dict[str, Any]] = []
    while True:
        before, newest = newest, search(folder, HistoryFilter(), 1)
        if search(folder, HistoryFilter(before=seen + 1), 1) != before:  # it was erased, and the IDs began again
            seen = 0
        last = max((row["id"] for row in newest), default=0)
        for row in reversed(search(folder, wanted._replace(after=seen, before=last + 1), limit)):
            print(json.dumps(row) if as_json else _line(row))
        sys.stdout.flush()
        seen, limit = last, MOST
        time.sleep(FOLLOW_SECONDS)
        with suppress(UserError):
            call(config, "write_history")  # a running server holds its newest rows in memory


def _line(row: dict[str, Any]) -> str:
    """Formats a row as one printable line. Names are escaped already, but a rule or a host name may hold anything."""
    when = f"{datetime.fromisoformat(row['time']).astimezone():%Y-%m-%d %H:%M:%S}"
    notes = [f"{1000 * row['seconds']:.0f} ms" if row["seconds"] else None, row["rule"], row["source"]]
    notes += [row["error"]] if row["verdict"] in (Kind.FAILED, Kind.REFUSED) else []
    notes += [] if row["delivered"] else [f"not delivered: {row['ending']}"]
    who = row["client_name"] or row["client"] or "-"
    outcome = f"{row['verdict']:<8} {row['rcode']:<8} {row['type']:<5} {row['name']}"
    remark = f"  ({'; '.join(filter(None, notes))})" if any(notes) else ""
    return printable(f"{when}  {who:<15} {row['transport']:<5} {outcome}{remark}")
