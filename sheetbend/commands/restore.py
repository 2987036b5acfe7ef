"""`sheetbend restore`."""

import argparse
from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.control.backup.archive import Archive
from sheetbend.control.backup.restoring import restore_stopped


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "No file of yours is overwritten. A damaged backup is refused, and changes nothing."
    parser.add_argument("file", type=Path, metavar="FILE", help="a file from `sheetbend backup` or the console")
    parser.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="the configuration file; if missing, the backup's is put here",
    )


def run(args: argparse.Namespace) -> int:
    try:
        if args.file.exists() and not args.file.is_file():
            raise UserError(f"{args.file} is not a regular file")
        with args.file.open("rb") as file:
            folder, notes = restore_stopped(Archive(file, str(args.file)), args.config)
    except OSError as error:
        raise UserError(f"{args.file}: {error.strerror}") from None
    print(*notes, f"restored {args.file} into {folder}; start the server now", sep="\n")
    return 0
