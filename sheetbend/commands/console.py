"""`sheetbend console`. The link goes to standard output, and advice to standard error."""

import argparse
import sys

from sheetbend.control.control_socket import add_config_flag, call


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The link holds the token, so whoever has it can change the settings."
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    link, *notes = call(args.config, "console")
    print(link, flush=True)
    for note in notes:
        print(f"# {note}", file=sys.stderr)
    return 0
