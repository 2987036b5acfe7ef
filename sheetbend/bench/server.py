"""Running a server as a child process on loopback, and leaving nothing of it behind."""

import asyncio
import json
import os
import random
import shlex
import socket
import sys
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from sheetbend.base.errors import UserError
from sheetbend.bench.clients.base import SessionError
from sheetbend.bench.clients.dialer import Dialer
from sheetbend.bench.plan import Destination
from sheetbend.bench.questions import LOOPBACK, ZONE, make_query, rcode
from sheetbend.bench.usage import ProcessTree
from sheetbend.config.variables import key_variables
from transports.endpoint import Endpoint, parse_server

PROGRAM = (sys.executable, "-P", "-m", "sheetbend")
START_TIMEOUT = 60
STOP_TIMEOUT = 3

_given_ports: set[int] = set()


def free_port() -> int:
    """Free for TCP and UDP, and below the range from which the system picks, so that it stays free."""
    while True:
        port = random.randrange(10_000, 32_000)
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp, suppress(OSError):
            tcp.bind((LOOPBACK, port))
            udp.bind((LOOPBACK, port))
            if port not in _given_ports:
                _given_ports.add(port)
                return port


def free_endpoints(schemes: Iterable[str]) -> dict[str, Endpoint]:
    return {scheme: parse_server(f"{scheme}://{LOOPBACK}:{free_port()}") for scheme in schemes}


def sheetbend_config(listen: Iterable[Endpoint], upstream: Endpoint, workers: int = 1) -> str:
    """Defaults, but for where it listens and whom it asks."""
    return f"""\
listen = {json.dumps([str(endpoint) for endpoint in listen])}
state_dir = "state"
workers = {workers}

[[forward]]
zone = "."
upstreams = ["{upstream}"]
dnssec = false
"""


@dataclass(frozen=True)
class RunningServer:
    tree: ProcessTree
    start_up: float
    """Seconds from the start of the process to its first answer."""


@asynccontextmanager
async def running_server(
    command: Sequence[str], folder: Path, probe: Endpoint, name: str = ZONE
) -> AsyncIterator[RunningServer]:
    """Enters once the server answers for `name` at `probe`, a plain TCP listener."""
    log = folder / "server.log"
    began, keys = time.monotonic(), key_variables(os.environ)
    environment = {name: value for name, value in os.environ.items() if name not in keys}  # those are another server's
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, env=environment, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output
        )
    tree = ProcessTree(process.pid)
    try:
        while not await _answering(probe, name):
            if process.returncode is not None or time.monotonic() > began + START_TIMEOUT:
                said = log.read_text(errors="replace").strip().splitlines()[-5:]
                raise UserError("\n  ".join([f"this did not start: {shlex.join(command)}", *said]))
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
        results = await Dialer(Destination(probe, probe.host, insecure=True)).ask_all([make_query(name)])
    except SessionError:
        return False
    return all(isinstance(answer, bytes) and rcode(answer) == 0 for answer in results.values())


async def read_stats(config: Path) -> dict[str, int]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *PROGRAM, "stats", "--json", "--config", config, stdout=pipe, stderr=pipe
    )
    try:
        output, complaint = await process.communicate()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    if process.returncode:
        raise UserError(f"the server for the benchmark has stopped: {complaint.decode().strip()}")
    return {name: value for name, value in json.loads(output).items() if isinstance(value, int)}
