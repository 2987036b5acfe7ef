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
from pathlib import Path
from typing import NamedTuple

import psutil

from sheetbend.base.errors import UserError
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
    """Returns a port that is free for TCP and UDP, and stays so: it is below those that the system hands out."""
    for port in random.sample(range(10_000, 32_000), 500):
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp, suppress(OSError):
            tcp.bind((LOOPBACK, port))
            udp.bind((LOOPBACK, port))
            if port not in _given_ports:
                _given_ports.add(port)
                return port
    raise UserError(f"cannot listen on {LOOPBACK}; is the loopback interface up?")


def free_endpoints(schemes: Iterable[str]) -> dict[str, Endpoint]:
    return {scheme: parse_server(f"{scheme}://{LOOPBACK}:{free_port()}") for scheme in schemes}


def sheetbend_config(listen: Iterable[Endpoint], upstream: Endpoint, workers: int = 1) -> str:
    """Returns a configuration that has the defaults, but for where it listens and whom it asks."""
    return f"""\
listen = {json.dumps([str(endpoint) for endpoint in listen])}
state_dir = "state"
workers = {workers}

[[forward]]
zone = "."
upstreams = ["{upstream}"]
dnssec = false
"""


def own_environment(folder: Path) -> dict[str, str]:
    """Returns the environment for a server of ours, without what is meant for the user's own.

    Its default state directory is in `folder`, so the user's commands do not find it.
    """
    foreign = {*key_variables(os.environ), "STATE_DIRECTORY", "NOTIFY_SOCKET"}
    kept = {name: value for name, value in os.environ.items() if name not in foreign}
    return kept | {"XDG_STATE_HOME": str(folder.absolute())}


class RunningServer(NamedTuple):
    tree: ProcessTree
    start_up: float
    """Seconds from the start of the process to its first answer."""


@asynccontextmanager
async def running_server(
    command: Sequence[str], folder: Path, probe: Endpoint, name: str = ZONE
) -> AsyncIterator[RunningServer]:
    """Runs the command in `folder`, and enters once it answers for `name` at `probe`. Raises UserError."""
    log = folder / "server.log"
    began, environment = time.monotonic(), own_environment(folder)
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *command, cwd=folder, env=environment, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output
        )
    tree = ProcessTree(process.pid)
    try:
        dialer = Dialer(Destination(probe, probe.host, insecure=True))
        while isinstance(answer := await dialer.ask(make_query(name)), str) or rcode(answer):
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
