"""Turns the history on and off as the configuration says. While there is none, nothing of it is imported."""

import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from boundary.tasks import Tasks
from sheetbend.base.errors import UserError
from sheetbend.config.state_dir import HISTORY_FILE
from sheetbend.control.health.judgement import Problem
from sheetbend.control.runtime import Runtime
from sheetbend.node.node import Node
from sheetbend.observe.records import HistoryRows

if TYPE_CHECKING:
    from sheetbend.control.history.writer import HistoryWriter

log = logging.getLogger(__name__)


class History:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._keep = 0.0
        self._tasks = Tasks(runtime.health.task_failed)
        self._writer: HistoryWriter | None = None

    async def follow_config(self) -> None:
        """Starts or stops the writer. Only `keep = 0` erases the file; without `keep`, old rows expire as planned."""
        config = self._runtime.config
        self._keep = config.history.keep or 0
        exists = any(config.state_dir.glob(f"{HISTORY_FILE}*"))
        if self._keep or (exists and config.history.keep is None):
            from sheetbend.control.history.writer import HistoryWriter

            if not self._writer:
                self._writer = HistoryWriter(config.state_dir, self._runtime.host.limits)
                self._tasks.spawn(self._writer.run(), "writing the history")
            self._writer.configure(self._runtime.components)
            return
        await self.close()
        if exists:
            from sheetbend.control.history.schema import erase

            try:
                erase(config.state_dir)
                log.info("erased the history, since history.keep is 0")
            except UserError as error:
                log.warning("%s", error)

    def put(self, rows: HistoryRows) -> None:
        if self._writer:
            self._writer.put(rows)

    def problems(self) -> Iterator[Problem]:
        yield from self._writer.problems() if self._writer else ()

    async def write(self) -> float:
        """Brings the file up to date for a reader, and returns the greatest age of a row, or 0 if none are recorded."""
        if self._keep:
            await self._runtime.nodes.call_quickly(Node.catch_up)
        if writer := self._writer:  # a reload may drop it meanwhile
            await writer.write()
            return self._keep and max(self._keep, writer.longest_keep)
        return 0

    async def erase(self) -> None:
        await self._runtime.nodes.call_quickly(Node.catch_up)
        if self._writer:
            await self._writer.erase()

    async def close(self) -> None:
        """Writes the rows that are waiting, and stops the writer."""
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
            await self._tasks.finished()
