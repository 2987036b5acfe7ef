"""`sheetbend flush`."""

import argparse

from sheetbend.config.spellings import zone_names
from sheetbend.control.control_socket import add_config_flag, call


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "name", nargs="?", default=".", metavar="NAME", help="this name, those below it, and aliases that lead there"
    )
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    removed = sum(call(args.config, "flush", zone) for zone in zone_names(args.name))
    print(f"removed {removed} cached answer{'s' * (removed != 1)}")
    return 0
