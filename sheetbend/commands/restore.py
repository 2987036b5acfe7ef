"""`sheetbend restore`."""

from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.commands.command import Command
from sheetbend.control.backup.archive import Archive
from sheetbend.control.backup.restoring import restore_stopped


def run_restore(command: Command) -> None:
    command.epilog = "No file of yours is overwritten. A damaged backup is refused, and changes nothing."
    command.add_argument("file", type=Path, metavar="FILE", help="a file from `sheetbend backup` or the console")
    args = command.parse(config="the configuration file; if missing, the backup's is put here")
    try:
        if args.file.exists() and not args.file.is_file():
            raise UserError(f"{args.file} is not a regular file")
        with args.file.open("rb") as file:
            folder, notes = restore_stopped(Archive(file, str(args.file)), args.config)
    except OSError as error:
        raise UserError(f"{args.file}: {error.strerror}") from None
    print(*notes, f"restored {args.file} into {folder}; start the server now", sep="\n")
