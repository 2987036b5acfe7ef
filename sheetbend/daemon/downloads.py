"""Keeps list URLs fresh, in a process of its own: a download may hang, and the supervisor must stay fit to fork."""

import asyncio
import logging
import signal
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable

from boundary.tasks import Tasks
from sheetbend.config.schema import Config
from sheetbend.daemon.child import Child, accept_sigterm
from sheetbend.logs.handler import Log
from sheetbend.server.control_plane import LONGEST_SLEEP
from sheetbend.wiring.local import Retries, next_refresh, refresh_lists

log = logging.getLogger(__name__)

BEGUN, CHANGED, UNCHANGED = b"(", b"!", b")"
LIMIT_NOTES = {b"t": "download_timeout", b"b": "download_bytes"}
RESTART_SECONDS = 15


class Downloader:
    def __init__(self, fork_lock: asyncio.Lock, limits: Counter[str], changed: Callable[[], None]) -> None:
        self._fork_lock = fork_lock
        self._limits = limits
        self._changed = changed
        self._tasks = Tasks()

    async def run(self, config: Config) -> None:
        """Keeps a download process going until it is cancelled."""
        while True:
            try:
                async with self._fork_lock:
                    child = Child(lambda line, output: _download(config, line, output), (), config.log, Counter())
                await self._follow(child)
            except OSError as error:
                log.error("cannot run the list downloads: %s", error.strerror)
            await asyncio.sleep(RESTART_SECONDS)

    async def _follow(self, child: Child) -> None:
        child.line.setblocking(False)
        note = UNCHANGED
        try:
            while latest := await asyncio.get_running_loop().sock_recv(child.line, 1):
                if latest in LIMIT_NOTES:
                    self._limits[LIMIT_NOTES[latest]] += 1
                elif (note := latest) == CHANGED:
                    self._changed()
        finally:
            child.signal(signal.SIGTERM)
            self._tasks.spawn(self._reap(child, interrupted=note == BEGUN), "ending the list downloads")

    async def _reap(self, child: Child, interrupted: bool) -> None:
        await child.ended()
        child.line.close()
        if interrupted:  # it may have replaced some lists already
            self._changed()


def _download(config: Config, line: socket.socket, _: Log) -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # unwinding removes the draft of a download
    accept_sigterm()
    retries: Retries = {}
    while (wait := next_refresh(config, retries=retries)) is not None:
        if wait > 0:
            time.sleep(min(wait, LONGEST_SLEEP))
        else:
            line.sendall(BEGUN)
            limits: Counter[str] = Counter()
            outcome = CHANGED if refresh_lists(config, limits, retries=retries) else UNCHANGED
            line.sendall(b"".join(note * limits[name] for note, name in LIMIT_NOTES.items()) + outcome)
