"""`sheetbend flush`."""

from sheetbend.commands.command import Command
from sheetbend.config.spellings import zone_names
from sheetbend.control.control_socket import call


def run_flush(command: Command) -> None:
    covered = "this name, those below it, and aliases that lead there"
    command.add_argument("name", nargs="?", default=".", metavar="NAME", help=covered)
    args = command.parse()
    removed = sum(call(args.config, "flush", zone) for zone in zone_names(args.name))
    print(f"removed {removed} cached answer{'s' * (removed != 1)}")
