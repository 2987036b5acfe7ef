"""Leaves output that may block to a thread, so that an event loop never waits for it."""

from collections.abc import Callable, Iterator
from queue import SimpleQueue

from sheetbend.base.threads import start_thread


class Spool:
    def __init__(self, drain: Callable[[Iterator[bytes]], None], limit: int) -> None:
        """`drain` runs in the thread and gets the pieces in order. At most `limit` bytes wait for it."""
        self._limit = limit
        self._queue: SimpleQueue[bytes] = SimpleQueue()
        # Each of the two is written by one thread only.
        self._given = 0
        self._taken = 0
        self._thread = start_thread(lambda: drain(self._pieces()))

    def put(self, piece: bytes) -> bool:
        """Queues a piece for the thread, and returns whether there was room."""
        if self._given - self._taken + len(piece) > self._limit:
            return False
        self._given += len(piece)
        self._queue.put(piece)
        return True

    def close(self, patience: float) -> None:
        """Ends the stream, and waits at most `patience` seconds. The thread then goes on with what is unwritten."""
        self._queue.put(b"")
        self._thread.join(patience)

    def _pieces(self) -> Iterator[bytes]:
        while piece := self._queue.get():
            self._taken += len(piece)
            yield piece
