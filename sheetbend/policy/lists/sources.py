"""Reading lists, hosts files and zones from disk, without holding up the threads that serve."""

import hashlib
import io
import re
import secrets
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from resolver.stages.blocking.rules import Rank
from resolver.stages.blocking.tally import Tally
from resolver.wire.names import host_name
from sheetbend.base.errors import ConfigError
from sheetbend.config.local import ListsConfig, LocalConfig, Source
from sheetbend.policy.formats.lists import read_list
from sheetbend.policy.formats.own_names import UNNAMED
from sheetbend.policy.formats.rpz import read_rpz
from sheetbend.policy.table import RuleTable

COPY_FORMAT = 1
CHUNK_CHARACTERS = 8192
"""The characters that are read between two pauses, which is about a millisecond of work."""

_ZONE_FILE = re.compile(r"db\.(.+)|(.+)\.(?:zone|db)")
_FILE_WORDS = {
    *("db", "zone", "named", "hosts", "txt", "conf", "signed", "unsigned", "bak", "old", "new", "orig"),
    *("fwd", "forward", "rev", "reverse", "master", "primary"),
}
"""Labels that, at either end of a file's name, are more likely not part of the zone's name."""

Digests = dict[Path, str]
"""The SHA-256 of files' contents. Size and time of change would not do: an edit can keep both."""


class ListSource(NamedTuple):
    """One blocklist, allowlist or policy zone of the configuration, which is a file or a URL."""

    kind: str
    place: Source
    trusted: bool = False
    """Whether it may rewrite answers. Any other list can only block and allow."""

    @property
    def label(self) -> str:
        """The list's name in messages. A URL's query is left out, since it often holds an access key."""
        return self.place.partition("?")[0] if isinstance(self.place, str) else str(self.place)

    @property
    def is_transfer(self) -> bool:
        return isinstance(self.place, str) and self.place.startswith("axfr:")

    def path(self, state_dir: Path) -> Path:
        """Returns the file itself, or the last good copy of a URL."""
        if isinstance(self.place, Path):
            return self.place
        digest = hashlib.sha256(f"{self.kind} {self.place}".encode()).hexdigest()[:32]
        return state_dir / "lists" / f"{digest}.v{COPY_FORMAT}"

    def read(self, lines: Iterator[str], table: RuleTable, ttl: int) -> Tally:
        """Adds the list's rules to the table."""
        tally = Tally(self.kind, self.label)
        if self.kind == "rpz":
            name = self.place.name if isinstance(self.place, Path) else PurePosixPath(urlsplit(self.place).path).name
            # Triggers are relative to the origin, so a wrong guess does no harm.
            origin = host_name(re.sub(r"^db\.|\.(zone|db|txt)$", "", name.lower())) or UNNAMED
            read_rpz(lines, tally, table, origin, ttl, self.trusted)
        else:
            read_list(lines, tally, table, Rank.ALLOWLIST if self.kind == "allowlist" else None, self.trusted)
        return tally


def lists_of(table: ListsConfig, local: LocalConfig) -> list[ListSource]:
    """Returns the lists of `[local]` or of one group. A file is the user's own, and so trusted."""
    kinds = {"allowlist": table.allowlists, "rpz": table.rpz, "blocklist": table.blocklists}
    return [
        ListSource(kind, place, isinstance(place, Path) or place in local.trusted_lists)
        for kind, places in kinds.items()
        for place in places
    ]


def all_lists(local: LocalConfig) -> list[ListSource]:
    """Returns the lists of `[local]` and of all groups, each only once."""
    return list(dict.fromkeys(source for table in (local, *local.groups) for source in lists_of(table, local)))


def origin_from(file_name: str) -> bytes | None:
    """Guesses a zone's name from a file's, such as `home.arpa.zone` or `db.home.arpa`. Returns None if in doubt."""
    form = _ZONE_FILE.fullmatch(file_name.lower())
    name = form[1] or form[2] if form else ""
    labels = name.split(".")
    return host_name(name) if len(labels) > 1 and _FILE_WORDS.isdisjoint((labels[0], labels[-1])) else None


def new_table(paths: Iterable[Path]) -> RuleTable:
    """Returns an empty table for these files. Its hash has a secret prime that fits one digit of a Python int."""
    size = 0
    for path in paths:
        with _blaming(path):
            size += path.stat().st_size
    candidates = count(2**29 + secrets.randbits(28) | 1, 2)
    return RuleTable(size, next(number for number in candidates if pow(2, number - 1, number) == 1))  # Fermat's test


def digest_of(path: Path) -> str:
    """Returns a file's SHA-256, or an empty text for a pipe, which can be read only once. Raises ConfigError."""
    with _blaming(path):
        if path.is_fifo():
            return ""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def digests_file(copy: Path) -> Path:
    """Returns the file that has the digests of a URL's last two downloads, one on each line."""
    return copy.with_suffix(".sha256")


def is_whole(copy: Path, digest: str) -> bool:
    """Whether a URL's copy with this digest is what was downloaded. Early releases kept no digest to tell by."""
    try:
        return digest.encode() in digests_file(copy).read_bytes().split()
    except OSError:
        return True


def usable_digest(source: ListSource, state_dir: Path) -> str | None:
    """Returns the list's digest, or None for a URL of which there is no whole copy. Raises ConfigError."""
    if (path := source.path(state_dir)) == source.place:
        return digest_of(path)
    with suppress(ConfigError):
        if is_whole(path, digest := digest_of(path)):
            return digest
    return None


def lines_of(path: Path, strict: bool = False, read: Digests | None = None) -> Iterator[str]:
    """Yields a file's lines. A byte that is not UTF-8 makes its line junk or, with `strict`, is an error.

    `read` gets the digest of the very bytes that the lines came from, as the file may be changing.
    """
    with _blaming(path), _DigestedFile(path) as raw:
        with io.TextIOWrapper(io.BufferedReader(raw), encoding="utf-8-sig", errors="replace") as file:
            yield from _paced(file, str(path), strict)
        if read is not None:
            read[path] = raw.digest.hexdigest()


class _DigestedFile(io.FileIO):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.digest = hashlib.sha256()

    def readinto(self, buffer: Any) -> int:
        size = super().readinto(buffer) or 0
        self.digest.update(buffer[:size])
        return size


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None


def _paced(file: IO[str], label: str, strict: bool) -> Iterator[str]:
    """Yields a file's lines. In a thread, it releases the GIL after each chunk, and not only every 5 ms."""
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
