"""`sheetbend reload`."""

import argparse

from sheetbend.admin.control import add_config_flag, call


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It returns when the new configuration serves. If that is broken, the old one stays."
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    print("; ".join(["reloaded", *call(args.config, "reload")]))
    return 0
