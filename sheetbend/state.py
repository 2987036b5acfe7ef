"""The state directory, and the user as whom the program runs."""

import codecs
import fcntl
import logging
import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import IO

import dns.rdata

from sheetbend.errors import ConfigError, UserError

log = logging.getLogger(__name__)


def find_user(name: str | None) -> pwd.struct_passwd | None:
    try:
        return pwd.getpwnam(name) if name else None
    except (KeyError, ValueError):
        raise ConfigError(f"user: there is no user {name!r} on this system") from None


def enter(folder: Path, user: pwd.struct_passwd | None) -> IO[bytes]:
    """Makes the directory, becomes the user, and takes the lock, which lasts until the returned file is closed."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if user and user.pw_uid != os.geteuid():
            _become(user, folder)
        lock = (folder / "lock").open("a+b")
    except OSError as error:
        who = f" as {user.pw_name}" if user else ""
        cause = "it is not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(
            f"cannot use the state directory {folder}{who}: {cause}; change its owner, or state_dir"
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        lock.close()
        cause = "it is in use by another sheetbend" if isinstance(error, BlockingIOError) else error.strerror
        raise UserError(f"cannot lock the state directory {folder}: {cause}; each needs its own state_dir") from None
    for draft in (*folder.glob(".*.tmp"), *folder.glob("lists/.*.tmp")):  # of a process that was killed while it wrote
        with suppress(OSError):
            draft.unlink()
    return lock


def _become(user: pwd.struct_passwd, folder: Path) -> None:
    if os.geteuid() != 0:
        raise UserError(f"user: only root can become {user.pw_name}")
    if not any(folder.iterdir()):  # a directory with other things in it is not ours to give away
        os.chown(folder, user.pw_uid, user.pw_gid)
    # What queries would import on first need, in case the installation is closed to the user.
    dns.rdata.load_all_types(disable_dynamic_load=False)  # type: ignore[no-untyped-call]
    codecs.lookup("punycode")
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    if closed := [file for file in (os.__file__, __file__) if not os.access(file, os.R_OK)]:
        log.warning(
            "%s cannot read %s, so a reload may fail to turn on a feature", user.pw_name, Path(closed[0]).parent
        )
