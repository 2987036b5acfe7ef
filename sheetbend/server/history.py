"""Turns the history on and off as the configuration says. While it is off, nothing of it is imported."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from boundary.tasks import Tasks
from sheetbend.config.history import FILE
from sheetbend.errors import UserError
from sheetbend.health.judgement import Problem
from sheetbend.logs.records import HistoryRows
from sheetbend.wiring.components import Components

if TYPE_CHECKING:
    from sheetbend.history.keeper import Keeper

log = logging.getLogger(__name__)


class History:
    def __init__(self, limits: Counter[str]) -> None:
        self._limits = limits
        self._tasks = Tasks()
        self._keeper: Keeper | None = None

    async def configure(self, components: Components) -> None:
        """Without `keep` the file is erased, since nothing would remove its rows as they grow old."""
        config = components.config
        if config.history.keep:
            from sheetbend.history.keeper import Keeper

            if not self._keeper:
                self._keeper = Keeper(config.state_dir, self._limits)
                self._tasks.spawn(self._keeper.run(), "writing the history")
            self._keeper.configure(components)
            return
        await self.close()
        if (config.state_dir / FILE).exists():
            from sheetbend.history.schema import erase

            try:
                erase(config.state_dir)
                log.info("erased the history, since it is off")
            except UserError as error:
                log.warning("%s", error)

    def put(self, rows: HistoryRows) -> None:
        if self._keeper:
            self._keeper.put(rows)

    def problems(self) -> Iterator[Problem]:
        yield from self._keeper.problems() if self._keeper else ()

    async def write(self) -> None:
        if self._keeper:
            await self._keeper.write()

    async def erase(self) -> None:
        if self._keeper:
            await self._keeper.erase()

    async def close(self) -> None:
        """Writes what is waiting."""
        keeper, self._keeper = self._keeper, None
        if keeper:
            keeper.close()
            await self._tasks.finished()
