"""A forked process that does not outlive the supervisor."""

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

from sheetbend.base.child import Child
from sheetbend.config.operating import LogConfig
from sheetbend.observe.log import Log

log = logging.getLogger(__name__)

SIGNALS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
PR_SET_PDEATHSIG = 1

Work = Callable[[socket.socket, Log], None]
"""What a child runs. It gets its socket to the supervisor, and starts with SIGTERM blocked."""


class ForkedChild(Child):
    def __init__(self, work: Work, keep: Collection[socket.socket], settings: LogConfig, limits: Counter[str]) -> None:
        """Forks a child that has only `keep` and the standard streams of our descriptors. Raises OSError."""
        ours, theirs = socket.socketpair()
        self._status: int | None = None
        parent, mask = os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)
        try:
            with ours, theirs:
                self.pid = os.fork()
                if not self.pid:
                    _main(work, parent, theirs, keep, settings, limits)
                self.line = socket.socket(fileno=ours.detach())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def poll(self) -> int | None:
        if self._status is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self._status = os.waitstatus_to_exitcode(ended[1])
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
