"""The configuration file as plain TOML. It imports little, so that the control commands start quickly."""

import os
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from sheetbend.errors import ConfigError
from sheetbend.files import read_text


def read_document(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := read_text(path))
    except tomllib.TOMLDecodeError as error:
        cause = str(error).replace("end of document", f"line {len(text.rstrip().splitlines())}, the end of the file")
        raise ConfigError(f"{path}: not valid TOML: {cause}") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path}: a value is nested too deeply, or a number is too long") from None


def default_state_dir() -> Path:
    home = Path(os.environ.get("XDG_STATE_HOME", ""))
    return (home if home.is_absolute() else _expanded("~/.local/state").absolute()) / "sheetbend"


def state_dir_of(path: Path | None) -> Path:
    """A server goes on running while its file is broken, so only the line that matters has to be right."""
    if path is None:
        return default_state_dir()
    try:
        value = read_document(path).get("state_dir")
    except ConfigError:
        if (value := _lone_state_dir(path)) is None:
            raise
    return path.absolute().parent / _expanded(value) if isinstance(value, str) else default_state_dir()


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises for a user without a home)


def _lone_state_dir(path: Path) -> object:
    for line in read_text(path).splitlines():
        with suppress(ValueError, RecursionError, KeyError):
            return tomllib.loads(line)["state_dir"]
    return None
