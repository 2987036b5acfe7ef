"""A forked process that does not outlive the supervisor."""

import asyncio
import ctypes
import gc
import logging
import os
import signal
import socket
import sys
from collections import Counter
from collections.abc import Callable, Collection
from typing import NoReturn

from sheetbend.config.operating import LogConfig
from sheetbend.observe.log import Log

log = logging.getLogger(__name__)

SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
PR_SET_PDEATHSIG = 1

Work = Callable[[socket.socket, Log], None]
"""What a child runs. It gets its socket to the supervisor, and starts with SIGTERM blocked."""


class ForkedChild:
    def __init__(self, work: Work, keep: Collection[socket.socket], settings: LogConfig, limits: Counter[str]) -> None:
        """Forks a child that has only `keep` and the standard streams of our descriptors. Raises OSError."""
        self.line, theirs = socket.socketpair()
        self._status: int | None = None
        parent = os.getpid()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            self.pid = os.fork()
            if not self.pid:
                _main(work, parent, theirs, keep, settings, limits)
        except OSError:
            self.line.close()
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            theirs.close()

    def signal(self, number: int) -> None:
        if self._status is None:  # until it is reaped, the ID cannot be another process's
            os.kill(self.pid, number)

    async def ended(self) -> int:
        """Waits for the child to end, and returns its exit status, or minus the signal that killed it."""
        while self._status is None:
            pid, status = os.waitpid(self.pid, os.WNOHANG)  # noqa: ASYNC222
            if pid:
                self._status = os.waitstatus_to_exitcode(status)
            else:
                await asyncio.sleep(0.005)
        return self._status


def _main(
    work: Work,
    parent: int,
    line: socket.socket,
    keep: Collection[socket.socket],
    settings: LogConfig,
    limits: Counter[str],
) -> NoReturn:
    """Runs the child, and exits. It must never return into the supervisor's frames, which lie beneath it."""
    status = 1
    try:
        _die_with(parent)
        gc.freeze()  # collecting the supervisor's objects would copy their pages
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGINT, signal.SIGHUP):  # a terminal sends them to all of us; the supervisor decides
            signal.signal(number, signal.SIG_IGN)
        _close_inherited({0, 1, 2, line.fileno(), *(sock.fileno() for sock in keep)})
        output = Log(settings, limits)
        try:
            work(line.dup(), output)  # `line` itself closes only at the exit, which is how the supervisor sees that
            status = 0
        except Exception:
            log.exception("process %d is broken, and ends", os.getpid())
        finally:
            output.finish()
    finally:
        os._exit(status)


def _die_with(parent: int) -> None:
    """Has Linux kill this child when the parent dies. Elsewhere the child ends when it sees its socket close."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != parent:
        os._exit(1)


def _close_inherited(kept: set[int]) -> None:
    """Points the other descriptors at /dev/null. Were they closed, an old object could hit a client's new socket."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - kept - {null}:  # noqa: PTH208
        os.dup2(null, descriptor)
