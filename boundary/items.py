"""The queries and answers that cross the queues. They are bare tuples, since each query makes one of each."""

from typing import Any, NamedTuple, Protocol


class Client(NamedTuple):
    """Who sent a query, and what the transport can carry back."""

    address: str
    transport: str
    """The listener's URL scheme."""
    encrypted: bool = False
    datagram: bool = False
    """The answer must fit the size that the query itself offers, and the address may be forged."""
    keepalive: bool = False
    """The idle timeout can only be announced inside an answer."""
    path: str = ""
    """The name under which the service was reached, if the transport has such names."""
    server_name: str = ""
    """The TLS name that it asked for, in lower case."""
    key: bytes = b""
    """The digest of its certificate's key, which it has proven to hold."""
    name: str = ""
    """Of a known client. The core fills in this and `group` from the three above, and erases what is secret there."""
    group: str = ""


Ticket = Any
"""The transport's own note of where an answer goes. The core hands it back unread."""

Query = tuple[Ticket, bytes, Client]

Answer = tuple[Ticket, bytes, int]
"""The last item is the answer's lifetime in seconds. Only a datagram client gets empty bytes: send nothing."""


class ReturnAddress(Protocol):
    """All that the core sees of a session."""

    def deliver(self, answers: list[Answer]) -> None:
        """Appends to the session's queue. Never waits, never fails and runs no transport code."""

    @property
    def gone(self) -> str | None:
        """How the session ended, once it has."""


Batch = tuple[ReturnAddress, list[Query]]
"""All the queries of one read."""
