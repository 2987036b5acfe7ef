"""The boundary on the upstream side: bytes to a server, and bytes or a failure back."""

import asyncio
from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple, Protocol


class Cause(StrEnum):
    """Why an exchange with a server brought no reply."""

    TIMEOUT = "timed out"
    UNREACHABLE = "unreachable"
    """No route, a closed port, or no connection could be made."""
    INTERRUPTED = "connection lost"
    """A working connection ended before the reply came. Asking again makes a new one."""
    UNTRUSTED = "certificate not trusted"
    BAD_REPLY = "bad reply"
    EXHAUSTED = "out of local resources"
    """Our own lack, such as of descriptors. It says nothing about the server."""


class Failure(NamedTuple):
    """The outcome of an exchange that brought no reply. It is returned, never raised."""

    cause: Cause
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.detail}" if self.detail else self.cause


Outcome = bytes | Failure

Accept = Callable[[bytes], bool]
"""Whether some bytes are a reply to the request. Those that are not are ignored where another could still come."""


class UdpRequest(Protocol):
    """A request that went as a datagram, and holds a socket. Its methods do nothing once no datagram is awaited."""

    def repeat(self) -> None:
        """Sends the datagram again, from the same socket."""

    def abandon(self) -> None:
        """Says that no question waits for it any more. If many such hold sockets, it ends early, as EXHAUSTED."""


class Exchange(Protocol):
    """A way to one server. It picks the message ID that goes out, and restores the caller's in the reply."""

    @property
    def encrypted(self) -> bool: ...

    @property
    def capacity(self) -> int:
        """The number of requests that it can have in flight, as far as is known now. One more may fail as EXHAUSTED."""

    def send(
        self, request: bytes, deadline: float, accept: Accept, done: Callable[[Outcome], None]
    ) -> UdpRequest | None:
        """Sends a request, and calls `done` exactly once, perhaps at once, and by `deadline` (loop time). Never raises.

        If the request went as a datagram, returns the way to repeat or abandon it.
        """

    def close(self) -> None:
        """Closes its connections as soon as the requests in flight have their outcomes."""


class Dial(Protocol):
    """A function that returns an unencrypted exchange with any server, which needs no closing.

    Without `stream`, the exchange tries UDP first.
    """

    def __call__(self, address: str, port: int, *, stream: bool = False) -> Exchange: ...


async def ask(exchange: Exchange, request: bytes, deadline: float, accept: Accept) -> Outcome:
    outcomes: asyncio.Queue[Outcome] = asyncio.Queue()
    exchange.send(request, deadline, accept, outcomes.put_nowait)
    return await outcomes.get()
