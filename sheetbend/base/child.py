"""A child process, for work that should neither share our memory nor hold up our event loop."""

import asyncio
import os
import signal
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from subprocess import DEVNULL, Popen

from boundary.tasks import Tasks
from sheetbend.base.channel import BlockingChannel, Channel, ChannelClosedError
from sheetbend.base.descriptors import fill_standard_streams

CLEANUP_SECONDS = 2
"""The time that a child has to end after SIGTERM, before it is killed."""


def do_one_job(line: socket.socket) -> None:
    """The main function of a child that makes one blocking call. SIGTERM unwinds that call, so it can clean up."""
    fill_standard_streams()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
    # The parent's SIGTERM follows our reply at once. Raised inside a finalizer, its SystemExit would be printed.
    stop_unwinding = partial(signal.signal, signal.SIGTERM, signal.SIG_DFL)
    with suppress(ChannelClosedError):
        BlockingChannel(line).serve_one(stop_unwinding)
    stop_unwinding()


class Child(ABC):
    """A running child. `line` is our socket to it."""

    pid: int
    line: socket.socket

    @abstractmethod
    def poll(self) -> int | None:
        """Returns the exit status, or minus the signal that killed the child, or None while it runs."""

    def signal(self, number: int) -> None:
        if self.poll() is None:  # until it is reaped, the ID cannot be another process's
            os.kill(self.pid, number)

    async def ended(self) -> int:
        while (status := self.poll()) is None:  # noqa: ASYNC110 (we may not handle SIGCHLD in a user's program)
            await asyncio.sleep(0.005)
        return status

    @asynccontextmanager
    async def serving(self, target: object) -> AsyncIterator[Channel]:
        """Makes the child's calls on `target`. Leaving the block ends the child."""
        tasks = Tasks()
        try:
            channel = await Channel.over(self.line.dup())
            tasks.spawn(channel.serve(target, tasks.spawn), "serving a child process")
            yield channel
        finally:
            self.signal(signal.SIGTERM)
            await asyncio.shield(self._end(tasks))

    async def _end(self, tasks: Tasks) -> None:
        kill = asyncio.get_running_loop().call_later(CLEANUP_SECONDS, self.signal, signal.SIGKILL)
        await self.ended()
        kill.cancel()
        with self.line, suppress(OSError):
            self.line.shutdown(socket.SHUT_RDWR)  # a process that the child started may still hold the other end
        await tasks.finished()


class _Interpreter(Child):
    def __init__(self, main: Callable[[socket.socket], None]) -> None:
        ours, theirs = socket.socketpair()
        program = (
            f"import socket, sys; sys.path[:] = sys.argv[1:]; from {main.__module__} import {main.__name__} as main; "
            f"main(socket.socket(fileno={theirs.fileno()}))"
        )
        with ours, theirs:
            command = sys.executable, "-P", "-c", program, *map(str, sys.path)
            self._process = Popen(
                command, stdin=DEVNULL, stdout=DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
            )
            self.pid, self.line = self._process.pid, socket.socket(fileno=ours.detach())

    def poll(self) -> int | None:
        return self._process.poll()


def child_process(
    target: object = None, main: Callable[[socket.socket], None] = do_one_job
) -> AbstractAsyncContextManager[Channel]:
    """Runs `main` in a new interpreter for the time of an `async with`. Raises OSError.

    The child has a session of its own, so a terminal's Ctrl-C reaches only us.
    """
    return _Interpreter(main).serving(target)
