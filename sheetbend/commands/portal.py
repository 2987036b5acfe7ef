"""`sheetbend portal`."""

import argparse

from sheetbend.commands.blocking import seconds
from sheetbend.control.control_socket import add_config_flag, call


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "seconds",
        metavar="SECONDS",
        nargs="?",
        default=300,
        type=lambda text: 0 if text.lower() == "off" else seconds(text),
        help="or a time such as 10m, or off (default: 300)",
    )
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    print(*call(args.config, "portal", str(args.seconds)), sep="\n")
    return 0
