"""Turns the history on and off as the configuration says. While it is off, nothing of it is imported."""

import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING

from boundary.tasks import Tasks
from sheetbend.base.errors import UserError
from sheetbend.config.history import FILE
from sheetbend.control.health.judgement import Problem
from sheetbend.node.wiring.components import Components
from sheetbend.observe.records import HistoryRows

if TYPE_CHECKING:
    from sheetbend.control.history.writer import Writer

log = logging.getLogger(__name__)


class History:
    def __init__(self, limits: Counter[str], collect: Callable[[], Awaitable[None]]) -> None:
        """`collect` has the workers hand in their rows."""
        self._limits, self._collect = limits, collect
        self._keep = 0.0
        self._tasks = Tasks()
        self._writer: Writer | None = None

    async def configure(self, components: Components) -> None:
        """Without `keep` the file is erased, since nothing would remove its rows as they grow old."""
        config = components.config
        self._keep = config.history.keep
        if self._keep:
            from sheetbend.control.history.writer import Writer

            if not self._writer:
                self._writer = Writer(config.state_dir, self._limits)
                self._tasks.spawn(self._writer.run(), "writing the history")
            self._writer.configure(components)
            return
        await self.close()
        if (config.state_dir / FILE).exists():
            from sheetbend.control.history.schema import erase

            try:
                erase(config.state_dir)
                log.info("erased the history, since it is off")
            except UserError as error:
                log.warning("%s", error)

    def put(self, rows: HistoryRows) -> None:
        if self._writer:
            self._writer.put(rows)

    def problems(self) -> Iterator[Problem]:
        yield from self._writer.problems() if self._writer else ()

    async def write(self) -> float:
        """Brings the file up to date for a reader, and returns `keep`."""
        if self._keep:
            await self._collect()
        if self._writer:
            await self._writer.write()
        return self._keep

    async def erase(self) -> None:
        await self._collect()
        if self._writer:
            await self._writer.erase()

    async def close(self) -> None:
        """Writes what is waiting."""
        writer, self._writer = self._writer, None
        if writer:
            writer.close()
            await self._tasks.finished()
