"""A client process, and its parent's handle on it. They exchange pickles over the child's standard streams."""

import asyncio
import os
import pickle
import resource
import sys
from contextlib import suppress
from typing import Any

import uvloop

from sheetbend.bench.churn import Churn
from sheetbend.bench.load import Load
from sheetbend.bench.plan import Plan
from sheetbend.bench.tally import Tally
from sheetbend.errors import UserError

PROGRESS_EVERY = 0.25


class Worker:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        assert process.stdin and process.stdout
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self.finished = self.lost = 0

    @classmethod
    async def spawn(cls, plan: Plan, number: int) -> "Worker":
        # In a session of its own, Ctrl-C does not reach it. It ends when its input does, however the parent ends.
        pipe = asyncio.subprocess.PIPE
        command = (sys.executable, "-P", "-m", "sheetbend.bench.worker")
        worker = cls(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True))
        worker._stdin.write(pickle.dumps((plan, number)))
        return worker

    async def ready(self) -> None:
        await self._read()

    async def run(self) -> Tally:
        self._stdin.write(b"\n")
        while not isinstance(message := await self._read(), Tally):
            self.finished, self.lost = message
        return message

    async def stop(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()
        await self._process.communicate()

    async def _read(self) -> Any:
        try:
            size = int.from_bytes(await self._stdout.readexactly(4))
            return pickle.loads(await self._stdout.readexactly(size))
        except asyncio.IncompleteReadError:
            raise UserError("a client process of the benchmark ended early") from None


def _tell(message: object) -> None:
    data = pickle.dumps(message)
    try:
        sys.stdout.buffer.write(len(data).to_bytes(4) + data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        os._exit(1)


async def _serve(plan: Plan, number: int) -> None:
    go = asyncio.Event()
    asyncio.get_running_loop().add_reader(0, lambda: go.set() if os.read(0, 1) else os._exit(1))
    driver = Churn(plan, number) if plan.kind == "churn" else Load(plan, number)
    await driver.prepare()
    _tell("ready")
    await go.wait()
    run = asyncio.create_task(driver.run())
    while not run.done():
        await asyncio.wait([run], timeout=PROGRESS_EVERY)
        _tell((driver.tally.timeline.total(), driver.tally.lost.total()))
    await asyncio.sleep(0.01)  # the last endings leave
    _tell(run.result())
    await asyncio.Event().wait()  # exiting now would take the core from those that still measure


if __name__ == "__main__":
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    uvloop.run(_serve(*pickle.load(sys.stdin.buffer)))
