"""`sheetbend lookup`."""

import argparse

from sheetbend.control.control_socket import add_config_flag, call


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the name; nothing is resolved")
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    found = call(args.config, "lookup", args.name)
    for question, (state, *records) in sorted(found.items()):
        print(f"; {question}: {state}", *records, sep="\n")
    if not found:
        print(f"; {args.name} is not in the cache")
    return 0
