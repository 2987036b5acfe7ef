"""Changes the settings store while no server runs."""

import fcntl
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.base.files import replacing
from sheetbend.config import store_file
from sheetbend.config.overlay import with_settings
from sheetbend.config.schema import Config
from sheetbend.config.stored import Stored
from sheetbend.control.settings import edits
from sheetbend.control.state_directory import find_user, make_state_dir


def edit_stopped(
    config: Config, edit: Callable[[Stored], Stored], summary: str, config_file: Path | None = None
) -> Stored:
    """Checks the change and saves it, or raises UserError. Returns the store as it then is."""
    folder = config.state_dir
    path = folder / store_file.FILE
    try:
        with ExitStack() as held:
            owner = lock_stopped(config, held)
            latest = store_file.latest(folder)
            if latest.is_symlink() and os.geteuid() != owner:  # root must not copy for the owner what the link leads to
                raise UserError(f"cannot change {latest}: it is a symbolic link")
            old = _read_whole(latest) if latest.exists() else store_file.read(folder, config_file)
            new = edits.recorded(old, edit(old), summary, time.time())
            edits.configured(with_settings(config, old), old, new)
            with replacing(path, owner=owner) as file:
                file.write(store_file.dump(new))
    except OSError as error:
        raise UserError(f"cannot change {path}: {error.strerror}") from None
    return new


def _read_whole(path: Path) -> Stored:
    try:
        return store_file.parse(path.read_bytes())
    except ValueError:
        raise UserError(f"{path} is damaged; start the server, which sets it aside") from None


def lock_stopped(config: Config, held: ExitStack) -> int:
    """Waits for other commands, and keeps a server from starting. Returns the ID of the directory's owner."""
    folder = config.state_dir
    make_state_dir(folder, find_user(config.user) if os.geteuid() == 0 else None)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    held.callback(os.close, descriptor)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    if (folder / "lock").exists():
        try:
            fcntl.flock(held.enter_context((folder / "lock").open("rb")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            advice = "stop it first or, if it is only starting, try again"
            raise UserError(f"a server is using the state directory {folder}; {advice}") from None
    return os.fstat(descriptor).st_uid
