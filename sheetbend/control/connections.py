"""The open connections of the admin port or the control socket, so that a stop can end them."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from boundary.tasks import Tasks

Serve = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Coroutine[Any, Any, None]]


class Connections:
    def __init__(self, serve: Serve) -> None:
        self.open: list[asyncio.StreamWriter] = []
        """The oldest first."""
        self._serve = serve
        self._tasks = Tasks()
        self._closed = False

    def accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """The callback for `asyncio.start_server`."""
        if self._closed:
            writer.transport.abort()
            return
        self.open.append(writer)
        task = self._tasks.spawn(self._serve(reader, writer), "an admin connection")
        task.add_done_callback(lambda _: self.open.remove(writer))

    async def close(self) -> None:
        self._closed = True
        for writer in self.open:
            writer.transport.abort()
        await self._tasks.finished()
