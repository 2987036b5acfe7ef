"""Which answers a client's TCP has acknowledged."""

import socket
from collections.abc import Sequence

from boundary.items import Ticket
from boundary.session import Session
from transports.server import send_queue


class Receipts:
    """Notes where in the byte stream each write of answers ends, and later compares that with the kernel's send queue.

    Only `collect` makes a system call, and one serves all the answers since the last.
    """

    def __init__(self, sock: socket.socket, session: Session) -> None:
        self.written = 0
        """Bytes that were given to the event loop."""
        self.buffered = 0
        """At most this many of them have not reached the kernel."""
        self._socket = sock
        self._session = session
        self._acknowledged = 0
        self._marks: list[tuple[int, int, Sequence[Ticket]]] = []

    def expect(self, answers: int, tickets: Sequence[Ticket]) -> None:
        """Records that the bytes written so far complete these answers."""
        self._marks.append((self.written, answers, tickets))
        self._session.sent(answers)

    def collect(self) -> bool:
        """Tells the session of the answers that have been acknowledged. Returns whether any more bytes have been."""
        try:
            acknowledged = self.written - self.buffered - send_queue.unacknowledged(self._socket)
        except (OSError, ValueError):  # the event loop has closed the socket
            return False
        if acknowledged <= self._acknowledged:
            return False
        self._acknowledged = acknowledged
        count = passed = 0
        tickets: list[Ticket] = []
        for end, answers, theirs in self._marks:
            if end > acknowledged:
                break
            passed += 1
            count += answers
            tickets += theirs
        if count:
            del self._marks[:passed]
            self._session.acknowledged(count, tickets)
        return True
