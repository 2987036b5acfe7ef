"""The state directory, and the user as whom the program runs."""

import codecs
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

import dns.rdata

from sheetbend.base.errors import ConfigError, UserError
from sheetbend.config.state_dir import is_private, stand_in_for

log = logging.getLogger(__name__)

KEPT = ("*.pem", "*.json", "*.toml", "admin-token", "lists/*", "acme-*/*/*")
"""What a stand-in takes from a state directory that can only be read."""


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
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if user and not any(folder.iterdir()):  # a directory with other things in it is not ours to give away
                os.chown(folder, user.pw_uid, user.pw_gid)
        if user and user.pw_uid != os.geteuid():
            _become(user)
        try:
            _lock(folder, held)
        except OSError as error:
            folder = _enter_stand_in(folder, f"{folder}{f' as {user.pw_name}' if user else ''}: {error.strerror}", held)
        for draft in (*folder.glob(".*.tmp"), *folder.glob("lists/.*.tmp")):  # of a process killed while it wrote
            with suppress(OSError):
                draft.unlink()
        yield folder


def _lock(folder: Path, held: ExitStack) -> None:
    """Raises OSError if the folder cannot be written."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=folder).close()
    lock = held.enter_context((folder / "lock").open("a+b"))
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        cause = "it is in use by another sheetbend" if isinstance(error, BlockingIOError) else error.strerror
        raise UserError(f"cannot lock the state directory {folder}: {cause}; each needs its own state_dir") from None


def _enter_stand_in(folder: Path, fault: str, held: ExitStack) -> Path:
    """It begins with what can be read of the real one, so that a CA that clients trust stays."""
    try:
        (stand_in := stand_in_for(folder)).mkdir(mode=0o700, exist_ok=True)
        if not is_private(stand_in):
            raise FileExistsError(0, f"{stand_in} is someone else's")
        _lock(stand_in, held)
    except OSError as error:
        raise UserError(f"cannot write the state directory {fault}; nor a temporary one: {error.strerror}") from None
    held.callback(shutil.rmtree, stand_in, ignore_errors=True)
    for file in (file for pattern in KEPT for file in glob.glob(pattern, root_dir=folder)):  # noqa: PTH207
        with suppress(OSError):
            (stand_in / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / file, stand_in / file)
    log.warning(
        "cannot write the state directory %s. Running from memory, in %s. These will not outlast a restart: the cache, "
        "new certificates and their CA, downloaded lists, root key updates, steering and the history",
        fault,
        stand_in,
    )
    return stand_in


def _become(user: pwd.struct_passwd) -> None:
    if os.geteuid() != 0:
        raise UserError(f"user: only root can become {user.pw_name}")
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
