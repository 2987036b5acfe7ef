"""Downloads a list in a process of its own: a download may hang, and the supervisor must stay fit to fork."""

import asyncio
import json
import signal
import socket
import sys
import threading
from collections import Counter
from functools import partial

from sheetbend.config.schema import Config
from sheetbend.control.downloads.copies import Outcome, refresh_copy
from sheetbend.daemon.child import Child, accept_sigterm
from sheetbend.observe.log import Log
from sheetbend.policy.lists.sources import ListSource


async def download_in_child(source: ListSource, config: Config, fork_lock: asyncio.Lock) -> Outcome:
    try:
        async with fork_lock:
            child = Child(partial(_download, source, config), (), config.log, Counter())
    except OSError as error:
        return Outcome(error=f"cannot start a process: {error.strerror}")
    report = b""
    with child.line:
        child.line.setblocking(False)
        try:
            while data := await asyncio.get_running_loop().sock_recv(child.line, 4096):
                report += data
        finally:
            child.signal(signal.SIGTERM)
            status = await asyncio.shield(child.ended())
    return Outcome(*json.loads(report)) if report else Outcome(error=f"its process ended with status {status}")


def _download(source: ListSource, config: Config, line: socket.socket, _: Log) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinding removes the draft of a download
    accept_sigterm()
    outcome = refresh_copy(source, source.path(config.state_dir), config.local, threading.Event())
    line.sendall(json.dumps(outcome._replace(error=outcome.error[:1000])).encode())
