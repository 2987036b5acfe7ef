"""Reading lists, hosts files and zones from disk, without holding up the threads that serve."""

import hashlib
import re
import threading
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from urllib.parse import urlsplit

from resolver.local.lists import read_list
from resolver.local.names import host_name
from resolver.local.rpz import read_rpz
from resolver.local.rules import RuleTable
from resolver.local.sources import UNNAMED
from resolver.local.tally import Tally
from sheetbend.config.local import ListsConfig, LocalConfig, Source
from sheetbend.errors import ConfigError

COPY_FORMAT = 1
CHUNK_CHARACTERS = 8192
"""About a millisecond of work."""

_ZONE_FILE = re.compile(r"db\.(.+)|(.+)\.(?:zone|db)")
_FILE_WORDS = {
    *("db", "zone", "named", "hosts", "txt", "conf", "signed", "unsigned", "bak", "old", "new", "orig"),
    *("fwd", "forward", "rev", "reverse", "master", "primary"),
}
"""At either end, more likely part of the file's name than of the zone's."""


class ListSource(NamedTuple):
    kind: str
    place: Source

    @property
    def label(self) -> str:
        """A URL's query often holds an access key, so it is not shown."""
        return self.place.partition("?")[0] if isinstance(self.place, str) else str(self.place)

    def path(self, state_dir: Path) -> Path:
        """The file itself, or the last good copy of a URL."""
        if isinstance(self.place, Path):
            return self.place
        digest = hashlib.sha256(f"{self.kind} {self.place}".encode()).hexdigest()[:32]
        return state_dir / "lists" / f"{digest}.v{COPY_FORMAT}"

    def read(self, lines: Iterator[str], table: RuleTable, ttl: int) -> Tally:
        """Adds the list's rules to the table. Raises DataError."""
        tally = Tally(self.kind, self.label)
        if self.kind == "rpz":
            name = self.place.name if isinstance(self.place, Path) else PurePosixPath(urlsplit(self.place).path).name
            # Triggers are relative to the origin, so a wrong guess does no harm.
            origin = host_name(re.sub(r"^db\.|\.(zone|db|txt)$", "", name.lower())) or UNNAMED
            read_rpz(lines, tally, table, origin, ttl)
        else:
            read_list(lines, tally, table, allows=self.kind == "allowlist")
        return tally


def lists_of(table: ListsConfig) -> list[ListSource]:
    kinds = {"allowlist": table.allowlists, "rpz": table.rpz, "blocklist": table.blocklists}
    return [ListSource(kind, place) for kind, places in kinds.items() for place in places]


def all_lists(local: LocalConfig) -> list[ListSource]:
    """Each once, however many groups use it."""
    return list(dict.fromkeys(source for table in (local, *local.groups) for source in lists_of(table)))


def origin_from(file_name: str) -> bytes | None:
    """`home.arpa.zone`, `home.arpa.db` and `db.home.arpa` are all home.arpa. None if there is any doubt."""
    form = _ZONE_FILE.fullmatch(file_name.lower())
    name = form[1] or form[2] if form else ""
    labels = name.split(".")
    return host_name(name) if len(labels) > 1 and _FILE_WORDS.isdisjoint((labels[0], labels[-1])) else None


def size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def lines_of(path: Path, strict: bool = False) -> Iterator[str]:
    """A byte that is not UTF-8 spoils only its own line, which is then junk; with `strict` it is an error."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield from paced(file, str(path), strict)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def paced(file: IO[str], label: str, strict: bool) -> Iterator[str]:
    """In a thread, hands the interpreter's lock over after each chunk. Left alone, it would do so every 5 ms."""
    in_thread = threading.current_thread() is not threading.main_thread()
    before = 0
    while lines := file.readlines(CHUNK_CHARACTERS):
        for number, line in enumerate(lines if strict else lines[:1], before + 1):
            utf16 = number == 1 and line.startswith("\ufffd\ufffd") and "\0" in line
            if utf16 or (strict and "\ufffd" in line.partition(";")[0]):
                raise ConfigError(f"{label}: line {number}: not UTF-8 text; save the file as UTF-8")
        yield from lines
        before += len(lines)
        if in_thread:
            time.sleep(1e-5)
