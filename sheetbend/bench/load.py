"""Steady load: queries on sessions that stay open. One that the server ends is replaced."""

import asyncio
import time
from collections import deque
from functools import partial

from sheetbend.bench.clients.session import LoadSession, SentQuery, wait_for_event
from sheetbend.bench.driver import Driver
from sheetbend.bench.plan import ClientEnding, LoadPlan

TICK = 0.05
"""How often a session is checked for queries that have timed out, and for the end of the run."""


class LoadDriver(Driver):
    def __init__(self, plan: LoadPlan, process: int) -> None:
        super().__init__(plan, process)
        self._first: list[LoadSession | None] = []
        self._clients: deque[LoadSession] = deque()
        self._room = asyncio.Event()
        self._asking = True

    async def prepare(self) -> None:
        self._asking = True
        self._first = await asyncio.gather(*(self._open() for _ in range(self.plan.share(self.process))))

    async def work(self) -> None:
        async with asyncio.TaskGroup() as group:
            for client in self._first:
                group.create_task(self._keep_open(client))
            if self.plan.rate is None:
                await asyncio.sleep(self.plan.round_seconds)
            else:
                async for due in self.schedule(self.plan.rate):
                    await self._place(due)
            self._asking = False

    async def _open(self) -> LoadSession | None:
        return await self.open(self._outcome, ClientEnding.WAIT, time.monotonic())

    def _outcome(self, asked: SentQuery, result: bytes | str) -> None:
        self.count(ClientEnding.WAIT, asked, result)
        if isinstance(result, bytes):
            self.mark_finished(time.monotonic())

    async def _keep_open(self, client: LoadSession | None) -> None:
        while True:
            if client:
                await self._use(client)
            if not self._asking:
                return
            client = await self._open()

    async def _use(self, client: LoadSession) -> None:
        client.on_read = partial(self._fill, client) if self.plan.rate is None else self._room.set
        self._clients.append(client)
        while self._asking:
            client.expire()
            client.on_read()
            client.flush()
            await asyncio.sleep(min(TICK, max(0.001, abs(self.end - time.monotonic()))))
            if not client.usable:
                break
        self._clients.remove(client)
        await client.drain()
        client.close()

    def _fill(self, client: LoadSession) -> None:
        if (now := time.monotonic()) < self.end:
            self.ask(client, ClientEnding.WAIT, now, client.room(self.plan.queries))

    async def _place(self, due: float) -> None:
        """Sends one query on the next session that has room, as soon as there is one."""
        while time.monotonic() < self.last_start:
            for _ in range(len(self._clients)):
                self._clients.rotate()
                if (client := self._clients[0]).room(self.plan.queries):
                    self.ask(client, ClientEnding.WAIT, due)
                    asyncio.get_running_loop().call_soon(client.flush)  # with all else that is due by then
                    return
            self._room.clear()
            await wait_for_event(self._room, TICK)
        self.tally.missed += 1
