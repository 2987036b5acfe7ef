"""Threads for work that would block an event loop."""

import asyncio
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """Starts a thread that takes no signals, so the main thread's mask is the process's. It never holds up the exit."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        thread = threading.Thread(target=work, name="sheetbend", daemon=True)
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


async def in_thread(work: Callable[[], T], stop: threading.Event | None = None) -> T:
    """Runs `work` in a thread of its own, which has ended when this does. So a cancellation sets `stop`, and waits."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    outcome = asyncio.wrap_future(future)
    thread = start_thread(run)
    try:
        return await asyncio.shield(outcome)
    except asyncio.CancelledError:
        if stop:
            stop.set()
        await asyncio.wait([outcome])
        raise
    finally:
        if outcome.done():
            thread.join()
