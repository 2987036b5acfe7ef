"""A client process, and its parent's handle on it. They exchange pickles over the child's standard streams."""

import asyncio
import gc
import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import uvloop

from sheetbend.base.errors import UserError
from sheetbend.bench.churn import Churn
from sheetbend.bench.load import Load
from sheetbend.bench.plan import Plan
from sheetbend.bench.tally import LoadCounts
from sheetbend.bench.usage import raise_descriptor_limit

PROGRESS_EVERY = 0.25


class Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self.finished = self.lost = 0

    @classmethod
    async def spawn(cls, plans: Sequence[Plan], number: int) -> "Worker":
        # In a session of its own, Ctrl-C does not reach it. It ends when its input does, however the parent ends.
        pipe = asyncio.subprocess.PIPE
        command = (sys.executable, "-P", "-m", "sheetbend.bench.worker")
        worker = cls(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True))
        worker._stdin.write(_pack((plans, number)))
        return worker

    async def prepare(self, index: int, plan: Plan) -> None:
        """For a round of the plan that has this index, as `plan` varies it."""
        self.finished = self.lost = 0
        self._stdin.write(_pack((index, {"round": plan.round, "rate": plan.rate})))
        await self._read()

    async def run(self) -> LoadCounts:
        self._stdin.write(_pack("go"))
        while not isinstance(message := await self._read(), LoadCounts):
            self.finished, self.lost = message
        return message

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate()

    async def _read(self) -> Any:
        try:
            return await _unpack(self._stdout)
        except asyncio.IncompleteReadError:
            raise UserError("a client process of the benchmark ended early") from None


def _pack(message: object) -> bytes:
    data = pickle.dumps(message)
    return len(data).to_bytes(4) + data


async def _unpack(reader: asyncio.StreamReader) -> Any:
    return pickle.loads(await reader.readexactly(int.from_bytes(await reader.readexactly(4))))


def _tell(message: object) -> None:
    try:
        sys.stdout.buffer.write(_pack(message))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(1)


async def _serve() -> None:
    orders = asyncio.StreamReader()
    asyncio.get_running_loop().add_reader(0, lambda: orders.feed_data(os.read(0, 2**16) or os._exit(1)))
    plans, number = await _unpack(orders)
    drivers = [Churn(plan, number) if plan.kind == "churn" else Load(plan, number) for plan in plans]
    gc.freeze()  # a full collection of what was imported would show as the server's latency
    while True:
        index, changes = await _unpack(orders)
        driver = drivers[index]
        driver.again(**changes)
        await driver.prepare()
        _tell("ready")
        await _unpack(orders)
        run = asyncio.create_task(driver.run())
        while not run.done():
            await asyncio.wait([run], timeout=PROGRESS_EVERY)
            _tell((driver.tally.timeline.total(), driver.tally.lost.total()))
        await asyncio.sleep(0.01)  # the last endings leave
        _tell(run.result())


if __name__ == "__main__":
    raise_descriptor_limit()
    uvloop.run(_serve())
