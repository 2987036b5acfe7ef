"""`sheetbend block`, `allow`, `undo`, `rules`, `pause`, `resume` and `refresh`."""

import argparse
import json
import time

from sheetbend.base.durations import parse_duration
from sheetbend.control.control_socket import add_config_flag, call


def seconds(text: str) -> float:
    if (duration := parse_duration(text)) is None:
        raise argparse.ArgumentTypeError("give seconds, or a time such as 90s, 5m or 2h")
    return duration


def configure(parser: argparse.ArgumentParser) -> None:
    command = parser.prog.split()[-1]
    parser.set_defaults(command=command)
    match command:
        case "block" | "allow":
            parser.add_argument("subject", metavar="NAME", help="a name or a URL; the names below it are taken in")
        case "undo":
            parser.add_argument("subject", metavar="NAME", nargs="?", default="", help="default: the newest rule")
        case "pause":
            parser.add_argument("subject", metavar="SECONDS", type=seconds, help="or a time such as 5m or 2h")
        case "rules":
            parser.add_argument("--json", action="store_true", help="print them as JSON")
    if command not in ("rules", "refresh"):
        parser.add_argument("--group", default="", metavar="NAME", help="only for this group (default: everyone)")
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    reply = call(args.config, args.command, *(str(vars(args)[key]) for key in ("subject", "group") if key in args))
    if args.command != "rules":
        print(*reply, sep="\n")
    elif args.json:
        print(json.dumps(reply, indent=2))
    else:
        for rule in reply:
            group = f"  (group {rule['group']})" if rule["group"] else ""
            print(f"{time.strftime('%F %R', time.localtime(rule['time']))}  {rule['action']}  {rule['name']}{group}")
        print("" if reply else "you have no rules of your own\n", end="")
    return 0
