"""Reading the user's files, and writing our own so that a crash never leaves half of one."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import IO

from sheetbend.base.errors import ConfigError, UserError


def read_text(path: Path) -> str:
    """Reads a file as UTF-8, with or without a BOM, and with any line ends. Raises ConfigError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line}: not UTF-8 text; save the file as UTF-8") from None


def expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for a user without a home)


def read_secret(path: Path | None) -> bytes:
    """Reads a secret of 16 to 64 bytes, written in hexadecimal. Without a path, it is empty. Raises ConfigError."""
    if not path:
        return b""
    with suppress(ValueError):
        if 16 <= len(secret := bytes.fromhex(read_text(path))) <= 64:
            return secret
    raise ConfigError(f"{path}: it must hold 32 to 128 hexadecimal digits; `openssl rand -hex 16` makes them")


@contextmanager
def replacing(path: Path, mode: int = 0o600, owner: int = -1) -> Iterator[IO[bytes]]:
    """Yields a new file, which takes the place of `path` once it is whole and on disk. Raises OSError.

    Root gives the file, and any new folder, to `owner`.
    """
    make_folder(path.parent, owner)
    with ExitStack() as cleanup:
        with drafting(path, cleanup, mode, owner) as file:
            yield file
        Path(file.name).replace(path)
    sync_folder(path.parent)


@contextmanager
def drafting(path: Path, cleanup: ExitStack, mode: int, owner: int, group: int = -1) -> Iterator[IO[bytes]]:
    """Yields a hidden file beside `path`, which is on disk after the block. Closing `cleanup` removes it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", suffix=".tmp", delete=False) as file:
        cleanup.callback(Path(file.name).unlink, missing_ok=True)
        yield file
        file.flush()
        os.fchmod(file.fileno(), mode)
        if owner >= 0 and os.geteuid() == 0:
            os.fchown(file.fileno(), owner, group)
        os.fsync(file.fileno())


def make_folder(folder: Path, owner: int = -1) -> None:
    """Makes a folder and its missing parents, for their owner alone, so that they survive a power cut."""
    if not folder.exists():
        make_folder(folder.parent, owner)
        folder.mkdir(mode=0o700, exist_ok=True)
        if owner >= 0 and os.geteuid() == 0:
            os.chown(folder, owner, -1, follow_symlinks=False)
        sync_folder(folder.parent)


def unused_name(path: Path, ending: str) -> Path:
    """Returns the path with the ending added, and with a number before that if the name is taken."""
    names = (Path(f"{path}{f'.{number}' * (number > 1)}{ending}") for number in count(1))
    return next(name for name in names if not os.path.lexists(name))


def refuse_links(folder: Path, top: Path) -> None:
    """Raises UserError if a symbolic link leads to the folder from `top`, whose owner could so direct root's writes."""
    if folder.resolve() != top.resolve() / folder.relative_to(top):
        raise UserError(f"cannot write into {folder}: it is behind a symbolic link")


def is_owners_alone(folder: Path, owner: int | None = None) -> bool:
    """Returns whether only we, or `owner`, can use the folder, which anyone may have made. Raises OSError."""
    status = folder.lstat()
    return status.st_uid == (os.geteuid() if owner is None else owner) and not status.st_mode & 0o077


def sync_folder(folder: Path) -> None:
    """Writes a folder's entries to disk. Until then, a power cut can undo the creation or renaming of a file."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EACCES):  # some file systems and folders offer no such call
            raise
