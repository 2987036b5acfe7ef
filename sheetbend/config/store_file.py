"""Reads and writes `settings.json`, and takes over the two files that had its job in earlier releases."""

import json
import logging
import os
import tomllib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from sheetbend.base import durable
from sheetbend.base.errors import ConfigError
from sheetbend.base.files import expanded
from sheetbend.config.state_dir import spare_for
from sheetbend.config.stored import Device, Stored

log = logging.getLogger(__name__)

FILE = "settings.json"
VERSION = 1
OLD_RULES, OLD_CLIENTS = "steering.json", "clients.toml"

Loader = Callable[[Path, Callable[[bytes], Stored]], Stored | None]


def dump(stored: Stored) -> bytes:
    document = {"version": VERSION} | stored.model_dump(mode="json", exclude_defaults=True)
    return json.dumps(document).encode() + b"\n"


def parse(data: bytes) -> Stored:
    """Reads the file's content. Raises ValueError if it is damaged, and ConfigError if a later release wrote it."""
    document = json.loads(data.decode("utf-8-sig"))
    if not isinstance(document, dict) or type(version := document.pop("version", None)) is not int:
        raise ValueError("it has no version")
    if version > VERSION:
        raise ConfigError(f"{FILE} in the state directory has version {version}, which needs a later sheetbend")
    return Stored.model_validate(document)


def read(state_dir: Path, config_file: Path | None = None) -> Stored:
    """Returns what a server would start with, and changes no file. A file that it could not use counts as empty.

    Relative paths in the files of earlier releases start at `config_file`. Raises ConfigError.
    """
    return _read(state_dir, config_file, lambda path, parser: _peek(latest(state_dir, path.name), parser))


def latest(state_dir: Path, name: str = FILE) -> Path:
    """Returns the path of a file in the state directory, or of the newer copy that waits for room on the disk."""
    with suppress(OSError):
        spare = spare_for(state_dir, state_dir.stat().st_uid)
        if durable.supersedes(spare / name, state_dir / name):
            return spare.resolve() / name
    return state_dir / name


def take_over(state_dir: Path, config_file: Path | None) -> Stored:
    """Reads the store for the owner of the state directory. It sets damaged files aside, and migrates old ones."""
    stored = _read(state_dir, config_file, durable.load_or_set_aside)
    old_files = [path for name in (OLD_RULES, OLD_CLIENTS) if os.path.lexists(path := state_dir / name)]
    if old_files and not save(state_dir, stored):
        for path in old_files:
            with suppress(OSError):
                path.rename(f"{path}.old")
                log.info("%s has taken the place of %s", FILE, path.name)
    return stored


def save(state_dir: Path, stored: Stored) -> str:
    """Writes the store, and blocks meanwhile. Returns the cause if the disk does not take the file yet."""
    return durable.save(state_dir / FILE, dump(stored))


def _read(state_dir: Path, config_file: Path | None, load: Loader) -> Stored:
    if stored := load(state_dir / FILE, parse):
        return stored
    rules = load(state_dir / OLD_RULES, parse) or Stored()  # its version 1 is a part of ours
    folder = config_file.absolute().parent if config_file else Path()
    clients = load(state_dir / OLD_CLIENTS, partial(_parse_clients, folder)) or Stored()
    return rules.but(devices=clients.devices)


def _parse_clients(folder: Path, data: bytes) -> Stored:
    tables = tomllib.loads(data.decode("utf-8-sig")).get("clients", [])
    paths = [{"cert": str(folder.absolute() / expanded(each["cert"]))} if "cert" in each else {} for each in tables]
    return Stored(devices=tuple(Device(**table | path) for table, path in zip(tables, paths, strict=True)))


def _peek(path: Path, parser: Callable[[bytes], Stored]) -> Stored | None:
    with suppress(OSError, ValueError, TypeError, RecursionError):
        return parser(path.read_bytes())
    return None
