"""A client process. The parent calls the methods of `ClientProcess` over the channel that all our children use."""

import asyncio
import gc
import os
import socket

import uvloop

from boundary.tasks import Tasks
from sheetbend.base.channel import Channel
from sheetbend.bench.churn import ChurnDriver
from sheetbend.bench.driver import Driver
from sheetbend.bench.load import LoadDriver
from sheetbend.bench.plan import LoadPlan
from sheetbend.bench.tally import LoadCounts
from sheetbend.bench.usage import raise_descriptor_limit


class ClientProcess:
    def __init__(self) -> None:
        self._drivers: dict[int, Driver] = {}

    async def prepare(self, server: int, plan: LoadPlan, process: int) -> None:
        """Readies a round against one server. The questions, endings and tickets go on from its last round."""
        if server not in self._drivers:
            self._drivers[server] = (ChurnDriver if plan.kind == "churn" else LoadDriver)(plan, process)
            gc.freeze()  # a full collection of what was imported would show as the server's latency
        self._driver = self._drivers[server]
        self._driver.plan, self._driver.tally = plan, LoadCounts()
        await self._driver.prepare()

    async def run(self) -> LoadCounts:
        tally = await self._driver.run()
        await asyncio.sleep(0.01)  # lets the last sessions send their endings
        return tally

    def progress(self) -> tuple[int, int]:
        """Returns the work that is finished in this round, and the answers lost."""
        return self._driver.tally.timeline.total(), self._driver.tally.lost.total()


def serve_parent(line: socket.socket) -> None:
    async def serve() -> None:
        await (await Channel.over(line)).serve(ClientProcess(), Tasks().spawn)
        os._exit(0)  # the parent has ended, so nobody wants the rest of the round

    raise_descriptor_limit()
    uvloop.run(serve())
