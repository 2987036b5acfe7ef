"""Running a server as a child process, and leaving nothing of it behind."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sheetbend.bench.clients.base import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.plan import Target
from sheetbend.bench.questions import make_query, rcode
from sheetbend.bench.usage import ProcessTree
from sheetbend.errors import UserError
from transports.endpoint import Endpoint

START_TIMEOUT = 60
STOP_TIMEOUT = 3


@dataclass(frozen=True)
class RunningServer:
    tree: ProcessTree
    start_up: float
    """Seconds from the start of the process to its first answer."""


@asynccontextmanager
async def running_server(
    command: Sequence[str], folder: Path, probe: Endpoint, name: str
) -> AsyncIterator[RunningServer]:
    """Enters once the server answers for `name` at `probe`, a plain TCP listener."""
    log = folder / "server.log"
    began = time.monotonic()
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output
        )
    tree = ProcessTree(process.pid)
    try:
        while not await _answering(probe, name):
            if process.returncode is not None or time.monotonic() > began + START_TIMEOUT:
                said = log.read_text(errors="replace").strip().splitlines()[-5:]
                raise UserError("\n  ".join([f"this did not start: {' '.join(command)}", *said]))
            await asyncio.sleep(0.01)
        yield RunningServer(tree, time.monotonic() - began)
    finally:
        members = tree.members()
        try:
            with suppress(ProcessLookupError, TimeoutError):
                process.terminate()
                await asyncio.wait_for(process.wait(), STOP_TIMEOUT)
        finally:
            for member in members:
                with suppress(psutil.Error):
                    member.kill()
        await process.wait()


async def _answering(probe: Endpoint, name: str) -> bool:
    try:
        results = await Dialer(Target(probe, probe.host)).ask_all([make_query(name)])
    except SessionError:
        return False
    return all(isinstance(answer, bytes) and rcode(answer) == 0 for answer in results.values())
