"""`sheetbend check`."""

from pathlib import Path

from sheetbend.commands.command import Command
from sheetbend.config.blame import blaming
from sheetbend.config.inert import inert_settings
from sheetbend.config.load import load
from sheetbend.control.startup import check
from sheetbend.node.wiring.middleware import Layers


def run_check(command: Command) -> None:
    command.epilog = "It reads every file that is named, and imports middleware. A fault gives exit status 2."
    command.add_argument("--config", type=Path, metavar="FILE", required=True, help="the TOML file")
    args = command.parse(config="")
    config = load(args.config)
    with blaming(args.config, config):
        _, components = check(config)
        Layers().prepare(components.specs.middleware)
    for line in components.local.report():
        print(line)
    for remark in inert_settings(config):
        print(f"warning: {remark}")
    print(f"{args.config} is good")
