"""Loads the pages as a browser does, and notes what each waited for."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from benchmarks.pages.world import Page

PATIENCE = 5.0
"""Seconds after which a question counts as failed."""

Ask = Callable[[str, str], Awaitable[bytes]]
"""Takes a name and a type, and gives the resolver's answer."""


class Lookup(NamedTuple):
    name: str
    rdtype: str
    asked: float
    answered: float
    answer: bytes | None


class Visits:
    """Times are the event loop's."""

    def __init__(self, ask: Ask, pause: float) -> None:
        self.waits: list[float] = []
        self.lateness: list[float] = []
        """How long after its time each page began. It shows a machine that is too busy to measure on."""
        self.lookups: list[Lookup] = []
        self._ask, self._pause = ask, pause
        self._tasks = asyncio.TaskGroup()
        self._now = asyncio.get_running_loop().time

    async def load(self, pages: Sequence[Page]) -> None:
        """Each page begins at its own time, whatever the others still wait for."""
        began = self._now()
        async with self._tasks:
            for page in pages:
                await asyncio.sleep(began + page.start - self._now())
                self.lateness.append(self._now() - began - page.start)
                self._tasks.create_task(self._visit(page))

    async def _visit(self, page: Page) -> None:
        wait = await self._addresses([page.site])
        await asyncio.sleep(self._pause)
        self.waits.append(wait + await self._addresses(page.others))

    async def _addresses(self, hosts: Iterable[str]) -> float:
        """Asks for all three types together. Returns how long the addresses took."""
        began, awaited = self._now(), []
        for host in hosts:
            *addresses, _ = (self._tasks.create_task(self._look_up(host, each)) for each in ("A", "AAAA", "HTTPS"))
            awaited += addresses
        return max(await asyncio.gather(*awaited), default=began) - began

    async def _look_up(self, name: str, rdtype: str) -> float:
        asked = self._now()
        try:
            answer = await asyncio.wait_for(self._ask(name, rdtype), PATIENCE)
        except TimeoutError:
            answer = None
        self.lookups.append(Lookup(name, rdtype, asked, self._now(), answer))
        return self.lookups[-1].answered
