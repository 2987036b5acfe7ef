"""Keeps the files of the state directory through power cuts, full disks and damage.

    rules = durable.load(path, parse)    # None if the file is missing, or damaged and therefore set aside
    failure = durable.save(path, data)   # empty once the data is on disk

Data that cannot be written stays in memory, where `load` finds it, and a thread tries again until it succeeds. Callers
need not log or report anything: the health shows what `unwritten` and `recently_set_aside` return.

The records here belong to the process and are kept by path. Each server locks its state directory, so several servers
in one process do not meet.
"""

import errno
import logging
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sheetbend.base.files import is_owners_alone, replacing, unused_name
from sheetbend.base.threads import start_thread

log = logging.getLogger(__name__)

T = TypeVar("T")

RETRY_SECONDS = 2
REPORT_SECONDS = 86400
"""How long a file that was set aside counts as a problem, unless the user removes it earlier."""
SUFFIX = ".damaged"
FOLDERS = ("", "lists/", "acme-*/*/")
"""The subfolders that hold our files. We search no others, since the state directory may hold much else."""
_DAMAGE = (errno.EIO, errno.EBADMSG, errno.EISDIR, getattr(errno, "EUCLEAN", errno.EIO))

_lock = threading.RLock()
"""Held while writing, so that a retry never overwrites newer data."""
_waiting: dict[Path, tuple[bytes, int]] = {}
"""The data and mode of each file that is still to be written."""
_failures: dict[Path, tuple[str, int]] = {}
"""The cause of each failed write, and when the file had last been changed before it."""
_damaged: set[Path] = set()
"""Damaged files that could not be renamed yet. Nothing overwrites them."""
_spares: dict[Path, Path] = {}
"""The spare folder of each folder in use. See `using`."""
_originals: dict[Path, Path] = {}
"""The folder for which each stand-in stands."""
_retrying = False


def load(path: Path, parse: Callable[[bytes], T]) -> T | None:
    """Reads and parses a file. It counts as damaged if it is unreadable, or if `parse` raises one of the usual errors.

    Raises OSError where the file may be whole, as when it is merely closed to us. It must not be replaced then.
    """
    try:
        waiting = _waiting.get(path)
        return parse(waiting[0] if waiting else path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if error.errno not in _DAMAGE:
            raise
        set_aside(path, str(error.strerror))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        set_aside(path, str(error).partition("\n")[0] or "it has the wrong form")
    return None


def load_or_set_aside(path: Path, parse: Callable[[bytes], T]) -> T | None:
    """Loads a file that the server can do without, and so also sets aside one that is merely closed to us."""
    try:
        return load(path, parse)
    except OSError as error:
        set_aside(path, str(error.strerror))
        return None


def save(path: Path, data: bytes, mode: int = 0o600) -> str:
    """Writes a whole file, now or as soon as the disk allows. Blocks, and returns the cause if it has to wait."""
    global _retrying
    with _lock:
        _waiting[path] = data, mode
        if (failure := _write(path)) and (spare := _spare_copy(path, make=True)):
            with suppress(OSError), replacing(spare, mode) as file:
                file.write(data)
                file.flush()
                os.utime(file.fileno(), ns=(0, _changed(path)))  # for `supersedes`
        if failure and not _retrying:
            start_thread(_retry)
            _retrying = True
        return save(original, data, mode) if (original := _moved(path, _originals)) else failure


@contextmanager
def reporting(path: Path) -> Iterator[None]:
    """Turns a failure to write the file into a health problem, which lasts until the next such block succeeds.

    It is for files that are too large to wait in memory, and whose owner tries again by itself.
    """
    try:
        yield
    except OSError as error:
        if path not in _failures:
            log.warning("cannot write %s: %s; trying again later", path, error.strerror)
        _failures[path] = error.strerror or str(error), _changed(path)
    else:
        if _failures.pop(path, None):
            log.info("%s can be written again", path)


def set_aside(path: Path, cause: str) -> None:
    """Renames a damaged file, so that it is neither believed nor lost."""
    with _lock:
        if path not in _damaged:
            log.warning("%s is damaged (%s), so it is set aside with the ending %s", path, cause, SUFFIX)
        for each in filter(None, (path, _moved(path, _originals))):
            _damaged.add(each)
            with suppress(OSError):
                _rename(each)


def unwritten(folder: Path) -> dict[Path, str]:
    """Returns the files in a folder that this process has failed to write, each with the cause."""
    failures = ((path, *failure) for path, failure in _failures.copy().items() if path.is_relative_to(folder))
    # A large file may have been written by another process since.
    return {path: cause for path, cause, changed in failures if path in _waiting or changed == _changed(path)}


def recently_set_aside(folder: Path) -> list[Path]:
    """Returns the damaged files in a folder that any process has set aside within the last day."""
    found = []
    with suppress(OSError):
        for path in (path for place in FOLDERS for path in folder.glob(f"{place}*{SUFFIX}")):
            if time.time() - path.lstat().st_ctime < REPORT_SECONDS:
                found.append(path)
    return sorted(found)


def supersedes(copy: Path, path: Path) -> bool:
    """Returns whether a copy in the spare folder exists, and the file has not been written since it was made.

    The copy has the modification time of the file that it is to replace, so this holds however the clock is set.
    """
    return copy.is_file() and _changed(path) in (0, _changed(copy))


def has_original(folder: Path) -> bool:
    """Returns whether what is saved in a stand-in is also saved to the folder for which it stands."""
    return folder in _originals


@contextmanager
def using(folder: Path, spare: Path | None = None, original: Path | None = None) -> Iterator[None]:
    """Takes ownership of a folder until the block is left. Files that are still unwritten then get one last try.

    `spare` is a folder on another file system. It gets a copy of whatever waits, which outlasts a restart there.
    If the folder stands in for an `original` that cannot be written, everything is saved to that too, once it can be.
    """
    if spare:
        _spares[folder] = spare
    if original:
        _originals[folder] = original
    try:
        for copy in _spare_files(folder):
            with suppress(OSError):
                _take_up(copy, folder / copy.relative_to(spare or folder))
        yield
    finally:
        with _lock:
            for path in [path for path in (*_failures, *_damaged) if path.is_relative_to(folder)]:
                if path in _waiting:
                    _write(path)
                _waiting.pop(path, None)
                _failures.pop(path, None)
                _damaged.discard(path)
            if spare and _is_usable(spare) and not _spare_files(folder):
                shutil.rmtree(spare, ignore_errors=True)
            _spares.pop(folder, None)
            _originals.pop(folder, None)


def _spare_copy(path: Path, *, make: bool = False) -> Path | None:
    """Returns the place for a waiting file's copy, if there is a spare folder that nobody else can have written to."""
    for folder in (folder for folder in path.parents if folder in _spares):
        return _spares[folder] / path.relative_to(folder) if _is_usable(_spares[folder], make=make) else None
    return None


def _spare_files(folder: Path) -> list[Path]:
    spare = _spares.get(folder)
    return [path for path in spare.rglob("[!.]*") if path.is_file()] if spare and _is_usable(spare) else []


def _is_usable(spare: Path, *, make: bool = False) -> bool:
    with suppress(OSError):
        if make:
            spare.mkdir(mode=0o700, exist_ok=True)
        return is_owners_alone(spare)
    return False


def _take_up(copy: Path, path: Path) -> None:
    """Saves what an earlier run left waiting, unless the file has been written since."""
    if supersedes(copy, path):
        save(path, copy.read_bytes(), copy.stat().st_mode & 0o777)
    else:
        copy.unlink()


def _write(path: Path) -> str:
    data, mode = _waiting[path]
    with reporting(path):
        if path in _damaged:
            _rename(path)
        with replacing(path, mode) as file:
            file.write(data)
        del _waiting[path]
        if spare := _spare_copy(path):
            with suppress(OSError):
                spare.unlink()
    return _failures[path][0] if path in _failures else ""


def _changed(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return 0


def _rename(path: Path) -> None:
    with suppress(FileNotFoundError):  # another process has been quicker
        path.rename(unused_name(path, SUFFIX))
    _damaged.discard(path)


def _moved(path: Path, places: dict[Path, Path]) -> Path | None:
    """Returns the same file's path in the folder that `places` gives for its own."""
    return next((places[folder] / path.relative_to(folder) for folder in path.parents if folder in places), None)


def _retry() -> None:
    global _retrying
    while True:
        time.sleep(RETRY_SECONDS)
        with _lock:
            for path in list(_waiting):
                _write(path)
            if not _waiting:
                _retrying = False
                return


def _forget_in_child() -> None:
    """Resets this module in a forked child, which has no retry thread. The parent goes on writing what waits."""
    global _lock, _retrying
    _lock, _retrying = threading.RLock(), False
    _waiting.clear()
    _failures.clear()


os.register_at_fork(after_in_child=_forget_in_child)
