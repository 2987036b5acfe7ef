"""The control plane's side of the history. Whatever goes wrong here costs rows, and nothing else."""

import asyncio
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sheetbend.base.errors import UserError
from sheetbend.base.threads import in_thread
from sheetbend.config.history import FILE
from sheetbend.control.health.judgement import Problem
from sheetbend.control.history import schema
from sheetbend.control.history.clients import Clients
from sheetbend.control.history.store import Store
from sheetbend.node.wiring.components import Components
from sheetbend.observe.history_rows import Batch, rows_in
from sheetbend.observe.records import HistoryRows

log = logging.getLogger(__name__)

WRITE_SECONDS = 1
EXPIRE_SECONDS = 60
BUFFER_ROWS = 200000
"""That wait for a slow disk."""
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
"""The last is what a missing table gives."""


class Writer:
    def __init__(self, state_dir: Path, limits: Counter[str]) -> None:
        self._limits = limits
        self._state_dir = state_dir
        self._store: Store | None = None
        self._waiting: Batch = []
        self._rows = 0
        self._failure = ""
        self._lock = asyncio.Lock()
        """Held to use the store."""
        self._closing: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def configure(self, components: Components) -> None:
        self._settings = components.config.history
        self._clients = Clients(components.config, components.local.groups.default.own)
        self._expire_at = 0.0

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
        """Returns after `close`, when all is written."""
        try:
            while self._waiting or not self._closing.done():
                await asyncio.wait([self._closing], timeout=WRITE_SECONDS)
                if self._waiting or time.monotonic() >= self._expire_at:
                    await self.write()
        finally:
            async with self._lock:
                self._close_store()

    def close(self) -> None:
        if not self._closing.done():
            self._closing.set_result(None)

    async def write(self) -> None:
        """When it returns, a reader finds all that was put before."""
        async with self._lock:
            batch, self._waiting, self._rows = self._waiting, [], 0
            clients = self._clients
            await clients.ask_router({context.client or "" for context, _ in batch})
            await in_thread(lambda: self._write(batch, clients))

    async def erase(self) -> None:
        """Raises UserError."""
        async with self._lock:
            self._waiting, self._rows = [], 0
            self._close_store()
            await in_thread(lambda: schema.erase(self._state_dir))
            self._failure = ""

    def _write(self, batch: Batch, clients: Clients) -> None:
        clients.read_leases()
        kept = [(shown, rows) for context, rows in batch if (shown := clients.present(context))]
        try:
            try:
                self._append(kept)
            except sqlite3.Error as error:
                if getattr(error, "sqlite_errorcode", 0) & 0xFF not in DAMAGED:
                    raise
                log.warning("%s is damaged (%s), so the history begins anew", self._state_dir / FILE, error)
                self._close_store()
                schema.erase(self._state_dir)
                self._append(kept)
        except (sqlite3.Error, OSError, UserError, UnicodeError) as error:  # a list's path need not be UTF-8
            self._close_store()
            self._limits["history_write"] += rows_in(kept)
            self._failure = getattr(error, "strerror", None) or str(error)
        else:
            self._failure = "" if kept else self._failure

    def _append(self, batch: Batch) -> None:
        """Old rows go first, which may make room on a full disk."""
        if self._store and self._store.detached:
            self._close_store()
        store = self._store = self._store or Store(self._state_dir / FILE)
        if time.monotonic() >= self._expire_at:
            self._expire_at = time.monotonic() + min(EXPIRE_SECONDS, self._settings.keep / 2)
            store.expire(time.time() - self._settings.keep)
            store.shrink(self._settings.size)
        store.append(batch, self._settings.size)

    def _close_store(self) -> None:
        if self._store:
            with suppress(sqlite3.Error):
                self._store.close()
        self._store = None
