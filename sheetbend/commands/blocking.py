"""`sheetbend block`, `allow`, `undo`, `rules`, `services`, `pause`, `resume` and `refresh`."""

import time
from argparse import Namespace
from functools import partial
from typing import Any

from sheetbend.commands.command import Command, print_reply, print_result, seconds
from sheetbend.config.services import SERVICES
from sheetbend.control.control_socket import call


def _add_rule(action: str, command: Command) -> None:
    add = command.add_argument
    add("subject", metavar="NAME", help="a name or a URL; the rule covers its subdomains too")
    add("--for", dest="lasting", type=seconds, metavar="SECONDS", help="only for so long; 15m or 2h work too")
    add("--between", default="", metavar="HH:MM-HH:MM", help="only daily at these times, on the server's clock")
    args, subject = _parse_with_subject(command)
    lasting = "" if args.lasting is None else f"{args.lasting:f}"
    print_reply(call(args.config, "add_rule", action, *subject, args.group, lasting, args.between))


run_block, run_allow = partial(_add_rule, "block"), partial(_add_rule, "allow")


def run_undo(command: Command) -> None:
    command.add_argument("subject", metavar="NAME", nargs="?", default="", help="default: the newest rule")
    args, subject = _parse_with_subject(command)
    print_reply(call(args.config, "undo", *subject, args.group))


def run_pause(command: Command) -> None:
    command.add_argument("lasting", metavar="SECONDS", type=seconds, help="or a time such as 5m or 2h")
    args = _parse_with_group(command)
    print_reply(call(args.config, "pause", f"{args.lasting:f}", args.group))


def run_resume(command: Command) -> None:
    args = _parse_with_group(command)
    print_reply(call(args.config, "resume", args.group))


def run_refresh(command: Command) -> None:
    print(*call(command.parse().config, "refresh"), sep="\n")


def run_services(command: Command) -> None:
    command.parse()
    for key, service in SERVICES.items():
        print(f"{key:12} {service.category:7} {' '.join(service.domains)}")


def run_rules(command: Command) -> None:
    command.add_argument("--json", action="store_true", help="print them as JSON")
    args = command.parse()
    rules = call(args.config, "show", "rules")
    print_result(args.json, rules, map(_rule_line, rules), "you have no rules of your own")


def _parse_with_group(command: Command) -> Namespace:
    command.add_argument("--group", default="", metavar="NAME", help="only for this group (default: everyone)")
    return command.parse()


def _parse_with_subject(command: Command) -> tuple[Namespace, tuple[str, str]]:
    """Returns the arguments, and the rule's name and its service, one of which is empty."""
    command.add_argument("--service", action="store_true", help="NAME is one of `sheetbend services`")
    args = _parse_with_group(command)
    return args, ("", args.subject) if args.service else (args.subject, "")


def _rule_line(rule: dict[str, Any]) -> str:
    remark = "" if rule["in_force"] else f"  ({rule['problem'] or 'not in force just now'})"
    return f"{time.strftime('%F %R', time.localtime(rule['time']))}  {rule['summary']}{remark}"
