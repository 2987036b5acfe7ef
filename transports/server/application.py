"""The base of the protocols that are spoken over a byte stream: length-prefixed DNS, HTTP/1.1 and HTTP/2."""

from collections.abc import Sequence
from typing import Protocol

from boundary.items import Answer, Client, Ticket
from boundary.session import Session
from boundary.states import Ending
from transports.endpoint import Endpoint
from transports.server.frontend import Frontend

WRITE_BYTES = 65536
"""Answers share one write up to about this size, so that a slow reader's progress shows."""


class ByteStream(Protocol):
    """The part of a `StreamLink` that an application protocol uses."""

    session: Session
    endpoint: Endpoint
    frontend: Frontend

    def send(self, answers: list[Answer]) -> None:
        """Passes answers to the application, and then brings the deadlines in line with what it holds."""

    def write(self, data: bytes, answers: int = 0, tickets: Sequence[Ticket] = ()) -> None:
        """Writes bytes to the client.

        `answers` is how many answers they complete, and `tickets` says which, if they are not the oldest.
        """


class StreamApplication:
    """Turns a client's bytes into queries for the session, and answers into writes.

    The link reads `held`, `partial`, `full` and `stalled` after each call.
    """

    def __init__(self, link: ByteStream, client: Client) -> None:
        self._link = link
        self._session = link.session
        self._client = client
        self._ending: Ending | None = None
        self.held = 0
        """Bytes in its buffers; never zero while `partial` or `stalled` is set."""
        self.partial = False
        """A message has begun, and the client owes the rest."""
        self.full = False
        """It wants no input now. Once the session has room, it is called with no bytes."""
        self.stalled = False
        """Answers wait for the client to grant credit."""

    def receive(self, data: bytes) -> None:
        raise NotImplementedError

    def send(self, answers: list[Answer]) -> None:
        raise NotImplementedError

    def end_input(self, ending: Ending) -> None:
        """Ignores all further bytes. Whole queries that are still in the buffer are accepted first."""
        self._ending = self._ending or ending
        self.receive(b"")

    def stop(self) -> None:
        """Begins to end the session from our side."""
        self.end_input(Ending.SHUTDOWN)

    def goodbye(self) -> bytes:
        """Returns the last bytes to write, if the protocol has any."""
        return b""
