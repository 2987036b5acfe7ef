"""What a node and the control plane leave to the process in which they run."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from sheetbend.base.threads import in_thread
from sheetbend.config.schema import Config

T = TypeVar("T")
Ask = Callable[[str], list[str]]
Respond = Callable[[str], Coroutine[Any, Any, list[str]]]


class Host:
    """The process of a user's program, whose interpreter and log we leave alone. `sheetbend serve` subclasses it."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        """Held to change the running configuration, and to fork. So a new worker misses no change."""
        self.stopping = False
        """Whether the control plane in this process has been told to stop."""
        self.limits: Counter[str] = Counter()
        """How often each limit acted outside the nodes."""

    def computing(self) -> AbstractContextManager[None]:
        """Surrounds the time in which a thread computes beside the event loop."""
        return nullcontext()

    def reloading(self) -> AbstractContextManager[None]:
        """Surrounds a reload, whether it succeeds or not."""
        return nullcontext()

    def reconfigured(self, config: Config) -> None:
        """Is called when another configuration has come into force."""

    async def run_apart(self, work: Callable[[threading.Event, Ask], T], answer: Respond) -> T:
        """Runs long, blocking work away from the event loop. A cancellation sets the event, and waits for the work.

        The work's questions, which are for a host's addresses, are answered on this loop. The work and its result must
        be picklable, since our own processes run it in a child. That raises OSError if the child cannot be started, or
        ends without a result.
        """
        loop, stop = asyncio.get_running_loop(), threading.Event()

        def ask(question: str) -> list[str]:
            return asyncio.run_coroutine_threadsafe(answer(question), loop).result()

        return await in_thread(lambda: work(stop, ask), stop)
