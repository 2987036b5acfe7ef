"""Ownership of tasks that nobody awaits."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any

log = logging.getLogger(__name__)


class Tasks:
    """Keeps tasks alive until they end (the loop holds only weak references), and logs their exceptions."""

    def __init__(self, failed: Callable[[str], None] | None = None) -> None:
        """`failed` is given the name of each task that ends with an exception."""
        self.failed = failed
        self._running: dict[asyncio.Task[None], Callable[[], None] | None] = {}

    def __len__(self) -> int:
        return len(self._running)

    def spawn(
        self, work: Coroutine[Any, Any, None], name: str, clean_up: Callable[[], None] | None = None
    ) -> asyncio.Task[None]:
        """Starts a task. Unlike a `finally`, `clean_up` also runs if that is cancelled before its first step."""
        task = asyncio.get_running_loop().create_task(work, name=name)
        self._running[task] = clean_up
        task.add_done_callback(self._reap)
        return task

    async def finished(self) -> None:
        """Waits until none is left. Cancelling this wait cancels none of them."""
        while self._running:
            await asyncio.wait(self._running)

    def _reap(self, task: asyncio.Task[None]) -> None:
        clean_up = self._running.pop(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("%s failed", task.get_name(), exc_info=error)
            if self.failed:
                self.failed(task.get_name())
        if clean_up is not None:
            clean_up()
