"""The state directory, and the user as whom the program runs."""

import fcntl
import glob
import logging
import os
import pwd
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

import dns.rdata

from sheetbend.base import durable
from sheetbend.base.errors import ConfigError, UserError
from sheetbend.base.files import is_owners_alone, make_folder
from sheetbend.base.preload import import_everything
from sheetbend.config.state_dir import spare_for, stand_in_for

log = logging.getLogger(__name__)

KEPT = ("*.pem", "*.json", "*.toml", "admin-token", "lists/*", "acme-*/*/*")
"""What a stand-in takes from a state directory that can only be read."""
DRAFTS = tuple(f"{place}.*.tmp" for place in durable.FOLDERS)
"""What a process leaves behind if it is killed while it writes."""


def find_user(name: str | None) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name) if name else None
    except (KeyError, ValueError):
        raise ConfigError(f"user: there is no user {name!r} on this system") from None


@contextmanager
def enter(folder: Path, user: pwd.struct_passwd | None) -> Iterator[Path]:
    """Makes the directory, becomes the user, and holds the lock. Yields the directory, or else its stand-in."""
    with ExitStack() as held:
        with suppress(OSError):  # `_lock` meets the same fault
            make_state_dir(folder, user)
        if user and user.pw_uid != os.geteuid():
            _become(user)
        fault = ""
        try:
            _lock(folder, held)
        except OSError as error:
            fault = f"{folder}{f' as {user.pw_name}' if user else ''}: {error.strerror}"
        for draft in (draft for pattern in DRAFTS for draft in glob.glob(pattern, root_dir=folder)):  # noqa: PTH207
            with suppress(OSError):
                (folder / draft).unlink()
        if os.access(folder, os.R_OK | os.X_OK):  # files that the disk refuses wait in memory for the next start
            held.enter_context(durable.using(folder, spare=spare_for(folder)))
        yield _enter_stand_in(folder, fault, held) if fault else folder


def make_state_dir(folder: Path, user: pwd.struct_passwd | None) -> None:
    """Gives a new or empty directory to the user alone. One with other things in it is not ours to change."""
    if user:
        folder.parent.mkdir(parents=True, exist_ok=True)  # these stay root's, and the user has to pass through them
    make_folder(folder)
    if not any(folder.iterdir()):
        if user:
            os.chown(folder, user.pw_uid, user.pw_gid)
        folder.chmod(0o700)


def _lock(folder: Path, held: ExitStack) -> None:
    """Locks the folder. Raises OSError if it cannot be written, and even then locks it if it has a lock file."""
    make_folder(folder)
    try:
        lock = held.enter_context((folder / "lock").open("a+b"))
    except OSError:
        if os.access(folder / "lock", os.R_OK):
            _flock(held.enter_context((folder / "lock").open("rb")), folder)
        raise
    _flock(lock, folder)
    tempfile.TemporaryFile(dir=folder).close()


def _flock(lock: IO[bytes], folder: Path) -> None:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        cause = "it is in use by another sheetbend" if isinstance(error, BlockingIOError) else error.strerror
        raise UserError(f"cannot lock the state directory {folder}: {cause}; each needs its own state_dir") from None


def _enter_stand_in(folder: Path, fault: str, held: ExitStack) -> Path:
    """Makes a state directory in memory, from what can be read of the real one. So a CA that clients trust stays."""
    try:
        (stand_in := stand_in_for(folder)).mkdir(mode=0o700, exist_ok=True)
        if not is_owners_alone(stand_in):  # a server that was stopping has just given the name up
            raise FileExistsError(0, f"{stand_in} is someone else's")
        _lock(stand_in, held)
    except OSError as error:
        raise UserError(f"cannot write the state directory {fault}; nor a temporary one: {error.strerror}") from None
    held.callback(shutil.rmtree, stand_in, ignore_errors=True)
    # What we make in place of a file that is closed to us must never be written over that file.
    whole = os.access(folder, os.R_OK | os.X_OK)
    waiting = [str(path.relative_to(folder)) for path in durable.unwritten(folder)]
    for file in (*waiting, *(file for pattern in KEPT for file in glob.glob(pattern, root_dir=folder))):  # noqa: PTH207
        try:
            make_folder((stand_in / file).parent)
            if file in waiting:
                (stand_in / file).write_bytes(durable.load(folder / file, bytes) or b"")
            else:
                shutil.copy2(folder / file, stand_in / file)
        except OSError:
            whole = False
    held.enter_context(durable.using(stand_in, original=folder if whole else None))
    log.warning("cannot write the state directory %s. Running from memory, in %s", fault, stand_in)
    return stand_in


def _become(user: pwd.struct_passwd) -> None:
    """Gives up root. If the user cannot read this installation, all that may be needed later is imported first."""
    if os.geteuid() != 0:
        raise UserError(f"user: only root can become {user.pw_name}")
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.seteuid(user.pw_uid)
    closed = [
        file for file in (os.__file__, dns.__file__, __file__) if not os.access(file, os.R_OK, effective_ids=True)
    ]
    os.seteuid(0)
    if closed:
        import_everything()
        log.warning("%s cannot read %s, so ACME and new middleware may fail", user.pw_name, Path(closed[0]).parent)
    os.setuid(user.pw_uid)
