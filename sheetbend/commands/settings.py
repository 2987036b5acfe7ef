"""`sheetbend settings`: shows and changes the running server's devices, groups, lists, local names and upstreams."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

from sheetbend.base.errors import UserError
from sheetbend.commands.command import SERVERS_FILE, Command, print_reply, print_result
from sheetbend.control.control_socket import call

KINDS = ("devices", "groups", "lists", "names", "forwards")
ACTIONS = {
    "show": "list the entries of one kind, from the file and the store",
    "add": "add an entry",
    "edit": "change some fields of an entry",
    "remove": "remove an entry",
    "changes": "list the changes that can be undone",
    "revert": "undo a change",
}


def run_settings(command: Command) -> None:
    command.epilog = "For example: sheetbend settings add devices name=tablet mac=02:00:00:00:00:30 group=kids"
    actions = command.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)
    for name, summary in ACTIONS.items():
        action = actions.add_parser(name, help=summary)
        if name == "revert":
            action.add_argument("number", metavar="NUMBER", type=int, nargs="?", help="default: the newest change")
        elif name != "changes":
            kinds = (*KINDS, "rules", "pauses") if name in ("show", "remove") else KINDS
            action.add_argument("kind", metavar="KIND", choices=kinds, help=", ".join(kinds))
        if name in ("edit", "remove"):
            action.add_argument("key", metavar="KEY", help="as `show` prints it first")
        if name in ("add", "edit"):
            action.add_argument(
                "fields", metavar="FIELD=VALUE", type=_field, nargs="+", help="commas separate the values of a list"
            )
        if name in ("show", "changes"):
            action.add_argument("--json", action="store_true", help="print them as JSON")
        action.add_argument("--config", type=Path, metavar="FILE", help=SERVERS_FILE)
    args = command.parse(config="")
    arguments = [vars(args)[key] for key in ("kind", "key", "number") if key in args]
    reply = call(args.config, args.action, *arguments, *[dict(args.fields)] if "fields" in args else [])
    if "json" in args:
        print_result(args.json, reply, map(_entry if args.action == "show" else _change, reply), "there are none")
    elif args.action == "remove" and reply["change"] is None:  # a mistyped name must not pass for a revoked device
        raise UserError(reply["message"])
    else:
        print_reply(reply)


def _field(text: str) -> tuple[str, str | None]:
    field, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"write FIELD=VALUE, not {text!r}")
    return field, None if value == "null" else value


def _entry(row: dict[str, Any]) -> str:
    """Formats an entry, without the fields that are empty or that its key shows."""
    shown = {key: value for key, value in row.items() if value not in (None, "", [], row["key"]) and key != "source"}
    details = "".join(f"\n  {key}: {_value(key, value)}" for key, value in shown.items())
    return f"{row['key']}  ({row['source']}){details}"


def _value(key: str, value: Any) -> str:
    if key in ("time", "until", "began", "ends", "last_seen", "paused_until", "hits_since"):
        return time.strftime("%F %R", time.localtime(value))
    if isinstance(value, list):
        return ", ".join(each or "(common)" for each in value)
    return value if isinstance(value, str) and value.isprintable() else json.dumps(value)


def _change(change: dict[str, Any]) -> str:
    remark = "  (undone)" if change["reverted"] else ""
    return f"{change['number']:4}  {_value('time', change['time'])}  {change['summary']}{remark}"
