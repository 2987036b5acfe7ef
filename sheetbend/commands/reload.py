"""`sheetbend reload`."""

import argparse

from sheetbend.control.control_socket import NoServerError, add_config_flag, call


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It returns when the new configuration serves. If that is broken, the old one stays."
    add_config_flag(parser)


def run(args: argparse.Namespace) -> int:
    try:
        print("; ".join(["reloaded", *call(args.config, "reload")]))
    except NoServerError:
        from sheetbend.config.load import load  # slow to import

        load(args.config)  # the cause may be in the file, such as a misspelt state_dir
        raise
    return 0
