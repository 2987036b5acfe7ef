"""Reads the configuration file and those that it includes. It imports little, so that commands start quickly."""

import re
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from sheetbend.base.errors import ConfigError
from sheetbend.base.files import expanded, read_text
from sheetbend.config.other_keys import advice_for_line


class KeyOrigin(NamedTuple):
    """Where a value was written."""

    key: str
    """Its place in the whole configuration, such as `forward[3]`."""
    source: str
    """The file or the environment variable that has the value."""
    own_key: str
    """Its place within that source, such as `forward[1]`."""


class Document:
    """Values from several sources, and the origin of each."""

    def __init__(self, path: Path | None = None, values: dict[str, Any] | None = None) -> None:
        """Takes the values of the file, or else those given. Raises ConfigError."""
        self.path = path
        self.values: dict[str, Any] = {}
        self.origins: list[KeyOrigin] = []
        self._merge(self.values, read_toml(path) if path else values or {}, "", str(path or ""))

    @property
    def folder(self) -> Path:
        return self.path.absolute().parent if self.path else Path.cwd()

    def include(self) -> None:
        """Merges in the files that the key `include` names. Raises ConfigError."""
        places = self.values.get("include", [])
        self.values["include"] = places = list(places) if isinstance(places, list | tuple) else [places]
        try:
            files = [file for place in places for file in self._files_at(place)]
        except (OSError, ValueError) as error:
            cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else error
            raise ConfigError(located(f"include: {cause}", self.path, self.origins)) from None
        for file in dict.fromkeys(files):
            if not (self.path and file.resolve() == self.path.resolve()):
                if "include" in (values := read_toml(file)):
                    raise ConfigError(f"{file}: include: only the main file can include others")
                self._merge(self.values, values, "", str(file))

    def note(self, key: str, source: str) -> None:
        """Records that `source` has replaced the key's value."""
        self.origins = [each for each in self.origins if not _within(each.key, key)]
        self.origins.append(KeyOrigin(key, source, key))

    def _files_at(self, place: object) -> list[Path]:
        if not isinstance(place, str | Path) or not str(place).strip() or "://" in str(place):
            raise ValueError("must be a list of folders or files in quotes")
        path = self.folder / expanded(str(place).strip())
        if "*" not in path.name and not path.is_dir():
            path.stat()
            return [path]
        folder, pattern = (path.parent, path.name) if "*" in path.name else (path, "*.[tT][oO][mM][lL]")
        return sorted(file for file in folder.iterdir() if file.match(pattern) and not file.name.startswith("."))

    def _merge(self, into: dict[str, Any], values: dict[str, Any], prefix: str, source: str) -> None:
        """Merges `values` into `into`. Tables are merged, lists grow, and any other value replaces the earlier one."""
        for name, value in values.items():
            key, old = f"{prefix}{name}", into.get(name)
            if isinstance(value, dict) and value and isinstance(old, dict | None) and key.count(".") < 3:
                self._merge(into.setdefault(name, {}), value, f"{key}.", source)
            elif isinstance(value, list) and isinstance(old, list | None) and (value or old):
                into[name], had = [*(old or ()), *value], len(old or ())
                self.origins += [
                    KeyOrigin(f"{key}[{had + at}]", source, f"{key}[{at}]") for at in range(1, len(value) + 1)
                ]
            elif isinstance(old, dict | list) and type(old) is not type(value):
                raise ConfigError(
                    f"{source}: {key}: an earlier file has a {'list' if isinstance(old, list) else 'table'} here"
                )
            elif value != {} or old is None:
                into[name] = value
                self.note(key, source)


def located(message: str, path: Path | None, origins: list[KeyOrigin]) -> str:
    """Prefixes a message that begins with a key with the file or variable that set that key."""
    key = message.partition(": ")[0]
    if not any(_within(key, each.key) or _within(each.key, key) for each in origins):  # its table lacks it
        key = key.rpartition(".")[0]
    holder = max((each for each in origins if _within(key, each.key)), key=lambda each: len(each.key), default=None)
    sources = dict.fromkeys(each.source for each in origins if each is holder or _within(each.key, key))
    if holder:
        message = holder.own_key + message.removeprefix(holder.key)
    where = " and ".join(filter(None, sources)) or path
    return f"{where}: {message}" if where else message


def _within(key: str, outer: str) -> bool:
    return key == outer or key.startswith((f"{outer}.", f"{outer}["))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text := read_text(path))
    except tomllib.TOMLDecodeError as error:
        lines = text.rstrip().split("\n")
        cause = str(error).replace("end of document", f"line {len(lines)}, the end of the file")
        number = int(re.findall(r"line (\d+)", cause)[-1])
        raise ConfigError(f"{path}: not valid TOML: {cause}{advice_for_line(lines[number - 1 : number])}") from None
    except (RecursionError, ValueError):
        raise ConfigError(f"{path}: a value is nested too deeply, or a number is too long") from None
