"""`sheetbend block`, `allow`, `undo`, `rules`, `services`, `pause`, `resume` and `refresh`."""

import argparse
import json
import time
from typing import Any

from sheetbend.base.durations import parse_duration
from sheetbend.config.services import SERVICES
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
            parser.add_argument("subject", metavar="NAME", help="a name or a URL; the rule covers its subdomains too")
            parser.add_argument(
                "--for", dest="lasting", type=seconds, metavar="SECONDS", help="only for so long; 15m or 2h work too"
            )
            parser.add_argument(
                "--between", default="", metavar="HH:MM-HH:MM", help="only daily at these times, on the server's clock"
            )
        case "undo":
            parser.add_argument("subject", metavar="NAME", nargs="?", default="", help="default: the newest rule")
        case "pause":
            parser.add_argument("lasting", metavar="SECONDS", type=seconds, help="or a time such as 5m or 2h")
        case "rules":
            parser.add_argument("--json", action="store_true", help="print them as JSON")
    if command in ("block", "allow", "undo"):
        parser.add_argument("--service", action="store_true", help="NAME is one of `sheetbend services`")
    if command not in ("rules", "refresh", "services"):
        parser.add_argument("--group", default="", metavar="NAME", help="only for this group (default: everyone)")
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    lasting = "" if (given := vars(args).get("lasting")) is None else f"{given:f}"
    subject = ("", args.subject) if vars(args).get("service") else (vars(args).get("subject", ""), "")
    match args.command:
        case "block" | "allow":
            print_reply(call(args.config, "add_rule", args.command, *subject, args.group, lasting, args.between))
        case "undo":
            print_reply(call(args.config, "undo", *subject, args.group))
        case "pause":
            print_reply(call(args.config, "pause", lasting, args.group))
        case "resume":
            print_reply(call(args.config, "resume", args.group))
        case "refresh":
            print(*call(args.config, "refresh"), sep="\n")
        case "services":
            for key, service in SERVICES.items():
                print(f"{key:12} {service.category:7} {' '.join(service.domains)}")
        case "rules":
            rules = call(args.config, "show", "rules")
            lines = "\n".join(map(_rule_line, rules)) or "you have no rules of your own"
            print(json.dumps(rules, indent=2) if args.json else lines)
    return 0


def print_reply(reply: dict[str, Any]) -> None:
    """Prints what the server says about a change of its settings."""
    print(reply["message"], *(f"note: {note}" for note in reply["notes"]), sep="\n")


def _rule_line(rule: dict[str, Any]) -> str:
    remark = "" if rule["in_force"] else f"  ({rule['problem'] or 'not in force just now'})"
    return f"{time.strftime('%F %R', time.localtime(rule['time']))}  {rule['summary']}{remark}"
