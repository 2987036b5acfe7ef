"""`sheetbend backup`."""

import os
import re
from contextlib import suppress
from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.base.files import replacing
from sheetbend.commands.command import Command
from sheetbend.config import store_file
from sheetbend.config.load import load_served
from sheetbend.config.state_dir import state_dir_of
from sheetbend.config.stored import Stored
from sheetbend.control.backup.archive import Archive
from sheetbend.control.backup.saving import Backup, state_files
from sheetbend.control.control_socket import NoServerError, call, config_file_of

START = rb"PK\x03\x04.{26}state/settings\.json"
"""How a backup begins: with the ZIP header of its first member. One that has been cut short still has that."""


def run_backup(command: Command) -> None:
    command.epilog = "The file holds keys and the devices' IDs, so only you can read it."
    command.add_argument("file", type=Path, metavar="FILE", help="the file to write; an older backup is replaced")
    command.add_argument("--no-history", action="store_true", help="leave out the past queries")
    args = command.parse()
    folder, config_file = state_dir_of(args.config), config_file_of(args.config)
    with suppress(NoServerError):
        call(args.config, "write_history")
    try:
        if not (config_file or folder.exists()):
            raise UserError(f"there is nothing to save in {folder}; give the server's configuration with --config")
        _refuse_to_replace(args.file)
        with replacing(args.file) as target:
            with Backup(target) as backup:
                backup.add_state(folder, _settings(folder, config_file))
                if config_file:
                    backup.add_configuration(config_file, load_served(config_file, folder))
                if not args.no_history:
                    backup.add_history(folder, args.file.parent)
            archive = Archive(target, str(args.file))  # a backup that could not be restored must not replace one
    except OSError as error:
        raise UserError(f"cannot make the backup: {error.filename or args.file}: {error.strerror}") from None
    for note in backup.notes:
        print(f"warning: {note}")
    print(f"saved {len(archive.members) - 1} files in {args.file}; it holds secrets, so keep it safe")


def _settings(folder: Path, config_file: Path | None) -> Stored:
    if folder.exists():
        os.scandir(folder).close()  # one that is closed to us must not pass for an empty one
    if not (path := state_files(folder).get(store_file.FILE)):
        return store_file.read(folder, config_file)
    try:
        return store_file.parse(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is damaged, so no backup was made") from None


def _refuse_to_replace(path: Path) -> None:
    """Refuses to overwrite a file that is not a backup, so that a typing mistake cannot destroy it."""
    if path.is_file():
        with path.open("rb") as file:
            if re.match(START, head := file.read(100), re.DOTALL) or not head:
                return
    if os.path.lexists(path):
        raise UserError(f"{path} exists, and is not a backup; choose another name")
