"""Session churn, in which clients open a session, ask a few questions and end it, over and over."""

import asyncio
import itertools
import time
from contextlib import suppress
from functools import partial

from sheetbend.bench.clients.causes import SessionError
from sheetbend.bench.driver import Driver
from sheetbend.bench.plan import ClientEnding, LoadPlan

SLOW_QUERIES = 100
"""A slow reader asks so many that its receive window cannot hold their answers."""


class ChurnDriver(Driver):
    def __init__(self, plan: LoadPlan, process: int) -> None:
        super().__init__(plan, process)
        self._endings = itertools.islice(itertools.cycle(plan.endings), process, None)

    async def prepare(self) -> None:
        if self.plan.resume and not self.plan.round:
            with suppress(SessionError):
                await self.dialer.ask_all(self.plan.questions[:1])  # for the first ticket

    async def work(self) -> None:
        concurrency = self.plan.share(self.process)
        async with asyncio.TaskGroup() as group:
            if self.plan.rate is None:
                for _ in range(concurrency):
                    group.create_task(self._one_after_another())
                return
            room = asyncio.Semaphore(concurrency)
            async for due in self.schedule(self.plan.rate):
                await room.acquire()
                group.create_task(self._session(due)).add_done_callback(lambda _: room.release())

    async def _one_after_another(self) -> None:
        while (now := time.monotonic()) < self.end:
            await self._session(now)

    async def _session(self, due: float) -> None:
        late = time.monotonic() - due
        ending = next(self._endings)
        client = await self.open(partial(self.count, ending), ending, due)
        if client is None:
            return
        opened = time.monotonic()
        slow = ending is ClientEnding.SLOW_READER
        self.ask(client, ending, opened - late, client.room(SLOW_QUERIES if slow else self.plan.queries))
        if self.plan.patience and ending in (ClientEnding.RESET, ClientEnding.ABORT):
            client.flush()
            await asyncio.sleep(self.plan.patience)
        self.tally.abandoned[ending] += client.end(ending)
        if slow:
            await client.stall(self.plan.pause, self.plan.questions[0])
        if ending is not ClientEnding.ABORT:
            await client.drain()
            if slow:
                await asyncio.sleep(0.1)  # the server's goodbye may be right behind its last answer
                self.tally.outlasted += client.usable
            client.close()
        self.mark_finished(max(opened, client.last_answer))
