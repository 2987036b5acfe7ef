"""Writes a backup. It needs no help from a running server, which replaces each of its files in one step."""

import json
import os
import shutil
import sqlite3
import stat
import tempfile
import time
import zipfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO

from pydantic import BaseModel

from sheetbend.base.errors import UserError
from sheetbend.base.version import VERSION
from sheetbend.config import store_file
from sheetbend.config.document import Document
from sheetbend.config.local import transfer_key_file
from sheetbend.config.middleware import FunctionPlace
from sheetbend.config.schema import Config
from sheetbend.config.state_dir import HISTORY_FILE, spare_for
from sheetbend.config.stored import Stored
from sheetbend.control.backup.archive import CONFIG, FORMAT, MANIFEST, STATE, largest_size
from sheetbend.policy.lists.sources import all_lists, digest_of, is_whole

NOT_INPUTS = ("state_dir", "include", "dnstap_file", "dnstap_socket", "leases")
"""Keys whose paths are folders, outputs, or another program's files."""
PLACES = ("*", "lists/*", "acme-1/*/*")


class Backup:
    """Collects files in an archive, within a `with`. The methods block, and raise OSError or UserError."""

    def __init__(self, target: IO[bytes]) -> None:
        self._zip = zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        self._config_name = ""
        self.notes: list[str] = []

    def __enter__(self) -> "Backup":
        return self

    def __exit__(self, fault: object, *_: object) -> None:
        with self._zip:
            if not fault:
                made = {"format": FORMAT, "release": VERSION, "time": int(time.time())}
                manifest = made | {"config": self._config_name, "files": self._zip.namelist()}
                self._zip.writestr(MANIFEST, json.dumps(manifest, indent=1))

    def add_state(self, folder: Path, stored: Stored) -> None:
        """Adds the settings, the keys, the token and the lists' copies. It follows no symbolic link."""
        self._zip.writestr(STATE + store_file.FILE, store_file.dump(stored.but(changes=())))
        for name, path in state_files(folder).items():
            if name in (store_file.FILE, HISTORY_FILE) or largest_size(STATE + name) < 0:
                continue
            if path.resolve() != path:
                self.notes.append(f"{folder / name} is not saved, since it is behind a symbolic link")
            elif path.is_file() and (not name.startswith("lists/") or is_whole(path, digest_of(path))):
                self._add(STATE + name, path)

    def add_history(self, folder: Path, scratch: Path) -> None:
        """Adds the history. SQLite makes a consistent copy of it, in `scratch`, while the server goes on writing."""
        if (path := folder.resolve() / HISTORY_FILE).is_file() and not path.is_symlink():
            try:
                with (
                    tempfile.TemporaryDirectory(dir=scratch, prefix=".sheetbend-") as place,
                    closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=30)) as database,
                ):
                    database.execute("VACUUM INTO ?", [str(copy := Path(place, HISTORY_FILE))])
                    self._add(STATE + HISTORY_FILE, copy)
            except sqlite3.Error as error:
                self.notes.append(f"the history is not saved: {error}")

    def add_configuration(self, file: Path, config: Config) -> None:
        """Adds the configuration file, and those in its folder that it names."""
        folder = file.absolute().parent
        for path in dict.fromkeys([file.absolute(), *included_files(file), *named_files(config)]):
            member = CONFIG + os.path.relpath(path, folder)
            if largest_size(member) < 0:
                self.notes.append(f"{path} is not saved, since it is hidden or lies outside {folder}")
            elif not (path.is_file() and os.access(path, os.R_OK)):
                self.notes.append(f"{path} is not saved, since it cannot be read")
            elif member not in self._zip.namelist():
                self._add(member, path.resolve())
        for place in (each.call for each in config.middleware if isinstance(each.call.module, str)):
            self.notes.append(f"the middleware {place} is not saved, since it is named as a module and not as a file")
        self._config_name = file.name * (CONFIG + file.name in self._zip.namelist())

    def _add(self, member: str, path: Path) -> None:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as source:
            status = os.fstat(source.fileno())
            if not stat.S_ISREG(status.st_mode) or status.st_size > largest_size(member):
                raise UserError(f"{path} is too large for a backup, or is not a regular file")
            with self._zip.open(member, "w", force_zip64=status.st_size > 2**30) as target:
                shutil.copyfileobj(source, target)


def state_files(folder: Path) -> dict[str, Path]:
    """Returns the directory's files by relative path. One that waits for room on the disk is taken from memory."""
    folders = [folder := folder.resolve()]
    with suppress(OSError):
        folders.append(spare_for(folder, folder.stat().st_uid))
    names = (str(path.relative_to(top)) for top in folders for each in PLACES for path in sorted(top.glob(each)))
    return {name: path for name in names if os.path.lexists(path := store_file.latest(folder, name))}


def included_files(file: Path) -> list[Path]:
    document = Document(file)
    document.include()
    return [Path(origin.source).absolute() for origin in document.origins]


def named_files(config: Config) -> Iterator[Path]:
    """Yields the files that a configuration reads, with its middleware and the keys of its zone transfers."""
    yield from _paths_in(config)
    transfers = (str(source.place) for source in all_lists(config.local) if source.is_transfer)
    yield from filter(None, map(transfer_key_file, transfers))


def _paths_in(value: object) -> Iterator[Path]:
    match value:
        case Path():
            yield value
        case FunctionPlace():
            yield from _paths_in(value.module)
        case tuple():
            for each in value:
                yield from _paths_in(each)
        case BaseModel():
            yield from _paths_in(tuple(inner for key, inner in value if key not in NOT_INPUTS))
