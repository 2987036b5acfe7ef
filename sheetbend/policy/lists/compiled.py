"""Compiles the lists once, into a file in the state directory that every process maps."""

import fcntl
import hashlib
import logging
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from resolver.stages.blocking.tally import Tally
from sheetbend.base import durable
from sheetbend.base.files import replacing
from sheetbend.base.memory import release_memory
from sheetbend.base.version import VERSION
from sheetbend.policy.lists.rule_file import COLUMNS, FORMAT, read_table, write_table
from sheetbend.policy.lists.sources import Digests, ListSource, lines_of, new_table
from sheetbend.policy.table import RuleTable

log = logging.getLogger(__name__)

COMPILER = FORMAT, VERSION, sys.byteorder
"""What a compiled file depends on besides its sources. Another release may read the same list differently."""


@dataclass(frozen=True)
class ListInputs:
    """All that the rule table is compiled from."""

    state_dir: Path
    ttl: int
    """The TTL of those records in policy zones that give none."""
    sources: tuple[tuple[ListSource, str | None], ...]
    """Each list with its digest, which is None for a URL of which there is no copy."""

    @property
    def file(self) -> Path:
        return self.state_dir / "compiled" / f"rules.v{FORMAT}"

    @property
    def identity(self) -> str:
        sources = [(source.kind, str(source.place), source.trusted, digest) for source, digest in self.sources]
        return hashlib.sha256(ascii((COMPILER, self.ttl, sources)).encode()).hexdigest()

    @property
    def empty(self) -> bool:
        return all(digest is None for _, digest in self.sources)


@dataclass
class CompiledLists:
    inputs: ListInputs
    table: RuleTable
    tallies: dict[ListSource, Tally]
    mapped: os.stat_result | None = None
    """The file as it was when it was mapped. None while the table is in this process's memory."""

    def serves(self, inputs: ListInputs) -> bool:
        """Returns whether the table was compiled from these inputs, and nobody has touched its file."""
        try:
            return self.inputs == inputs and (not self.mapped or _stamp(self.mapped) == _stamp(inputs.file.stat()))
        except OSError:
            return False

    def store(self) -> None:
        """Moves a table from memory into the file, if that can be written."""
        if self.inputs.empty:
            with suppress(OSError):
                _clear(self.inputs.file.parent)
        elif not self.mapped:
            with _lock(self.inputs.file.parent) as failure:
                self._store(failure)

    def _store(self, failure: OSError | None) -> None:
        """Writes the file and maps it. The caller holds the lock, or passes the error that kept it from the lock."""
        file, stored = self.inputs.file, None
        with durable.reporting(file):  # each process then keeps the lists in its memory
            if failure:
                raise failure
            _clear(file.parent)  # first, so that the disk needs no room for drafts of killed processes
            with replacing(file, mode=0o400) as draft:
                write_table(draft, self.inputs.identity, self.table, list(self.tallies.values()))
            stored = _map(self.inputs)
        if stored:  # the contents are the same, so a lookup in another thread may see any mix of old and new
            for name in ("keys", *COLUMNS):
                setattr(self.table, name, getattr(stored.table, name))
            self.mapped = stored.mapped
            release_memory()


def compiled_lists(inputs: ListInputs, store: bool) -> CompiledLists:
    """Maps the file if it is up to date, and else compiles the lists. Writes only with `store`. Raises ConfigError."""
    if inputs.empty:
        lists = _compile(inputs)
        if store:
            lists.store()
        return lists
    if not store:
        return _map(inputs) or _compile(inputs)
    with _lock(inputs.file.parent) as failure:
        if mapped := _map(inputs):
            return mapped
        lists = _compile(inputs)
        lists._store(failure)
        return lists


def _compile(inputs: ListInputs) -> CompiledLists:
    paths = {source: source.path(inputs.state_dir) for source, digest in inputs.sources if digest is not None}
    table = new_table(paths.values())
    tallies, sources = {}, []
    for source, _ in inputs.sources:
        read: Digests = {}
        if path := paths.get(source):
            tallies[source] = source.read(lines_of(path, read=read), table, inputs.ttl)
        else:
            tallies[source] = Tally(source.kind, source.label, absent=True)
        sources.append((source, read[path] if path else None))
    table.seal()
    if paths:
        log.debug("compiled the lists")
    return CompiledLists(replace(inputs, sources=tuple(sources)), table, tallies)


def _map(inputs: ListInputs) -> CompiledLists | None:
    try:
        # Root reads this in a directory of the unprivileged user's.
        with os.fdopen(os.open(inputs.file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            status = os.fstat(file.fileno())
            found = read_table(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), inputs.identity)
    except (OSError, ValueError):  # an empty file cannot be mapped
        return None
    if not found:
        return None
    table, tallies = found
    return CompiledLists(inputs, table, dict(zip(dict(inputs.sources), tallies, strict=True)), status)


@contextmanager
def _lock(folder: Path) -> Iterator[OSError | None]:
    """Waits until no other process or thread compiles. Yields the error, if there is no lock to be had."""
    failure = None
    with ExitStack() as cleanup:
        try:
            folder.mkdir(mode=0o700, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            cleanup.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            cleanup.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # a child forked meanwhile would keep it
        except OSError as error:
            failure = error
        yield failure


def _clear(folder: Path) -> None:
    """Removes the compiled files and their drafts. A process that has mapped one keeps its contents."""
    for file in (*folder.glob("rules.v*"), *folder.glob(".rules.v*.tmp")):
        file.unlink(missing_ok=True)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
