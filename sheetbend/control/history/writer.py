"""The control plane's side of the history. Whatever goes wrong here costs rows, and nothing else."""

import asyncio
import logging
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from sheetbend.base import durable
from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.state_dir import HISTORY_FILE
from sheetbend.control.health.judgement import Problem
from sheetbend.control.history import schema
from sheetbend.control.history.clients import ClientNames
from sheetbend.control.history.store import HEADROOM, HistoryStore, Retention
from sheetbend.node.wiring.components import Components
from sheetbend.observe.records import HistoryRows, RowBatch, rows_in

log = logging.getLogger(__name__)

LOOK_SECONDS = 1
WRITE_SECONDS, WRITE_ROWS = 30, 1000
"""Rows are written after this time, at this number, or for a reader.

A write costs some 30 KiB however few it has, which wears out an SD card.
"""
EXPIRE_SECONDS = 900
"""The time between removals of old rows, each of which rewrites some 200 KiB. Readers hide what is overdue."""
YEAR, CLOCK_TRUSTED_AFTER = 365 * 86400, 3600
"""Rows that seem to be a year overdue suggest a wrong clock. They go only once it has held for so many seconds."""
BUFFER_ROWS = 200000
"""The most rows that wait for a slow disk."""
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
"""The errors that show a damaged database. A missing table gives the last."""


class HistoryWriter:
    def __init__(self, state_dir: Path, limits: Counter[str]) -> None:
        self._limits = limits
        self._state_dir = state_dir
        self._store: HistoryStore | None = None
        self._waiting: RowBatch = []
        self._rows = self._size_found = 0
        self._failure = ""
        self._lost_rows = False
        self._write_at = 0.0
        self.longest_keep = 0.0
        self._clock_offset = self._clock_trusted_at = math.inf
        self._lock = asyncio.Lock()
        """Held to use the store."""
        self._closing: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def configure(self, components: Components) -> None:
        self._settings = components.config.history
        self._clients = ClientNames(components.config, components.local.groups.default.own)
        self._expire_at, self._configured_at = 0.0, time.time()

    def problems(self) -> Iterator[Problem]:
        if self._failure:
            text = f"The history cannot be written ({self._failure}); check the disk, or `sheetbend history --erase`."
            yield Problem("the history", text)
        if self._clients.problem:
            yield self._clients.problem

    def put(self, rows: HistoryRows) -> None:
        if self._rows < BUFFER_ROWS:
            self._waiting += rows.batch
            self._rows += rows.queries
        else:
            self._limits["history_buffer"] += rows.queries

    async def run(self) -> None:
        """Writes rows as they become due. Returns after `close`, when all are written."""
        try:
            while self._waiting or not self._closing.done():
                await asyncio.wait([self._closing], timeout=LOOK_SECONDS)
                now = time.monotonic()
                rows_are_due = now >= self._write_at or self._rows >= WRITE_ROWS or self._closing.done()
                if (self._waiting and rows_are_due) or now >= self._expire_at:
                    await self.write()
        finally:
            async with self._lock:
                self._close_store()

    def close(self) -> None:
        if not self._closing.done():
            self._closing.set_result(None)

    async def write(self) -> None:
        """Writes the waiting rows now, so that a reader finds them."""
        async with self._lock:
            batch, self._waiting, self._rows = self._waiting, [], 0
            self._write_at = time.monotonic() + WRITE_SECONDS if batch else self._write_at
            clients = self._clients
            await clients.ask_router({context.client or "" for context, _ in batch})
            await in_thread(lambda: self._write(batch, clients))

    async def erase(self) -> None:
        """Erases the history, with the rows that are waiting. Raises UserError."""
        async with self._lock:
            self._waiting, self._rows = [], 0
            self._close_store()
            await in_thread(lambda: schema.erase(self._state_dir))
            self._failure = ""

    def _write(self, batch: RowBatch, clients: ClientNames) -> None:
        clients.read_leases()
        kept = [(shown, rows) for context, rows in batch if (shown := clients.present(context))]
        try:
            try:
                self._append(kept)
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in DAMAGED:
                    raise
                self._close_store()
                durable.set_aside(self._state_dir / HISTORY_FILE, str(error))
                (self._state_dir / f"{HISTORY_FILE}-journal").unlink(missing_ok=True)
                self._append(kept)
        except (sqlite3.Error, OSError, UserError, UnicodeError) as error:  # a list's path need not be UTF-8
            self._close_store()
            self._limits["history_write"] += rows_in(kept)
            self._failure = getattr(error, "strerror", None) or str(error)
            self._expire_at, self._lost_rows = time.monotonic() + durable.RETRY_SECONDS, self._lost_rows or bool(kept)
            self._write_at = 0
        else:
            if kept or not self._lost_rows:
                self._failure, self._lost_rows = "", False

    def _append(self, batch: RowBatch) -> None:
        """Expires old rows if that is due, which may make room on a full disk, and then adds the batch."""
        settings, path = self._settings, self._state_dir / HISTORY_FILE
        if due := time.monotonic() >= self._expire_at:
            self._expire_at = time.monotonic() + min(EXPIRE_SECONDS, (settings.keep or math.inf) / 2)
            self._expire_set_aside()
        if self._store and self._store.detached:
            self._close_store()
        if not (batch or settings.keep or path.exists()):
            return
        if not self._store:
            self._store, due = HistoryStore(path), True
            self._size_found = path.stat().st_size + HEADROOM
        size = settings.size if settings.governs_old_rows else max(settings.size, self._size_found)
        if due:
            retention = self._retention(self._store)
            self._expire(self._store, retention)
            self._store.shrink(size)
            self._store.retain(retention)
        self._store.append(batch, size)

    def _retention(self, store: HistoryStore) -> Retention:
        """Returns how long rows are kept. The user's `keep` holds for all, and that of `--console` only from now on."""
        keep, stored = self._settings.keep, store.retention()
        if keep and self._settings.governs_old_rows:
            return [(0, keep)]
        if not keep:
            return stored
        stored = stored or [(0, max(keep, store.span()))]  # an early file's rows were kept for at least as long
        if stored[-1][1] == keep:
            return stored
        return [*stored, (max(self._configured_at, stored[-1][0] + 1), keep)]

    def _expire(self, store: HistoryStore, retention: Retention) -> None:
        now, running = time.time(), time.monotonic()
        if abs(now - running - self._clock_offset) > YEAR:
            self._clock_offset, self._clock_trusted_at = now - running, running + CLOCK_TRUSTED_AFTER
        overdue = math.inf if running >= self._clock_trusted_at else YEAR
        for (since, keep), (until, _) in pairwise([*retention, (math.inf, 0)]):
            store.expire(min(until, now - keep), max(since, now - keep - overdue))
        self.longest_keep = max((keep for _, keep in retention), default=0)
        self._expire_at = min(self._expire_at, running + (self.longest_keep or math.inf) / 2)

    def _expire_set_aside(self) -> None:
        """Removes a damaged database that was set aside, once even its newest row would have expired."""
        if keep := self.longest_keep:
            for path in schema.set_aside_files(self._state_dir):
                if path.stat().st_mtime < time.time() - keep:
                    path.unlink()

    def _close_store(self) -> None:
        if self._store:
            with suppress(sqlite3.Error):
                self._store.close()
        self._store = None
