"""`sheetbend check`."""

import argparse
from pathlib import Path

from sheetbend.config.blame import blaming
from sheetbend.config.inert import inert_settings
from sheetbend.config.load import load
from sheetbend.control.startup import check
from sheetbend.node.wiring.middleware import Layers


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It reads every file that is named, and imports middleware. The exit status is 0, or 2 for a fault."
    parser.add_argument("--config", type=Path, metavar="FILE", required=True, help="the TOML file")


def run(args: argparse.Namespace) -> int:
    config = load(args.config)
    with blaming(args.config, config):
        _, components = check(config)
        Layers().prepare(components.specs.middleware)
    for line in components.local.report():
        print(line)
    for remark in inert_settings(config):
        print(f"warning: {remark}")
    print(f"{args.config} is good")
    return 0
