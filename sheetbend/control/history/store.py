"""Writes the history, and keeps it within its age and size. Each method blocks, and may raise sqlite3.Error or OSError.

It uses a rollback journal. A write-ahead log maps its index into memory, where damage to it would kill the process.
"""

import math
import sqlite3
import string
from collections.abc import Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from pathlib import Path

from resolver.wire import names
from resolver.wire.records import Key
from sheetbend.control.history.schema import BLOCK, DIGEST, IN_BLOCK, RETENTION, SCHEMA, has_tables
from sheetbend.observe.records import Context, RowBatch

LOCK_SECONDS = 3
"""How long a write waits for a reader."""
HEADROOM = 2 * 2**20
"""The part of `history.size` that is left free for the journal and the rows being written."""
ROWS_AT_ONCE = 64
"""The rows that one statement inserts, at a third of the cost of one statement for each."""

NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)
"""The errors that a full disk, a lack of inodes and an exceeded quota give."""

Retention = list[tuple[float, float]]
"""Times in order, each with the seconds for which the rows from then on are kept."""

_ADD_CONTEXT = f"INSERT INTO contexts VALUES (NULL, ?{', ?' * len(Context._fields)})"
_PLAIN = f"{string.ascii_lowercase}{string.digits}-_".encode()


class HistoryStore:
    def __init__(self, path: Path) -> None:
        if not path.exists():
            path.touch(0o600)
        self._path, self._inode = path, path.stat().st_ino
        with ExitStack() as undo:
            self._db = db = sqlite3.connect(path, timeout=LOCK_SECONDS, check_same_thread=False)
            undo.callback(db.close)
            if not has_tables(db):
                db.executescript(SCHEMA)
            db.executescript("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
            undo.pop_all()
        self._contexts: dict[Context, int] = {}
        """The IDs of the newest block's contexts. One that is missing here is merely stored again."""

    @property
    def detached(self) -> bool:
        """Whether the file has been removed or replaced."""
        return not self._path.exists() or self._path.stat().st_ino != self._inode

    def close(self) -> None:
        self._db.close()

    def append(self, batch: RowBatch, size: int) -> None:
        rows = [(at, _text(key), number, wait) for number, (_, each) in enumerate(batch) for at, key, wait in each]
        rows.sort(key=itemgetter(0))
        while rows:
            block, taken = divmod(self._one("SELECT coalesce(max(id), 0) + 1 FROM queries"), BLOCK)
            part, rows = rows[: BLOCK - taken], rows[BLOCK - taken :]
            with self._db:
                if not taken:
                    self._digest(block - 1)
                    self._contexts.clear()
                self._insert(block, part, batch)
            self.shrink(size)

    def shrink(self, size: int) -> None:
        """Removes the oldest rows until the file fits."""
        while self._one("PRAGMA page_count") * self._one("PRAGMA page_size") > size - HEADROOM:
            first, last = self._ends()
            if not last:
                return
            self._forget(first // BLOCK, "id <= :bound", bound=(first + last) // 2)

    def expire(self, before: float, since: float = -math.inf) -> None:
        """Removes the rows from between those times, wherever a change of the clock has put them."""
        statement = "SELECT DISTINCT +block FROM digests WHERE earliest < ? AND latest >= ? ORDER BY 1"
        for (block,) in (*self._db.execute(statement, [before, since]).fetchall(), (self._ends()[1] // BLOCK,)):
            self._forget(block, "time >= :since AND time < :bound", since=since, bound=before)

    def retention(self) -> Retention:
        """Returns what `retain` has stored."""
        if not self._one("SELECT count(*) FROM sqlite_master WHERE name = 'retention'"):
            return []
        return self._db.execute("SELECT since, keep FROM retention ORDER BY since").fetchall()

    def retain(self, retention: Retention) -> None:
        """Stores for how long rows are kept, so that a server that is told nothing about it can still expire them."""
        if retention != self.retention():
            with self._db as db:
                db.execute(RETENTION)
                db.execute("DELETE FROM retention")
                db.executemany("INSERT INTO retention VALUES (?, ?)", retention)

    def span(self) -> float:
        """Returns the seconds between the first row and the last."""
        first, last = (
            self._one(f"SELECT coalesce((SELECT time FROM queries WHERE id = {n}), 0)") for n in self._ends()
        )
        return last - first

    def _insert(self, block: int, rows: Sequence[tuple[float, str, int, float]], batch: RowBatch) -> None:
        values: list[object] = list(chain.from_iterable(rows))
        numbers = list(map(itemgetter(2), rows))
        ids = {number: self._context_id(block, batch[number][0]) for number in set(numbers)}
        values[2::4] = map(ids.__getitem__, numbers)
        for at in range(0, len(values), 4 * ROWS_AT_ONCE):
            some = values[at : at + 4 * ROWS_AT_ONCE]
            self._db.execute(f"INSERT INTO queries VALUES {','.join(['(NULL,?,?,?,?)'] * (len(some) // 4))}", some)

    def _context_id(self, block: int, context: Context) -> int:
        if context not in self._contexts:
            self._contexts[context] = self._db.execute(_ADD_CONTEXT, (block, *context)).lastrowid or 0
        return self._contexts[context]

    def _digest(self, block: int) -> None:
        self._db.execute("DELETE FROM digests WHERE block = ?", [block])
        self._db.execute(DIGEST, {"block": block})

    def _forget(self, block: int, condition: str, **values: float) -> None:
        """Removes rows even from a full disk. That has no room for a journal, so the journal is then kept in memory."""
        try:
            self._delete(block, condition, {"block": block, **values})
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF not in NO_ROOM:
                raise
            self._db.execute("PRAGMA journal_mode = MEMORY")
            try:
                self._delete(block, condition, {"block": block, **values})
            finally:
                self._db.execute("PRAGMA journal_mode = DELETE")

    def _delete(self, block: int, condition: str, values: dict[str, float]) -> None:
        """Deletes rows from a block, and every trace of them from its contexts and digests."""
        with self._db as db:
            if db.execute(f"DELETE FROM queries WHERE {IN_BLOCK} AND {condition}", values).rowcount:
                used = f"SELECT context FROM queries WHERE {IN_BLOCK}"
                db.execute(f"DELETE FROM contexts WHERE block = :block AND id NOT IN ({used})", values)
                self._contexts.clear()
                newest = self._ends()[1] // BLOCK
                if block < newest:
                    self._digest(block)
                db.execute("DELETE FROM digests WHERE block >= ?", [newest])

    def _ends(self) -> tuple[int, int]:
        """Returns the first and the last ID, or zeros."""
        return self._one("SELECT min(id) FROM queries"), self._one("SELECT max(id) FROM queries")

    def _one(self, statement: str) -> int:
        return self._db.execute(statement).fetchall()[0][0] or 0


@lru_cache(maxsize=8192)
def _text(key: Key) -> str:
    """Returns the question's name as a zone file spells it. dnspython is slow, so it gets only unusual names."""
    if not key:
        return ""
    labels, at = [], 0
    while length := key[at]:
        labels.append(key[at + 1 : (at := at + 1 + length)])
    return names.to_text(key[:-4]) if b"".join(labels).translate(None, _PLAIN) else b".".join(labels).decode() + "."
