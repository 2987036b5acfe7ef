"""A child process in a new interpreter, for work that should neither share our memory nor hold up our event loop."""

import asyncio
import signal
import socket
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL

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
    with suppress(ChannelClosedError):
        BlockingChannel(line).serve_one()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)


@asynccontextmanager
async def child_process(
    target: object = None, main: Callable[[socket.socket], None] = do_one_job
) -> AsyncIterator[Channel]:
    """Runs `main` in a child until the block is left. The child's calls are made on `target`. Raises OSError.

    The child has a session of its own, so a terminal's Ctrl-C reaches only us.
    """
    ours, theirs = socket.socketpair()
    program = (
        f"import socket, sys; sys.path[:] = sys.argv[1:]; from {main.__module__} import {main.__name__} as main; "
        f"main(socket.socket(fileno={theirs.fileno()}))"
    )
    with ours, theirs:
        command = sys.executable, "-P", "-c", program, *map(str, sys.path)
        process = await asyncio.create_subprocess_exec(
            *command, stdin=DEVNULL, stdout=DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
        )
        theirs.close()
        tasks = Tasks()
        try:
            channel = await Channel.over(ours.dup())
            tasks.spawn(channel.serve(target, tasks.spawn), "serving a child process")
            yield channel
        finally:
            await _end(process)
            ours.shutdown(socket.SHUT_RDWR)  # a process that the child started may still hold the other end
            await tasks.finished()


async def _end(process: asyncio.subprocess.Process) -> None:
    try:
        with suppress(ProcessLookupError, TimeoutError):
            process.terminate()
            async with asyncio.timeout(CLEANUP_SECONDS):
                await process.wait()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    await process.wait()
