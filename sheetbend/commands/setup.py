"""`sheetbend setup CLIENT`. The settings go to standard output, and what to do with them to standard error."""

import argparse
import sys
from ipaddress import ip_address
from pathlib import Path

from sheetbend.clients.recipes import RECIPES
from sheetbend.clients.target import Target
from sheetbend.config.load import load
from sheetbend.errors import UserError

OTHER_NAMES = {"resolved": "systemd-resolved", "chromium": "chrome"} | dict.fromkeys(
    ("ios", "macos", "mobileconfig"), "apple"
)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("client", type=_client, choices=RECIPES, metavar="CLIENT", help=", ".join(RECIPES))
    parser.add_argument("--config", type=Path, metavar="FILE", help="the server's configuration file")
    parser.add_argument("--address", type=ip_address, help="the address at which the client reaches the server")
    parser.add_argument("--group", metavar="NAME", help="put the client in this group, through its DoH path")
    parser.add_argument("--ca-file", type=Path, metavar="FILE", help="the private CA that issued the certificate")


def run(args: argparse.Namespace) -> int:
    config = load(args.config)
    groups = [group.name for group in config.local.groups if group.by_path]
    if args.group is not None and args.group not in groups:
        raise UserError(f"no group {args.group!r} has a DoH path; those that have are: {', '.join(groups) or 'none'}")
    target = Target(config, args.address and str(args.address), args.group, args.ca_file and args.ca_file.absolute())
    print(RECIPES[args.client](target), end="", flush=True)
    for note in target.notes:
        print(f"# {note}", file=sys.stderr)
    return 0


def _client(word: str) -> str:
    return OTHER_NAMES.get(word.lower(), word.lower())
